"""The matrix that is decomposed, for given settings: Z = (X − centre) · factor."""

from dataclasses import dataclass

import numpy as np

from bigpca.schema import Array
from bigpca.settings import Settings
from bigpca.statistics.columns import Columns


@dataclass(frozen=True, eq=False)
class Scaling:
    """Arrays have shape (d,). Masked and constant features are not `live`, and Z is 0 there."""

    seen: Array
    live: Array
    mean: Array
    centre: Array
    """The mean, or zeros if the data is not centred."""
    deviation: Array
    """Each feature's standard deviation."""
    scale: Array
    """What standardizing divides by; else ones."""
    factor: Array
    """√(feature weight) / scale"""
    variance: Array
    """The diagonal of C = ZᵀWZ / (Σw − 1)."""
    noise: Array
    """An estimate of the rounding error in `variance`."""

    @classmethod
    def of(cls, columns: Columns, settings: Settings, weights: Array | None) -> "Scaling":
        dof, mean = max(columns.weight - 1, 1), columns.mean
        varies = (columns.squares > 0) | (columns.noise > 0)
        deviation = np.sqrt(np.maximum(columns.squares, columns.noise) / dof)
        scale = np.where(varies, deviation, 1) if settings.standardize else np.ones(len(mean))
        factor = (1 if weights is None else np.sqrt(np.nan_to_num(weights))) / scale
        centre = mean if settings.center else np.zeros(len(mean))
        variance = (columns.squares + columns.weight * (mean - centre) ** 2) * factor**2 / dof
        live = (varies | (mean != centre)) & (columns.counts > 0) & (factor != 0)
        noise = columns.noise * factor**2 / dof
        return cls(columns.seen, live, mean, centre, deviation, scale, factor, variance, noise)

    @property
    def near_zero(self) -> bool:
        """Whether every mean is so small that unshifted float64 products lose little."""
        return self.finite and bool((np.abs(self.mean) <= 30 * self.deviation).all())

    @property
    def finite(self) -> bool:
        """False if the squares overflowed or underflowed."""
        return bool(np.isfinite(self.variance.sum() + self.noise.sum()))
