"""Control limits: values that a new row exceeds with a chance of alpha, if rows are normal.

The components were chosen to suit the fitted rows. A new row has smaller scores and a larger
residual than those, by much if there are more features than rows, and the limits allow for it.
"""

from dataclasses import dataclass

import numpy as np

from bigpca.model.model import Model
from bigpca.model.quantile import f_exceeded
from bigpca.schema import Array

ALPHA = 0.01

# A long run of eigenvalues is represented by this many, each standing for its neighbours.
_BINS = 256


@dataclass(frozen=True)
class Limits:
    hotelling_t2: float
    reconstruction_error: float

    @classmethod
    def of(cls, model: Model, alpha: float = ALPHA) -> "Limits":
        n, unit = model.record.counts.samples, model.total_variance
        if not model.variance.any():
            return cls(0.0, 0.0)
        kept = model.variance[model.variance > 0] / unit
        rest, counts = _discarded(model)
        rest, dof = rest / unit, n - model.settings.center
        spare = max(dof - len(kept), 1)
        # A deviation that is itself estimated makes a new row look larger.
        stretch = (1 + model.settings.center / n) * (
            dof / max(dof - 2, 1) if model.settings.standardize else 1
        )

        # The share of each eigenvalue that a new row shows along its component (Ledoit and Péché).
        gaps = kept[:, None] * (1 + 1 / spare) - rest
        share = (1 + (rest / gaps) @ counts / spare) ** -2

        # Hotelling's F distribution, with Satterthwaite's degrees of freedom for unequal shares.
        scale = share.sum() * dof / (dof - len(kept) + 1)
        t2 = scale * f_exceeded(share.sum() ** 2 / (share @ share), dof - len(kept) + 1, alpha)
        t2 *= 1 + model.settings.center / n

        error = 0.0
        if (first := rest @ counts) > 0:
            mean = first * (1 + (share.sum() / spare) ** 2) + kept @ (1 - share)
            directions = max(int(model.scaling.live.sum()) - len(kept), 1)
            error = _exceeded(mean, rest * (mean / first), counts, spare, directions, alpha)
        return cls(float(t2), max(float(error * stretch * unit), model.rounding_variance))


def _exceeded(
    mean: float, values: Array, counts: Array, dof: int, directions: int, alpha: float
) -> float:
    """For a sum of squares along some directions, by Pearson's χ² with the same three moments.

    `values` are sample variances from `dof` rows. Their central moments estimate the power sums of
    the true variances, which cannot be less than they would be if those were all equal.
    """
    level = mean / dof
    spread, zeros = values - level, max(dof - counts.sum(), 0)
    second = max(spread**2 @ counts + zeros * level**2, mean**2 / directions)
    third = max(spread**3 @ counts - zeros * level**3, second**2 / mean)
    freedom = max(second**3 / third**2, 1)
    ratio = f_exceeded(freedom, freedom * dof, alpha)
    return float(mean + (second * freedom) ** 0.5 * (ratio - 1))


def _discarded(model: Model) -> tuple[Array, Array]:
    """The discarded eigenvalues, and how many each one stands for."""
    known = model.spectrum[model.k :]
    edges = _edges(len(known))
    counts = np.diff(edges)
    values = np.diff(np.append(0, np.cumsum(known[::-1]))[::-1][edges]) / -counts
    first, found = model.residual_variance - known.sum(), len(model.spectrum)
    most = min(model.record.counts.samples - model.settings.center, model.scaling.live.sum())
    if not (model.rest_squares and first > 0 and most > found):
        return values, counts
    unknown, more = _power_law(found, most - found, first, model.rest_squares)
    return np.append(values, np.minimum(unknown, model.spectrum[-1])), np.append(counts, more)


def _edges(size: int) -> Array:
    """Bins that hold one value each at first, and then ever more."""
    return np.unique(np.geomspace(1, size + 1, _BINS).round().astype(int)) - 1


def _power_law(found: int, size: int, first: float, second: float) -> tuple[Array, Array]:
    """Eigenvalues λⱼ ∝ j^−p, for `size` of j after `found`, with this sum and sum of squares."""
    edges = _edges(size)
    counts, places = np.diff(edges), found + (edges[1:] + edges[:-1] + 1) / 2
    powers = np.append(0, np.geomspace(0.01, 10 * (found + 1), 400))
    laws = (places / places[0]) ** -powers[:, None]
    laws *= first / (laws @ counts)[:, None]
    return laws[np.abs(laws**2 @ counts - second).argmin()], counts
