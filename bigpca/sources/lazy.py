"""Bands that a Dask graph computes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from bigpca.schema import Schema
from bigpca.sources.base import Block, Layout, Run, Source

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
        self.name, self._parts, self._assemble = name, parts, assemble
        self.schema = replace(schema, n_rows=None if rows is None else sum(rows))
        entry = schema.dtype.itemsize
        if schema.density is not None:
            entry = schema.density * (entry + 8)  # type: ignore[assignment]
        row_bytes = max(1, int(schema.features.size * entry))
        most = max(1, _UNCOUNTED_BAND_BYTES // row_bytes) if rows is None else max(rows, default=1)
        # The band in use, the next one that Dask has ready, and the copy that joins their parts.
        held = 3 * most * row_bytes
        self.layout = Layout(len(parts), most, held) if rows is None else Layout.uneven(rows, held)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        return partial(_blocks, self._assemble, len(self._parts[start]), ids)

    def needs(self, start: int, stop: int) -> list[Any]:
        return [part for band in self._parts[start:stop] for part in band]


def _blocks(assemble: Assemble, width: int, ids: bool, *parts: Any) -> Iterator[Block]:
    for first in range(0, len(parts), width):
        yield from assemble(parts[first : first + width], ids)
