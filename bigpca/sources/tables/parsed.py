"""The temporary copy of parsed text: Arrow batches, end to end, that are blocks as they stand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import google_crc32c
import numpy as np
import pyarrow as pa

from bigpca.errors import DataError
from bigpca.schema import Id, Schema
from bigpca.sources.ahead import one_ahead
from bigpca.sources.base import TEXT_BYTES, Block, Layout, Run, Source, block_rows, start_seconds
from bigpca.sources.tables.arrow import create, from_numpy, grouped, to_numpy
from bigpca.sources.tables.streams import open_arrow
from bigpca.storage.location import Location
from bigpca.storage.scratch import Scratch

# The block in use, the next two, and a store's copy of one.
_BLOCK_COPIES = 4

# Measured: Arrow with its text kernels, pandas (which some import) and DuckDB.
_LIBRARY_BYTES = 260 * 2**20

# A run asks for the size of its file, and then the first batch.
_OPENING_REQUESTS = 2

_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True, slots=True)
class Band:
    """One batch of a copy."""

    file: Location
    offset: int
    size: int
    checksum: int
    rows: int
    schema: pa.Schema


def write_copy(blocks: Iterable[Block], target: Location, d: int) -> list[Band]:
    """Store blocks of `d` float64 features, whose ids are Arrow columns of text."""
    bands: list[Band] = []
    offset, schema = 0, None
    with target.guard(), create(target) as file:
        for group in grouped(map(_batch, blocks), 8 * d * block_rows(8 * d)):
            (batch,) = pa.Table.from_batches(group).combine_chunks().to_batches()
            # The bands share one schema, so that a run's pickle holds it once.
            data, schema = batch.serialize(), schema or batch.schema
            file.write(data)
            bands.append(Band(target, offset, data.size, _checksum(data), len(batch), schema))
            offset += data.size
    return bands


def _checksum(data: Any) -> int:
    return int(google_crc32c.value(np.frombuffer(data, np.uint8)))


def _read_batch(file: Any, band: Band) -> Any:
    """The bytes are checked before Arrow sees them, because it trusts the offsets in them."""
    file.seek(band.offset)
    data = file.read_buffer(band.size)
    if _checksum(data) != band.checksum:
        raise DataError(
            f"{band.file}, the temporary copy of a CSV file, is damaged: it fails its checksum. "
            "Check that disk, and read the CSV file again."
        )
    return pa.ipc.read_record_batch(data, band.schema)


def _batch(block: Block) -> Any:
    """The columns are known by their place: the values, the ids, and any weights."""
    entries = from_numpy(block.values.ravel())
    columns = [pa.FixedSizeListArray.from_arrays(entries, block.values.shape[1])]
    columns += block.ids.values()
    if block.weights is not None:
        columns.append(from_numpy(block.weights))
    return pa.record_batch(columns, [""] * len(columns))


def _blocks(bands: Sequence[Band], weighted: bool, ids: Mapping[str, Id]) -> Iterator[Block]:
    for file, its_bands in groupby(bands, lambda band: band.file):
        with open_arrow(file) as copy:
            for band in its_bands:
                lists, *rest = _read_batch(copy, band).columns
                labels = zip(ids.items(), rest, strict=False)
                yield Block(
                    to_numpy(lists.values, _FLOAT).reshape(band.rows, -1),
                    to_numpy(rest[-1], _FLOAT) if weighted else None,
                    {name: to_numpy(column, id_.dtype) for (name, id_), column in labels},
                )


def _read_ahead(bands: Sequence[Band], weighted: bool, ids: Mapping[str, Id]) -> Iterator[Block]:
    return one_ahead(_blocks(bands, weighted, ids))


class ParsedSource(Source):
    """The copies in `scratch`, which last as long as this object."""

    def __init__(self, name: str, schema: Schema, bands: Sequence[Band], scratch: Scratch) -> None:
        self.name, self.schema, self._bands, self._scratch = name, schema, bands, scratch
        largest = max(band.size + band.rows * len(schema.ids) * TEXT_BYTES for band in bands)
        self.layout = Layout.uneven(
            [band.rows for band in bands],
            _BLOCK_COPIES * largest,
            library_bytes=_LIBRARY_BYTES,
            start_seconds=_OPENING_REQUESTS * start_seconds([scratch.folder]),
        )

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        return self.run(start, stop, ids)()

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        carried = self.schema.ids if ids else {}
        return partial(_read_ahead, self._bands[start:stop], self.schema.weighted, carried)
