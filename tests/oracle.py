"""The independent answer, a float64 SVD, and data to ask about."""

from dataclasses import dataclass

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.model.fitting import fit
from bigpca.settings import Reading, Settings, build
from bigpca.sources import open_source


@dataclass
class Truth:
    values: np.ndarray
    vectors: np.ndarray
    z: np.ndarray


def truth(x, center=True, standardize=False):
    x = np.asarray(x, np.float64)
    centred = x - x[0]
    centred -= centred.mean(axis=0)
    z = centred if center else x
    if standardize:
        deviation = centred.std(axis=0, ddof=1)
        z = z / np.where(deviation > 0, deviation, 1)
    _, singular, vectors = np.linalg.svd(z, full_matrices=False)
    largest = np.abs(vectors).argmax(axis=1)
    vectors *= np.sign(vectors[np.arange(len(vectors)), largest])[:, None]
    return Truth(singular**2 / (len(x) - 1), vectors, z)


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def with_spectrum(n, d, singular, seed=0):
    """Centred rows whose sample deviations along random directions are exactly `singular`."""
    rank = len(singular)
    rows = normal(n, rank, seed)
    left = np.linalg.qr(rows - rows.mean(axis=0)).Q
    right = np.linalg.qr(normal(d, rank, seed + 1)).Q
    return left * (np.asarray(singular) * (n - 1) ** 0.5) @ right.T


def decaying(n, d, power=0.4, seed=0):
    return normal(n, d, seed) * np.arange(1.0, d + 1) ** -power


def engine_of(data, memory=0.5, **reading):
    return Engine(open_source(data, build(Reading, reading)), memory)


def fitted(data, k=None, **settings):
    settings = build(Settings, {"n_components": k, **settings})
    return fit(engine_of(data, settings.memory), settings).model


def assert_right(model, expected, bound=1e-5):
    """The eigenvalues are within the bound, and the components are orthonormal eigenvectors."""
    k, live = model.k, model.variance > 0
    np.testing.assert_allclose(model.variance[live], expected.values[:k][live], rtol=bound)
    assert (expected.values[:k][~live] < 1e-12 * max(expected.values[0], 1e-300)).all()
    components = model.components[:, model.scaling.seen]
    np.testing.assert_allclose(components @ components.T, np.eye(k), atol=1e-4)
    spread = ((expected.z @ components.T) ** 2).sum(axis=0) / (len(expected.z) - 1)
    np.testing.assert_allclose(spread[live], expected.values[:k][live], rtol=1e-4)
    np.testing.assert_allclose(model.total_variance, expected.values.sum(), rtol=1e-5)
