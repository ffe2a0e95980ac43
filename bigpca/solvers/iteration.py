"""What the iterative solvers share: each pass multiplies a block of residuals into a subspace.

They differ in how much of the subspace they keep.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bigpca.errors import ConvergenceError
from bigpca.schema import Array
from bigpca.solvers.accuracy import BOUND, EPS
from bigpca.solvers.base import Cost, Problem, TooSlowError
from bigpca.solvers.dense import eigh_seconds
from bigpca.solvers.operator import PROBES, Found, Operator, Pace, Side
from bigpca.solvers.rank import kept
from bigpca.solvers.spectrum import Spectrum, Step
from bigpca.solvers.subspace import Ritz, Subspace, whitener
from bigpca.statistics import blas
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND, seconds_for

_MOST_PASSES = 500

# A residual, or a measured asymmetry, gives the typical size of an error and not its limit.
_MARGIN = 4

# An eigenvalue that is not kept is recorded if it is known this well, at the least.
_FURTHER_TOL = 0.02

# Where a variance fraction starts. The block then grows until it reaches the fraction.
_FIRST_COUNT = 10

# Fitted to the benchmarks: what it takes, in fresh memory, to turn one block into the next.
_BLOCK_SWEEPS = 55


def block_size(k: int, size: int, widening: int) -> int:
    """Spare vectors speed up the last kept ones. BLAS works in multiples of eight."""
    return min(widening * 8 * math.ceil((k + max(PROBES, k // 3)) / 8), size)


@dataclass(frozen=True)
class Iteration:
    problem: Problem
    side: Side
    widening: int
    """How many times wider a block is than it need be."""
    blocks: int
    """The most blocks in the subspace, at least 3."""
    passes: float
    """How many it typically takes."""

    def cost(self) -> Cost:
        pace = self._pace(self._block(self.problem.k))
        once, seconds = pace.once, self.passes * pace.seconds
        return replace(
            once, passes=once.passes + round(self.passes), seconds=once.seconds + seconds
        )

    def solve(self, earlier: Spectrum | None, patience: float) -> Spectrum:
        with blas.step(self._driver_seconds(self._block(self.problem.k))):
            return self._solved(earlier, patience)

    def _solved(self, earlier: Spectrum | None, patience: float) -> Spectrum:
        problem, settings, size = self.problem, self.problem.settings, self.side.size
        growing = isinstance(settings.n_components, float)
        b = self._block(min(_FIRST_COUNT, problem.k) if growing else problem.k)
        random = np.random.default_rng(settings.random_state)
        block = random.standard_normal((b, size), np.float32).astype(np.float64)
        operator = self.side.operator(block, self._held(b), round(self.passes), earlier)
        start = operator.start
        if not (np.isfinite(start.total) and np.isfinite(start.image).all()):
            return operator.spectrum(None)
        space = Subspace(size)
        space.reserve(min(self.blocks * b, size))
        probes = _begin(space, operator, block, random)
        del block
        counts, dimension = start.counts, int(start.live.sum())
        rank = min(dimension, counts.used - settings.center, start.most)
        history: list[Step] = []
        previous = np.zeros((0, 0))
        while True:
            values = np.maximum(space.values(), 0) if growing else np.zeros(0)
            k = kept(settings, values, start.total, counts.samples, start.most)
            if (wanted := min(self._block(k), 2 * b)) > b:
                b, operator.held = wanted, self._held(wanted)
                problem.engine.afford(operator.held)
            ritz = space.ritz(b)
            found = min(k, rank, len(ritz.norms))
            slack, pending = _assessed(
                ritz, found, settings.tol, operator.passes, whole=space.size >= dimension
            )
            history.append(_step(ritz, found, pending))
            if not pending.any() and found == min(k, rank):
                break
            self._check_pace(operator, ritz, history, found, patience)
            # A converged vector is deflated: it gets no new direction, and the others stay
            # orthogonal to it.
            useful = ritz.norms > settings.tol / 8 * ritz.values[:b]
            useful[:found] |= pending
            more = random.standard_normal((b - len(useful), size)) * start.live
            directions = space.outside(np.concatenate([ritz.residuals[useful], more]))
            if not len(directions):
                break
            current = ritz.coefficients[:b]
            if space.size + len(directions) > self.blocks * b:
                best = ritz.coefficients[: max(1, self.blocks // 2) * b]
                current = space.restart(best, previous)[:b]
            previous = current
            del ritz
            space.add(directions, operator(directions))

        known = found + _further(ritz, found, rank)
        values = np.maximum(ritz.values[:known], 0)
        slack += _MARGIN * ritz.noise[:found] / max(space.size, 1) ** 0.5
        # A residual that rounding keeps above the tolerance calls for better arithmetic.
        blurred = (ritz.norms + ritz.noise / 2)[:found]
        slack = np.where(blurred > settings.tol * values[:found], np.maximum(slack, blurred), slack)
        pairs = ritz.vectors[:found], ritz.residuals[:found]
        rest = rest_squares(probes, ritz.vectors[:known])
        return operator.spectrum(Found(k, values, *pairs, slack, rest, tuple(history)))

    def _block(self, k: int) -> int:
        return block_size(k, self.side.size, self.widening)

    def _held(self, b: int) -> int:
        """The basis, its image, and the blocks in between."""
        size = self.side.size
        return 8 * size * (2 * min(self.blocks * b, size) + 6 * b + 16)

    def _pace(self, b: int) -> Pace:
        """With the driver's arithmetic."""
        pace = self.side.pace(b, self._held(b), round(self.passes))
        driver = self.problem.driver_seconds(self._driver_seconds(b))
        return replace(pace, seconds=pace.seconds + driver)

    def _driver_seconds(self, b: int) -> float:
        """After a typical pass, on one thread."""
        size, basis = self.side.size, min(self.blocks, self.passes / 2 + 1) * b
        products = seconds_for(12 * size * b * basis, "thin", "float64")
        sweeps = _BLOCK_SWEEPS * 8 * size * b / MEMORY_BYTES_PER_SECOND
        return products + sweeps + eigh_seconds(min(int(basis), size), None)

    def _check_pace(
        self, operator: Operator, ritz: Ritz, history: list[Step], found: int, patience: float
    ) -> None:
        settings, residual = self.problem.settings, history[-1].residual
        spent = operator.passes >= (settings.max_iter or _MOST_PASSES)
        if math.isfinite(patience) and len(history) >= 3 and found:
            # Each pass shrinks a residual as a Chebyshev polynomial would, given the gap.
            b, last = len(ritz.norms), ritz.values[found - 1]
            gap = max(last / max(ritz.values[b - 1], EPS * last, 1e-300) - 1, 1e-6)
            left = math.log(max(residual / settings.tol, 1)) / math.acosh(1 + 2 * gap)
            if max(left, operator.passes / 2) * self._pace(b).seconds > patience:
                raise TooSlowError
        if spent:
            raise (
                TooSlowError
                if math.isfinite(patience)
                else unconverged(self.problem, operator, residual)
            )


def unconverged(problem: Problem, operator: Operator, residual: float) -> ConvergenceError:
    remedy = "Raise --max-iter"
    if problem.settings.learning_rate is not None:
        remedy += " or --learning-rate"
    if problem.settings.svd_solver != "auto":
        remedy += ", or use --svd-solver auto"
    return ConvergenceError(
        f"{problem.engine.source.name}: the solver did not converge in {operator.passes:,} passes. "
        f"The residual is {residual:.1e}, and tol is {problem.settings.tol:g}. {remedy}."
    )


def rest_squares(probes: Array, vectors: Array) -> float:
    """Hutchinson's estimate of Σ λ² outside `vectors`, from the images of random vectors."""
    outside = probes - probes @ vectors.T @ vectors
    return float(np.vdot(outside, outside)) / len(probes)


def _begin(space: Subspace, operator: Operator, block: Array, random: np.random.Generator) -> Array:
    """Put the first block into the subspace, and return the images of some random vectors."""
    live, image = operator.start.live, operator.start.image
    if not operator.start.exact:
        probes = random.standard_normal((PROBES, len(live)))
        block = np.concatenate([space.outside(image) * live.sum() ** 0.5, probes])
        image = operator(block)
    block *= live
    change = whitener(block, 1e-2 * live.sum())
    space.add(change @ block, change @ image)
    return image[-PROBES:].copy()


def _assessed(ritz: Ritz, k: int, tol: float, passes: int, *, whole: bool) -> tuple[Array, Array]:
    """The error of the first k Ritz values, and which of them more passes would improve."""
    if not k:
        return np.zeros(0), np.zeros(0, bool)
    values, norms, b = ritz.values[:k], ritz.norms[:k], len(ritz.norms)
    # The error is about the residual, or its square over the gap to what the block lacks. A random
    # block says nothing about that gap.
    gap = values - (0 if whole else ritz.values[b - 1] + ritz.norms[b - 1])
    gap = gap if passes > 1 or whole else 0 * gap
    error = _MARGIN * norms * (norms / np.maximum(gap, norms + 1e-300))
    rounding = 8 * EPS * ritz.values[0]
    stuck = norms <= ritz.noise[:k] + rounding
    return error + rounding, ~stuck & (
        (norms + ritz.noise[:k] / 2 > tol * values) | (error > BOUND / 2 * values)
    )


def _further(ritz: Ritz, k: int, rank: int) -> int:
    """How many eigenvalues after the first k the spare vectors have found on the way."""
    spare = slice(k, min(len(ritz.norms), rank))
    blurred = ritz.norms[spare] + ritz.noise[spare] + 1e3 * EPS * ritz.values.max(initial=0)
    return int(np.logical_and.accumulate(blurred < _FURTHER_TOL * ritz.values[spare]).sum())


def _step(ritz: Ritz, k: int, pending: Array) -> Step:
    values = ritz.values[:k]
    clear = values > 1e3 * EPS * ritz.values.max(initial=0)
    residual = (ritz.norms[:k][clear] / values[clear]).max(initial=0)
    return Step(float(values.sum()), float(residual), int((~pending).sum()))
