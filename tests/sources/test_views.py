import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from bigpca.errors import DataError, UsageError
from bigpca.schema import Features
from bigpca.sources import base, views
from bigpca.sources.sparse import csr
from tests.sources.cases_anndata import cells
from tests.sources.catalog import blocks, joined, opened, read

X = np.arange(1.0, 241).reshape(60, 4)
W = np.arange(60) + 0.5


@pytest.fixture(params=["dense", "sparse", "lazy"])
def source(request, monkeypatch):
    """Several bands, with the features gene0 to gene3 and the ids cell0 to cell59."""
    monkeypatch.setattr(base, "BLOCK_BYTES", 256)
    monkeypatch.setattr(base, "BLOCK_ROWS", 1)
    monkeypatch.setattr(csr, "_FEWEST_BAND_BYTES", 1)
    monkeypatch.setattr(csr, "_BAND_ROWS", 8)
    lazy = da.from_array(X, ((8, 0, 22, 30), 3))
    return opened(cells({"dense": X, "sparse": sp.csr_matrix(X), "lazy": lazy}[request.param]))


@pytest.mark.parametrize(
    "weights",
    [
        W,
        W.tolist(),
        pd.Series(W),
        da.from_array(W, 7),
        da.from_array(W, 11)[da.from_array(W, 11) > 0],
    ],
)
def test_weights_follow_their_rows(source, weights):
    weighted = views.with_sample_weight(source, weights)
    assert weighted.schema.weighted
    for found in (read(weighted), joined(blocks(weighted))):
        np.testing.assert_array_equal(found.weights, W)
        np.testing.assert_array_equal(found.values, X)
    np.testing.assert_array_equal(read(weighted.transposed()).values, X.T)


def test_one_number_weights_every_row(source):
    assert read(views.with_sample_weight(source, 2)).weights.tolist() == [2.0] * 60


@pytest.mark.parametrize("weights", [W[1:], W[:, None], da.ones(61), ["a"] * 60])
def test_unsuitable_weights_are_refused(weights):
    with pytest.raises(DataError, match="sample_weight"):
        views.with_sample_weight(opened(X), weights)


def test_weights_are_given_once():
    with pytest.raises(UsageError, match="already"):
        views.with_sample_weight(opened(cells(X), sample_weight="weight"), W)


def test_a_run_carries_only_its_own_weights():
    source = views.with_sample_weight(opened(da.ones((10**5, 2), chunks=1000)), np.ones(10**5))
    assert len(pickle.dumps(source.run(3, 4))) < 10_000


def test_feature_weights_may_have_the_shape_of_the_grid():
    source = views.with_feature_weights(opened(X.reshape(60, 2, 2)), [[1, 2], [3, 0]])
    assert source.schema.feature_weights.tolist() == [1, 2, 3, 0]
    assert source.transposed().schema.n_rows == 4


@pytest.mark.parametrize("weights", [[1, 1, 1], [1, -1, 1, 1], [np.nan] * 4, [np.inf] * 4])
def test_unsuitable_feature_weights_are_refused(weights):
    with pytest.raises(DataError, match="feature_weights"):
        views.with_feature_weights(opened(X), weights)


def test_alignment_moves_values_labels_and_weights(source):
    source = views.with_feature_weights(views.with_sample_weight(source, W), [1, 2, 3, 4])
    assert views.aligned(source, source.schema.features) is source
    moved = views.aligned(source, Features.named(["gene3", "gene0", "gene2"]))
    assert moved.schema.features.names.tolist() == ["gene3", "gene0", "gene2"]
    assert moved.schema.feature_weights.tolist() == [4, 1, 3]
    assert moved.transposed() is None
    found = joined(blocks(moved, ids=True))
    np.testing.assert_array_equal(found.values, X[:, [3, 0, 2]])
    np.testing.assert_array_equal(found.weights, W)
    assert found.ids["cell"].tolist() == [f"cell{i}" for i in range(60)]


def test_a_mismatch_names_the_input_and_the_reason():
    with pytest.raises(DataError, match=r"^X does not match the model: it has 4 .* 5\. Give"):
        views.aligned(opened(X), Features.unnamed(5))


@pytest.mark.parametrize("row", [0, 1, 8, 29, 30, 59])
def test_the_rows_from_one_on(source, row):
    tail = views.from_row(views.with_sample_weight(source, W), row)
    assert tail.schema.n_rows == tail.first_row(tail.layout.n_bands) == 60 - row
    for found in (read(tail), joined(blocks(tail, ids=True))):
        np.testing.assert_array_equal(found.values, X[row:])
        np.testing.assert_array_equal(found.weights, W[row:])
        assert found.ids["cell"][0] == f"cell{row}"


def test_earlier_bands_are_not_needed():
    source = opened(da.from_array(X, (10, 4)))
    tail = views.from_row(source, 45)
    assert [part.key for part in tail.needs(0, 2)] == [part.key for part in source.needs(4, 6)]
    assert views.from_row(source, 60).layout.n_bands == 0
    with pytest.raises(DataError, match="60 rows"):
        views.from_row(source, 61)


def test_counting_keeps_earlier_views_and_allows_new_ones():
    x = da.from_array(X, (20, 4))
    source = views.with_feature_weights(opened(x[x[:, 0] > 100]), [1, 2, 3, 4])
    with pytest.raises(ValueError, match="counted first"):
        views.with_sample_weight(source, W[25:])
    source = views.counted(source, [0, 15, 20])
    assert source.schema.feature_weights.tolist() == [1, 2, 3, 4]
    found = read(views.from_row(views.with_sample_weight(source, W[25:]), 5))
    np.testing.assert_array_equal(found.values, X[30:])
    np.testing.assert_array_equal(found.weights, W[30:])


def test_views_pass_labels_on(source):
    view = views.aligned(views.with_sample_weight(source, W), Features.named(["gene3", "gene0"]))
    labels = views.from_row(view, 7).labels()
    np.testing.assert_array_equal(labels.weights, W[7:])
    assert labels.ids["cell"].tolist() == [f"cell{i}" for i in range(7, len(X))]
    assert views.with_sample_weight(source, da.from_array(W)).labels() is None
