import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

from bigpca.errors import DataError
from tests.sources.catalog import blocks, opened, read

X = np.arange(600.0).reshape(100, 6)


def test_opening_computes_nothing():
    def fail(block):
        raise AssertionError

    source = opened(da.from_array(X, 10).map_blocks(fail, meta=sp.csr_array((0, 0))))
    assert source.transposed().schema.n_rows == 6


def test_tiny_chunks_are_joined():
    (block,) = blocks(opened(da.from_array(X, (3, 4))))
    np.testing.assert_array_equal(block.values, X)


def test_a_row_chunked_array_has_one_slab_as_large_as_itself():
    layout = opened(da.from_array(X, (10, -1))).transposed().layout
    assert layout.n_bands == 1
    assert layout.read_bytes >= X.nbytes


def test_masked_integers_become_gaps():
    x = da.ma.masked_equal(da.from_array(X.astype(np.int16), (30, 4)), 7)
    np.testing.assert_array_equal(read(opened(x)).values, np.where(X == 7, np.nan, X))


def test_unknown_columns_are_refused():
    x = da.from_array(X, 10)
    with pytest.raises(DataError, match="unknown number of columns"):
        opened(x[:, x[0] > 1])


@pytest.mark.parametrize(
    ("change", "dtype", "message"),
    [
        (lambda block: block[1:], float, "chunk 0 does not have the 10 rows"),
        (lambda block: np.tile(block, (2, 1)), float, "chunk 0 does not have the 10 rows"),
        (lambda block: block[:, 1:], float, "5 entries in place of 6"),
        (lambda block: block / 7, int, "not what the Dask array declares"),
    ],
)
def test_chunks_that_contradict_the_array_are_refused(change, dtype, message):
    with pytest.raises(DataError, match=message):
        read(opened(da.from_array(X, (10, 6)).map_blocks(change, dtype=dtype)))


@pytest.fixture
def stored(tmp_path):
    return zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 6))


@pytest.mark.parametrize("options", [{}, {"chunks": (7, 4)}, {"inline_array": True}])
def test_an_untouched_zarr_array_is_read_directly(stored, tmp_path, options):
    x = da.from_zarr(tmp_path / "x.zarr", **options)
    np.testing.assert_array_equal(read(opened(x)).values, X)
    (tmp_path / "x.zarr/c/3/0").unlink()
    with pytest.raises(DataError, match="absent"):
        read(opened(x))


def test_anything_else_on_zarr_stays_lazy(stored):
    assigned = da.from_zarr(stored)
    assigned[0] = 1
    doubled = da.from_array(stored, getitem=lambda a, at: 2 * a[at], name="from-zarr-1")
    before_growth = da.from_zarr(stored)
    for x in (assigned, doubled, da.from_zarr(stored) + 1, da.from_zarr(stored)[::-1]):
        assert opened(x).lazy
        np.testing.assert_array_equal(read(opened(x)).values, x.compute())
    stored.append(X)
    np.testing.assert_array_equal(read(opened(before_growth)).values, X)
