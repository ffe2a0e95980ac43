"""Gradient ascent on the variance wᵀCw over unit vectors, with deflation.

By default a block of vectors climbs together. Each step is the best within the span of the vectors,
their gradients and the last step, which is an exact line search along conjugate directions
(LOBPCG). With a `learning_rate`, one vector at a time takes the textbook's fixed steps.
"""

from dataclasses import replace

import numpy as np

from bigpca.schema import Array
from bigpca.solvers.accuracy import BOUND, EPS, product_slack
from bigpca.solvers.base import Arithmetic, Cost, Problem
from bigpca.solvers.iteration import PROBES, Iteration, rest_squares, unconverged
from bigpca.solvers.operator import Operator
from bigpca.solvers.rank import kept, padded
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
            return Iteration(problem, arithmetic, _BLOCKS, _TYPICAL_PASSES).cost()
        return Iteration(problem, "float64", _BLOCKS, _TYPICAL_FIXED_STEPS * problem.k).cost()

    def solve(
        self, problem: Problem, arithmetic: Arithmetic, earlier: Spectrum | None, patience: float
    ) -> Spectrum:
        if (rate := problem.settings.learning_rate) is not None:
            return _fixed_steps(problem, rate)
        return Iteration(problem, arithmetic, _BLOCKS, _TYPICAL_PASSES).solve(earlier, patience)


def _fixed_steps(problem: Problem, rate: float) -> Spectrum:
    """Component j starts from the j-th standard normal vector that the seed gives."""
    settings, d = problem.settings, problem.d
    probes = np.random.default_rng([settings.random_state, 1]).standard_normal((PROBES, d))
    held = 8 * d * (4 * problem.k + 16)
    operator = Operator(
        problem, "float64", probes, held=held, passes=_TYPICAL_FIXED_STEPS, sparse=False
    )
    scaling, counts = operator.scaling, operator.counts
    if not scaling.finite:
        return Spectrum.failed(scaling, counts)
    probed = operator.first if operator.exact else operator(probes)
    random, total = np.random.default_rng(settings.random_state), scaling.variance.sum()
    rank = min(int(scaling.live.sum()), counts.used - settings.center)
    space, found = Subspace(d), np.zeros((0, d))
    errors: list[float] = []
    history: list[Step] = []
    while len(found) < min(
        k := kept(settings, space.values(), total, counts.samples, operator.most), rank
    ):
        start = random.standard_normal(d) * scaling.live
        w, image, error = _climb(problem, operator, rate, start, found, space.values(), history)
        found = np.vstack([found, w])
        space.add(w[None], image[None])
        errors.append(error)
    # Each vector is a little off, which the later ones inherit. A rotation among them undoes that.
    ritz = space.ritz(len(found))
    values = np.maximum(ritz.values, 0)
    slack = ritz.coefficients**2 @ errors + 8 * EPS * total
    slack += product_slack(ritz.vectors, values, scaling.noise, scaling.variance)
    rest = rest_squares(probed, ritz.vectors)
    spectrum = Spectrum(padded(values, k), ritz.vectors, padded(slack, k), rest, scaling, counts)
    return replace(spectrum, history=tuple(history))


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
    rounding, before = 8 * EPS * operator.scaling.variance.sum(), 0.0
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
