"""Gradient ascent on the variance wᵀCw over unit vectors, with deflation.

By default a block of vectors climbs together. Each step is the best within the span of the vectors,
their gradients and the last step, which is an exact line search along conjugate directions
(LOBPCG). With a `learning_rate`, one vector at a time takes the textbook's fixed steps.
"""

import numpy as np

from bigpca.schema import Array
from bigpca.solvers.accuracy import BOUND, EPS
from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.by_features import ByFeatures
from bigpca.solvers.iteration import Iteration, rest_squares, unconverged
from bigpca.solvers.operator import PROBES, Found, Operator
from bigpca.solvers.rank import kept
from bigpca.solvers.spectrum import Spectrum, Step
from bigpca.solvers.subspace import Subspace

# The vectors, their gradients, and the last step.
_BLOCKS = 3
_TYPICAL_PASSES = 12

_TYPICAL_FIXED_STEPS = 500
_MOST_FIXED_STEPS = 100_000


class Gradient:
    name = "gradient"
    arithmetic: tuple[Arithmetic, ...] = ("float32", "float64")
    iterative = True

    def cost(self, problem: Problem, arithmetic: Arithmetic) -> Cost:
        if problem.settings.learning_rate is None:
            return _iteration(problem, arithmetic, _TYPICAL_PASSES).cost()
        return _iteration(problem, "float64", _TYPICAL_FIXED_STEPS * problem.k).cost()

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        if (rate := problem.settings.learning_rate) is not None:
            return _fixed_steps(problem, rate)
        return _iteration(problem, arithmetic, _TYPICAL_PASSES).solve(earlier, patience)


def _iteration(problem: Problem, dtype: str, passes: int) -> Iteration:
    return Iteration(problem, ByFeatures(problem, dtype), 1, _BLOCKS, passes)


def _fixed_steps(problem: Problem, rate: float) -> Spectrum:
    """Component j starts from the j-th standard normal vector that the seed gives."""
    settings, d = problem.settings, problem.d
    probes = np.random.default_rng([settings.random_state, 1]).standard_normal((PROBES, d))
    held = 8 * d * (4 * problem.k + 16)
    side = ByFeatures(problem, "float64", sparse=False)
    operator = side.operator(probes, held, _TYPICAL_FIXED_STEPS, None)
    start = operator.start
    if not np.isfinite(start.total):
        return operator.spectrum(None)
    probed = start.image if start.exact else operator(probes)
    random, counts = np.random.default_rng(settings.random_state), start.counts
    rank = min(int(start.live.sum()), counts.used - settings.center)
    space, found = Subspace(d), np.zeros((0, d))
    errors: list[float] = []
    history: list[Step] = []
    while len(found) < min(
        k := kept(settings, space.values(), start.total, counts.samples, start.most), rank
    ):
        w = random.standard_normal(d) * start.live
        w, image, error = _climb(problem, operator, rate, w, found, space.values(), history)
        found = np.vstack([found, w])
        space.add(w[None], image[None])
        errors.append(error)
    # Each vector is a little off, which the later ones inherit. A rotation among them undoes that.
    ritz = space.ritz(len(found))
    pairs = np.maximum(ritz.values, 0), ritz.vectors, ritz.residuals
    slack = ritz.coefficients**2 @ errors + 8 * EPS * start.total
    rest = rest_squares(probed, ritz.vectors)
    return operator.spectrum(Found(k, *pairs, slack, rest, tuple(history)))


def _climb(
    problem: Problem,
    operator: Operator,
    rate: float,
    w: Array,
    found: Array,
    values: Array,
    history: list[Step],
) -> tuple[Array, Array, float]:
    """w ← w + rate · 2Cw, deflate, normalise. Returns w, C w and the error of wᵀCw."""
    tol, most = problem.settings.tol, problem.settings.max_iter or _MOST_FIXED_STEPS
    rounding, before = 8 * EPS * operator.start.total, 0.0
    while True:
        w = w - found @ w @ found
        w /= np.linalg.norm(w)
        (image,) = operator(w[None])
        value = float(w @ image)
        residual = float(np.linalg.norm(image - found @ image @ found - value * w))
        # The residual shrinks by (1 + 2 rate μ) / (1 + 2 rate λ) a step, which gives the gap λ − μ.
        gap = (1 - residual / before) * (value + 0.5 / rate) if before else 0.0
        error, before = residual * min(1, residual / gap) if gap > 0 else residual, residual
        done = residual <= rounding or (residual <= tol * value and error <= BOUND / 2 * value)
        relative = residual / max(value, rounding)
        history.append(Step(float(values.sum()) + value, relative, len(found) + done))
        if done:
            return w, image, error
        if operator.passes >= most:
            raise unconverged(problem, operator, relative)
        w = w + rate * 2 * image
