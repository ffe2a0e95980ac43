"""Block Krylov from a random start. It keeps its basis, and restarts only to stay in budget."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from bigpca.errors import BudgetError
from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.by_features import ByFeatures
from bigpca.solvers.by_rows import ByRows
from bigpca.solvers.iteration import Iteration, block_size
from bigpca.solvers.operator import Side
from bigpca.solvers.spectrum import Spectrum

# Wider blocks take fewer passes, which pays if reading is slow.
_WIDENINGS = (1, 2, 3, 4)

# Beyond this many blocks, orthogonalising costs more than the passes that it saves.
_MOST_BLOCKS = 12

# The fewest blocks whose restarts cost little, and how many times the passes they then take.
_LEAN_BLOCKS, _LEAN_PASSES = 4, 1.2

# The share of the budget that the basis and its image may take.
_BASIS_SHARE = 0.25


class Krylov:
    name = "randomized"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64")
    iterative = True

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        return _quickest(problem, arithmetic)[0]

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        return _quickest(problem, arithmetic)[1].solve(earlier, patience)


def _quickest(problem: Problem, dtype: str) -> tuple[Cost, Iteration]:
    """Of the iterations that fit. One that needs no temporary copy of the data comes first."""
    options, refusals = [], []
    for side, series in product(_sides(problem, dtype), (_iterations, _lean)):
        try:
            before = math.inf
            for iteration in series(problem, side):
                if (cost := iteration.cost()).seconds >= before:
                    break
                options.append((cost, iteration))
                before = cost.seconds
        except BudgetError as refusal:
            refusals.append(refusal)
    if not options:
        raise min(refusals, key=lambda refusal: refusal.needed or math.inf)
    return min(options, key=lambda option: (option[0].copies, option[0].seconds))


def _sides(problem: Problem, dtype: str) -> Iterator[Side]:
    yield ByFeatures(problem, dtype)
    schema, resources = problem.schema, problem.engine.resources
    # The columns of a stored sparse matrix may come from a temporary copy.
    if (schema.n_rows or math.inf) < problem.d and (
        schema.density is None or resources.shares_scratch()
    ):
        yield ByRows(problem, dtype)


def _iterations(problem: Problem, side: Side) -> Iterator[Iteration]:
    """With ever wider blocks, for as long as the basis has room for all of their passes."""
    driver, k = problem.engine.driver, problem.k
    for widening in _WIDENINGS:
        b = block_size(k, side.size, widening)
        blocks = int(_BASIS_SHARE * (driver.memory - driver.baseline) / (16 * side.size * b))
        passes = _likely_passes(k, b, problem.settings.tol)
        if widening > 1 and blocks < passes:
            return
        yield Iteration(problem, side, widening, max(3, min(blocks, _MOST_BLOCKS)), passes)


def _lean(problem: Problem, side: Side) -> Iterator[Iteration]:
    """Under a tight budget, a small basis may leave room for more threads."""
    usual = next(_iterations(problem, side))
    if _LEAN_BLOCKS < usual.blocks < _MOST_BLOCKS:
        yield replace(usual, blocks=_LEAN_BLOCKS, passes=usual.passes * _LEAN_PASSES)


def _likely_passes(k: int, b: int, tol: float) -> float:
    """If eigenvalues fall as 1/i. After a start, residuals shrink as Chebyshev polynomials do."""
    return 2 + 0.8 * math.log(1 / min(tol, 1e-3)) / math.acosh(2 * (b + 1) / min(k, b) - 1)
