"""Each feature's count, mean and spread, which ride along in every pass."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.statistics.mixed import Mixed
from bigpca.statistics.tiles import Tile

# The rounding error of a sum of products, relative to its sum of squares. In float32 it
# is larger for one tile, but averages out over many, and any bias is measured.
_FLOAT64_ROUNDING = 8 * float(np.finfo(np.float64).eps)
_FLOAT32_ROUNDING = 0.5 * float(np.finfo(np.float32).eps)
_FLOAT32_TILE_ROUNDING = 12 * float(np.finfo(np.float32).eps)

# Squares below this may have lost bits to underflow in float32.
_FLOAT32_TINY = 1e-30

# Sums of float32 squares move to float64 this often, which keeps them within 2e-6 at worst.
_SQUARE_ROWS = 128


@dataclass(frozen=True, eq=False)
class Columns:
    """Arrays have shape (d,). The mean is `origin + offset`, kept apart to save its low bits."""

    first_row: int
    rows: int
    used: int
    """Rows that were not dropped and have a weight."""
    dropped: int
    cells: int
    """Values present, among the features seen."""
    weight: float
    seen: Array
    counts: Array
    """The weight of the rows in which the feature is present."""
    origin: Array
    offset: Array
    squares: Array
    """Σ w (x − mean)²"""
    noise: Array
    """An estimate of the rounding error in `squares`."""

    @property
    def mean(self) -> Array:
        return np.add(self.origin, self.offset)

    @property
    def filled(self) -> int:
        return self.rows * int(self.seen.sum()) - self.cells if not self.dropped else 0

    def towards(self, other: "Columns") -> Array:
        """`other.mean - self.mean`, and 0 where either has no values."""
        delta = (other.origin - self.origin) + (other.offset - self.offset)
        return np.where((self.counts > 0) & (other.counts > 0), delta, 0)

    def merge(self, other: "Columns") -> "Columns":
        """The pairwise update of Chan, Golub and LeVeque."""
        counts, delta, ours = self.counts + other.counts, self.towards(other), self.counts > 0
        share = other.counts / np.where(counts > 0, counts, 1)
        return Columns(
            self.first_row,
            self.rows + other.rows,
            self.used + other.used,
            self.dropped + other.dropped,
            self.cells + other.cells,
            self.weight + other.weight,
            self.seen | other.seen,
            counts,
            np.where(ours, self.origin, other.origin),
            np.where(ours, self.offset + delta * share, other.offset),
            self.squares + other.squares + delta**2 * self.counts * share,
            self.noise + other.noise,
        )

    def all_dropped(self) -> "Columns":
        zero = np.zeros_like(self.counts)
        return replace(
            self, used=0, dropped=self.rows, weight=0.0, counts=zero, squares=zero, noise=zero
        )


class Rounding:
    """Estimates the error in the diagonal of a sum of products YᵀY, one for each tile."""

    def __init__(self, dtype: Any) -> None:
        self._single = np.dtype(dtype) == np.float32
        self._bias: Array | float | None = None
        self._fourth: Array | float = 0.0

    def add(self, y: Any, diagonal: Array) -> None:
        if not self._single:
            return
        self._fourth += np.square(diagonal, dtype=np.float64)
        if self._bias is None:
            # Data with few distinct values rounds the same way each time. That error does not
            # average out, and no formula predicts it, so measure it on the first tile.
            exact = column_squares(y, np.float64)
            error = np.abs(diagonal - exact) / np.where(exact > 0, exact, 1)
            self._bias = error + error.sum() / max(len(error), 1)

    def noise(self, squares: Array) -> Array:
        if not self._single:
            return _FLOAT64_ROUNDING * squares
        steady = _FLOAT32_ROUNDING + (0.0 if self._bias is None else self._bias)
        return np.asarray(steady * squares + _FLOAT32_TILE_ROUNDING * np.sqrt(self._fourth))


class Tally:
    """Running totals over tiles that share a frame. Arrays have shape (d',)."""

    def __init__(self, first: Tile) -> None:
        self.frame, self._first_row, self._dtype = first.frame, first.row, first.values.dtype
        self.sums, self.gap_weights = np.zeros((2, len(first.frame.shift)))
        self.weight, self._rows, self._used, self._dropped, self._filled = 0.0, 0, 0, 0, 0

    def add(self, tile: Tile) -> None:
        m, weights = tile.values.shape[0], tile.weights
        self.sums += tile.sums
        self._rows += m
        self._filled += tile.filled
        self._used += m if weights is None else int(np.count_nonzero(weights))
        self.weight += m if weights is None else float(weights.sum())
        if tile.dropped is not None:
            self._dropped += int(np.count_nonzero(tile.dropped))
        if tile.gaps is not None:
            i, j = np.nonzero(tile.gaps)
            self.gap_weights += np.bincount(
                j, weights if weights is None else weights[i], len(self.sums)
            )

    @property
    def counts(self) -> Array:
        counts = self.weight - self.gap_weights
        return np.where(counts > 1e-12 * self.weight, counts, 0) if self._filled else counts

    @property
    def offset(self) -> Array:
        """The mean, less the frame's shift."""
        counts = self.counts
        return np.divide(self.sums, np.where(counts > 0, counts, 1))

    def columns(self, squares: Array, rounding: Rounding | None = None) -> Columns:
        """Finish, given Σ w y² for the shifted values y."""
        offset, noise = self.offset, (rounding or Rounding(self._dtype)).noise(squares)
        if self._dtype == np.float32 and squares.any() | self.sums.any():
            tiny = (squares < _FLOAT32_TINY * self.weight) & ((squares > 0) | (self.sums != 0))
            noise[tiny] = np.inf
        return Columns(
            self._first_row,
            self._rows,
            self._used,
            self._dropped,
            self._rows * len(offset) - self._filled,
            self.weight,
            self.frame.seen,
            *map(self.spread, (self.counts, self.frame.shift, offset)),
            *map(self.spread, (np.maximum(squares - offset * self.sums, 0), noise)),
        )

    def spread(self, values: Array, axes: tuple[int, ...] = (0,)) -> Array:
        """Widen from the frame's features to all of them, with zeros for the rest."""
        if isinstance(self.frame.index, slice):
            return values
        shape = [len(self.frame.seen) if i in axes else n for i, n in enumerate(values.shape)]
        wide, index = np.zeros(shape), self.frame.index
        places = (slice(None),) * axes[0] + (index,) if len(axes) == 1 else np.ix_(index, index)
        wide[places] = values
        return wide


def column_squares(values: Any, dtype: Any = None) -> Array:
    """Σ y² down each column, as float64. `dtype` is that of the products."""
    if isinstance(values, Mixed):
        return np.concatenate([column_squares(values.dense, dtype), column_squares(values.sparse)])
    if not isinstance(values, np.ndarray):
        parts = np.square(values.data, dtype=np.float64), values.indices, values.indptr
        return np.asarray(np.ones(values.shape[0]) @ type(values)(parts, values.shape))
    total = np.zeros(values.shape[1])
    step = _SQUARE_ROWS if (dtype or values.dtype) == np.float32 else max(len(values), 1)
    for start in range(0, len(values), step):
        part = values[start : start + step]
        total += np.einsum("ij,ij->j", part, part, dtype=dtype)
    return total
