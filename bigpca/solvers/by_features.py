"""The covariance matrix as a function, V ↦ C V, at one pass over the rows a call."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bigpca.schema import Array
from bigpca.solvers.base import Problem
from bigpca.solvers.operator import LABEL, PROBES, Found, Pace, Start
from bigpca.solvers.rank import most_components
from bigpca.solvers.spectrum import Counts, Spectrum
from bigpca.statistics.product import Product, product_rows
from bigpca.statistics.scaling import Scaling


@dataclass(frozen=True)
class ByFeatures:
    problem: Problem
    dtype: str
    sparse: bool = True
    """Whether sparse rows may stay sparse, and so unshifted."""

    @property
    def size(self) -> int:
        return self.problem.d

    def pace(self, b: int, held: int, passes: int) -> Pace:
        statistic = self._product(np.broadcast_to(np.zeros(1, self.dtype), (self.size, b)))
        footprint = statistic.footprint(self.problem.schema)
        return Pace.of(self.problem, statistic.recipe, footprint, held, passes)

    def operator(
        self, block: Array, held: int, passes: int, earlier: Spectrum | None
    ) -> "CovarianceOperator":
        if earlier is not None and (known := min(len(earlier.vectors), len(block) - PROBES)) > 0:
            block[:known] = earlier.vectors[:known] * self.size**0.5
        side = self if earlier is None or earlier.scaling.near_zero else replace(self, sparse=False)
        statistic = side._product(_columns(block, self.dtype))
        return CovarianceOperator(self.problem, statistic, block, held, passes)

    def _product(self, vectors: Array) -> Product:
        make, rows = partial(Product, vectors=vectors), product_rows(self.size, self.dtype)
        return self.problem.cheapest(make, self.dtype, rows, self.sparse)


class CovarianceOperator:
    """The first pass finds the means too, but not in time for the scales or for filling gaps."""

    def __init__(
        self, problem: Problem, first: Product, block: Array, held: int, passes: int
    ) -> None:
        engine, settings, weights = problem.engine, problem.settings, problem.schema.feature_weights
        self._engine, self._recipe, self.held, self.passes = engine, first.recipe, held, 1
        footprint = first.footprint(problem.schema)
        if settings.missing != "mean":
            engine.keep(self._recipe, footprint, held, passes)
        squares = "float64" if settings.standardize else self._recipe.dtype
        summary = problem.reduce(replace(first, squares=squares), LABEL, held)
        columns = summary.columns
        self._counts = counts = Counts.of(columns)
        most = most_components(engine.source.name, settings, counts, int(columns.seen.sum()))
        with np.errstate(all="ignore"):
            self._scaling = scaling = Scaling.of(columns, settings, weights)
            self._factor = scaling.factor * scaling.live
            self._lag = columns.offset * self._factor
            image = self._finished(summary.matrix, block)
        total = float(scaling.variance.sum()) if scaling.finite else np.inf
        exact = not (settings.standardize or weights is not None or columns.filled)
        self.start = Start(counts, most, scaling.live, total, image, exact)
        if settings.missing == "mean":
            self._recipe = replace(self._recipe, seen=columns.seen, fill=scaling.mean)
            engine.keep(self._recipe, footprint, held, passes)

    def __call__(self, vectors: Array) -> Array:
        self.passes += 1
        scaled = vectors * self._factor
        statistic = Product(self._recipe, _columns(scaled, self._recipe.dtype))
        summary = self._engine.reduce(statistic, LABEL, held=self.held)
        return self._finished(summary.matrix, scaled)

    def spectrum(self, found: Found | None) -> Spectrum:
        if found is None:
            return Spectrum.failed(self._scaling, self._counts)
        return found.spectrum(found.vectors, self._scaling, self._counts, self._lag)

    def _finished(self, scatter: Array, vectors: Array) -> Array:
        image, weight = scatter.T, self._counts.weight
        if (left_in := self._scaling.mean - self._scaling.centre).any():
            image = image + np.outer(vectors @ left_in * weight, left_in)
        return np.asarray(np.multiply(image, self._factor / (weight - 1), order="C"))


def _columns(vectors: Array, dtype: str) -> Array:
    return np.ascontiguousarray(vectors.astype(dtype).T)
