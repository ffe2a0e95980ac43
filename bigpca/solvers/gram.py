"""For few rows and many features: the eigenvectors U of Z Zᵀ, then the components Zᵀ U."""

from dataclasses import replace

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.route import flipped
from bigpca.engine.tasks import located
from bigpca.schema import Array
from bigpca.solvers.accuracy import EPS, product_slack
from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.dense import eigh_bytes, eigh_seconds, leading_eigh, root_eigh
from bigpca.solvers.rank import kept, most_components, padded
from bigpca.solvers.spectrum import Counts, Spectrum
from bigpca.statistics.factor import factor_rows
from bigpca.statistics.moments import scatter_rows
from bigpca.statistics.rowwise import Weights
from bigpca.statistics.slabs import Gram, Inner, Loadings, Slabs
from bigpca.statistics.tiles import CellError, checked_weights

# The second pass does little arithmetic per entry, so its slabs should stay in the cache.
_LOADINGS_TILE_BYTES = 4 * 2**20


class GramSolver:
    name = "gram"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64", "qr")
    iterative = False

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        engine, n, k = problem.engine, problem.n, _count(problem)
        schema = flipped(replace(problem.schema, n_rows=n))
        gram = _gram(problem, arithmetic, None)
        first = engine.route(gram.footprint(schema), across=True)
        loadings = _loadings(gram.slabs, np.broadcast_to(0.0, (n, problem.k)))
        held = _loadings_bytes(problem, problem.k)
        second = engine.route(loadings.footprint(schema), across=True, held=held)
        scale = 4 if gram.root else 1
        driver = engine.afford(
            max(8 * n * n + scale * eigh_bytes(n, None if gram.root else k), 2 * held)
        )
        seconds = second.plan.seconds + problem.driver_seconds(scale * eigh_seconds(n, k))
        cost = Cost.of(first, max(driver, second.memory), seconds)
        return replace(cost, passes=cost.passes + 1)

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        engine, settings = problem.engine, problem.settings
        engine.count()
        slabs, inner, counts = _inner_products(problem, arithmetic)
        most = most_components(engine.source.name, settings, counts, inner.features)
        values, left, slack, rest, total = _decomposed(inner, arithmetic, _count(problem))
        dof = counts.weight - 1
        del inner
        rank = min(len(values), counts.used - settings.center)
        values = padded(values[:rank], most if rest == 0 else min(len(values), most))
        k = kept(settings, values, total, counts.samples, most)
        left, held = left[: min(k, rank)].T.copy(), _loadings_bytes(problem, k)
        engine.afford(2 * held)
        loaded = engine.reduce(_loadings(slabs, left), "Components", across=True, held=held)
        if not (loaded.scaling.finite and np.isfinite(slack).all()):
            return Spectrum.failed(loaded.scaling, counts)
        vectors = loaded.vectors.T
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        vectors /= np.where(norms > 0, norms, 1)
        slack = padded(slack[: len(vectors)] / dof, k)
        free = left if slabs.weights is None else None
        return Spectrum(
            values / dof, vectors, slack, rest / dof**2, loaded.scaling, counts, left=free
        )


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


def _count(problem: Problem) -> int | None:
    asked = problem.settings.n_components
    return asked if isinstance(asked, int) else None


def _loadings_bytes(problem: Problem, k: int) -> int:
    """The pieces of the result, and the array that joins them."""
    return 2 * 8 * problem.d * (k + 8)


def _gram(problem: Problem, arithmetic: Arithmetic, weights: Array | None) -> Gram:
    root = arithmetic == "qr"
    dtype = "float64" if root else arithmetic
    width = factor_rows(problem.n) if root else scatter_rows(problem.n, dtype)
    recipe = problem.recipe(dtype, width)
    return Gram(Slabs(recipe, problem.settings, weights, problem.schema.feature_weights), root)


def _loadings(slabs: Slabs, left: Array) -> Loadings:
    width = max(256, _LOADINGS_TILE_BYTES // (len(left) * np.dtype(slabs.recipe.dtype).itemsize))
    recipe = replace(slabs.recipe, rows=min(width, slabs.recipe.rows))
    return Loadings(replace(slabs, recipe=recipe), left)


def _row_weights(engine: Engine) -> Array:
    source = engine.source
    if (labels := source.labels()) is None or labels.weights is None:
        return engine.reduce(Weights(), "Weights")
    try:
        return checked_weights(labels.weights, 0)
    except CellError as error:
        raise located(error, source.name, source.schema.features) from None


def _inner_products(problem: Problem, arithmetic: Arithmetic) -> tuple[Slabs, Inner, Counts]:
    engine, n = problem.engine, problem.n
    weights = _row_weights(engine) if problem.schema.weighted else None
    gram = _gram(problem, arithmetic, weights)
    inner = engine.reduce(gram, "Gram matrix", across=True)
    if dropped := int(inner.dropped.sum()):
        # A gap in one slab takes its row out of the means of all the others.
        weights = np.where(inner.dropped, 0.0, 1.0 if weights is None else weights)
        del inner
        gram = _gram(problem, arithmetic, weights)
        inner = engine.reduce(gram, "Gram matrix", across=True)
    used, weight = (n, n) if weights is None else (np.count_nonzero(weights), weights.sum())
    return gram.slabs, inner, Counts(n, int(used), dropped, inner.filled, float(weight))
