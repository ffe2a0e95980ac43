"""What the iterative solvers share: each pass multiplies a block of residuals into a subspace.

They differ in how much of the subspace they keep.
"""

import math
from dataclasses import dataclass

import numpy as np

from bigpca.errors import ConvergenceError
from bigpca.schema import Array
from bigpca.solvers.accuracy import BOUND, EPS, product_slack
from bigpca.solvers.base import Cost, Problem, TooSlowError
from bigpca.solvers.operator import Operator, product
from bigpca.solvers.rank import kept, padded
from bigpca.solvers.spectrum import Spectrum, Step
from bigpca.solvers.subspace import Ritz, Subspace, whitener
from bigpca.statistics.base import seconds_for
from bigpca.statistics.product import Product

_MOST_PASSES = 500

# A residual, or a measured asymmetry, gives the typical size of an error and not its limit.
_MARGIN = 4

# Random vectors whose images estimate Σ λ² over the rest of the spectrum.
PROBES = 6

# An eigenvalue that is not kept is recorded if it is known this well, at the least.
_FURTHER_TOL = 0.02

# Where a variance fraction starts. The block then grows until it reaches the fraction.
_FIRST_COUNT = 10


def block_size(k: int, d: int) -> int:
    """Spare vectors speed up the last kept ones. BLAS works in multiples of eight."""
    return min(8 * math.ceil((k + max(PROBES, k // 3)) / 8), d)


@dataclass(frozen=True)
class Iteration:
    problem: Problem
    dtype: str
    blocks: int
    """The most blocks in the subspace, at least 3."""
    passes: int
    """How many it typically takes."""

    def cost(self) -> Cost:
        engine, b = self.problem.engine, block_size(self.problem.k, self.problem.d)
        held, (first, later, kept_bytes) = self._held(b), self._pass_seconds(b)
        route = engine.route(
            self._product(b).footprint(self.problem.schema), held=held + kept_bytes
        )
        copy = route.copy.seconds if route.copy else 0
        memory = max(route.memory, engine.afford(held))
        return Cost(
            self.passes + bool(route.copy), memory, copy + first + (self.passes - 1) * later
        )

    def solve(self, earlier: Spectrum | None, patience: float) -> Spectrum:
        problem, settings = self.problem, self.problem.settings
        growing = isinstance(settings.n_components, float)
        b = block_size(min(_FIRST_COUNT, problem.k) if growing else problem.k, problem.d)
        random = np.random.default_rng(settings.random_state)
        start = random.standard_normal((b, problem.d), np.float32).astype(np.float64)
        if earlier is not None and (known := min(len(earlier.vectors), b - PROBES)) > 0:
            start[:known] = earlier.vectors[:known] * problem.d**0.5
        sparse = earlier is None or earlier.scaling.near_zero
        operator = Operator(
            problem, self.dtype, start, held=self._held(b), passes=self.passes, sparse=sparse
        )
        scaling, counts = operator.scaling, operator.counts
        if not (scaling.finite and np.isfinite(operator.first).all()):
            return Spectrum.failed(scaling, counts)
        space = Subspace(problem.d)
        space.reserve(min(self.blocks * b, problem.d))
        probes = _begin(space, operator, start, random)
        del start
        dimension, total = int(scaling.live.sum()), scaling.variance.sum()
        rank = min(dimension, counts.used - settings.center)
        history: list[Step] = []
        previous = np.zeros((0, 0))
        while True:
            k = kept(settings, np.maximum(space.values(), 0), total, counts.samples, operator.most)
            if (wanted := min(block_size(k, problem.d), 2 * b)) > b:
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
            more = random.standard_normal((b - len(useful), problem.d)) * scaling.live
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

        vectors, values = ritz.vectors[:found], np.maximum(ritz.values[:found], 0)
        slack += product_slack(vectors, values, scaling.noise, scaling.variance, operator.lag)
        slack += _MARGIN * ritz.noise[:found] / max(space.size, 1) ** 0.5
        # A residual that rounding keeps above the tolerance calls for better arithmetic.
        blurred = (ritz.norms + ritz.noise / 2)[:found]
        slack = np.where(blurred > settings.tol * values, np.maximum(slack, blurred), slack)
        known = found + _further(ritz, found, rank)
        spectrum = padded(np.maximum(ritz.values[:known], 0), max(k, known))
        rest, steps = rest_squares(probes, ritz.vectors[:known]), tuple(history)
        return Spectrum(spectrum, vectors, padded(slack, k), rest, scaling, counts, history=steps)

    def _product(self, b: int) -> Product:
        """A stand-in that takes no memory, for planning."""
        vectors = np.broadcast_to(np.zeros(1, self.dtype), (self.problem.d, b))
        return product(self.problem, self.dtype, vectors)

    def _held(self, b: int) -> int:
        """The basis, its image, and the blocks in between."""
        d = self.problem.d
        return 8 * d * (2 * min(self.blocks * b, d) + 6 * b + 16)

    def _pass_seconds(self, b: int) -> tuple[float, float, int]:
        """The time of the first pass and of a later one, and the bytes of tiles kept."""
        problem, held = self.problem, self._held(b)
        statistic = self._product(b)
        footprint = statistic.footprint(problem.schema)
        plan = problem.engine.route(footprint, held=held).plan
        size = problem.engine.keep_size(statistic.recipe, footprint, held, self.passes)
        basis = min(self.blocks, self.passes / 2 + 1) * b
        driver = problem.driver_seconds(
            seconds_for(24 * problem.d * b * (basis + 32), "thin", "float64")
        )
        later = problem.n * footprint.row_seconds / plan.threads if size else plan.seconds
        return plan.seconds + driver + size / 3e9, later + driver, size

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
            if max(left, operator.passes / 2) * self._pass_seconds(b)[1] > patience:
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


def _begin(space: Subspace, operator: Operator, start: Array, random: np.random.Generator) -> Array:
    """Put the first block into the subspace, and return the images of some random vectors."""
    live, image = operator.scaling.live, operator.first
    if not operator.exact:
        probes = random.standard_normal((PROBES, len(live)))
        start = np.concatenate([space.outside(image) * live.sum() ** 0.5, probes])
        image = operator(start)
    start *= live
    change = whitener(start, 1e-2 * live.sum())
    space.add(change @ start, change @ image)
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
