"""Making tiles of sparse blocks.

In counts of genes or words, a few crowded columns hold most of the entries. BLAS is about ten times
as fast per entry as SciPy, so those columns become dense, and the rare ones stay sparse.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.statistics.dense import DenseCutter, column_sums
from bigpca.statistics.mixed import Mixed
from bigpca.statistics.rates import SWEEP_SECONDS, scatter_seconds
from bigpca.statistics.tiles import Frame, Recipe, Room, Tile, as_index

MOST_GROWTH = 1.3
"""A tile that is kept takes at most this many times the memory of its sparse block."""

# A new split aims lower, so that it also suits the next blocks.
_AIMED_GROWTH = 1.2

# What a dense entry costs in a product with a few vectors, if a sparse one costs 1.
_DENSE_ENTRY = 0.1

# To split one entry off.
_SPLIT_SECONDS = 4e-9

# A new split starts a new sum. So the old one stays until it has lost the time of this many
# blocks, not counting what is within the noise of the estimates.
_PATIENCE, _NOISE = 2, 1.25


def stays_sparse(values: Any) -> bool:
    """Gaps are handled in dense tiles alone."""
    return not isinstance(values, np.ndarray) and bool(np.isfinite(values.data.sum()))


class Split:
    """Makes tiles whose `crowded` columns come first, dense and shifted."""

    def __init__(self, recipe: Recipe, room: Room | None, seen: Array, crowded: Array) -> None:
        rare = seen.copy()
        rare[crowded] = False
        index = np.concatenate([crowded, np.flatnonzero(rare)]) if len(crowded) else as_index(rare)
        self.crowded, self._rare, self._dtype = crowded, as_index(rare), recipe.dtype
        self._frame = Frame(seen, index, np.zeros(seen.sum()))
        self._dense = DenseCutter(Recipe(recipe.dtype, recipe.rows), room)
        self._dense_frame: Frame | None = None

    def tile(self, raw: Any, weights: Array | None, row: int) -> Tile:
        # Columns are quick to pick from CSC.
        columns = raw.tocsc() if len(self.crowded) else raw
        rare = columns if isinstance(self._rare, slice) else columns[:, self._rare]
        rare = rare.astype(self._dtype, copy=False)
        if not len(self.crowded):
            return Tile(row, self._frame, rare, column_sums(rare, weights), weights)
        dense = self._dense.tile(columns[:, self.crowded], weights, row)
        if dense.frame is not self._dense_frame:
            shift = np.concatenate([dense.frame.shift, np.zeros(rare.shape[1])])
            self._frame, self._dense_frame = replace(self._frame, shift=shift), dense.frame
        sums = np.concatenate([dense.sums, column_sums(rare, weights)])
        return Tile(row, self._frame, Mixed(dense.values, rare.asformat(raw.format)), sums, weights)


class Splitter:
    """Chooses the splits for one run of blocks."""

    def __init__(self, recipe: Recipe, room: Room | None) -> None:
        self._recipe, self._room, self._lost = recipe, room, 0.0
        self._split: Split | None = None

    def plan(self, block: Any) -> tuple[Split, int] | None:
        """The split for a block, and the most rows in a tile. None if it is best all dense."""
        recipe, (m, d) = self._recipe, block.shape
        seen = np.ones(d, bool) if recipe.seen is None else recipe.seen
        # One product with a few vectors does not repay a split.
        if recipe.squared or self._room:
            self._split = self._chosen(seen, _column_counts(block) * seen / m, m)
        split = self._split = self._split or Split(recipe, None, seen, np.zeros(0, int))
        if not (c := len(split.crowded)) or self._room:
            return split, m
        # The crowded columns and three copies of the entries take no more than a dense tile.
        rows = max(1, recipe.rows * d // (c + 3 * block.nnz // m))
        return None if c == seen.sum() else (split, rows)

    def _chosen(self, seen: Array, density: Array, m: int) -> Split:
        """The best split for columns of this density, unless the present one will do."""
        total, d = density.sum(), int(seen.sum())
        rare = total - np.concatenate([[0], np.cumsum(np.sort(density)[::-1][:d])])
        costs = self._cost(np.arange(d + 1.0), rare, total, d, m, _AIMED_GROWTH)
        best = int(costs.argmin())
        if split := self._split:
            now = len(split.crowded), total - density[split.crowded].sum()
            loss = self._cost(*now, total, d, m, MOST_GROWTH) / costs[best]
            self._lost = max(0, self._lost + loss - _NOISE)
            if self._lost <= _PATIENCE:
                return split
        self._lost, order = 0.0, np.argsort(-(density + seen), kind="stable")
        return Split(self._recipe, self._room, seen, np.sort(order[:best]))

    def _cost(self, c: Any, rare: Any, total: float, d: int, m: int, growth: float) -> Any:
        """Of a row with c dense columns and `rare` other entries, of `total` entries in all."""
        dtype = self._recipe.dtype
        if self._room:
            size = np.dtype(dtype).itemsize
            fits = c * size + rare * (size + 4) <= growth * total * (size + 4)
            return np.where(fits, _DENSE_ENTRY * c + rare + 1, math.inf)
        splitting = _SPLIT_SECONDS * total * ((c > 0) & (c < d))
        return scatter_seconds(c, rare, dtype) + splitting + SWEEP_SECONDS * (d * d + 1) / m


def _column_counts(block: Any) -> Array:
    if block.format == "csc":
        return np.asarray(np.diff(block.indptr))
    return np.bincount(block.indices, minlength=block.shape[1])
