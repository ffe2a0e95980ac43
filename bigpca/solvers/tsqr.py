"""One pass for a triangular factor of the data, then its SVD. For ill-conditioned data."""

from dataclasses import replace

from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.dense import svd_seconds
from bigpca.solvers.spectrum import Spectrum, State
from bigpca.solvers.state import decompose
from bigpca.statistics.columns import Columns
from bigpca.statistics.factor import Factor, factor_rows


class Tsqr:
    name = "full"
    arithmetic: tuple[Arithmetic, ...] = ("qr",)
    iterative = False

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        route = problem.engine.route(factor(problem).footprint(problem.schema))
        d, m = problem.d, min(problem.n + 1, problem.d)
        driver = problem.engine.afford(8 * m * (6 * d + 4 * m))
        return Cost.of(route, driver, problem.driver_seconds(svd_seconds(m, d)))

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        summary = problem.reduce(factor(problem), "QR")
        if gaps := summary.columns.filled:
            # A factor cannot be corrected for the means afterwards, so read again with them known.
            again = problem.reduce(factor(problem, summary.columns), "QR")
            summary = replace(summary, matrix=again.matrix)
        schema, name = problem.schema, problem.engine.source.name
        state = State(summary, root=True)
        spectrum = decompose(state, problem.settings, name, schema.dtype, schema.feature_weights)
        return replace(spectrum, state=None) if gaps else spectrum


def factor(problem: Problem, known: Columns | None = None) -> Factor:
    recipe = problem.recipe("float64", factor_rows(problem.d))
    return Factor(replace(recipe, seen=known.seen, fill=known.mean) if known else recipe)
