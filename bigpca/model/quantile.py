"""The one quantile that control limits need. Importing SciPy for it would double a tiny job."""

import math

import numpy as np

# In deviations of log F: dense near the mode, and far enough out for the longest tail.
_GRID = np.sinh(np.linspace(-4.5, 4.5, 6001))


def f_exceeded(top: float, bottom: float, alpha: float) -> float:
    """The value that an F variable with these degrees of freedom exceeds with chance `alpha`.

    The density of t = log F is smooth, and is integrated numerically. The result is within 1e-5
    for degrees of freedom from 1 up.
    """
    a, b = top / 2, bottom / 2
    t = _GRID * math.sqrt(1 / a + 1 / b)
    log_density = a * t - (a + b) * np.logaddexp(0, t + math.log(a / b))
    log_density -= log_density.max()
    # Between two points the density is taken to be exponential, as it is in the tails.
    rise = np.abs(np.diff(log_density)) + 1e-300
    peaks = np.exp(np.maximum(log_density[1:], log_density[:-1]))
    tail = np.cumsum((peaks * np.diff(t) * -np.expm1(-rise) / rise)[::-1])
    return math.exp(np.interp(math.log(alpha), np.log(tail / tail[-1] + 1e-300), t[-2::-1]))
