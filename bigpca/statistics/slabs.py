"""Statistics of column slabs, for few rows and many features. Their source is transposed.

A slab holds every row of its features, so it is centred, scaled and masked on the spot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.settings import Settings
from bigpca.statistics.base import MEMORY_BYTES_PER_SECOND, Footprint, Rows, seconds_for
from bigpca.statistics.columns import Rounding, Tally, column_squares
from bigpca.statistics.factor import stacked_root
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.tiles import CellError, Cutter, Recipe, Tile


@dataclass(frozen=True, eq=False)
class Slabs:
    """How to prepare slabs. `recipe.rows` is the most features in one."""

    recipe: Recipe
    settings: Settings
    weights: Array | None
    feature_weights: Array | None

    def prepared(self, rows: Rows) -> Iterator[tuple[Array, Scaling, Tile]]:
        """Yield √W Z for each slab, of shape (n, features seen), which the next overwrites."""
        cutter, first = Cutter(self.recipe, writable=True), rows.first
        for block in rows.blocks:
            c = block.values.shape[0]
            count = -(-c // self.recipe.rows)
            for i in range(count):
                part = slice(i * c // count, (i + 1) * c // count)
                yield self._prepared(cutter, block.values[part].T, first + part.start)
            first += c

    def _prepared(self, cutter: Cutter, raw: Array, first: int) -> tuple[Array, Scaling, Tile]:
        cutter.forget()
        try:
            tile = cutter.dense(
                raw if isinstance(raw, np.ndarray) else raw.tocsr(), self.weights, 0
            )
        except CellError as error:
            raise CellError(error.row, first + (error.column or 0), error.problem) from None
        tally = Tally(tile)
        tally.add(tile)
        z, index, offset = tile.values, tile.frame.index, tally.offset
        exact = np.float64 if self.settings.standardize else None
        columns = tally.columns(column_squares(tile.weighted(), exact))
        weights = self.feature_weights
        scaling = Scaling.of(
            columns,
            self.settings,
            weights if weights is None else weights[first : first + raw.shape[1]],
        )
        if tile.gaps is not None:
            np.copyto(z, offset, where=tile.gaps, casting="same_kind")
        z -= (offset if self.settings.center else -tile.frame.shift).astype(z.dtype)
        if self.settings.standardize or weights is not None:
            z *= scaling.factor[index].astype(z.dtype)
        if tile.weights is not None:
            z *= np.sqrt(tile.weights).astype(z.dtype)[:, None]
        return z, scaling, tile

    def work_bytes(self, schema: Schema) -> int:
        extra = self.weights is not None or self.recipe.missing != "error"
        return self.recipe.work_bytes(schema) * (2 if extra else 1)


@dataclass(frozen=True, eq=False)
class Inner:
    """The inner products of the rows."""

    matrix: Array
    """Shape (n, n): G = Z Zᵀ, or a triangular R with RᵀR = G."""
    noise: Array
    """Shape (n,): an estimate of the rounding error in G's diagonal."""
    dropped: Array
    """Shape (n,): the rows that have a gap, under `missing="drop"`."""
    filled: int
    features: int
    """How many are not masked."""


@dataclass(frozen=True, eq=False)
class Gram:
    """The Gram matrix of the rows or, if `root`, its triangular factor."""

    slabs: Slabs
    root: bool = False

    def of(self, rows: Rows) -> Inner | None:
        matrix = product = dropped = None
        filled = features = 0
        rounding = Rounding(self.slabs.recipe.dtype)
        for z, _, tile in self.slabs.prepared(rows):
            n = len(z)
            if matrix is None or dropped is None:
                matrix, dropped = np.zeros((0 if self.root else n, n)), np.zeros(n, bool)
            if self.root:
                matrix = stacked_root(matrix, z.T)
            else:
                product = np.matmul(z, z.T, out=product)
                matrix += product
                rounding.add(z.T, product.diagonal())
            dropped |= False if tile.dropped is None else tile.dropped
            filled, features = filled + tile.filled, features + z.shape[1]
        if matrix is None or dropped is None:
            return None
        squares = (matrix**2).sum(axis=0) if self.root else matrix.diagonal()
        return Inner(matrix, rounding.noise(squares), dropped, filled, features)

    def merge(self, first: Inner, second: Inner) -> Inner:
        return Inner(
            (stacked_root if self.root else np.add)(first.matrix, second.matrix),
            first.noise + second.noise,
            first.dropped | second.dropped,
            first.filled + second.filled,
            first.features + second.features,
        )

    def footprint(self, schema: Schema) -> Footprint:
        n, recipe = schema.features.size, self.slabs.recipe
        value, tiles = 8 * n * (n + 2), self.slabs.work_bytes(schema)
        if self.root:
            return Footprint(value, 4 * (tiles + value), seconds_for(3 * n * n, "qr", "float64"))
        seconds = seconds_for(n * n, "square", recipe.dtype) + 12 * n / MEMORY_BYTES_PER_SECOND
        return Footprint(value, tiles + n * n * np.dtype(recipe.dtype).itemsize, seconds)


@dataclass(frozen=True, eq=False)
class Loaded:
    """Some consecutive features."""

    scaling: Scaling
    vectors: Array
    """Shape (features, k)."""


@dataclass(frozen=True, eq=False)
class Loadings:
    """Zᵀ U, for `vectors` U of shape (n, k), with each feature's scaling."""

    slabs: Slabs
    vectors: Array

    def of(self, rows: Rows) -> Loaded | None:
        vectors, parts = self.vectors.astype(self.slabs.recipe.dtype), []
        for z, scaling, tile in self.slabs.prepared(rows):
            loadings = np.zeros((len(scaling.seen), vectors.shape[1]))
            loadings[tile.frame.index] = z.T @ vectors
            parts.append(Loaded(scaling, loadings))
        return _joined(parts) if parts else None

    def merge(self, first: Loaded, second: Loaded) -> Loaded:
        return _joined([first, second])

    def footprint(self, schema: Schema) -> Footprint:
        """The values are slices of one result, for which the solver sets memory aside."""
        n, k = self.vectors.shape
        seconds = seconds_for(2 * n * k, "thin", self.slabs.recipe.dtype)
        work = self.slabs.work_bytes(schema) + 16 * n * k
        return Footprint(0, work, seconds + 12 * n / MEMORY_BYTES_PER_SECOND)


def _joined(parts: list[Loaded]) -> Loaded:
    columns = (np.concatenate([getattr(p.scaling, f.name) for p in parts]) for f in fields(Scaling))
    return Loaded(Scaling(*columns), np.concatenate([part.vectors for part in parts]))
