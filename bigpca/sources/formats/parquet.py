"""A Parquet file, folder or glob, with a list column or numeric columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.errors import DataError
from bigpca.schema import Array, Features, Id, Schema
from bigpca.settings import Reading
from bigpca.sources.ahead import one_ahead, side_by_side
from bigpca.sources.base import TEXT_BYTES, Block, Layout, Run, Source, block_rows, start_seconds
from bigpca.sources.tables.arrow import TEXT, to_numpy
from bigpca.sources.tables.columns import Kind, Roles, assign_roles, feature_dtype, uneven_list
from bigpca.sources.tables.footer import Column, Footer, read_footer
from bigpca.sources.tables.listing import list_files
from bigpca.sources.tables.streams import open_parquet
from bigpca.storage.location import Location

# Measured: importing pyarrow, and what its allocator keeps in reserve.
_LIBRARY_BYTES = 90 * 2**20

# The block in use, the next two, and the decoder's copy of one with its levels.
_BLOCK_COPIES = 6

# A run asks for the size of its file, the footer and the first pages, one after another.
_OPENING_REQUESTS = 3

_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, eq=False)
class _Band:
    """A row group. Arrow cannot seek in one, so a part would decode the rows before it too."""

    file: Footer
    group: int


@dataclass(frozen=True, eq=False)
class _Decoder:
    """Turns bands into blocks."""

    roles: Roles
    width: int
    dtype: np.dtype[Any]
    id_dtypes: Mapping[str, np.dtype[Any]]
    batch_rows: int

    def blocks(self, bands: Sequence[_Band], ids: bool) -> Iterator[Block]:
        """Decoded on a thread of their own, which gives a second core to a single row group."""
        return one_ahead(self._blocks(bands, ids))

    def _blocks(self, bands: Sequence[_Band], ids: bool) -> Iterator[Block]:
        carried = self.id_dtypes if ids else {}
        for file, its_bands in groupby(bands, lambda band: band.file):
            origins = (file.columns[name].origin for name in (*self.roles.numeric, *carried))
            stored = [origin for origin in origins if isinstance(origin, str)]
            for row, batch in self._batches(file, list(its_bands), stored):
                weight = self.roles.weight
                yield Block(
                    self._vectors(batch, file, row) if self.roles.listed else self._matrix(batch),
                    None if weight is None else to_numpy(batch[weight], _FLOAT),
                    {name: _ids(file.columns[name], batch, row, carried[name]) for name in carried},
                )

    def _batches(
        self, file: Footer, bands: Sequence[_Band], stored: list[str]
    ) -> Iterator[tuple[int, Any]]:
        """The batches of consecutive bands, each with its first row in the file."""
        groups = range(bands[0].group, bands[-1].group + 1)
        row, stop = sum(file.group_rows[: groups.start]), sum(file.group_rows[: groups.stop])
        with open_parquet(file.location) as parquet:
            if parquet.metadata.num_rows != sum(file.group_rows):
                raise DataError(f"{file.location} changed after it was opened. Run the job again.")
            for batch in parquet.iter_batches(self.batch_rows, groups, stored, use_threads=False):
                if len(batch):
                    yield row, batch
                row += len(batch)
        if row != stop:
            raise DataError(f"{file.location} ends early, at row {row:,}. Restore the file.")

    def _vectors(self, batch: Any, file: Footer, row: int) -> Array:
        (name,) = self.roles.features
        lists = _lists(batch[name])
        lengths, first = _lengths(lists)
        if (wrong := np.flatnonzero(lengths != self.width)).size:
            place, length = f"{file.location}: row {row + wrong[0]:,}", int(lengths[wrong[0]])
            raise uneven_list(place, name, None if length < 0 else length, self.width)
        entries = lists.values.slice(first, len(lists) * self.width)
        return to_numpy(entries, self.dtype).reshape(len(lists), self.width)

    def _matrix(self, batch: Any) -> Array:
        batch, type_ = batch.select(self.roles.features), pa.from_numpy_dtype(self.dtype)
        if set(batch.schema.types) != {type_}:
            batch = batch.cast(pa.schema(dict.fromkeys(self.roles.features, type_)), safe=False)
        return np.asarray(batch.to_tensor(null_to_nan=True, row_major=False).to_numpy())


def _lists(column: Any) -> Any:
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def _lengths(lists: Any) -> tuple[Array, int]:
    """Each list's length, -1 for a null, and where the first starts in `lists.values`."""
    if pa.types.is_null(lists.type):
        return np.full(len(lists), -1), 0
    if pa.types.is_fixed_size_list(lists.type):
        offsets = (lists.offset + np.arange(len(lists) + 1)) * lists.type.list_size
    else:
        offsets = np.frombuffer(lists.buffers()[1], f"i{lists.offsets.type.bit_width // 8}")
        offsets = offsets[lists.offset : lists.offset + len(lists) + 1]
    lengths = np.diff(offsets)
    if lists.null_count:
        lengths[to_numpy(lists.is_null(), np.dtype(bool))] = -1
    return lengths, int(offsets[0])


def _ids(column: Column, batch: Any, row: int, dtype: np.dtype[Any]) -> Array:
    if isinstance(column.origin, str):
        return to_numpy(batch[column.origin], dtype)
    if isinstance(column.origin, tuple):
        return np.array(column.origin).astype(dtype).repeat(len(batch))
    labels = column.origin.start + column.origin.step * np.arange(row, row + len(batch))
    return (labels.astype(str) if dtype == TEXT else labels).astype(dtype)


class ParquetSource(Source):
    """The row groups of some files that have the same columns."""

    def __init__(
        self, name: str, footers: Sequence[Footer], roles: Roles, ids: Mapping[str, np.dtype[Any]]
    ) -> None:
        self.name = name
        self.files = tuple(footer.location for footer in footers)
        if roles.listed:
            features = Features.unnamed(_list_width(footers[0], roles.features[0]))
        else:
            features = Features.named(roles.features)
        dtype = _values_dtype(footers, roles)
        row_bytes = features.size * max(dtype.itemsize, 4) + max(
            sum(footer.columns[column].row_bytes + TEXT_BYTES for column in ids)
            for footer in footers
        )
        batch_rows = block_rows(row_bytes)
        self._decoder = _Decoder(roles, features.size, dtype, ids, batch_rows)
        n_rows = sum(sum(footer.group_rows) for footer in footers)
        self._bands = [
            _Band(file, i) for file in footers for i, rows in enumerate(file.group_rows) if rows
        ]
        self.schema = Schema(
            n_rows,
            features,
            dtype,
            ids={column: Id(id_dtype) for column, id_dtype in ids.items()},
            weighted=roles.weight is not None,
            chosen=roles.chosen,
        )
        decoders = max(
            footer.held_bytes + sum(footer.columns[c].held_bytes for c in (*roles.numeric, *ids))
            for footer in footers
        )
        self.layout = Layout.uneven(
            [band.file.group_rows[band.group] for band in self._bands],
            decoders + _BLOCK_COPIES * min(batch_rows, n_rows) * row_bytes,
            library_bytes=_LIBRARY_BYTES,
            read_threads=1,
            start_seconds=_OPENING_REQUESTS * start_seconds(self.files),
        )

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        return self.run(start, stop, ids)()

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        return partial(self._decoder.blocks, self._bands[start:stop], ids)


def _list_width(file: Footer, name: str) -> int:
    """The length of the first row's list, which no metadata gives."""
    with open_parquet(file.location) as parquet:
        batch = next(parquet.iter_batches(1, columns=[name], use_threads=False))
    width = int(_lengths(_lists(batch[name]))[0][0])
    if width < 1:
        raise uneven_list(f"{file.location}: row 0", name, None if width < 0 else 0, None)
    return width


def _values_dtype(footers: Sequence[Footer], roles: Roles) -> np.dtype[Any]:
    columns = (footer.columns[name] for footer in footers for name in roles.features)
    dtypes = {column.dtype for column in columns if column.kind}
    if roles.listed and len(dtypes) == 1 and TEXT not in dtypes:
        return dtypes.pop()
    return feature_dtype(_FLOAT if dtype == TEXT else dtype for dtype in dtypes)


def _id_dtype(columns: Sequence[Column]) -> np.dtype[Any]:
    """One type that holds this id's values in every file, without rounding."""
    dtypes = {TEXT if column.kind == "list" else column.dtype for column in columns}
    return np.result_type(*dtypes) if len({dtype.kind for dtype in dtypes}) == 1 else TEXT


def _kinds(footers: Sequence[Footer]) -> dict[str, Kind]:
    """Every file's columns. One that is numeric anywhere is, so that no feature is lost quietly."""
    kinds: dict[str, Kind] = {}
    for footer in footers:
        for name, column in footer.columns.items():
            trivial = name.rstrip("_") == "index" and column.origin == range(sum(footer.group_rows))
            if not trivial and kinds.get(name, "other") == "other":
                kinds[name] = column.kind or "other"
    return kinds


def _check_columns(file: Footer, roles: Roles, kinds: Mapping[str, Kind]) -> None:
    remedy = "Correct the file, or name the column in --exclude."
    for name in (*roles.numeric, *roles.ids):
        if name not in file.columns:
            raise DataError(f"{file.location} lacks column {name!r} of the other files. {remedy}")
    for name in roles.numeric:
        if file.columns[name].kind not in (kinds[name], None):
            raise DataError(
                f"{file.location}: column {name!r} does not hold a {kinds[name]} in each row, "
                f"as it does in other files. {remedy}"
            )


def load(data: Location, reading: Reading) -> Source:
    keys = list_files(data, "Parquet")
    footers = side_by_side(lambda file: read_footer(file, keys[file]), keys, [data])
    footers = [footer for footer in footers if any(footer.group_rows)]
    if not footers:
        raise DataError(f"{data} has no rows. Check the job that wrote it.")
    kinds = _kinds(footers)
    roles = assign_roles(kinds, reading, str(data))
    for footer in footers:
        _check_columns(footer, roles, kinds)
    ids = {name: _id_dtype([footer.columns[name] for footer in footers]) for name in roles.ids}
    source = ParquetSource(str(data), footers, roles, ids)
    if data.exists():
        source.files = (data,)
    return source
