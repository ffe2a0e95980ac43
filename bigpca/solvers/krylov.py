"""Block Krylov from a random start. It keeps its basis, and restarts only to stay in budget."""

from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.iteration import Iteration, block_size
from bigpca.solvers.spectrum import Spectrum

_TYPICAL_PASSES = 8

# Beyond this many blocks, orthogonalising costs more than the passes that it saves.
_MOST_BLOCKS = 12

# The share of the budget that the basis and its image may take.
_BASIS_SHARE = 0.25


class Krylov:
    name = "randomized"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64")
    iterative = True

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        return _iteration(problem, arithmetic).cost()

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        return _iteration(problem, arithmetic).solve(earlier, patience)


def _iteration(problem: Problem, dtype: str) -> Iteration:
    driver = problem.engine.driver
    block = 16 * problem.d * block_size(problem.k, problem.d)
    blocks = int(_BASIS_SHARE * (driver.memory - driver.baseline) / block)
    return Iteration(problem, dtype, max(3, min(blocks, _MOST_BLOCKS)), _TYPICAL_PASSES)
