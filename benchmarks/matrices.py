"""Seeded matrices: randomly rotated factors whose variances fall as 1/i, noise, and a mean."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from benchmarks.specs import Data

# Beside a signal whose variance averages 1 per feature.
_NOISE_DEVIATION = 0.5
_MEAN_DEVIATION = 1.0

_LAND_SHARE = 0.3
_BLOCK_ENTRIES = 2**20

# Fewer rows would spend their time reading the loadings.
_FEWEST_BLOCK_ROWS = 64


class Matrix:
    """Any block can be made by itself, so that neither making nor checking holds the whole."""

    def __init__(self, data: Data) -> None:
        self.data = data
        d = data.features
        rng = np.random.default_rng(data.seed)
        variances = 1 / np.arange(1, min(data.rank, d) + 1)
        self.axes = np.linalg.qr(rng.standard_normal((d, variances.size), "f4"))[0]
        deviations = np.sqrt(variances * d / variances.sum())
        self.loadings = np.ascontiguousarray((self.axes * deviations).T, "f4")
        self.mean = _MEAN_DEVIATION * rng.standard_normal(d, "f4")
        self.step = max(_FEWEST_BLOCK_ROWS, _BLOCK_ENTRIES // d)
        self.n_blocks = math.ceil(data.rows / self.step)

    def block(self, index: int) -> np.ndarray:
        """(rows, features). Land is NaN."""
        rng = np.random.default_rng([self.data.seed, index + 1])
        rows = min(self.step, self.data.rows - index * self.step)
        x = _uniform(rng, (rows, len(self.loadings)), 1) @ self.loadings
        x += _uniform(rng, x.shape, _NOISE_DEVIATION)
        x += self.mean
        return _KINDS[self.data.kind](x, self.data, rng).astype(self.data.dtype, copy=False)

    def rows(self, start: int, stop: int) -> np.ndarray:
        first, last = start // self.step, math.ceil(min(stop, self.data.rows) / self.step)
        x = np.concatenate([self.block(index) for index in range(first, last)])
        return x[start - first * self.step : stop - first * self.step]


matrix_of = lru_cache(maxsize=2)(Matrix)


def land(shape: tuple[int, ...]) -> np.ndarray:
    """A mask of smooth continents, flattened."""
    y, x = np.meshgrid(*(np.linspace(0, 2 * np.pi, size) for size in shape), indexing="ij")
    height = (np.sin(2 * x + np.cos(y)) + np.cos(1.5 * y + np.sin(3 * x))).ravel()
    return height > np.quantile(height, 1 - _LAND_SHARE)


def _uniform(rng: np.random.Generator, shape: tuple[int, ...], deviation: float) -> np.ndarray:
    """Several times faster to draw than normal numbers, and PCA sees only second moments."""
    x = rng.random(shape, "f4")
    x -= 0.5
    x *= deviation * math.sqrt(12)
    return x


def _genotypes(x: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Two draws of an allele, whose frequency follows the ancestry in `x`."""
    frequency = 0.25 + 0.08 * x
    return sum((rng.random(x.shape, "f4") < frequency).view("i1") for _ in range(2))


def _counts(x: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Log expression, seen only above the level that gives the wanted density."""
    spread = math.hypot(1, _NOISE_DEVIATION, _MEAN_DEVIATION)
    x -= NormalDist(0, spread).inv_cdf(1 - data.density)
    return (x + math.log(2)) * (x > 0)


def _grid(x: np.ndarray, data: Data, rng: np.random.Generator) -> np.ndarray:
    """Sea temperatures in degrees Celsius."""
    return np.where(land(data.shape), np.nan, x + 15)


_KINDS = {
    "dense": lambda x, data, rng: x,
    "pixels": lambda x, data, rng: (128 + 25 * x).clip(0, 255),
    "genotypes": _genotypes,
    "counts": _counts,
    "grid": _grid,
}
