"""Slabs of columns, for few rows and many features. Their source is transposed.

A slab holds every row of its features, so it is centred, scaled and masked on the spot.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.settings import Settings
from bigpca.statistics.base import Rows
from bigpca.statistics.columns import Tally, column_squares
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.thin import times
from bigpca.statistics.tiles import CellError, Cutter, Recipe, Tile


@dataclass(frozen=True, eq=False)
class Slab:
    """A = √W (Y − centre) · factor, of shape (n, w), for the values Y of a tile.

    Products take the centre and the scales on their thin side, which saves sweeps over Y.
    """

    tile: Tile
    scaling: Scaling
    centre: Array
    factor: Array

    def formed(self) -> Array:
        """A itself, which overwrites Y."""
        a: Array = self.tile.values
        a -= self.centre.astype(a.dtype)
        if (self.factor != 1).any():
            a *= self.factor.astype(a.dtype)
        return self._weighted(a)

    def loadings(self, left: Array) -> Array:
        """Aᵀ U, for U of shape (n, b) in Y's dtype."""
        left = left if self.tile.weights is None else self._weighted(left.copy())
        product = times(self.tile.values.T, left) - np.outer(self.centre, _totals(left))
        return np.multiply(product, self.factor[:, None], product)

    def scores(self, right: Array) -> Array:
        """A V, for V of shape (w, b)."""
        y = self.tile.values
        right = (right * self.factor[:, None]).astype(y.dtype)
        return self._weighted(times(y, right) - self.centre @ right)

    def _weighted(self, rows: Array) -> Array:
        if self.tile.weights is not None:
            rows *= np.sqrt(self.tile.weights).astype(rows.dtype)[:, None]
        return rows


def _totals(vectors: Array) -> Array:
    return np.asarray(np.ones(len(vectors)) @ vectors)


@dataclass(frozen=True, eq=False)
class Slabs:
    """How to prepare slabs. `recipe.rows` is the most features in one."""

    recipe: Recipe
    settings: Settings
    weights: Array | None
    feature_weights: Array | None

    def cut(self, rows: Rows, *, variances: bool) -> Iterator[Slab]:
        """Each slab overwrites the last. Its scaling has variances only if they are needed."""
        cutter, first = Cutter(self.recipe, writable=True), rows.first
        for block in rows.blocks:
            c = block.values.shape[0]
            count = -(-c // self.recipe.rows)
            for i in range(count):
                part = slice(i * c // count, (i + 1) * c // count)
                yield self._slab(cutter, block.values[part].T, first + part.start, variances)
            first += c

    def _slab(self, cutter: Cutter, raw: Array, first: int, variances: bool) -> Slab:
        cutter.forget()
        try:
            tile = cutter.dense(
                raw if isinstance(raw, np.ndarray) else raw.tocsr(), self.weights, 0
            )
        except CellError as error:
            raise CellError(error.row, first + (error.column or 0), error.problem) from None
        tally = Tally(tile)
        tally.add(tile)
        offset, squares = tally.offset, np.zeros(len(tile.sums))
        if variances or self.settings.standardize:
            exact = np.float64 if self.settings.standardize else None
            squares = column_squares(tile.weighted(), exact)
        weights = self.feature_weights
        weights = weights if weights is None else weights[first : first + raw.shape[1]]
        scaling = Scaling.of(tally.columns(squares), self.settings, weights)
        if tile.gaps is not None:
            np.copyto(tile.values, offset, where=tile.gaps, casting="same_kind")
        centre = offset if self.settings.center else -tile.frame.shift
        return Slab(tile, scaling, centre, scaling.factor[tile.frame.index])

    def work_bytes(self, schema: Schema) -> int:
        extra = self.weights is not None or self.recipe.missing != "error"
        return self.recipe.work_bytes(schema) * (2 if extra else 1)
