"""For few rows and many features: the eigenvectors U of A Aᵀ, then the components Aᵀ U."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.schema import Array
from bigpca.solvers import wide
from bigpca.solvers.accuracy import EPS, product_slack
from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.dense import eigh_bytes, eigh_seconds, leading_eigh, root_eigh
from bigpca.solvers.rank import kept, most_components, padded
from bigpca.solvers.spectrum import Spectrum
from bigpca.statistics.factor import factor_rows
from bigpca.statistics.inner import Gram, Inner
from bigpca.statistics.moments import scatter_rows


class GramSolver:
    name = "gram"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64", "qr")
    iterative = False

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        engine, n, k, gram = problem.engine, problem.n, problem.count, _gram(problem, arithmetic)
        first = engine.route(gram.footprint(wide.slab_schema(problem)), across=True)
        second, afterwards = wide.components_route(problem, gram.slabs.recipe.dtype)
        scale = 4 if gram.root else 1
        driver = engine.afford(8 * n * n + scale * eigh_bytes(n, None if gram.root else k))
        seconds = second.plan.seconds + problem.driver_seconds(scale * eigh_seconds(n, k))
        cost = Cost.of(first, max(driver, afterwards), seconds)
        return replace(cost, passes=cost.passes + 1, scores=True)

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        engine, settings = problem.engine, problem.settings
        engine.count()
        gram, run = _gram(problem, arithmetic), partial(engine.reduce, across=True)
        inner, weights, counts = wide.first_pass(problem, gram, partial(run, label="Gram matrix"))
        most = most_components(engine.source.name, settings, counts, inner.census.features)
        values, left, slack, rest, total = _decomposed(inner, arithmetic, problem.count)
        dof = counts.weight - 1
        del inner
        rank = min(len(values), counts.used - settings.center)
        values = padded(values[:rank], most if rest == 0 else min(len(values), most))
        k = kept(settings, values, total, counts.samples, most)
        left = left[: min(k, rank)].T.copy()
        vectors, _, scaling = wide.components(problem, gram.slabs.recipe.dtype, weights, left)
        if not (scaling.finite and np.isfinite(slack).all()):
            return Spectrum.failed(scaling, counts)
        slack = padded(slack[: left.shape[1]] / dof, k)
        free = left if weights is None else None
        return Spectrum(values / dof, vectors, slack, rest / dof**2, scaling, counts, left=free)


def _decomposed(
    inner: Inner, arithmetic: Arithmetic, k: int | None
) -> tuple[Array, Array, Array, float, float]:
    """Eigenvalues, eigenvectors, errors, Σ λ² of the eigenvalues left out, and the trace."""
    if not np.isfinite(inner.noise.sum()):
        return np.ones(1), np.zeros((1, len(inner.noise))), np.full(1, np.inf), 0.0, 0.0
    if arithmetic == "qr":
        values, left, slack = root_eigh(inner.matrix)
        return values, left, slack, 0.0, values.sum()
    diagonal = inner.matrix.diagonal().copy()
    values, left, rest = leading_eigh(inner.matrix, k)
    slack = product_slack(left, values, inner.noise, diagonal) + 2 * EPS * values[0]
    return values, left, slack, rest, diagonal.sum()


def _gram(problem: Problem, arithmetic: Arithmetic) -> Gram:
    root = arithmetic == "qr"
    dtype = "float64" if root else arithmetic
    width = factor_rows(problem.n) if root else scatter_rows(problem.n, dtype)
    return Gram(wide.slabs_of(problem, dtype, width), root)
