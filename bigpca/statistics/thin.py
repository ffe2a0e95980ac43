"""A tile times a few vectors.

BLAS copies each operand into an order that suits it, and with few vectors that copy takes as long
as the arithmetic. On AVX-512, OpenBLAS has kernels for small products that make no copy. A batch of
those is one NumPy call, and is about half as fast again.
"""

from functools import cache
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.statistics import blas
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND, seconds_for

_HAVE_SMALL_KERNELS = {"SkylakeX", "Cooperlake", "SapphireRapids"}

# OpenBLAS's limit for those kernels, on the product of the three sizes.
_SMALL = 10**6

# They work on this many rows at once.
_KERNEL_ROWS = 6

# The terms that one small product sums, if they are side by side in memory and if not.
_ADJACENT_TERMS, _STRIDED_TERMS = 1024, 256

# With fewer vectors their registers are mostly idle, and with more the copy no longer matters.
_VECTORS = range(8, 97)


@cache
def _has_small_kernels() -> bool:
    kinds = {getattr(each, "architecture", None) for each in blas.controller().lib_controllers}
    return bool(kinds) and kinds <= _HAVE_SMALL_KERNELS


def _small_is_faster() -> bool:
    """Small products use one thread, so they lose if BLAS may use more."""
    return _has_small_kernels() and blas.current() == 1


def thin_seconds(d: int, b: int, dtype: str) -> float:
    """The rough time for each row of a dense tile. Registers hold 16 numbers, used or not."""
    sweep = np.dtype(dtype).itemsize * d / MEMORY_BYTES_PER_SECOND
    return seconds_for(2 * d * -(-b // 16) * 16, "thin", dtype) + sweep / 4


def times(tile: Any, vectors: Array) -> Array:
    """`tile @ vectors`, of shapes (m, d) and (d, b). The tile may be sparse, or transposed."""
    (m, d), b = tile.shape, vectors.shape[1]
    if isinstance(tile, np.ndarray) and b in _VECTORS and m * d * b > _SMALL and _small_is_faster():
        return in_panels(tile, vectors)
    return np.asarray(tile @ vectors)


def in_panels(tile: Array, vectors: Array) -> Array:
    """The sum of the products of some columns of the tile with as many rows of the vectors."""
    (m, d), b = tile.shape, vectors.shape[1]
    most = _ADJACENT_TERMS if tile.strides[1] == tile.itemsize else _STRIDED_TERMS
    most = min(most, _SMALL // (2 * _KERNEL_ROWS * b))
    if d <= most:
        return _in_strips(tile, vectors)
    width = -(-d // -(-d // most))
    whole = d // width * width
    panels = tile[:, :whole].reshape(m, -1, width).swapaxes(0, 1)
    total: Array = _in_strips(panels, vectors[:whole].reshape(-1, width, b)).sum(axis=0)
    if whole < d:
        total += _in_strips(tile[:, whole:], vectors[whole:])
    return total


def _in_strips(panels: Array, vectors: Array) -> Array:
    """`panels @ vectors`, a few rows at a time."""
    *count, m, width = panels.shape
    b = vectors.shape[-1]
    rows = _SMALL // (width * b) // _KERNEL_ROWS * _KERNEL_ROWS
    out, whole = np.empty((*count, m, b), vectors.dtype), m // rows * rows
    strips = panels[..., :whole, :].reshape(*count, m // rows, rows, width)
    np.matmul(strips, vectors[..., None, :, :], out[..., :whole, :].reshape(*strips.shape[:-1], b))
    np.matmul(panels[..., whole:, :], vectors, out[..., whole:, :])
    return out
