"""A tile is some rows that are ready to multiply: checked, shifted, masked and free of gaps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.settings import Missing
from bigpca.statistics.mixed import Mixed
from bigpca.statistics.offset import Offset

# Enough to place the shift within a fraction of a deviation of the mean.
SAMPLE_ROWS = 32


class CellError(Exception):
    """A value that cannot be used. The engine adds the input's name and the column's label."""

    def __init__(self, row: int, column: int | None, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem


Room = Callable[[tuple[int, ...]], Array]
"""Gives the memory for a dense tile of this shape."""

GAP = "is NaN. Use --missing drop or --missing mean."


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to prepare tiles."""

    dtype: str
    rows: int
    """The most rows in a dense tile."""
    missing: Missing = "error"
    maskable: bool = False
    """Whether to leave out a feature for as long as it has had no value."""
    seen: Array | None = None
    """Shape (d,): the features to use, if an earlier pass found them."""
    fill: Array | None = None
    """Shape (d,): what `missing="mean"` puts in gaps. If None, they are 0 and marked."""
    sparse: bool = False
    """Whether sparse blocks may stay sparse, and therefore unshifted."""
    shift: Array | None = None
    """Shape (d,): what to subtract from dense tiles. If None, the first rows decide."""
    squared: bool = False
    """Whether a tile is multiplied by itself, and not by a few vectors."""

    def serves(self, other: "Recipe | None") -> bool:
        """Whether this recipe's tiles can stand in for the other's, on the same data."""
        return other is not None and (self.dtype, self.sparse) == (other.dtype, other.sparse)

    def work_bytes(self, schema: Schema) -> int:
        """The memory that cutting tiles takes."""
        d, size = schema.features.size, np.dtype(self.dtype).itemsize
        rows = min(self.rows, schema.n_rows or self.rows)
        per_entry = float(size)
        if self.maskable or self.missing != "error":
            per_entry += schema.dtype.itemsize + 2
        if schema.density is not None:
            per_entry += schema.dtype.itemsize + schema.density * 12
        return int(rows * d * per_entry) + 24 * min(rows, SAMPLE_ROWS) * min(d, 2**14) + 64 * d


@dataclass(frozen=True, eq=False)
class Frame:
    """The features that consecutive tiles hold, and what was subtracted from them."""

    seen: Array
    """Shape (d,), true for the d' features that are held."""
    index: Array | slice
    """The same, as an index in the order of the tiles' columns."""
    shift: Array
    """Shape (d',). Near the mean, so that products do not cancel."""
    back: Offset | None = None
    """Subtracts the shift, unless that is 0."""

    @classmethod
    def of(cls, seen: Array, index: Array | slice, shift: Array) -> "Frame":
        """`shift` has the dtype in which it is subtracted."""
        return cls(seen, index, shift.astype(np.float64), Offset(-shift) if shift.any() else None)


@dataclass(frozen=True, eq=False)
class Tile:
    """Consecutive rows. Unless it was cut to last, the next tile overwrites `values`."""

    row: int
    frame: Frame
    values: Any
    """Shape (m, d'), dense, sparse or `Mixed`. Finite, and zero in dropped rows."""
    sums: Array
    """Shape (d',): the weighted column sums of `values`."""
    weights: Array | None = None
    """Shape (m,). Zero for dropped rows."""
    dropped: Array | None = None
    gaps: Array | None = None
    filled: int = 0
    ids: Mapping[str, Array] | None = None

    def weighted(self) -> Any:
        """`values` times the root of the weights, so that `Y.T @ Y` is the weighted scatter."""
        if self.weights is None:
            return self.values
        return _scaled(self.values, np.sqrt(self.weights).astype(self.values.dtype)[:, None])


def _scaled(values: Any, column: Array) -> Any:
    if isinstance(values, Mixed):
        return Mixed(values.dense * column, _scaled(values.sparse, column))
    product = values * column
    return product if isinstance(product, np.ndarray) else product.tocsr()


def even_parts(n: int, most: int) -> list[slice]:
    """The fewest slices of at most this size that cover n."""
    count = -(-n // most)
    return [slice(i * n // count, (i + 1) * n // count) for i in range(count)]


def checked_weights(weights: Array, row: int) -> Array:
    weights = weights.astype(np.float64)
    bad = np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))
    if bad.size:
        problem = f"has the weight {weights[bad[0]]}. Weights must be finite and not negative."
        raise CellError(row + int(bad[0]), None, problem)
    return weights


def as_index(seen: Array) -> Array | slice:
    return slice(None) if seen.all() else np.flatnonzero(seen)
