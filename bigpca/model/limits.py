"""Control limits: values that a new row exceeds with a chance of alpha, if rows are normal.

The components were chosen to suit the fitted rows, so a new row has smaller scores and a larger
residual than those; by much, if there are more features than rows. A fitted row that is left out
of the fit is like a new one, and what would happen to it follows from the spectrum alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from bigpca.model.model import Model
from bigpca.model.quantile import f_exceeded
from bigpca.schema import Array

ALPHA = 0.01

# A long run of eigenvalues is represented by at most this many, each standing for its neighbours.
_BINS = 96

# Roots are sought for this many components at a time, which bounds the memory.
_ROOTS_AT_ONCE = 128


@dataclass(frozen=True)
class Limits:
    hotelling_t2: float
    reconstruction_error: float

    @classmethod
    def of(cls, model: Model, alpha: float = ALPHA) -> "Limits":
        n, unit, settings = model.record.counts.samples, model.total_variance, model.settings
        if not (k := int(np.count_nonzero(model.variance))):
            return cls(0.0, model.rounding_variance)
        dof, shares, error = n - settings.center, np.ones(k), 0.0
        rest, counts = _discarded(model)
        if rest.size and dof > k:
            kept, directions = model.variance[:k] / unit, max(model.scaling.live.sum() - k, 1)
            shares, mean = _left_out(kept, rest / unit, counts, dof)
            # Discarded directions have at most the average variance, and kept ones at least theirs.
            mean = min(mean, directions / (directions + k))
            shares = max(shares, np.minimum(mean / directions / kept, 1), key=np.sum)
            # Each distinct component leaks 2 / dof of the residual into it, by being a little off.
            parts = np.append(rest / (rest @ counts), 2 / (dof - k))
            counts = np.append(counts, min(shares.sum(), k))
            error = unit * mean * _exceeded(parts, counts, dof - k, directions, alpha)
        if model.k < model.scaling.live.sum():
            # A residual that is tiny beside the total is known no better than this.
            error += model.scaling.noise.sum() + model.error @ model.variance

        # Hotelling's F distribution, with Satterthwaite's degrees of freedom for unequal shares.
        freedom, spare = shares.sum() ** 2 / (shares @ np.minimum(shares, 1)), max(dof - k + 1, 1)
        t2 = shares.sum() * dof / spare * f_exceeded(max(freedom, 1), spare, alpha)

        # An estimated mean, and estimated deviations, each make a new row look larger.
        stretch = 1 + settings.center / n
        error *= dof / max(dof - 2, 1) if settings.standardize else 1
        return cls(float(t2 * stretch), max(float(error * stretch), model.rounding_variance))


def _left_out(kept: Array, rest: Array, counts: Array, dof: int) -> tuple[Array, float]:
    """A typical row's terms of T², as shares of Hotelling's, and its squared residual.

    The row has xⱼ² = λⱼ / dof along eigenvector j. Without it, the eigenvalues are the roots μ of
    Σ xⱼ² / (λⱼ − μ) = 1, and its squared scores are 1 / Σ xⱼ² / (λⱼ − μ)² (Bunch, Nielsen and
    Sorensen, "Rank-one modification of the symmetric eigenproblem").
    """
    k, values = len(kept), np.append(kept, rest)
    values *= 1 - 1e-9 * np.arange(len(values))  # Equal eigenvalues have no root between them.
    squares = values * np.append(np.ones(k), counts) / dof
    shares, remaining = np.empty(k), np.ones(len(values))

    def secular(distance: Array, drop: Array) -> Array:
        return np.asarray(1 - (1 / (distance + drop[:, None])) @ squares)

    for some in np.array_split(np.arange(k), -(-k // _ROOTS_AT_ONCE)):
        distance, gap = values - values[some, None], values[some] - values[some + 1]
        drop = _root(partial(secular, distance), gap)
        inverse = 1 / (distance + drop[:, None])
        scores = 1 / (inverse**2 @ squares)
        shares[some] = scores / (values[some] - drop) * (dof - k)
        remaining -= scores @ inverse
    return shares, float(dof * squares @ remaining**2)


def _root(rising: Callable[[Array], Array], most: Array) -> Array:
    """Where each entry of the function is 0, between 0 and `most`; by bisection, in proportion."""
    position = np.full(len(most), -10.0)
    for step in 16 * 0.5 ** np.arange(36):
        position -= step * np.sign(rising(most / (1 + np.exp(-position))))
    return np.asarray(most / (1 + np.exp(-position)))


def _exceeded(parts: Array, counts: Array, dof: int, directions: int, alpha: float) -> float:
    """The limit of a sum of squares whose mean is 1, by Pearson's χ² with the same three moments.

    `parts` are the shares of the sample variances, from `dof` rows. Their central moments estimate
    the power sums of the true shares, which cannot be less than if those were all equal.
    """
    spread, zeros = parts - 1 / dof, max(dof - float(counts.sum()), 0)
    second = max(float(spread**2 @ counts) + zeros / dof**2, 1 / directions)
    third = max(float(spread**3 @ counts) - zeros / float(dof) ** 3, second**2)
    freedom = max(second**3 / third**2, 1)
    ratio = f_exceeded(freedom, freedom * dof, alpha)
    return float(1 + (second * freedom) ** 0.5 * (ratio - 1))


def _discarded(model: Model) -> tuple[Array, Array]:
    """The discarded eigenvalues that are not 0, descending, and how many each one stands for."""
    known = model.spectrum[model.k :]
    known = known[known > 0]
    edges = _edges(len(known))
    counts = np.diff(edges).astype(np.float64)
    values = np.add.reduceat(known, edges[:-1]) / counts
    first, last = model.residual_variance - known.sum(), model.spectrum[-1]
    most = min(model.record.counts.samples - model.settings.center, model.scaling.live.sum())
    if not (model.rest_squares and first > 0 and last > 0 and most > len(model.spectrum)):
        return values, counts
    size = most - len(model.spectrum)
    guessed, more = _power_law(size, last / first, (model.rest_squares**0.5 / first) ** 2)
    return np.append(values, np.minimum(guessed * first, last)), np.append(counts, more)


def _edges(size: int) -> Array:
    """Of bins that hold one value each at first, and then ever more."""
    return np.unique((np.geomspace(1, size + 1, _BINS) - 1).round().astype(int))


def _power_law(size: int, ceiling: float, squares: float) -> tuple[Array, Array]:
    """A guess at the eigenvalues that a solver did not find, scaled to a sum of 1.

    It is the most peaked law (j + shift)^−power with this sum of squares that is under `ceiling`.
    """
    edges = _edges(size)
    counts, shifts = np.diff(edges), np.geomspace(1, 4 * size, 24)
    logs = np.log1p((edges[1:] + edges[:-1] - 1) / 2 / shifts[:, None])

    def laws(powers: Array) -> Array:
        values = np.exp(-powers[:, None] * logs)
        return np.asarray(values / (values @ counts)[:, None])

    fitting = laws(_root(lambda powers: laws(powers) ** 2 @ counts - squares, 10 * shifts))
    return fitting[min(int(np.sum(fitting[:, 0] > ceiling)), len(shifts) - 1)], counts
