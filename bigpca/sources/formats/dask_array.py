"""Dask arrays of NumPy, masked or SciPy blocks, in any chunking."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Features, Schema
from bigpca.settings import Reading
from bigpca.sources.base import Block, Run, Source, block_rows, row_bytes
from bigpca.sources.lazy import LazySource
from bigpca.sources.memory import as_rows, block_dtype, is_sparse, plain_schema

# Only computing the blocks could tell their density, so this is a guess: typical of the cell
# counts that most sparse Dask arrays hold. It steers the plan and never the result.
_ASSUMED_DENSITY = 0.1


@dataclass(frozen=True)
class _Assembly:
    """Joins the chunks of one band, which form a `grid`, into the block that `schema` promises."""

    name: str
    grid: tuple[int, ...]
    width: int
    dtype: np.dtype[Any]
    sparse: bool
    flip: bool

    def __call__(self, parts: Sequence[Any], ids: bool) -> Iterator[Block]:
        try:
            values = as_rows(self._joined([self._as_declared(part) for part in parts]))
        except (TypeError, ValueError) as error:
            raise self._misdeclared(str(error)) from None
        values = as_rows(values.T) if self.flip else values
        if values.shape[0] and values.shape[1] != self.width:
            raise self._misdeclared(f"{values.shape[1]:,} entries in place of {self.width:,}")
        if values.shape[0]:
            yield Block(values)

    def _as_declared(self, part: Any) -> Any:
        if self.sparse:
            from scipy.sparse import csr_array

            part = csr_array(part)
        elif is_sparse(part):
            part = part.toarray()
        elif np.ma.is_masked(part):
            part = as_rows(part).reshape(part.shape)
        else:
            part = np.asarray(part)
        floats = part.dtype.kind == self.dtype.kind == "f"
        return part.astype(self.dtype, casting="same_kind" if floats else "safe", copy=False)

    def _joined(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        if self.sparse:
            from scipy.sparse import hstack, vstack

            return (vstack if self.flip else hstack)(parts, format="csr")
        for count in reversed(self.grid[1:]):
            parts = [parts[first : first + count] for first in range(0, len(parts), count)]
        return np.block(parts)

    def _misdeclared(self, how: str) -> DataError:
        return DataError(
            f"{self.name}: its chunks are not what the Dask array declares: {how}. "
            "Give the right chunks and meta where the array is made."
        )


class DaskSource(LazySource):
    """A band is one row of chunks; with `flip`, one slab of chunks along the second axis."""

    def __init__(self, array: Any, schema: Schema, name: str, flip: bool = False) -> None:
        self._array, self._flip = array, flip
        axis = int(flip)
        chunks = np.moveaxis(array.to_delayed(), axis, 0)
        grid = tuple(1 if i == axis else count for i, count in enumerate(array.numblocks))
        sparse = schema.density is not None
        assemble = _Assembly(name, grid, schema.features.size, schema.dtype, sparse, flip)
        each = math.prod(array.shape[2:]) if flip else 1
        rows = None if schema.n_rows is None else [int(n) * each for n in array.chunks[axis]]
        super().__init__(name, schema, chunks.reshape(len(chunks), -1).tolist(), assemble, rows)
        self._block_rows = block_rows(row_bytes(schema))
        # Joined blocks: the one in use and the next, each with under twice the rows aimed at.
        joined = min(4 * self._block_rows, schema.n_rows or sys.maxsize) * row_bytes(schema)
        self.layout = replace(self.layout, read_bytes=self.layout.read_bytes + joined)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        return partial(_coarsened, super().run(start, stop, ids), self._block_rows)

    def transposed(self) -> Source | None:
        n, d = self.schema.n_rows, self.schema.features.size
        if not n or self._flip:
            return None
        schema = Schema(d, Features.unnamed(n), self.schema.dtype, self.schema.density)
        return DaskSource(self._array, schema, self.name, flip=True)


def _coarsened(run: Run, target: int, *parts: Any) -> Iterator[Block]:
    """Join small neighbours into blocks of about `target` rows. Large ones pass uncopied."""
    waiting: list[Any] = []
    rows = 0
    for block in run(*parts):
        size = block.values.shape[0]
        if waiting and rows + size > target:
            yield _stacked(waiting)
            waiting, rows = [], 0
        waiting.append(block.values)
        rows += size
        if 2 * rows >= target and len(waiting) == 1:
            yield _stacked(waiting)
            waiting, rows = [], 0
    if waiting:
        yield _stacked(waiting)


def _stacked(pieces: list[Any]) -> Block:
    if len(pieces) == 1:
        return Block(pieces[0])
    if is_sparse(pieces[0]):
        from scipy.sparse import vstack

        return Block(as_rows(vstack(pieces, format="csr")))
    return Block(np.concatenate(pieces))


def array_behind(array: Any) -> Any:
    """The array-like object of which this is a plain, whole reading; else None."""
    from dask.array.core import getter
    from dask.layers import ArraySliceDep

    layer = array.dask.layers.get(array.name) if hasattr(array.dask, "layers") else None
    task = getattr(layer, "task", None)
    if getattr(task, "func", None) is not getter:
        return None
    slicers = list(layer.io_deps.values())  # type: ignore[union-attr]
    (stored, _), *rest = layer.indices  # type: ignore[union-attr]
    if getattr(stored, "key", None) == f"original-{array.name}":
        stored = array.dask.layers.get(stored.key, {}).get(stored.key)
    stored = getattr(stored, "value", stored)
    plain = (
        len(rest) == len(slicers) == 1
        and type(slicers[0]) is ArraySliceDep
        and slicers[0].chunks == array.chunks
        and getattr(stored, "shape", None) == array.shape
        and stored.dtype == array.dtype
    )
    return stored if plain else None


def lazy_source(array: Any, name: str = "X") -> Source:
    """The source that computes the array's own graph."""
    if any(math.isnan(size) for size in array.shape[1:]):
        raise DataError(
            f"{name} is a Dask array with an unknown number of columns. "
            "Call compute_chunk_sizes() on it first."
        )
    schema = plain_schema(array.shape, array.dtype, name)
    schema = replace(
        schema,
        n_rows=None if math.isnan(array.shape[0]) else int(array.shape[0]),
        dtype=block_dtype(array._meta),
        density=_ASSUMED_DENSITY if is_sparse(array._meta) else None,
    )
    return DaskSource(array, schema, name)


def load(data: Any, reading: Reading) -> Source:
    stored = array_behind(data) if "zarr" in sys.modules else None
    if stored is None or type(stored) is not sys.modules["zarr"].Array:
        return lazy_source(data)
    from bigpca.sources.formats import zarr

    return zarr.load(stored, reading)
