import dask.array as da
import numpy as np
import scipy.sparse as sp


def given(make):
    return lambda matrix, folder: (make(matrix), {})


def npy(make, passed=str):
    def case(matrix, folder):
        np.save(folder / "x.npy", make(matrix))
        return passed(folder / "x.npy"), {}

    return case


def grid(matrix):
    return matrix.reshape(-1, 3, 4)


def swapped(matrix):
    return matrix.astype(matrix.dtype.newbyteorder())


def mapped(path):
    return np.load(path, mmap_mode="r")


def chunked(matrix, *columns):
    return da.from_array(matrix, (len(matrix) // 7 + 1, *(columns or (-1,))))


def with_empty_blocks(matrix):
    half = len(matrix) // 2
    return da.from_array(matrix, ((0, half, 0, len(matrix) - half, 0), (5, 0, 7)))


def of_unknown_length(matrix):
    padded = np.concatenate([np.zeros_like(matrix), matrix])
    return chunked(padded)[chunked(np.arange(len(padded))[:, None])[:, 0] >= len(matrix)]


def with_repeats(matrix):
    """CSR in which every entry is stored as two halves, and the columns run backwards."""
    n, d = matrix.shape
    data, indices = np.tile(matrix[:, ::-1] / 2, 2).ravel(), np.tile(np.arange(d)[::-1], 2 * n)
    return sp.csr_array((data, indices, np.arange(n + 1) * 2 * d), shape=(n, d))


CASES = {
    "numpy": given(np.array),
    "numpy-fortran": given(np.asfortranarray),
    "numpy-swapped": given(swapped),
    "numpy-grid": given(grid),
    "numpy-grid-fortran": given(lambda m: np.asfortranarray(grid(m))),
    "numpy-masked": given(lambda m: np.ma.array(m, mask=False)),
    "memmap": npy(np.array, mapped),
    "memmap-fortran": npy(np.asfortranarray, mapped),
    "csr": given(sp.csr_matrix),
    "csr-repeats": given(with_repeats),
    "csc": given(sp.csc_array),
    "coo": given(sp.coo_array),
    "npy": npy(np.array),
    "npy-fortran-swapped": npy(lambda m: np.asfortranarray(swapped(m))),
    "npy-grid": npy(grid),
    "npy-grid-fortran": npy(lambda m: np.asfortranarray(grid(m))),
    "dask": given(chunked),
    "dask-columns": given(lambda m: chunked(m, 5)),
    "dask-grid": given(lambda m: chunked(grid(m), 2, 3)),
    "dask-empty-blocks": given(with_empty_blocks),
    "dask-unknown-length": given(of_unknown_length),
    "dask-masked": given(lambda m: da.ma.masked_invalid(chunked(m, 5))),
    "dask-csr": given(lambda m: chunked(m).map_blocks(sp.csr_matrix)),
    "dask-csc-columns": given(lambda m: chunked(m, 5).map_blocks(sp.csc_matrix)),
}
