"""What solvers in the rows' space share: they find eigenvectors U of A Aᵀ, and then take Aᵀ U."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.route import Route, flipped
from bigpca.engine.tasks import located
from bigpca.schema import Array, Schema
from bigpca.solvers.base import Problem
from bigpca.solvers.spectrum import Counts
from bigpca.statistics.inner import Gram, GramProduct, Inner, Loadings, joined
from bigpca.statistics.rowwise import Weights
from bigpca.statistics.scaling import Scaling
from bigpca.statistics.slabs import Slabs
from bigpca.statistics.tiles import CellError, checked_weights

# A thin product does little arithmetic per entry, so its slab should stay in the cache.
_THIN_SLAB_BYTES = 8 * 2**20

# The range of a sparse slab's size, and the budget that it takes for each entry to be allowed.
_SPARSE_SLAB_ENTRIES, _BUDGET_PER_ENTRY = (2**18, 2**21), 8192


def slab_schema(problem: Problem) -> Schema:
    schema = replace(problem.schema, n_rows=problem.n)
    return replace(flipped(schema), density=schema.density)


def slabs_of(problem: Problem, dtype: str, width: int | None = None) -> Slabs:
    """Unweighted slabs of this width, or else such as suit thin products."""
    n, memory = problem.n, problem.engine.resources.memory
    sparse = width is None and problem.schema.density is not None
    size = min(_THIN_SLAB_BYTES, memory // 32) // (4 if sparse else 1)
    width = width or max(64, size // (n * np.dtype(dtype).itemsize))
    # Each product sweeps all the rows, which only several entries for each pay for.
    fewest, most = _SPARSE_SLAB_ENTRIES
    entries = max(n, min(max(fewest, 8 * n), most, memory // _BUDGET_PER_ENTRY)) if sparse else 0
    recipe = problem.recipe(dtype, width, sparse=sparse)
    return Slabs(recipe, problem.settings, None, problem.schema.feature_weights, entries)


def first_pass(
    problem: Problem, statistic: Gram | GramProduct, run: Callable[[Gram | GramProduct], Inner]
) -> tuple[Inner, Array | None, Counts]:
    """The statistic's value with the rows weighted, and those weights."""

    def weighted(weights: Array | None) -> Inner:
        return run(replace(statistic, slabs=replace(statistic.slabs, weights=weights)))

    n, weights = problem.n, _row_weights(problem.engine) if problem.schema.weighted else None
    inner = weighted(weights)
    if dropped := int(inner.census.dropped.sum()):
        # A gap in one slab takes its row out of the means of all the others.
        weights = np.where(inner.census.dropped, 0.0, 1.0 if weights is None else weights)
        del inner
        inner = weighted(weights)
    used, weight = (n, n) if weights is None else (np.count_nonzero(weights), weights.sum())
    return inner, weights, Counts(n, int(used), dropped, inner.census.filled, float(weight))


def components_route(problem: Problem, dtype: str, beside: int = 0) -> tuple[Route, int]:
    """The last pass, and the peak memory of it and of what follows, `beside` these bytes."""
    loadings = Loadings(slabs_of(problem, dtype), np.broadcast_to(0.0, (problem.n, problem.k)))
    held, footprint = _held(problem, problem.k), loadings.footprint(slab_schema(problem))
    route = problem.engine.route(footprint, across=True, held=held + beside)
    return route, max(route.memory, problem.engine.afford(2 * held + beside))


def components(
    problem: Problem, dtype: str, weights: Array | None, left: Array, beside: int = 0
) -> tuple[Array, Array, Scaling]:
    """The last pass: the components, shape (k, d), for `left` U of shape (n, k).

    Also gives the matrix that makes them from the unit vectors along Aᵀ U, and the scaling.
    """
    held, slabs = _held(problem, left.shape[1]), replace(slabs_of(problem, dtype), weights=weights)
    engine, statistic = problem.engine, Loadings(slabs, left)
    engine.afford(2 * held + beside)
    loaded = joined(engine.reduce(statistic, "Components", across=True, held=held + beside))
    engine.release()
    vectors = loaded.vectors
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->j", vectors, vectors))
        vectors /= np.where(norms > 0, norms, 1)
        # Aᵀ magnifies what rounding left of the stronger eigenvectors in u. Gram-Schmidt, to
        # first order, takes it out again.
        mending = np.eye(len(norms)) - np.tril(vectors.T @ vectors, -1)
        return mending @ vectors.T, mending, loaded.scaling


def _held(problem: Problem, k: int) -> int:
    """The pieces of the loadings, and the array that joins them."""
    return 2 * 8 * problem.d * (k + 8)


def _row_weights(engine: Engine) -> Array:
    source = engine.source
    if (labels := source.labels()) is None or labels.weights is None:
        return engine.reduce(Weights(), "Weights")
    try:
        return checked_weights(labels.weights, 0)
    except CellError as error:
        raise located(error, source.name, source.schema.features) from None
