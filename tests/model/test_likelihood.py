import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import bigpca
from bigpca import PCA, DataError
from tests.estimator.data import ocean, table
from tests.oracle import truth


@pytest.mark.parametrize("k", [2, 5])
@pytest.mark.parametrize("weights", [None, np.array([1, 4, 0.5, 2, 9])])
@pytest.mark.parametrize("standardize", [False, True])
def test_density_is_that_of_a_normal_distribution_in_the_inputs_units(k, weights, standardize):
    x, new = table(), table(20, 1)
    pca = PCA(k, standardize=standardize, whiten=True).fit(bigpca.open(x, feature_weights=weights))
    factor = np.sqrt(np.ones(5) if weights is None else weights) / x.std(0, ddof=1) ** standardize
    expected = truth(x * factor)
    expected.values[k:] = expected.values[k:].sum() / max(5 - k, 1)
    covariance = expected.vectors.T * expected.values @ expected.vectors / np.outer(factor, factor)
    assert_allclose(pca.get_covariance(), covariance, atol=1e-10)
    assert_allclose(pca.get_precision(), np.linalg.inv(covariance), atol=1e-8)
    assert_allclose(pca.score_samples(new), multivariate_normal(x.mean(0), covariance).logpdf(new))


def test_masked_features_and_those_without_weight_are_left_out():
    sst, weights = ocean(), np.append(0, np.ones(15))
    flat = sst.values.reshape(40, 16)
    rest = flat[:, ~np.isnan(flat[0]) & (weights > 0)]
    found = PCA(3).fit(bigpca.open(sst, feature_weights=weights)).score_samples(sst)
    assert_allclose(found, PCA(3).fit(rest).score_samples(rest))


def test_weighted_score_over_many_blocks():
    x, weights = table(40000), np.arange(40000) % 5
    pca = PCA(2).fit(x)
    expected = np.average(pca.score_samples(x), weights=weights)
    for data in (x, da.from_array(x, (9000, 5))):
        assert pca.score(data, sample_weight=weights) == pytest.approx(expected, rel=1e-12)
    with pytest.raises(DataError, match="row 1 has the weight -1"):
        pca.score(x, sample_weight=-weights)


@pytest.mark.parametrize("k", [5, 7, 10])
def test_a_singular_model_tells_its_span_from_the_rest(k):
    x = np.tile(table(), 2)
    pca = PCA(k).fit(x)
    assert_allclose(pca.get_covariance(), np.cov(x.T), atol=1e-10)
    assert pca.score(x) > PCA(4).fit(x).score(x)
    assert pca.score_samples(x + 1e-3 * np.eye(10)[0]).max() < -1e6


def test_constant_rows():
    pca = PCA().fit(np.ones((4, 2)))
    assert pca.score([[1, 1]]) > 0 > pca.score([[1, 1.001]])
