"""Bands that a Dask graph computes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bigpca.errors import DataError
from bigpca.schema import Schema
from bigpca.sources.base import Block, Layout, Run, Source, row_bytes

# Dask's default chunk size, assumed for a band whose rows are not yet counted.
_UNCOUNTED_BAND_BYTES = 128 * 2**20

Assemble = Callable[[Sequence[Any], bool], Iterator[Block]]
"""Turns the computed parts of one band into blocks, with ids if asked. Must be picklable."""


class LazySource(Source):
    """Each band is a row of `parts`, which are `dask.delayed` values, put together by `assemble`.

    `rows` gives the bands' sizes, or is None if only a pass can tell.
    """

    lazy = True

    def __init__(
        self,
        name: str,
        schema: Schema,
        parts: Sequence[Sequence[Any]],
        assemble: Assemble,
        rows: Sequence[int] | None,
    ) -> None:
        self.name, self._parts, self._assemble, self._rows = name, parts, assemble, rows
        self.schema = replace(schema, n_rows=None if rows is None else sum(rows))
        row = row_bytes(schema)
        most = max(1, _UNCOUNTED_BAND_BYTES // row) if rows is None else max(rows, default=1)
        # The band in use, the next one that Dask has ready, and the copy that joins their parts.
        held = 3 * most * row
        self.layout = Layout(len(parts), most, held) if rows is None else Layout.uneven(rows, held)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        bands = [
            (band, len(self._parts[band]), None if self._rows is None else self._rows[band])
            for band in range(start, stop)
        ]
        return partial(_blocks, self.name, self._assemble, bands, ids)

    def needs(self, start: int, stop: int) -> list[Any]:
        return [part for band in self._parts[start:stop] for part in band]


def _blocks(
    name: str,
    assemble: Assemble,
    bands: Sequence[tuple[int, int, int | None]],
    ids: bool,
    *parts: Any,
) -> Iterator[Block]:
    first = 0
    for band, width, declared in bands:
        rows = 0
        for block in assemble(parts[first : first + width], ids):
            rows += block.values.shape[0]
            if declared is not None and rows > declared:
                break
            yield block
        # Dask never checks this, and a wrong size would put scores in the wrong rows.
        if declared not in (None, rows):
            raise DataError(
                f"{name}: chunk {band:,} does not have the {declared:,} rows that Dask declares "
                "for it. Call compute_chunk_sizes() on the array first."
            )
        first += width
