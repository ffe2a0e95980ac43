"""Control limits: values that a new row exceeds with a chance of `ALPHA`, if rows are normal."""

from dataclasses import dataclass

import numpy as np

from bigpca.model.model import Model

ALPHA = 0.01

# A reconstruction error under this share of the total variance is rounding.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Limits:
    hotelling_t2: float
    reconstruction_error: float

    @classmethod
    def of(cls, model: Model) -> "Limits":
        from scipy.special import chdtri, fdtri

        n, k = model.record.counts.samples, max(1, int(np.count_nonzero(model.variance)))
        spare = max(n - k, 1)
        t2 = k * (n * n - 1) / (n * spare) * fdtri(k, spare, 1 - ALPHA)

        # Box's approximation: a scaled χ² with the mean and the variance of the residual. The
        # fitted rows understate both, since the components were chosen to suit them.
        first = model.residual_variance
        second = float(np.sum(model.spectrum[model.k :] ** 2)) + model.rest_squares
        second = max(second - first**2 / n, first**2 / len(model.scaling.seen))
        inflation = ((n + 1) / max(spare - 1, 1)) * (1 + k / n)
        error = second / first * chdtri(first**2 / second, ALPHA) * inflation if first else 0.0
        return cls(float(t2), max(float(error), _ROUNDING * model.total_variance))
