"""Sums over slabs of columns: the rows' inner products G = A Aᵀ, G U, and the loadings Aᵀ U."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.columns import Rounding
from bigpca.statistics.factor import stacked_root
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND, SPARSE_CUTTING_SECONDS, seconds_for
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.slabs import Slab, Slabs
from bigpca.statistics.thin import thin_seconds

# What one feature's sums and scales take, which tells only beside a few sparse entries.
_FEATURE_SECONDS, _FEATURE_BYTES = 1e-7, 256


@dataclass(frozen=True, eq=False)
class Census:
    """What some slabs held."""

    dropped: Array
    """Shape (n,): the rows that have a gap, under `missing="drop"`."""
    filled: int
    features: int
    """How many are not masked."""
    variance: float
    """Their total, if it was measured."""

    @classmethod
    def of(cls, slab: Slab) -> "Census":
        tile, (n, w) = slab.tile, slab.tile.values.shape
        dropped = np.zeros(n, bool) if tile.dropped is None else tile.dropped
        return cls(dropped, tile.filled, w, float(slab.scaling.variance.sum()))

    def merge(self, other: "Census") -> "Census":
        return Census(
            self.dropped | other.dropped,
            self.filled + other.filled,
            self.features + other.features,
            self.variance + other.variance,
        )


@dataclass(frozen=True, eq=False)
class Inner:
    matrix: Array
    """G; a triangular R with RᵀR = G; or G U."""
    census: Census
    noise: Array
    """Shape (n,): an estimate of the rounding error in G's diagonal. Empty beside G U."""

    def joined(self, other: "Inner", matrix: Array) -> "Inner":
        return Inner(matrix, self.census.merge(other.census), self.noise + other.noise)


@dataclass(frozen=True, eq=False)
class Gram:
    """The Gram matrix of the rows or, if `root`, its triangular factor."""

    slabs: Slabs
    root: bool = False

    def of(self, rows: Rows) -> Inner | None:
        matrix = product = census = None
        rounding = Rounding(self.slabs.recipe.dtype)
        for slab in self.slabs.cut(rows, variances=False):
            a, census = slab.formed(), _counted(census, slab)
            if matrix is None:
                matrix = np.zeros((0 if self.root else len(a), len(a)))
            if self.root:
                matrix = stacked_root(matrix, a.T)
            else:
                product = np.matmul(a, a.T, out=product)
                matrix += product
                rounding.add(a.T, product.diagonal())
        if matrix is None or census is None:
            return None
        squares = (matrix**2).sum(axis=0) if self.root else matrix.diagonal()
        return Inner(matrix, census, rounding.noise(squares))

    def merge(self, first: Inner, second: Inner) -> Inner:
        add = stacked_root if self.root else np.add
        return first.joined(second, add(first.matrix, second.matrix))

    def footprint(self, schema: Schema) -> Footprint:
        n, recipe = schema.features.size, self.slabs.recipe
        value, tiles = 8 * n * (n + 2), self.slabs.work_bytes(schema)
        if self.root:
            return Footprint(value, 4 * (tiles + value), seconds_for(3 * n * n, "qr", "float64"))
        seconds = seconds_for(n * n, "square", recipe.dtype) + 8 * n / MEMORY_BYTES_PER_SECOND
        return Footprint(value, tiles + n * n * np.dtype(recipe.dtype).itemsize, seconds)


@dataclass(frozen=True, eq=False)
class GramProduct:
    """G U, for `vectors` U of shape (n, b), without forming G."""

    slabs: Slabs
    vectors: Array
    variances: bool = False

    def of(self, rows: Rows) -> Inner | None:
        left, census = self.slabs.weighed(self.vectors), None
        total, mean = np.zeros(self.vectors.shape), np.zeros(self.vectors.shape[1])
        for slab in self.slabs.cut(rows, variances=self.variances):
            scores, centre = slab.scores(slab.loadings(*left))
            total += scores
            mean += centre
            census = _counted(census, slab)
        if census is None:
            return None
        return Inner(self.slabs.roots * (total - mean), census, np.zeros(0))

    def merge(self, first: Inner, second: Inner) -> Inner:
        return first.joined(second, first.matrix + second.matrix)

    def footprint(self, schema: Schema) -> Footprint:
        (n, b), half = self.vectors.shape, _thin_footprint(self.slabs, self.vectors, schema)
        seconds = half.row_seconds + _product_seconds(self.slabs, b, schema)
        return Footprint(8 * n * (b + 1), half.work_bytes, seconds)


@dataclass(frozen=True, eq=False)
class Loaded:
    """Some consecutive features."""

    scaling: Scaling
    vectors: Array
    """Shape (features, k)."""


@dataclass(frozen=True, eq=False)
class Loadings:
    """Aᵀ U, for `vectors` U of shape (n, k), with each feature's scaling.

    The value is a piece for each run. Joining them at every merge would leave copies behind.
    """

    slabs: Slabs
    vectors: Array

    def of(self, rows: Rows) -> tuple[Loaded, ...] | None:
        left, parts = self.slabs.weighed(self.vectors), []
        for slab in self.slabs.cut(rows, variances=True):
            loadings = np.zeros((len(slab.scaling.seen), self.vectors.shape[1]))
            loadings[slab.tile.frame.index] = slab.loadings(*left)
            parts.append(Loaded(slab.scaling, loadings))
        return (joined(parts),) if parts else None

    def merge(self, first: tuple[Loaded, ...], second: tuple[Loaded, ...]) -> tuple[Loaded, ...]:
        return first + second

    def footprint(self, schema: Schema) -> Footprint:
        """The values are slices of one result, for which the solver sets memory aside."""
        return _thin_footprint(self.slabs, self.vectors, schema)


def _thin_footprint(slabs: Slabs, vectors: Array, schema: Schema) -> Footprint:
    """Of cutting slabs, and one product with each."""
    (n, b), recipe = vectors.shape, slabs.recipe
    width, dense = (min(most, schema.n_rows or most) for most in (slabs.width, recipe.rows))
    work = slabs.work_bytes(schema) + 32 * b * (n + width) + n * dense * b // 32
    cutting = 5 * n / MEMORY_BYTES_PER_SECOND
    if recipe.sparse:
        work += _FEATURE_BYTES * width
        cutting = SPARSE_CUTTING_SECONDS * n * (schema.density or 1) + _FEATURE_SECONDS
    return Footprint(0, work, _product_seconds(slabs, b, schema) + cutting)


def _product_seconds(slabs: Slabs, b: int, schema: Schema) -> float:
    """For each feature."""
    n, recipe = schema.features.size, slabs.recipe
    if not recipe.sparse:
        return thin_seconds(n, b, recipe.dtype)
    sweeps = 3 * 8 * b / MEMORY_BYTES_PER_SECOND
    return seconds_for(2 * n * (schema.density or 1) * b, "sparse", recipe.dtype) + sweeps


def _counted(census: Census | None, slab: Slab) -> Census:
    return Census.of(slab) if census is None else census.merge(Census.of(slab))


def joined(parts: Sequence[Loaded]) -> Loaded:
    columns = (np.concatenate([getattr(p.scaling, f.name) for p in parts]) for f in fields(Scaling))
    return Loaded(Scaling(*columns), np.concatenate([part.vectors for part in parts]))
