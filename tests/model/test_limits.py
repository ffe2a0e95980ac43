"""Control limits, judged by their false alarms on new simulated rows."""

import numpy as np
import pytest
from scipy import stats

from bigpca import PCA, UsageError
from bigpca.model.quantile import f_exceeded
from tests.oracle import normal


def deviations(kind, d):
    spikes = np.append(np.array([8, 4, 2, 1, 0.5]) * d / 5, np.ones(d - 5))
    return {"flat": np.ones(d), "slow": np.arange(1, d + 1) ** -0.4, "spikes": spikes**0.5}[kind]


def false_alarms(fit, n, spread, alpha=0.01, fits=6):
    """For T² and for the reconstruction error, as multiples of alpha."""
    new, rates = normal(3000, len(spread), 99) * spread + 5, []
    for seed in range(fits):
        pca = fit(normal(n, len(spread), seed) * spread + 5)
        limits, found = pca.control_limits(alpha), pca.diagnostics(new)._asdict()
        rates.append([np.mean(found[name] > getattr(limits, name)) for name in found])
    return np.mean(rates, axis=0) / alpha


@pytest.mark.parametrize("alpha", [0.01, 0.05])
@pytest.mark.parametrize("kind", ["flat", "slow", "spikes"])
@pytest.mark.parametrize("standardize", [False, True])
def test_tall(kind, standardize, alpha):
    fit = PCA(3, standardize=standardize).fit
    assert false_alarms(fit, 2000, deviations(kind, 20), alpha) == pytest.approx([1, 1], abs=0.4)


@pytest.mark.parametrize("kind", ["flat", "slow", "spikes"])
@pytest.mark.parametrize(("n", "d"), [(600, 60), (70, 400)])
@pytest.mark.parametrize("settings", [{}, {"svd_solver": "randomized"}, {"standardize": True}])
def test_wide_and_iterative(kind, n, d, settings):
    pca = PCA(5, random_state=np.random.RandomState(0), **settings)
    rates = false_alarms(pca.fit, n, deviations(kind, d))
    assert (rates > 0.15).all()
    assert (rates < 2.3).all()


@pytest.mark.parametrize("solver", ["randomized", "gradient"])
@pytest.mark.parametrize("seed", range(3))
def test_strong_components_that_an_iterative_solver_leaves_out(solver, seed):
    x = normal(1000, 200, seed) * deviations("spikes", 200)
    direct, found = (PCA(3, svd_solver=name).fit(x) for name in ("covariance_eigh", solver))
    assert found.spectrum_[:5] == pytest.approx(direct.spectrum_[:5], rel=1e-3)
    assert vars(found.control_limits()) == pytest.approx(vars(direct.control_limits()), rel=0.03)


def test_truncated_models_have_the_limits_of_smaller_fits():
    x = normal(500, 30) * deviations("spikes", 30)
    expected = PCA(2).fit(x).control_limits()
    assert PCA(20).fit(x).truncate(2).control_limits() == expected
    found = PCA(8, svd_solver="randomized").fit(x).truncate(2).control_limits()
    assert vars(found) == pytest.approx(vars(expected), rel=0.03)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_all_components_give_hotellings_limit_and_no_alarm_from_rounding(dtype):
    x, n, d = (normal(40000, 8) @ normal(8, 8, 1) + 100).astype(dtype), 30, 8
    pca = PCA().fit(x[:n])
    limits = pca.control_limits()
    exact = d * (n * n - 1) / (n * (n - d)) * stats.f.isf(0.01, d, n - d)
    assert limits.hotelling_t2 == pytest.approx(exact, rel=1e-5)
    assert pca.diagnostics(x).reconstruction_error.max() < limits.reconstruction_error


def test_leaving_the_span_of_rank_deficient_rows_is_an_alarm():
    x = normal(500, 2) @ normal(2, 6, 1)
    pca = PCA(4).fit(x)
    limit = pca.control_limits().reconstruction_error
    assert pca.diagnostics(x).reconstruction_error.max() < limit
    assert pca.diagnostics(x + 1e-4).reconstruction_error.min() > limit


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("shape", [(2, 1), (2, 9), (3, 3), (50, 4)])
def test_limits_follow_the_units(shape, scale):
    plain, scaled = (PCA(1).fit(normal(*shape) * s).control_limits() for s in (1, scale))
    assert scaled.hotelling_t2 == pytest.approx(plain.hotelling_t2)
    if min(shape) > 2:
        assert scaled.reconstruction_error / scale**2 == pytest.approx(plain.reconstruction_error)


def test_equal_eigenvalues_and_constant_rows():
    design = np.tile(np.vstack([np.eye(6), -np.eye(6)]), (500, 1))
    limits = PCA(3).fit(design).control_limits()
    assert limits.hotelling_t2 == pytest.approx(stats.chi2.isf(0.01, 3), rel=0.1)
    assert limits.reconstruction_error == pytest.approx(stats.chi2.isf(0.01, 3) / 6, rel=0.1)
    assert PCA(1).fit(np.ones((5, 3))).control_limits().hotelling_t2 == 0


def test_alpha_is_checked():
    with pytest.raises(UsageError, match="alpha"):
        PCA(1).fit(normal(9, 2)).control_limits(0.99)


@pytest.mark.parametrize("top", [1, 1.5, 7, 300, 1e5])
@pytest.mark.parametrize("bottom", [1, 2, 30, 1e6])
def test_f_quantile(top, bottom):
    for alpha in (0.5, 0.01, 1e-6):
        expected = stats.f.isf(alpha, top, bottom)
        assert f_exceeded(top, bottom, alpha) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("seed", range(4))
def test_a_residual_that_float32_products_cannot_resolve_gives_no_flood(solver, seed):
    x = normal(1400, 4, seed) @ normal(4, 300, 9) + 3 + 3e-4 * normal(1400, 300, 8)
    pca = PCA(4, svd_solver=solver).fit(x[:700].astype("f4"))
    over = pca.diagnostics(x[700:]).reconstruction_error > pca.control_limits().reconstruction_error
    assert over.mean() < 0.03
