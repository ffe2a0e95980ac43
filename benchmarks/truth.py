"""The leading eigenvalues of a covariance matrix, in float64, with NumPy alone."""

from collections.abc import Callable

import numpy as np

from benchmarks.cores import on_each_core
from benchmarks.matrices import Matrix

_DIRECT_FEATURES = 3000

# An eigenvalue's error is about the square of its relative residual, over its relative gap.
_RESIDUAL = 3e-6
_MOST_PASSES = 40


def eigenvalues(matrix: Matrix) -> np.ndarray:
    k = matrix.data.k
    if matrix.data.features <= _DIRECT_FEATURES:
        return np.linalg.eigvalsh(_covariance_times(matrix, lambda x: x))[::-1][:k]

    # Block Krylov. Starting from the axes that made the data only saves passes.
    new = np.linalg.qr(matrix.axes[:, : 3 * k].astype("f8"))[0]
    basis = images = new[:, :0]
    for _ in range(_MOST_PASSES):
        image = _covariance_times(matrix, lambda x, new=new: x @ new)
        basis, images = np.hstack([basis, new]), np.hstack([images, image])
        values, vectors = np.linalg.eigh(basis.T @ images)
        values, vectors = values[::-1][: 2 * k], vectors[:, ::-1][:, : 2 * k]
        new = images @ vectors - basis @ vectors * values
        if (np.linalg.norm(new, axis=0) < _RESIDUAL * values)[:k].all():
            return values[:k]
        for _ in range(2):
            new = np.linalg.qr(new - basis @ (basis.T @ new))[0]
    raise RuntimeError(f"The float64 eigenvalues of {matrix.data.key} did not converge.")


def _covariance_times(matrix: Matrix, times: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """C @ V in one pass, where `times(x)` is x @ V. Land counts as constant."""
    shift = matrix.block(0).mean(axis=0, dtype="f8")
    land = np.flatnonzero(np.isnan(shift))

    def sums(indices):
        total = product = 0
        for index in indices:
            x = matrix.block(index) - shift
            x[:, land] = 0
            total += x.sum(axis=0)
            product += x.T @ times(x)
        return total, product

    total, product = map(sum, zip(*on_each_core(sums, range(matrix.n_blocks)), strict=True))
    n = matrix.data.rows
    return (product - np.outer(total, times(total)) / n) / (n - 1)
