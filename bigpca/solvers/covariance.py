"""One pass for the covariance matrix, then its eigendecomposition."""

from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.dense import eigh_bytes, eigh_seconds
from bigpca.solvers.spectrum import Spectrum, State
from bigpca.solvers.state import decompose
from bigpca.statistics.moments import Moments, scatter_rows


class Covariance:
    name = "covariance_eigh"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64")
    iterative = False

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        footprint = moments(problem, arithmetic).footprint(problem.schema)
        route, d, k = problem.engine.route(footprint), problem.d, problem.count
        driver = problem.engine.afford(footprint.value_bytes + 8 * d * d + eigh_bytes(d, k))
        return Cost.of(route, driver, problem.driver_seconds(eigh_seconds(d, k)))

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        statistic = moments(
            problem, arithmetic, sparse=earlier is None or earlier.scaling.near_zero
        )
        state = State(problem.reduce(statistic, "Covariance"))
        schema, name = problem.schema, problem.engine.source.name
        return decompose(state, problem.settings, name, schema.dtype, schema.feature_weights)


def moments(problem: Problem, dtype: str, *, sparse: bool = True) -> Moments:
    return problem.cheapest(Moments, dtype, scatter_rows(problem.d, dtype), sparse, squared=True)
