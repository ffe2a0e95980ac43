"""NumPy and SciPy arrays that are already in this process, or mapped into it."""

import math
import mmap
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array, Axis, Features, Schema, check_real
from bigpca.sources.base import Block, Layout, Source, block_rows
from bigpca.sources.chunked.reader import Reader, Region, Shape, extent, native
from bigpca.sources.chunked.slabs import SlabSource
from bigpca.sources.sparse import csr

# Rough bytes per second for rows that must be copied, and for rows gathered from CSC.
_COPY_RATE = 3e9
_GATHER_RATE = 5e8

# Touching one byte of a mapped file can map this much around it.
_MAPPED_AT_ONCE = 2 * 2**20

# Entries of a CSC matrix that are sampled to size its largest band; counting all takes a pass.
_SAMPLED = 2**16


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse array, found without importing SciPy."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def _is_masked(values: Any) -> bool:
    return "numpy.ma" in sys.modules and isinstance(values, np.ma.MaskedArray)


def block_dtype(values: Any) -> np.dtype[Any]:
    """The type of an array's blocks: in this machine's byte order, and able to hold its gaps."""
    dtype = native(values.dtype)
    return np.result_type(dtype, np.float32) if _is_masked(values) else dtype


def as_rows(values: Any) -> Any:
    """An array as a block holds it: two-dimensional, and CSR without repeats if sparse."""
    if is_sparse(values):
        return csr.canonical(csr.row_range(values.tocsr(), 0, values.shape[0]))
    if _is_masked(values):
        mask, values = values.mask, np.array(values.data, block_dtype(values), order="C")
        np.copyto(values, np.nan, where=mask)
    flat = (len(values), math.prod(values.shape[1:]))
    return np.asarray(values, block_dtype(values)).reshape(flat)


def plain_schema(shape: tuple[Any, ...], dtype: np.dtype[Any], name: str) -> Schema:
    """The schema of an array without labels: the first axis holds the rows, the rest a grid."""
    check_real(dtype, name)
    if len(shape) < 2 or 0 in shape[1:]:
        raise DataError(
            f"{name} has shape {shape}, and PCA needs rows of one or more features. "
            "Reshape your data to (rows, features)."
        )
    if len(shape) == 2:
        return Schema(shape[0], Features.unnamed(shape[1]), dtype)
    axes = tuple(Axis(f"dim_{i}", size) for i, size in enumerate(shape[1:], 1))
    return Schema(shape[0], Features(axes), dtype, maskable=True)


def _shared_map(values: Any) -> Any:
    """The `np.memmap` under an array, if dropping its pages loses nothing."""
    while isinstance(values.base, np.ndarray):
        values = values.base
    mapped = isinstance(values, np.memmap) and isinstance(values.base, mmap.mmap)
    # A copy-on-write map holds its owner's changes in those pages alone.
    return values if mapped and values.mode != "c" and hasattr(mmap, "MADV_DONTNEED") else None


def _release(whole: Any, part: Array) -> None:
    """Hand back the mapped pages under `part`, which would otherwise count as our memory."""
    origin = whole.ctypes.data - whole.offset % mmap.ALLOCATIONGRANULARITY
    low, high = np.lib.array_utils.byte_bounds(part)
    first = max(0, low - origin - _MAPPED_AT_ONCE) // mmap.PAGESIZE * mmap.PAGESIZE
    whole.base.madvise(mmap.MADV_DONTNEED, first, high - origin - first + _MAPPED_AT_ONCE)


class _Dense:
    """Rows of a NumPy array: views where that is possible, else copies of one band."""

    density = None

    def __init__(self, values: Any) -> None:
        if values.ndim > 2 and values.flags.c_contiguous:
            values = values.reshape(len(values), math.prod(values.shape[1:]))
        self.values, self.dtype = values, block_dtype(values)
        self.shape = len(values), math.prod(values.shape[1:])
        self.copies = values.ndim > 2 or self.dtype != values.dtype or _is_masked(values)

    @property
    def mapped(self) -> Any:
        return _shared_map(self.values)

    def layout(self) -> Layout:
        n, row = self.shape[0], self.shape[1] * self.dtype.itemsize
        rows = block_rows(row)
        if not self.copies and self.mapped is None:
            return Layout.regular(n, rows, 0, read_rate=math.inf)
        # The block in use, the next one, and a step between: a gathered copy or mapped pages.
        held = 3 * min(rows, n) * row + (0 if self.mapped is None else 4 * _MAPPED_AT_ONCE)
        return Layout.regular(n, rows, held, read_rate=_COPY_RATE)

    def cut(self, edges: list[int]) -> Iterator[Any]:
        for start, stop in pairwise(edges):
            part = self.values[start:stop]
            if self.mapped is None:
                yield as_rows(part)
            elif part.flags.c_contiguous:
                yield as_rows(part)
                _release(self.mapped, part)
            else:
                yield as_rows(self._copied_out(part))

    def _copied_out(self, part: Any) -> Any:
        """Rows that lie all over a mapped file, fetched a stretch of the file at a time."""
        copy = np.empty_like(part, subok=_is_masked(part))
        axis = int(np.argmax(np.abs(part.strides)))
        source, target = np.moveaxis(part, axis, 0), np.moveaxis(copy, axis, 0)
        step = max(1, _MAPPED_AT_ONCE // max(1, abs(source.strides[0])))
        for first in range(0, len(source), step):
            target[first : first + step] = source[first : first + step]
            _release(self.mapped, source[first : first + step])
        return copy


class _Regions(Reader):
    """Copies of the regions of a grid whose features cannot be flattened in place."""

    def __init__(self, values: Any) -> None:
        self._values, self.shape, self.dtype = values, values.shape, block_dtype(values)

    def held_bytes(self, shape: Shape) -> int:
        return 3 * super().held_bytes(shape)

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        return (as_rows(self._values[region]).reshape(extent(region)) for region in regions)


class _Sparse:
    """Rows of a CSR or sorted CSC matrix. Any other kind is converted once, as a whole."""

    def __init__(self, values: Any, name: str) -> None:
        if values.format in ("csr", "csc"):
            csr.check_pointers(values.indptr, min(len(values.data), len(values.indices)), name)
            csr.check_indices(values.indices, values.shape[values.format == "csr"], name)
        self.library_bytes = 0
        if values.format != "csr" and not (values.format == "csc" and values.has_sorted_indices):
            values = values.tocsr()
            self.library_bytes = values.data.nbytes + values.indices.nbytes + values.indptr.nbytes
        self.values, self.dtype, self.shape = values, values.dtype, values.shape
        self.density = values.nnz / max(1, math.prod(values.shape))

    def layout(self) -> Layout:
        values, (n, d), entry = self.values, self.shape, self.dtype.itemsize + 4
        rows = csr.band_rows(4 + values.nnz * entry / max(n, 1), d)
        if values.format == "csr":
            counts = np.diff(values.indptr[::rows], append=values.nnz)
            shared = values.has_canonical_format and values.indices.dtype == np.int32
            each, rate = (0, math.inf) if shared else (4 * entry, _GATHER_RATE)
        else:
            picks = np.random.default_rng(0).integers(
                values.nnz or 1, size=min(values.nnz, _SAMPLED)
            )
            seen = np.bincount(values.indices[picks] // rows, minlength=1)
            # Five standard deviations over what the sample shows.
            counts = np.minimum((seen + 5 * np.sqrt(seen)) / max(len(picks), 1), 1) * values.nnz
            each, rate = 3 * entry + 16, _GATHER_RATE
        held = int(counts.max()) * each + 32 * min(rows, n) + 96 * d
        return Layout.regular(n, rows, held, read_rate=rate, library_bytes=self.library_bytes)

    def cut(self, edges: list[int]) -> Iterator[Any]:
        values = self.values
        if values.format == "csr":
            for start, stop in pairwise(edges):
                rows = csr.row_range(values, start, stop)
                rows.has_canonical_format = values.has_canonical_format
                yield csr.canonical(rows)
            return
        places = (csr.first_at_or_after(values, row) for row in edges)
        for (start, stop), (low, high) in zip(pairwise(edges), pairwise(places), strict=True):
            yield as_rows(csr.between(values, low, high, start, stop))


class MemorySource(Source):
    """Slices of one array, with its row weights and ids."""

    in_memory = True

    def __init__(
        self,
        values: Any,
        schema: Schema,
        name: str = "X",
        weights: Array | None = None,
        ids: Mapping[str, Array] = {},
    ) -> None:
        self.name, self._labels = name, Block(None, weights, ids)
        rows = self._rows = _Sparse(values, name) if is_sparse(values) else _Dense(values)
        self.layout = rows.layout()
        self.schema = replace(
            schema, dtype=rows.dtype, density=rows.density, weighted=weights is not None
        )

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        # Where a slice costs nothing, the whole run is one block.
        step = 1 if self.layout.read_bytes else max(stop - start, 1)
        edges = [self.first_row(band) for band in range(start, stop + 1, step)]
        for values, (first, last) in zip(self._rows.cut(edges), pairwise(edges), strict=True):
            yield self._labels.labelling(values, slice(first, last), ids)

    def labels(self) -> Block:
        return self._labels

    def transposed(self) -> Source | None:
        values, n = self._rows.values, self._rows.shape[0]
        if values.ndim == 2:
            return MemorySource(
                values.T, plain_schema(values.T.shape, values.dtype, self.name), self.name
            )
        schema = Schema(self.schema.features.size, Features.unnamed(n), self.schema.dtype)
        grid = tuple(range(1, values.ndim))
        return SlabSource(self.name, schema, _Regions(values), grid, (0,), in_memory=True)
