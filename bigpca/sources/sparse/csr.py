"""Rows of compressed sparse matrices: cut without copies, and checked before SciPy sees them.

SciPy's kernels trust the indices, so a damaged one would crash the process or corrupt its memory.
"""

from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array

# Sparse products pay a cost per block that grows with the columns; these sizes make it small.
_BAND_ROWS = 4096
_BAND_BYTES = 16 * 2**20
_FEWEST_BAND_BYTES = 4 * 2**20
_COLUMN_BYTES = 128


def band_rows(row_bytes: float, columns: int) -> int:
    """How many rows a sparse band should have, if a row and its pointer take these bytes."""
    fewest = max(_FEWEST_BAND_BYTES, min(_COLUMN_BYTES * columns, _BAND_BYTES))
    return int(max(1, fewest // row_bytes, min(_BAND_ROWS, _BAND_BYTES // row_bytes)))


def damaged(name: str, how: str) -> DataError:
    return DataError(f"{name} is a damaged sparse matrix: {how}. Make or copy it again.")


def check_pointers(indptr: Array, stored: int, name: str) -> None:
    """Refuse a stretch of `indptr` that goes back, or points outside the `stored` entries."""
    if indptr[0] < 0 or indptr[-1] > stored or (indptr[1:] < indptr[:-1]).any():
        raise damaged(name, f"indptr does not rise steadily through its {stored:,} entries")


def check_indices(indices: Array, size: int, name: str) -> None:
    # Seen as unsigned, a negative index is a huge one, so that one scan finds both faults.
    limit = min(size, np.iinfo(indices.dtype).max + 1)
    if indices.size and indices.view(indices.dtype.str.replace("i", "u")).max() >= limit:
        raise damaged(name, f"an index lies outside 0 to {size - 1:,}")


def csr_of(data: Array, indices: Array, indptr: Array, width: int) -> Any:
    """A CSR array on these very buffers. SciPy's constructor would copy a slice of a large one."""
    from scipy.sparse import csr_array

    index = np.int32 if max(width, len(data)) < 2**31 else np.int64
    rows = csr_array((len(indptr) - 1, width), dtype=data.dtype)
    rows.data, rows.indices = data, indices.astype(index, copy=False)
    rows.indptr = (indptr - indptr[0]).astype(index, copy=False)
    return rows


def transposed(values: Any) -> Any:
    """`values.T` of any matrix. That of CSR or CSC stays on its buffers too."""
    if not hasattr(values, "indptr"):
        return values.T
    from scipy.sparse import csc_array, csr_array

    kind = csc_array if values.format == "csr" else csr_array
    other = kind(values.shape[::-1], dtype=values.dtype)
    other.data, other.indices, other.indptr = values.data, values.indices, values.indptr
    return other


def canonical(rows: Any) -> Any:
    """CSR with sorted indices and repeats summed: `rows` itself if it is that already."""
    if rows.has_canonical_format:
        return rows
    # There and back sorts in linear time, several times faster than sorting each row.
    rows = rows.tocsc().tocsr()
    rows.sum_duplicates()
    return rows


def row_range(rows: Any, start: int, stop: int) -> Any:
    """Some rows of a CSR matrix, sharing its data and indices."""
    indptr = rows.indptr[start : stop + 1]
    span = slice(indptr[0], indptr[-1])
    return csr_of(rows.data[span], rows.indices[span], indptr, rows.shape[1])


def first_at_or_after(columns: Any, row: int) -> Array:
    """Where each column of a sorted CSC matrix reaches `row`: a binary search of all at once."""
    low: Array = columns.indptr[:-1].astype(np.int64)
    high: Array = columns.indptr[1:].astype(np.int64)
    while (open_ := low < high).any():
        middle = (low + high) >> 1
        before = open_ & (columns.indices.take(middle, mode="clip") < row)
        low, high = np.where(before, middle + 1, low), np.where(before, high, middle)
    return low


def between(columns: Any, low: Array, high: Array, start: int, stop: int) -> Any:
    """Rows `start` to `stop` of a sorted CSC matrix as CSR, from where its columns reach them."""
    indptr = np.concatenate([[0], np.cumsum(high - low)])
    picks = np.repeat(low - indptr[:-1], high - low)
    picks += np.arange(len(picks))
    part = csr_of(columns.data[picks], columns.indices[picks] - start, indptr, stop - start)
    del picks
    return part.T.tocsr()
