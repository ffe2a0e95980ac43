"""How many components to keep."""

import math

import numpy as np

from bigpca.errors import DataError, UsageError
from bigpca.schema import Array
from bigpca.settings import Settings
from bigpca.solvers.spectrum import Counts


def most_components(name: str, settings: Settings, counts: Counts, features: int) -> int:
    """The most components that these rows and features allow. Refuses settings that need more."""
    if counts.samples < 2 or not features:
        left = f" after {counts.dropped:,} with gaps were dropped" if counts.dropped else ""
        if counts.rows >= 2 and not features:
            raise DataError(f"{name}: every value is NaN, so there is nothing to fit.")
        if counts.rows >= 2 and not counts.dropped:
            left = " with a weight above zero"
        raise DataError(f"{name} has {counts.used} sample(s){left}, and PCA needs at least 2 rows.")
    if counts.weight < 1.5:
        raise DataError(
            f"{name}: the weights sum to {counts.weight:g}, but a weight is a count of rows. "
            "Scale them to sum to the number of rows."
        )
    most, asked = min(counts.samples, features), settings.n_components
    if isinstance(asked, int) and asked > most:
        raise UsageError(
            f"n_components={asked} is too many: {name} has {counts.samples:,} rows and "
            f"{features:,} feature(s). Ask for {most:,} or fewer."
        )
    if asked == "mle" and counts.samples < features:
        raise UsageError(
            f"n_components='mle' needs at least as many rows as features, and {name} has "
            f"{counts.samples:,} rows of {features:,}. Give a count or a fraction."
        )
    return most


def fixed_count(settings: Settings) -> int | None:
    """The components, if they do not depend on the data."""
    return settings.n_components if isinstance(settings.n_components, int) else None


def kept(settings: Settings, values: Array, total: float, samples: int, most: int) -> int:
    """The count to keep. For a fraction that `values` do not reach, one more than there are."""
    asked = settings.n_components
    if isinstance(asked, float):
        reached = np.searchsorted(np.cumsum(values), asked * total, side="right")
        return min(int(reached) + 1, most) if total > 0 else 1
    if asked == "mle":
        return _most_likely(padded(values, most), samples)
    return most if asked is None else asked


def padded(values: Array, size: int) -> Array:
    """The first `size` values, with zeros for any that are lacking."""
    return np.concatenate([values[:size], np.zeros(max(size - len(values), 0))])


def _most_likely(values: Array, n: int) -> int:
    """By Minka's Laplace approximation, from "Automatic choice of dimensionality for PCA"."""
    d, floor = len(values), values[0] * np.finfo(np.float64).eps
    best, best_evidence = 1, -math.inf
    prior = spread = curvature = 0.0
    for k in range(1, d):
        value, half = values[k - 1], (d - k + 1) / 2
        if value <= floor:
            break
        rest = max(values[k:].mean(), floor)
        prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
        spread += math.log(value)
        with np.errstate(all="ignore"):
            curvature += (
                np.log(value - values[k:]).sum() + np.log(1 / value - 1 / values[: k - 1]).sum()
            )
            outer = (d - k) * np.log(1 / rest - 1 / values[:k]).sum()
        free = d * k - k * (k + 1) / 2
        evidence = (
            prior
            - n / 2 * (spread + (d - k) * math.log(rest))
            + (free + k) / 2 * math.log(2 * math.pi / n)
            - (curvature + outer) / 2
        )
        if evidence > best_evidence:
            best, best_evidence = k, evidence
    return best
