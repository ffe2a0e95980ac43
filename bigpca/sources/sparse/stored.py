"""A CSR or CSC matrix that is stored as arrays in a file or a store."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from bigpca.schema import Array, Features, Schema
from bigpca.sources.base import Block, Layout, Run, Source
from bigpca.sources.chunked.cursor import Cursor
from bigpca.sources.chunked.reader import Reader
from bigpca.sources.memory import plain_schema
from bigpca.sources.sparse import csr
from bigpca.sources.sparse.relayout import Slabs
from bigpca.storage.scratch import Scratch

# Rough bytes of blocks per second from a re-laid copy.
_RELAID_RATE = 5e8


@dataclass(frozen=True)
class Compressed:
    """The three arrays of `lines` compressed rows (CSR) or columns (CSC), each `length` long."""

    name: str
    data: Reader
    indices: Reader
    indptr: Reader
    lines: int
    length: int

    def __post_init__(self) -> None:
        if self.indices.dtype.kind not in "iu" or self.indptr.dtype.kind not in "iu":
            raise csr.damaged(self.name, "its indices are not whole numbers")
        flat = len(self.data.shape) == 1 and self.data.shape == self.indices.shape
        if not flat or self.indptr.shape != (self.lines + 1,):
            raise csr.damaged(self.name, "the sizes of data, indices and indptr disagree")

    @property
    def stored(self) -> int:
        return self.data.shape[0]

    def schema(self, n: int, d: int) -> Schema:
        dtype = plain_schema((n, d), self.data.dtype, self.name).dtype
        # SciPy has no half-precision kernels.
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype
        return Schema(n, Features.unnamed(d), dtype, self.stored / max(1, n * d))

    def check_ends(self, first: int, last: int) -> None:
        if (first, last) != (0, self.stored):
            raise csr.damaged(self.name, f"indptr does not span its {self.stored:,} entries")


class CsrSource(Source):
    """Rows are the stored lines."""

    def __init__(self, matrix: Compressed) -> None:
        self.name, self._matrix = matrix.name, matrix
        self.schema = matrix.schema(matrix.lines, matrix.length)
        n, entry = matrix.lines, self.schema.dtype.itemsize + 4
        per_row = matrix.stored / max(n, 1)
        # A band smaller than a chunk would have its neighbours decode that chunk again.
        chunk = max(matrix.data.grain[0], matrix.indices.grain[0])
        rows = max(csr.band_rows(4 + per_row * entry, matrix.length), int(chunk / max(per_row, 1)))
        self._rows = rows = min(rows, max(n, 1))
        self._edges = self._band_pointers()
        most = int(np.diff(self._edges).max(initial=0))
        held = Cursor.held_bytes(matrix.data, most) + Cursor.held_bytes(matrix.indices, most)
        # Indices out of order or of another type take copies, beside the block that is in use.
        held += Cursor.held_bytes(matrix.indptr, rows + 1) + 3 * most * entry + 32 * rows
        self.layout = Layout.regular(
            n,
            rows,
            held + 16 * matrix.length,
            read_rate=matrix.data.rate,
            library_bytes=matrix.data.library_bytes,
        )

    def _band_pointers(self) -> Array:
        """Where each band starts among the entries, then their count. Checks all of `indptr`."""
        matrix = self._matrix
        edges = [(indptr[0], indptr[-1]) for indptr in self._pointers(0, max(matrix.lines, 1))]
        matrix.check_ends(edges[0][0], edges[-1][1])
        return np.array([0, *(last for _, last in edges)], np.int64)

    def _pointers(self, start: int, stop: int) -> Iterator[Array]:
        """The checked `indptr` of each band between these rows."""
        end = min(stop, self._matrix.lines)
        pointers = Cursor(self._matrix.indptr, start, end + 1)
        indptr = pointers.take(1).copy()
        for first in range(start, stop, self._rows):
            indptr = np.concatenate([indptr[-1:], pointers.take(min(self._rows, end - first))])
            csr.check_pointers(indptr, self._matrix.stored, self.name)
            yield indptr

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        matrix, edges = self._matrix, self._edges[start : stop + 1].tolist()
        data, indices = (Cursor(a, edges[0], edges[-1]) for a in (matrix.data, matrix.indices))
        pointers = self._pointers(self.first_row(start), self.first_row(stop))
        for band, (indptr, (low, high)) in enumerate(
            zip(pointers, pairwise(edges), strict=True), start
        ):
            where = f"{self.name} (from row {self.first_row(band):,})"
            if (indptr[0], indptr[-1]) != (low, high):
                raise csr.damaged(where, "it has changed since it was opened")
            columns = indices.take(high - low)
            csr.check_indices(columns, matrix.length, where)
            values = data.take(high - low).astype(self.schema.dtype, copy=False)
            yield Block(csr.canonical(csr.csr_of(values, columns, indptr, matrix.length)))

    def transposed(self) -> Source | None:
        return CscSource(self._matrix) if self._matrix.lines else None


class CscSource(Source):
    """Rows lie across the stored lines, so the first run re-lays them in a temporary copy."""

    def __init__(self, matrix: Compressed) -> None:
        self.name, self._matrix, self._scratch = matrix.name, matrix, Scratch()
        n, d = matrix.length, matrix.lines
        self.schema = matrix.schema(n, d)
        per_row = matrix.stored / max(n, 1)
        rows = min(csr.band_rows(4 + per_row * (self.schema.dtype.itemsize + 4), d), max(n, 1))
        self._slabs = Slabs(self._scratch, (n, d), self.schema.dtype, matrix.stored, rows)
        at_once = self._slabs.entries
        writing = Cursor.held_bytes(matrix.data, at_once) + Cursor.held_bytes(
            matrix.indices, at_once
        )
        held = max(self._slabs.read_bytes, self._slabs.write_bytes + writing)
        self.layout = Layout.regular(
            n, rows, held, read_rate=_RELAID_RATE, library_bytes=matrix.data.library_bytes
        )

    @cached_property
    def _written(self) -> Slabs:
        matrix, slabs = self._matrix, self._slabs
        indptr = matrix.indptr.read_all().astype(np.int64)
        csr.check_pointers(indptr, matrix.stored, self.name)
        matrix.check_ends(indptr[0], indptr[-1])
        data, indices = (Cursor(a, 0, matrix.stored) for a in (matrix.data, matrix.indices))
        for slab, low in enumerate(range(0, matrix.stored, slabs.entries)):
            high = min(low + slabs.entries, matrix.stored)
            rows = indices.take(high - low)
            csr.check_indices(rows, matrix.length, self.name)
            slabs.write(slab, data.take(high - low), rows, np.diff(indptr.clip(low, high)))
        return slabs

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        return self._written.read(start, stop)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        return partial(self._written.read, start, stop)

    def transposed(self) -> Source | None:
        return CsrSource(self._matrix) if self._matrix.length else None
