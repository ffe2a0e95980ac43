"""The covariance matrix as a function, V ↦ C V, at one pass a call. Vectors are rows."""

from dataclasses import replace

import numpy as np

from bigpca.schema import Array
from bigpca.solvers.base import Problem
from bigpca.solvers.rank import most_components
from bigpca.solvers.spectrum import Counts
from bigpca.statistics.product import Product, product_rows
from bigpca.statistics.scaling import Scaling

_LABEL = "Iterating"


def product(problem: Problem, dtype: str, vectors: Array, *, sparse: bool = True) -> Product:
    """Dense tiles or, if allowed and cheaper, sparse products. `vectors` has shape (d, b)."""
    forms = (False, True) if sparse and problem.schema.density is not None else (False,)
    rows = product_rows(problem.d, dtype)
    choices = (Product(problem.recipe(dtype, rows, sparse=form), vectors) for form in forms)
    return min(choices, key=lambda choice: choice.footprint(problem.schema).row_seconds)


class Operator:
    """Making one takes the first pass, which finds the means and multiplies `start` as well.

    `first` is C · `start` if `exact`. Scales and the means for gaps are not known in time, and
    where they matter, `first` is only a better place to start.
    """

    def __init__(
        self, problem: Problem, dtype: str, start: Array, *, held: int, passes: int, sparse: bool
    ) -> None:
        engine, settings, weights = problem.engine, problem.settings, problem.schema.feature_weights
        self._engine, self._dtype, self.held = engine, dtype, held
        statistic = product(problem, dtype, self._columns(start), sparse=sparse)
        self._recipe, footprint = statistic.recipe, statistic.footprint(problem.schema)
        if settings.missing != "mean":
            engine.keep(self._recipe, footprint, held, passes)
        squares = "float64" if settings.standardize else dtype
        summary = problem.reduce(replace(statistic, squares=squares), _LABEL, held)
        columns, self.passes = summary.columns, 1
        self.counts = Counts.of(columns)
        self.most = most_components(
            engine.source.name, settings, self.counts, int(columns.seen.sum())
        )
        with np.errstate(all="ignore"):
            self.scaling = Scaling.of(columns, settings, weights)
            self._factor = self.scaling.factor * self.scaling.live
            self.lag = columns.offset * self._factor
            self.first = self._finished(summary.matrix, start)
        self.exact = not (settings.standardize or weights is not None or columns.filled)
        if settings.missing == "mean":
            self._recipe = replace(self._recipe, seen=columns.seen, fill=self.scaling.mean)
            engine.keep(self._recipe, footprint, held, passes)

    def __call__(self, vectors: Array) -> Array:
        """C V, for V of shape (b, d)."""
        self.passes += 1
        scaled = vectors * self._factor
        statistic = Product(self._recipe, self._columns(scaled))
        summary = self._engine.reduce(statistic, _LABEL, held=self.held)
        return self._finished(summary.matrix, scaled)

    def _columns(self, vectors: Array) -> Array:
        return np.ascontiguousarray(vectors.astype(self._dtype).T)

    def _finished(self, scatter: Array, vectors: Array) -> Array:
        image, weight = scatter.T, self.counts.weight
        if (left_in := self.scaling.mean - self.scaling.centre).any():
            image = image + np.outer(vectors @ left_in * weight, left_in)
        return np.asarray(np.multiply(image, self._factor / (weight - 1), order="C"))
