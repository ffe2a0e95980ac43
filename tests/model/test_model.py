import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bigpca import PCA, DataError, UsageError
from tests.estimator.data import frame, table
from tests.oracle import decaying, normal, truth


@pytest.mark.parametrize("k", [2, 0.7, "mle"])
def test_truncating_equals_a_smaller_fit(k):
    x = normal(400, 3) @ normal(3, 12, 1) + 0.3 * normal(400, 12, 2)
    whole = PCA(8, whiten=True).fit(x)
    cut, expected = whole.truncate(k), PCA(k, whiten=True).fit(x)
    assert cut.get_params() == expected.get_params()
    assert cut.noise_variance_ == pytest.approx(expected.noise_variance_)
    assert_allclose(cut.transform(x), expected.transform(x), atol=1e-10)
    assert whole.n_components_ == 8


@pytest.mark.parametrize("solver", ["auto", "randomized"])
@pytest.mark.parametrize("k", [4, 0.99])
def test_truncating_cannot_add_components(k, solver):
    with pytest.raises(UsageError, match="more than the model's 3 components"):
        PCA(3, svd_solver=solver).fit(decaying(300, 40)).truncate(k)


def test_spectrum_is_all_that_the_solver_knows():
    x = decaying(300, 40)
    values = truth(x).values
    assert_allclose(PCA(2).fit(x).spectrum_, values)
    iterative = PCA(2, svd_solver="randomized").fit(x)
    assert_allclose(iterative.spectrum_[:2], values[:2], rtol=1e-5)
    assert iterative.noise_variance_ == pytest.approx(values[2:].mean(), rel=1e-5)


@pytest.mark.parametrize("standardize", [False, True])
def test_loadings_are_correlations(standardize):
    x = table() @ normal(5, 5)
    pca = PCA(2, standardize=standardize).fit(x)
    assert_allclose(pca.loadings_, np.corrcoef(pca.transform(x).T, x.T)[:2, 2:])
    assert_allclose(pca.scale_, x.std(axis=0, ddof=1) ** standardize)


def test_aligning_signs_by_feature_name():
    x = frame()
    old = PCA(2).fit(x)
    old = PCA.of(old.model_.flipped(np.array([1, -1])))
    new = PCA(3).fit(x.iloc[:, ::-1])
    assert_array_equal(new.align_to(old).transform(x), new.transform(x) * [1, -1, 1])
    with pytest.raises(DataError, match="cannot be aligned"):
        new.align_to(PCA(2).fit(x.rename(columns={"a": "z"})))
