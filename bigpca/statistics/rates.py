"""Rough rates of one core. They rank solvers and size tasks, and need not be accurate."""

from typing import TypeVar

from bigpca.schema import Array

N = TypeVar("N", float, Array)

MEMORY_BYTES_PER_SECOND = 8e9
_FLOAT32_FLOPS = {"square": 1.8e11, "thin": 1.7e11, "qr": 4e10, "sparse": 1e10}

# To shift and sum one entry of a dense tile, and to check and sum one of a sparse tile.
CUTTING_SECONDS, SPARSE_CUTTING_SECONDS = 2.5e-10, 4e-9

# To add up one entry of a sparse tile's scatter matrix.
SWEEP_SECONDS = 1e-9

# SciPy's product of two sparse matrices takes about this long per pair of entries in a row.
_SPARSE_PAIR_SECONDS = 7e-9


def seconds_for(flops: N, kind: str, dtype: str) -> N:
    """The time for a kind of matrix arithmetic."""
    return flops / _FLOAT32_FLOPS[kind] * (1 if dtype == "float32" else 2.2)


def scatter_seconds(dense: N, sparse: N, dtype: str) -> N:
    """The time to add x xᵀ, for a row x with so many dense columns and so many other entries."""
    within = seconds_for(dense * (dense + 32), "square", dtype) + sparse**2 * _SPARSE_PAIR_SECONDS
    across = seconds_for(2 * dense * sparse, "sparse", dtype)
    seconds: N = within + across + 4 * dense / MEMORY_BYTES_PER_SECOND
    return seconds
