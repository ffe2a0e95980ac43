"""What the footer of a Parquet file says about its columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.sources.tables.arrow import TEXT, exact_dtype, kind_of, plain_type
from bigpca.sources.tables.columns import Kind, index_name, refuse_repeats
from bigpca.sources.tables.streams import buffer_bytes, open_parquet
from bigpca.storage.location import Location

# These writers end a page near 1 MiB. Others may make one page of a whole column chunk.
_PAGED_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "Polars")
_PAGE_BYTES = 5 * 2**18

# A parsed footer takes about this many times its size in the file.
_FOOTER_GROWTH = 10

WHOLE_NUMBER = "0|-?[1-9][0-9]{0,17}"
"""Text that an int64 holds, and gives back with the same spelling."""


@dataclass(frozen=True, slots=True)
class Column:
    """One column of one file."""

    kind: Kind | None
    """None if every value is null, so that the writer knew no type."""
    dtype: np.dtype[Any]
    """Holds the values (of a list: its entries) exactly, nulls included."""
    origin: str | range | tuple[str]
    """Its name in the file, a pandas RangeIndex, or the one value of a partition key."""
    held_bytes: int = 0
    """What its decoder holds."""
    row_bytes: int = 0


@dataclass(frozen=True, eq=False)
class Footer:
    location: Location
    group_rows: tuple[int, ...]
    columns: Mapping[str, Column]
    held_bytes: int


def read_footer(location: Location, keys: Mapping[str, str]) -> Footer:
    with open_parquet(location) as file:
        meta, schema = file.metadata, file.schema_arrow
        leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(file.reader.column_paths):
            leaves.setdefault(path[0], []).append(leaf)
    refuse_repeats(schema.names, str(location))
    groups = [meta.row_group(i) for i in range(meta.num_row_groups)]
    filled = [group for group in groups if group.num_rows]
    paged = (meta.created_by or "").startswith(_PAGED_WRITERS)
    stored = {}
    for field in schema:
        chunks = [group.column(leaf) for group in filled for leaf in leaves[field.name]]
        stored[field.name] = _column(field, chunks, meta.num_rows, paged, buffer_bytes(location))
    columns = _take_index(schema.pandas_metadata or {}, stored, meta.num_rows) | stored
    for key, value in keys.items():
        dtype = np.dtype(np.int64) if re.fullmatch(WHOLE_NUMBER, value) else TEXT
        columns[key] = Column("index", dtype, (value,))
    rows = tuple(group.num_rows for group in groups)
    return Footer(location, rows, columns, _FOOTER_GROWTH * meta.serialized_size)


def _column(field: Any, chunks: list[Any], n_rows: int, paged: bool, buffer: int) -> Column:
    type_ = plain_type(field.type)
    kind = None if pa.types.is_null(type_) else kind_of(type_)
    dtype = exact_dtype(type_.value_type if kind == "list" else type_)
    if dtype.kind in "iub" and (field.nullable or kind == "list") and any(map(_has_nulls, chunks)):
        dtype = TEXT
    sizes = [chunk.total_uncompressed_size for chunk in chunks]
    largest = max(sizes, default=0)
    page = min(largest, _PAGE_BYTES) if paged else largest
    # A page as read and as decompressed, and the dictionary.
    held = min(largest, max(page, buffer)) + page + min(largest, _PAGE_BYTES)
    return Column(kind, dtype, field.name, held, sum(sizes) // max(n_rows, 1))


def _has_nulls(chunk: Any) -> bool:
    """True also where the file does not say."""
    statistics = chunk.statistics
    return statistics is None or statistics.null_count != 0


def _take_index(pandas: Any, stored: dict[str, Column], n_rows: int) -> dict[str, Column]:
    """The levels of the index that pandas saved, which are removed from `stored`."""
    levels, index = pandas.get("index_columns", []), {}
    for i, level in enumerate(levels):
        unnamed = index_name(i, len(levels), stored)
        if isinstance(level, dict):
            labels = range(level["start"], level["stop"], level["step"])
            name = unnamed if level["name"] is None else str(level["name"])
            # A filtered or partitioned copy keeps the metadata of the whole frame.
            if len(labels) == n_rows and name not in stored:
                index[name] = Column("index", np.dtype(np.int64), labels)
        elif level in stored:
            column = stored.pop(level)
            name = unnamed if level.startswith("__") else level
            index[name] = Column("index", column.dtype, level, column.held_bytes, column.row_bytes)
    return index
