"""Decompositions of matrices that are in the driver's memory."""

import numpy as np

from bigpca.schema import Array
from bigpca.solvers.accuracy import EPS
from bigpca.statistics import blas

# From this size, finding only the leading eigenvectors repays the import of SciPy.
_PARTIAL_FROM = 1300

# Fitted to the benchmarks, in which small partial solves took longer than their size explains.
_PARTIAL_SECONDS = 0.2

# Columns whose norms differ by more than this need Jacobi's method to resolve the small ones.
_GRADED = 1e3


def _leading(size: int, k: int | None) -> int | None:
    """How many eigenpairs to ask for, or None for all. A few more than k help in choosing k."""
    return None if k is None or size < _PARTIAL_FROM or 8 * k > size else k + 32


def eigh_seconds(size: int, k: int | None) -> float:
    return size**3 * 1.3e-10 if _leading(size, k) is None else size**3 * 5e-11 + _PARTIAL_SECONDS


def svd_seconds(m: int, d: int) -> float:
    return min(m, d) * m * d * 4e-10


def eigh_bytes(size: int, k: int | None) -> int:
    """Beside the matrix itself."""
    leading = _leading(size, k)
    return 8 * size * (4 * size if leading is None else 3 * leading + 64)


def leading_eigh(matrix: Array, k: int | None) -> tuple[Array, Array, float]:
    """Eigenvalues (descending, at least k), their vectors as rows, and Σ λ² of any left out.

    May overwrite `matrix`.
    """
    size, leading = len(matrix), _leading(len(matrix), k)
    if leading is None:
        with blas.step(eigh_seconds(size, k)):
            values, vectors = np.linalg.eigh(matrix)
        rest = 0.0
    else:
        from scipy.linalg import eigh

        total = np.vdot(matrix, matrix)
        subset = (size - leading, size - 1)
        with blas.threads(None):
            values, vectors = eigh(
                matrix.T, overwrite_a=True, check_finite=False, subset_by_index=subset
            )
        rest = max(float(total - values @ values), 0.0)
    return np.maximum(values[::-1], 0), vectors.T[::-1], rest


def is_graded(norms: Array) -> bool:
    return bool(norms.size and norms.max() > _GRADED * norms.min())


def root_eigh(root: Array) -> tuple[Array, Array, Array]:
    """The eigenvalues of RᵀR, their vectors as rows, and their errors, from the SVD of R."""
    norms = np.linalg.norm(root, axis=0)
    with blas.step(svd_seconds(*root.shape)):
        if is_graded(norms):
            singular, vectors = _jacobi_svd(root)
            reach = np.sqrt(vectors**2 @ norms**2)
        else:
            _, singular, vectors = np.linalg.svd(root, full_matrices=False)
            reach = singular[:1]
    moved = 2 * EPS * np.maximum(reach, singular)
    return singular**2, vectors, moved * (2 * singular + moved)


def _jacobi_svd(matrix: Array) -> tuple[Array, Array]:
    """Singular values whose accuracy does not depend on the scale of each column."""
    from scipy.linalg.lapack import dgejsv

    tall = matrix.shape[0] >= matrix.shape[1]
    # joba=2 pivots both rows and columns; jobr=0 and jobp=0 keep every small value as it is.
    singular, left, right, work, _, info = dgejsv(
        matrix if tall else matrix.T, joba=2, jobr=0, jobp=0
    )
    if info:
        raise np.linalg.LinAlgError("The SVD did not converge.")
    return singular * (work[0] / work[1]), (right if tall else left).T
