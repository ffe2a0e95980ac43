"""Every solver against a float64 SVD."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse

from bigpca.engine import plan
from bigpca.engine.engine import Engine
from bigpca.errors import DataError, UsageError
from bigpca.model.fitting import fit
from bigpca.settings import Settings
from bigpca.solvers.auto import SOLVERS
from bigpca.sources import open_source
from bigpca.sources.views import with_feature_weights, with_sample_weight
from tests.oracle import assert_right, decaying, fitted, normal, truth, with_spectrum


@pytest.fixture(params=["auto", *(solver.name for solver in SOLVERS), "randomized by rows"])
def solver(request, iterate_by):
    name, _, side = request.param.partition(" by ")
    if name == "randomized":
        iterate_by(side or "features")
    return name


def with_constants():
    x = decaying(300, 12)
    x[:, [0, 7]] = 0.1, -3e4
    return x


CASES = {
    "tall": (lambda: decaying(700, 30), 5),
    "wide": (lambda: decaying(40, 900), 6),
    "one component": (lambda: decaying(200, 50), 1),
    "all, tall": (lambda: decaying(100, 20), None),
    "all, wide": (lambda: decaying(15, 60), None),
    "two rows": (lambda: normal(2, 5), 2),
    "one feature": (lambda: normal(50, 1), 1),
    "rank-deficient": (lambda: with_spectrum(200, 40, [5, 3, 1]), 8),
    "repeated": (lambda: with_spectrum(300, 60, [4] * 5 + [2] * 20 + [1] * 20), 8),
    "flat": (lambda: normal(900, 250), 5),
    "steep": (lambda: with_spectrum(900, 250, 10.0 ** -np.linspace(0, 25, 100)), 10),
    "offset": (lambda: normal(600, 5) * [3, 2, 1, 0.5, 0.1] + 1e4, 5),
    "offset, large": (lambda: decaying(900, 250) + 300, 8),
    "drifting": (lambda: decaying(900, 250) + np.linspace(0, 50, 900)[:, None], 4),
    "units": (lambda: normal(400, 8) * 10.0 ** np.arange(-3, 5), 8),
    "constant columns": (with_constants, 12),
    "all constant": (lambda: np.full((30, 4), 2.5), 2),
    "tiny": (lambda: decaying(900, 250) * 1e-25, 3),
    "huge": (lambda: decaying(900, 250) * 1e25, 3),
}


def bound(solver, dtype):
    direct = solver in ("covariance_eigh", "gram", "full")
    return 1e-9 if direct and dtype == np.float64 else 1e-5


@pytest.fixture
def many_runs(monkeypatch):
    """Small inputs are cut up as large ones are."""
    monkeypatch.setattr(plan, "_LAZY_RUN_BYTES", 1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", CASES)
def test_matches_svd(solver, case, dtype):
    make, k = CASES[case]
    x = make().astype(dtype)
    model = fitted(x, k, svd_solver=solver)
    assert model.k == (k or min(x.shape))
    assert_right(
        model,
        truth(x),
        1e-7
        if case == "units" and dtype == np.float64 and solver == "gram"
        else bound(solver, dtype),
    )
    assert (model.error <= 1e-5).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_eigenvalues_below_the_rank_are_zero(solver, dtype):
    x = (with_spectrum(200, 40, [5, 3, 1]) + 7).astype(dtype)
    model = fitted(x, 6, svd_solver=solver)
    assert (model.variance[:3] > 0).all()
    assert not model.variance[3:].any()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("shape", [(300, 40), (30, 200)])
def test_centring_and_scaling_in_any_chunking(solver, shape, center, standardize, many_runs):
    x = (decaying(*shape) + normal(shape[0], 2, 1) @ normal(2, shape[1], 2)) * 3 + 2
    x[:, 3] = 5
    chunked = da.from_array(x, chunks=(shape[0] // 3 - 1, 17))
    model = fitted(chunked, 3, svd_solver=solver, center=center, standardize=standardize)
    assert_right(model, truth(x, center, standardize), bound(solver, x.dtype))


@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_fraction_keeps_the_fewest_that_exceed_it(solver, fraction):
    x = decaying(500, 80)
    expected = truth(x)
    model = fitted(x, fraction, svd_solver=solver)
    assert model.k == (np.cumsum(expected.values) <= fraction * expected.values.sum()).sum() + 1
    assert_right(model, expected)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float16", "bool", "int64", ">f4"])
def test_any_real_dtype(solver, dtype):
    x = decaying(900, 250) * 30
    x = (x > 3 if dtype == "bool" else x + 120 * (dtype == "uint8")).astype(dtype)
    assert_right(fitted(x, 4, svd_solver=solver), truth(x))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("density", [0.01, 0.3])
def test_sparse(solver, density, standardize):
    x = np.ceil(np.abs(decaying(900, 250)) * 9) * (
        np.random.default_rng(1).random((900, 250)) < density
    )
    x[:, 0], x[:, 1] = 1, 1e4 + normal(900, 1)[:, 0]
    x = x.astype(np.float32)
    model = fitted(scipy.sparse.csr_array(x), 4, svd_solver=solver, standardize=standardize)
    assert_right(model, truth(x, standardize=standardize))


def gappy():
    x = decaying(120, 20) + 10
    x[np.random.default_rng(2).random(x.shape) < 0.01] = np.nan
    x[:45, 4] = np.nan  # Looks like a mask for the whole of the first chunk.
    x[:, 9] = np.nan
    return x


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_gaps(solver, missing, standardize, many_runs):
    x = gappy()
    chunked = da.from_array(x, chunks=(30, 7))
    model = fitted(chunked, 3, svd_solver=solver, missing=missing, standardize=standardize)
    x = np.delete(x, 9, axis=1)
    gaps, counts = np.isnan(x), model.record.counts
    if missing == "drop":
        x = x[~gaps.any(axis=1)]
        assert (counts.dropped, counts.used) == (120 - len(x), len(x))
    else:
        x = np.where(gaps, np.nanmean(x, axis=0), x)
        assert counts.filled == gaps.sum()
    assert_right(model, truth(x, standardize=standardize), bound(solver, x.dtype))


def test_a_mask_is_left_out_and_a_gap_is_named(solver, many_runs):
    x = decaying(60, 20).reshape(60, 4, 5)
    x[:, 1, :3] = np.nan
    model = fitted(da.from_array(x, chunks=20), 3, svd_solver=solver)
    assert_right(model, truth(np.delete(x.reshape(60, 20), [5, 6, 7], axis=1)))
    x[20:40, 2, 4] = np.nan
    with pytest.raises(DataError, match=r"row 20, column \(dim_1=2, dim_2=4\) is NaN"):
        fitted(da.from_array(x, chunks=20), 3, svd_solver=solver)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named(solver, value, word):
    x = decaying(1500, 30)
    x[1204, 17] = value
    with pytest.raises(DataError, match=f"row 1,204, column 17 is {word}"):
        fitted(x, 2, svd_solver=solver)


@pytest.mark.parametrize("standardize", [False, True])
def test_whole_weights_equal_repeated_rows(solver, standardize, many_runs):
    x, weights = decaying(90, 25) + 4, np.random.default_rng(3).integers(0, 4, 90)
    weights[:30] = 0
    source = with_sample_weight(open_source(da.from_array(x, chunks=(30, 25))), weights)
    settings = Settings(n_components=4, svd_solver=solver, standardize=standardize)
    model = fit(Engine(source, 0.5), settings).model
    expected = truth(np.repeat(x, weights, axis=0), standardize=standardize)
    assert_right(model, expected, bound(solver, x.dtype))


def test_feature_weights_multiply_variance(solver):
    x, weights = decaying(90, 25), np.linspace(0, 3, 25)
    source = with_feature_weights(open_source(x), weights)
    model = fit(Engine(source, 0.5), Settings(n_components=4, svd_solver=solver)).model
    assert_right(model, truth(x * np.sqrt(weights)))


def test_unknown_sizes_and_empty_blocks(solver):
    x = decaying(200, 12)
    keep = (np.arange(200) % 3 > 0) & (np.arange(200) >= 50)
    chunked = da.from_array(x, chunks=(50, 12))[da.from_array(keep, chunks=50)]
    assert_right(fitted(chunked, 3, svd_solver=solver), truth(x[keep]))


def test_the_same_bits_and_signs_each_time(solver, many_runs):
    x = decaying(900, 250).astype(np.float32)
    first, second = (fitted(da.from_array(x, chunks=200), 3, svd_solver=solver) for _ in range(2))
    np.testing.assert_array_equal(first.components, second.components)
    np.testing.assert_allclose(first.components, truth(x).vectors[:3], atol=1e-3)


def test_impossible_requests_are_refused(solver):
    with pytest.raises(DataError, match="at least 2 rows"):
        fitted(normal(1, 5), 1, svd_solver=solver)
    with pytest.raises(UsageError, match="5 or fewer"):
        fitted(normal(9, 5), 6, svd_solver=solver)
