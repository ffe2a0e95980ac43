import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from bigpca.errors import ConvergenceError
from tests.oracle import assert_right, decaying, fitted, normal, truth, with_spectrum


@pytest.mark.parametrize("power", [1.4, 0.4])
def test_gradient_finds_ten_components_in_twelve_passes(power):
    x = with_spectrum(2000, 500, np.arange(1, 501) ** (-power / 2)).astype(np.float32)
    model = fitted(x, 10, svd_solver="gradient")
    assert_right(model, truth(x))
    assert model.record.passes <= 12
    history = model.record.history
    assert len(history) == model.record.passes
    assert history[-1].residual <= 1e-4 < history[0].residual
    assert history[-1].converged == 10
    assert history[0].variance < history[-1].variance == pytest.approx(model.variance.sum())


def test_fixed_steps_equal_the_textbook():
    x, rate = decaying(300, 8, power=1), 0.7
    model = fitted(x, 3, svd_solver="gradient", learning_rate=rate, random_state=4)
    assert_right(model, truth(x))

    covariance, random = np.cov(x.T), np.random.default_rng(4)
    steps, found, earlier = iter(model.record.history), [], 0.0
    for j in range(3):
        w = random.standard_normal(8)
        while True:
            for u in found:
                w -= (u @ w) * u
            w /= np.linalg.norm(w)
            step = next(steps)
            assert step.variance == pytest.approx(earlier + w @ covariance @ w, rel=1e-10)
            if step.converged > j:
                break
            w = w + rate * 2 * covariance @ w
        found.append(w)
        earlier += w @ covariance @ w
    assert len(model.record.history) > 50
    np.testing.assert_allclose(np.abs(model.components @ np.transpose(found)), np.eye(3), atol=2e-3)


@pytest.mark.parametrize(
    ("solver", "side"),
    [("randomized", "features"), ("randomized", "rows"), ("gradient", "features")],
)
@pytest.mark.parametrize("top", [1, 30, 300])
@pytest.mark.parametrize("tol", [1e-4, 1e-8])
def test_tol_bounds_the_true_residual(solver, side, top, tol, iterate_by):
    iterate_by(side)
    x = (decaying(700, 600) + top * normal(700, 1, 1) * normal(1, 600, 2) / 25).astype(np.float32)
    model = fitted(x, 6, svd_solver=solver, tol=tol)
    v, values = model.components, model.variance
    residuals = v @ np.cov(x.astype(float).T) - values[:, None] * v
    assert (np.linalg.norm(residuals, axis=1) <= tol * values).all()


@pytest.mark.parametrize(
    "settings",
    [{"svd_solver": "randomized"}, {"svd_solver": "gradient", "learning_rate": 0.01}],
)
def test_no_convergence_is_an_error(settings):
    with pytest.raises(
        ConvergenceError, match=r"3 passes\. The residual is .*--max-iter"
    ) as caught:
        fitted(normal(500, 200), 5, max_iter=3, **settings)
    assert caught.value.exit_code == 4


def test_krylov_restarts_within_a_small_budget(iterate_by):
    iterate_by("features")
    x = normal(300, 4000).astype(np.float32)
    roomy, tight = (fitted(x, 5, svd_solver="randomized", memory=m) for m in ("1GB", "40MB"))
    assert_right(tight, truth(x))
    assert tight.record.passes >= roomy.record.passes > 12


def test_gaps_in_sparse_rows_do_not_fill_the_memory(iterate_by):
    iterate_by("features")
    x = scipy.sparse.random_array((9000, 6000), density=0.002, format="csr", dtype="f4", rng=0)
    x.data *= (1.0 + x.indices) ** -1
    x.data[::20_000] = np.nan
    tracemalloc.start()
    try:
        model = fitted(x, 2, svd_solver="randomized", missing="drop", memory="150MB")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert model.record.counts.dropped == np.isnan(x.data).sum()
    assert peak < 150e6
