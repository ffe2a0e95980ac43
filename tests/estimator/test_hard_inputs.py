"""A published table, and inputs that other tools get wrong, through the public interface."""

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import bigpca
from bigpca import PCA, DataError
from tests.estimator.data import ocean
from tests.oracle import assert_right, decaying, normal, truth, with_spectrum


@pytest.fixture(scope="module")
def slow_decay():
    x = decaying(12000, 256)
    return x, truth(x)


@pytest.mark.parametrize("solver", ["auto", "gram", "randomized", "full", "gradient"])
def test_published_table(solver):
    x = [2.5, 0.5, 2.2, 1.9, 3.1, 2.3, 2, 1, 1.5, 1.1]
    y = [2.4, 0.7, 2.9, 2.2, 3.0, 2.7, 1.6, 1.1, 1.6, 0.9]
    pca = PCA(2, svd_solver=solver).fit(np.column_stack([x, y]))
    covariance = [[0.61655556, 0.61544444], [0.61544444, 0.71655556]]
    assert_allclose(pca.get_covariance(), covariance, atol=1e-8)
    assert_allclose(pca.explained_variance_, [1.28402771, 0.0490834], atol=1e-8)
    assert_allclose(pca.components_[0], [0.6778734, 0.73517866], atol=1e-8)


@pytest.mark.parametrize(
    ("offset", "dtype", "bound"), [(300, "f4", 1e-5), (1e4, "f4", 1e-5), (1e8, "f8", 1e-9)]
)
def test_large_offset(offset, dtype, bound):
    x = (normal(20000, 5) * [3, 2, 1, 0.5, 0.1] + offset).astype(dtype)
    pca, expected = PCA().fit(x), truth(x)
    assert_right(pca.model_, expected, bound)
    for rows in (slice(1), slice(None)):
        assert_allclose(pca.transform(x[rows]), expected.z[rows] @ expected.vectors.T, atol=1e-4)


@pytest.mark.parametrize("chunks", [None, (3000, 128)])
def test_slow_decay(slow_decay, chunks):
    x, expected = slow_decay
    assert_right(PCA(32).fit(da.from_array(x, chunks) if chunks else x).model_, expected, 1e-9)


def test_variance_fraction(slow_decay):
    x, expected = slow_decay
    pca = PCA(0.9).fit(da.from_array(x, (3000, 256)))
    assert (
        pca.n_components_ == np.argmax(expected.values.cumsum() > 0.9 * expected.values.sum()) + 1
    )
    assert_right(pca.model_, expected, 1e-9)


@pytest.mark.parametrize(("dtype", "offset"), [("i1", 0), ("u1", 128), ("i2", 9000), ("f2", 300)])
def test_narrow_types(slow_decay, dtype, offset):
    x = (25 * slow_decay[0][:3000] + offset).astype(dtype)
    pca = PCA(32).fit(x)
    assert_right(pca.model_, truth(x))
    assert pca.transform(x).dtype == pca.transform(x[:1]).dtype == ("f4" if dtype == "f2" else "f8")


def test_one_nan_is_named(slow_decay):
    x = slow_decay[0].copy()
    pca = PCA(2).fit(x)
    x[7001, 17] = np.nan
    for call in (PCA(2).fit, pca.transform, pca.partial_fit, pca.score):
        with pytest.raises(DataError, match="row 7,001, column 17 is NaN"):
            call(x)
    with pytest.raises(DataError, match="row 0, column 17 is NaN"):
        pca.transform(x[7001:7002])


@pytest.mark.parametrize("solver", ["auto", "randomized"])
def test_flat_spectrum(solver):
    x = normal(5000, 200)
    assert_right(PCA(5, svd_solver=solver).fit(x).model_, truth(x))


def test_whitening_a_steep_spectrum():
    x = with_spectrum(1000, 10, np.exp(-((np.arange(10) / 2) ** 2)))
    scores = PCA(whiten=True).fit_transform(x)
    assert_allclose(np.cov(scores.T), np.eye(10), atol=1e-5)


def test_model_outlives_its_training_store(tmp_path):
    x = normal(500, 6) + 3
    store = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(100, 6))
    pca = PCA(2).fit(tmp_path / "x.zarr")
    pca.save(tmp_path / "model.zarr")
    before = pca.transform(x)
    store[:] = 50 * x
    assert_array_equal(pca.transform(x), before)
    assert_array_equal(bigpca.load(tmp_path / "model.zarr").transform(x), before)


def test_failure_while_overwriting_keeps_the_old_result(tmp_path):
    x, output = normal(900, 4), tmp_path / "out.zarr"
    pca = bigpca.run(x, output, n_components=2)

    def failing(block, block_id):
        if block_id[0] == 2:
            raise RuntimeError("The source broke.")
        return 2 * block

    broken = da.from_array(x, (300, 4)).map_blocks(failing, meta=x[:0])
    with pytest.raises(RuntimeError, match="broke"):
        pca.transform_to(broken, output, overwrite=True)
    assert_allclose(zarr.open_group(output, mode="r")["scores"][:], pca.transform(x), atol=1e-12)


def test_land_mask_with_a_gap_at_sea():
    sst = ocean()
    sst[5, 1, 1] = np.nan
    with pytest.raises(DataError, match=r"row 5, column \(lat=0.0, lon=90.0\) is NaN"):
        PCA(3).fit(sst)
    sea = sst.stack(cell=("lat", "lon")).dropna("cell", how="all")
    assert_right(PCA(3, missing="drop").fit(sst).model_, truth(sea.dropna("time")))
    assert_right(PCA(3, missing="mean").fit(sst).model_, truth(sea.fillna(sea.mean("time"))))


def test_standardized_sparse_counts():
    counts = np.random.default_rng(0).poisson(0.05 * np.exp(normal(3000, 1) + normal(1, 60, 1)))
    pca = PCA(5, standardize=True).fit(sparse.csr_array(counts))
    assert_right(pca.model_, truth(counts, standardize=True))


def test_variances_beyond_float32_are_not_infinite():
    x = (normal(200, 4) * 1e25).astype("f4")
    np.testing.assert_allclose(PCA(2).fit(x).explained_variance_, truth(x).values[:2], 1e-5)
