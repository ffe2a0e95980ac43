"""Arrow columns as NumPy arrays, and back into a Parquet file.

Numbers go through their buffers, because pyarrow's own conversions import pandas, which takes
longer than many jobs.
"""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import types

from bigpca.schema import Array
from bigpca.sources.tables.columns import Kind
from bigpca.storage.location import Location

TEXT = np.dtype(object)


def kind_of(type_: Any) -> Kind:
    if types.is_list(type_) or types.is_large_list(type_) or types.is_fixed_size_list(type_):
        return "list" if kind_of(type_.value_type) == "number" else "other"
    numeric = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    return "number" if any(test(type_) for test in numeric) else "other"


def plain_type(type_: Any) -> Any:
    """The type without its dictionary, or its tensor's shape."""
    if types.is_dictionary(type_):
        return type_.value_type
    return type_.storage_type if isinstance(type_, pa.FixedShapeTensorType) else type_


def exact_dtype(type_: Any) -> np.dtype[Any]:
    """The NumPy type that holds these values exactly; text, where there is no other."""
    if types.is_integer(type_) or types.is_floating(type_):
        kind = "f" if types.is_floating(type_) else "i" if types.is_signed_integer(type_) else "u"
        return np.dtype(f"{kind}{type_.bit_width // 8}")
    if types.is_boolean(type_):
        return np.dtype(bool)
    if types.is_timestamp(type_) or types.is_date(type_):
        return np.dtype(f"datetime64[{getattr(type_, 'unit', 's')}]")
    return np.dtype(f"timedelta64[{type_.unit}]") if types.is_duration(type_) else TEXT


def to_numpy(column: Any, dtype: np.dtype[Any]) -> Array:
    """A column as `dtype`, without a copy if it can be. A null becomes NaN, NaT or ""."""
    if dtype == TEXT:
        cells = column.to_pylist()
        if column.null_count or not types.is_string(column.type):
            cells = [_text(cell) for cell in cells]
        return np.array(cells, dtype=TEXT)
    target = pa.from_numpy_dtype(dtype)
    if column.type != target:
        column = column.cast(target, safe=False)
    if column.null_count or dtype.kind == "b" or not len(column):
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def _text(cell: object) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_text, ensure_ascii=False)
    return "" if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)


def from_numpy(values: Array) -> Any:
    """A one-dimensional array as a column, which may share its memory."""
    if values.dtype.kind in "OUT":
        return pa.array(list(map(str, values.tolist())), pa.large_string())
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if values.dtype.kind in "fiu":
        type_ = pa.from_numpy_dtype(values.dtype)
        return pa.Array.from_buffers(type_, len(values), [None, pa.py_buffer(values)])
    if values.dtype.kind in "mM":
        # Arrow has no unit longer than a second.
        values = values.astype(np.promote_types(values.dtype, f"{values.dtype.kind}8[s]"))
    return pa.array(values)


def write_batches(
    batches: Iterable[Any], schema: Any, target: Location, group_bytes: int, labels: Sequence[str]
) -> None:
    """Write a Parquet file in row groups of about `group_bytes`.

    Only `labels` get compression and statistics: measured values gain too little for the time.
    """
    with (
        target.guard(),
        create(target) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression={name: "snappy" if name in labels else "none" for name in schema.names},
            use_dictionary=False,
            write_statistics=list(labels),
            write_page_checksum=True,
        ) as writer,
    ):
        for group in grouped(batches, group_bytes):
            writer.write_table(pa.Table.from_batches(group))


def grouped(batches: Iterable[Any], group_bytes: int) -> Iterator[list[Any]]:
    """Consecutive batches that together reach `group_bytes`, and then the rest."""
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.get_total_buffer_size()
        if size >= group_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group


def create(target: Location) -> Any:
    if not target.is_local:
        return target.fs.open(target.path, "wb")
    os.makedirs(target.parent.url, exist_ok=True)
    return pa.OSFile(target.url, "wb")
