"""Slabs of columns, for few rows and many features. Their source is transposed.

A slab holds every row of its features, so it is centred, scaled and masked on the spot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.settings import Settings
from bigpca.sources.sparse.csr import transposed
from bigpca.sources.views import rows_of
from bigpca.statistics.base import Rows
from bigpca.statistics.columns import Tally, column_squares
from bigpca.statistics.dense import DenseCutter
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.sparse import Split, stays_sparse
from bigpca.statistics.thin import times
from bigpca.statistics.tiles import CellError, Recipe, Tile, even_parts

# In sizing a sparse slab, a feature counts as this many entries. Splitting copies each entry.
_FEATURE_ENTRIES, _ENTRY_BYTES = 8, 64


@dataclass(frozen=True, eq=False)
class Slab:
    """A = √W (Y − centre) · factor, of shape (n, w), for the values Y of a tile.

    Products take the centre and the scales on their thin side, which saves sweeps over Y.
    """

    tile: Tile
    scaling: Scaling
    centre: Array

    @property
    def factor(self) -> Array:
        return self.scaling.factor[self.tile.frame.index]

    def holding(self, values: Array | None) -> "Slab":
        return replace(self, tile=replace(self.tile, values=values))

    def formed(self) -> Array:
        """A itself, which overwrites Y."""
        a: Array = self.tile.values
        a -= self.centre.astype(a.dtype)
        if (self.factor != 1).any():
            a *= self.factor.astype(a.dtype)
        if self.tile.weights is not None:
            a *= np.sqrt(self.tile.weights).astype(a.dtype)[:, None]
        return a

    def loadings(self, left: Array, totals: Array) -> Array:
        """Aᵀ U, given what `Slabs.weighed` makes of U."""
        product = times(transposed(self.tile.values), left)
        product -= np.outer(self.centre.astype(product.dtype), totals.astype(product.dtype))
        return self._scaled(product)

    def scores(self, right: Array) -> tuple[Array, Array]:
        """S and c, for which A V is √W (S − c). Overwrites V, which is in the tile's dtype."""
        right = self._scaled(right)
        return times(self.tile.values, right), self.centre.astype(right.dtype) @ right

    def _scaled(self, vectors: Array) -> Array:
        if ((factor := self.factor) != 1).any():
            vectors *= factor[:, None]
        return vectors


class _Note(NamedTuple):
    """A slab without its values, and what else it depends on."""

    slab: Slab
    terms: tuple[Any, ...]
    weights: Array | None


@dataclass(frozen=True, eq=False)
class Slabs:
    """How to prepare slabs. `recipe.rows` is the most features in a dense one."""

    recipe: Recipe
    settings: Settings
    weights: Array | None
    feature_weights: Array | None
    entries: int = 0
    """About how many a sparse slab has, if the recipe allows those."""

    @property
    def roots(self) -> Array | float:
        """√W, as a column."""
        return 1.0 if self.weights is None else np.sqrt(self.weights)[:, None]

    def weighed(self, left: Array) -> tuple[Array, Array]:
        """√W U in the recipe's dtype, and its column sums."""
        left = (self.roots * left).astype(self.recipe.dtype, "C")
        return left, left.sum(axis=0, dtype=np.float64)

    def cut(self, rows: Rows, *, variances: bool) -> Iterator[Slab]:
        """Each slab overwrites the last. Its scaling has variances only if they are needed."""
        cutter, first = DenseCutter(self.recipe, writable=True), rows.first
        for block in rows.blocks:
            c, sparse = block.values.shape[0], self.recipe.sparse and stays_sparse(block.values)
            parts = _sparse_parts(block.values, self.entries) if sparse else None
            for part in parts or even_parts(c, self.recipe.rows):
                raw = transposed(rows_of(block, part.start, part.stop).values)
                start = first + part.start
                cutter.forget()
                if sparse:
                    yield self._slab(self._split(raw), raw, start, variances)
                elif rows.notes is None:
                    yield self._slab(cutter, raw, start, variances)
                else:
                    yield self._noted(rows.notes, cutter, raw, start, variances)
            first += c

    def _noted(
        self, notes: dict[int, Any], cutter: DenseCutter, raw: Array, first: int, variances: bool
    ) -> Slab:
        """A slab of kept data. If it has no gaps, its sums and scales are found only once."""
        terms = raw.shape, self.recipe.dtype, variances or self.settings.standardize
        note: _Note | None = notes.get(first)
        if note and note.terms == terms and note.weights is self.weights:
            return note.slab.holding(cutter.again(raw, note.slab.tile.frame))
        slab = self._slab(cutter, raw, first, variances)
        if isinstance(raw, np.ndarray) and slab.tile.gaps is None and slab.tile.dropped is None:
            notes[first] = _Note(slab.holding(None), terms, self.weights)
        return slab

    def _split(self, raw: Any) -> Split:
        """Only a column that is over half full can have a mean beyond its deviation."""
        (n, w), counts = raw.shape, np.diff(raw.indptr)
        return Split(self.recipe, None, np.ones(w, bool), np.flatnonzero(2 * counts > n))

    def _slab(self, cutter: DenseCutter | Split, raw: Any, first: int, variances: bool) -> Slab:
        try:
            tile = cutter.tile(raw, self.weights, 0)
        except CellError as error:
            raise CellError(error.row, first + (error.column or 0), error.problem) from None
        tally = Tally(tile)
        tally.add(tile)
        offset, squares = tally.offset, np.zeros(len(tile.sums))
        if variances or self.settings.standardize:
            # A scale needs more than float32, in which only the squares of bytes are exact.
            are_bytes = raw.dtype.itemsize == 1 and tile.weights is None
            exact = np.float64 if self.settings.standardize and not are_bytes else None
            squares = column_squares(tile.weighted(), exact)
        weights = self.feature_weights
        weights = weights if weights is None else weights[first : first + raw.shape[1]]
        scaling = Scaling.of(tally.columns(squares), self.settings, weights)
        if tile.gaps is not None:
            np.copyto(tile.values, offset, where=tile.gaps, casting="same_kind")
        centre = offset if self.settings.center else -tile.frame.shift
        return Slab(tile, scaling, centre)

    def work_bytes(self, schema: Schema) -> int:
        extra = self.weights is not None or self.recipe.missing != "error"
        return (self.recipe.work_bytes(schema) + _ENTRY_BYTES * self.entries) * (2 if extra else 1)

    @property
    def width(self) -> int:
        """The most features in a slab."""
        return max(self.recipe.rows, self.entries // _FEATURE_ENTRIES)


def _sparse_parts(features: Any, entries: int) -> list[slice]:
    c = features.shape[0]
    sizes = features.indptr + _FEATURE_ENTRIES * np.arange(c + 1)
    cuts = np.searchsorted(sizes, np.arange(0, sizes[-1], entries))
    return [slice(*pair) for pair in pairwise(np.union1d(cuts, c).tolist())]
