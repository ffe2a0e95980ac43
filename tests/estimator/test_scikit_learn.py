"""Someone who swaps the import gets what scikit-learn gave."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import bigpca
from bigpca import PCA, DataError, UsageError
from tests.estimator.data import frame, ocean, table
from tests.oracle import decaying, normal

ATTRIBUTES = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
)


@pytest.mark.parametrize(
    "pca", [PCA(), PCA(1, whiten=True, standardize=True, missing="mean")], ids=repr
)
def test_check_estimator(pca, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    results = checks.check_estimator(pca, on_fail=None)
    assert len(results) > 40
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] != "passed"] == []


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
    ],
)
def test_further_checks(check):
    check("PCA", PCA())


def test_strict_columns_are_scikit_learns():
    checks.check_dataframe_column_names_consistency("PCA", PCA(strict_columns=True))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "k"),
    [((400, 12), None), ((400, 12), 3), ((400, 12), 0.8), ((400, 30), "mle"), ((20, 90), 4)],
)
def test_same_numbers_signs_and_dtypes(shape, k, whiten, dtype):
    x = decaying(*shape, power=1)
    x = (100 * (x + 0.1 * normal(*shape, 1)) + 20).astype(dtype)
    ours = PCA(k, whiten=whiten).fit(x)
    theirs = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(x)

    def same(found, expected):
        assert np.asarray(found).dtype == np.asarray(expected).dtype or not np.any(expected)
        slack = (1e-3 if dtype == "f4" else 1e-9) * np.abs(expected).max()
        assert_allclose(found, expected, rtol=0, atol=slack)

    for name in ATTRIBUTES:
        same(getattr(ours, name), getattr(theirs, name))
    scores = theirs.transform(x)
    same(ours.transform(x), scores)
    same(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    if not whiten:
        same(ours.get_covariance(), theirs.get_covariance())
        same(ours.get_precision(), theirs.get_precision())
        assert_allclose(ours.score_samples(x), theirs.score_samples(x), rtol=1e-4)
        assert ours.score(x) == pytest.approx(theirs.score(x), rel=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        {"random_state": None, "tol": 0.0, "copy": False},
        {"svd_solver": "arpack", "random_state": np.random.RandomState(1)},
        {"svd_solver": "randomized", "iterated_power": 7, "n_oversamples": 5, "tol": 0},
        {"power_iteration_normalizer": "LU", "whiten": np.True_, "random_state": np.int64(3)},
    ],
)
def test_takes_scikit_learns_arguments(arguments):
    x = table()
    ours = PCA(np.int64(2), **arguments).fit(x)
    assert_array_equal(x, table())
    assert_allclose(ours.components_, decomposition.PCA(2).fit(x).components_, atol=1e-6)


@pytest.mark.parametrize(
    "wrong",
    [{"n_components": 0}, {"n_components": 1.5}, {"svd_solver": "lapack"}, {"tol": -1.0}],
    ids=str,
)
def test_wrong_arguments_are_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        PCA(**wrong).fit(table())


def test_sparse_input():
    x = sparse.random(300, 20, 0.2, "csr", random_state=0)
    expected = decomposition.PCA(3, svd_solver="covariance_eigh").fit_transform(x)
    assert_allclose(PCA(3).fit_transform(x), expected, atol=1e-9)


def test_grid_search_over_a_pipeline():
    x, y = load_iris(return_X_y=True, as_frame=True)
    scores = [
        GridSearchCV(make_pipeline(pca, LogisticRegression()), {"pca__n_components": [1, 3]}, cv=3)
        .fit(x, y)
        .cv_results_["mean_test_score"]
        for pca in (PCA(), decomposition.PCA())
    ]
    assert_allclose(*scores)


def test_grid_search_finds_the_rank_by_likelihood():
    x = normal(600, 3) @ normal(3, 12, 1) + 0.3 * normal(600, 12, 2)
    search = GridSearchCV(PCA(), {"n_components": [1, 2, 3, 8]}, cv=3).fit(x)
    assert search.best_params_ == {"n_components": 3}


def test_pickles_and_clones():
    pca = PCA(2).partial_fit(frame(50)).partial_fit(frame(5, 1))
    copy = pickle.loads(pickle.dumps(pca))
    assert_array_equal(copy.transform(frame()), pca.transform(frame()))
    assert_array_equal(pickle.loads(pickle.dumps(pca)).components_, pca.components_)
    with pytest.raises(NotFittedError):
        clone(pca).transform(frame())


def test_pandas_output_keeps_the_index():
    x = frame(20).set_axis(list("abcdefghijklmnopqrst"))
    pca = PCA(3).set_output(transform="pandas")
    scores = pca.fit_transform(x)
    assert list(scores) == ["pca0", "pca1", "pca2"]
    assert scores.index.equals(x.index)
    assert list(pca.truncate(1).transform(x)) == ["pca0"]
    assert_allclose(pca.inverse_transform(scores.iloc[:, ::-1]), pca.inverse_transform(scores))


def test_attributes_cannot_drift_from_the_model():
    pca = PCA(2).fit(table())
    with pytest.raises(ValueError, match="read-only"):
        pca.components_[0] *= -1
    with pytest.raises(AttributeError, match="cannot be set"):
        pca.mean_ = np.zeros(5)


@pytest.mark.parametrize("weights", [None, [1, 2, 3, 4, 5]])
@pytest.mark.parametrize(
    "settings",
    [{}, {"whiten": True}, {"standardize": True}, {"center": False, "standardize": True}],
    ids=str,
)
def test_to_sklearn(settings, weights):
    x = frame()
    pca = PCA(3, **settings).fit(bigpca.open(x, feature_weights=weights))
    plain = pca.to_sklearn()
    assert b"bigpca" not in pickle.dumps(plain)
    assert isinstance(plain, decomposition.PCA) == (not weights and "standardize" not in settings)
    scores = plain.transform(x)
    assert_allclose(scores, pca.transform(x), atol=1e-10)
    assert_allclose(plain.inverse_transform(scores), pca.inverse_transform(scores))
    assert list(plain.feature_names_in_) == list("abcde")
    assert list(plain.get_feature_names_out()) == ["pca0", "pca1", "pca2"]


def test_to_sklearn_refuses_what_it_would_get_wrong():
    with pytest.raises(UsageError, match="masked"):
        PCA(2).fit(ocean()).to_sklearn()
    with pytest.raises(UsageError, match=r"truncate\(5\)"):
        PCA(whiten=True).fit(np.tile(table(), 2)).to_sklearn()


def test_columns_are_matched_by_name():
    x = frame()
    pca = PCA(2).fit(x)
    shuffled = x.iloc[:, ::-1].assign(extra=1.0)
    assert_allclose(pca.transform(shuffled), pca.transform(x))
    assert_allclose(pca.transform(shuffled.assign(name="text")), pca.transform(x))
    with pytest.raises(DataError, match="yet now missing:\n- c"):
        pca.transform(x.drop(columns="c"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("name", ["ID", "pipe_ID", "level_0"])
def test_only_integers_are_ids_in_a_numeric_frame(library, name):
    make = pytest.importorskip(library).DataFrame
    x = frame().rename(columns={"c": name})
    floats, both = make(x.to_dict("list")), make(x.assign(user_id=range(1000)).to_dict("list"))
    with pytest.warns(UserWarning, match="features: user_id. To keep one, cast it to float"):
        pca = PCA(2).partial_fit(both)
    assert list(pca.partial_fit(both).feature_names_in_) == list(x)
    assert list(pca.get_feature_names_out(both.columns)) == ["pca0", "pca1"]
    expected = decomposition.PCA(2).fit_transform(x)
    for model in (pca, PCA(2).fit(floats), PCA(2).fit(x.to_numpy())):
        assert_allclose(model.transform(both), expected, atol=1e-8)


def test_numbered_columns_follow_a_model_that_has_them_in_another_order(tmp_path):
    x = frame().set_axis(range(5), axis=1)
    shuffled = x[[2, 0, 1, 4, 3]]
    pca = PCA(2).fit(shuffled)
    expected = pca.transform(shuffled)
    for given in (x, x.assign(name="text"), shuffled.to_numpy()):
        assert_allclose(pca.transform(given), expected, atol=1e-8)
    pca.transform_to(x, tmp_path / "scores.parquet")
    assert_allclose(pd.read_parquet(tmp_path / "scores.parquet").iloc[:, -2:], expected, atol=1e-8)


@pytest.mark.filterwarnings("ignore:Integer columns named like ids")
def test_a_numeric_frame_has_ids_as_any_table_does(tmp_path):
    x = frame().assign(user_id=np.arange(1000))
    x.to_parquet(tmp_path / "x.parquet")
    expected = decomposition.PCA(2).fit_transform(frame())
    for given in (x, bigpca.open(x), x.assign(name="text"), tmp_path / "x.parquet"):
        assert_allclose(PCA(2).fit(given).transform(x), expected, atol=1e-8)
    for given in (
        x,
        x.set_axis([*range(5), "id"], axis=1),
        x.set_axis([*range(1, 6), "id"], axis=1),
    ):
        assert_allclose(PCA(2).fit_transform(given), expected, atol=1e-8)
    pipeline = make_pipeline(PCA(2, strict_columns=True)).set_output(transform="pandas")
    assert_allclose(pipeline.fit_transform(x), expected, atol=1e-8)
    assert list(pipeline.get_feature_names_out(x.columns)) == ["pca0", "pca1"]


def test_a_model_with_an_id_among_its_features_takes_it_from_a_frame():
    x = frame().assign(id=np.arange(1000))
    named, expected = (
        PCA(2).fit(bigpca.open(x, columns=list(x))),
        decomposition.PCA(2).fit_transform(x),
    )
    assert_allclose(named.transform(x.assign(user_id=1)), expected, atol=1e-8)
    assert_allclose(PCA(2).fit(x.to_numpy()).transform(x), expected, atol=1e-8)


def test_nullable_and_mixed_columns():
    x = frame(50).assign(flag=lambda f: f.a > 7, count=pd.array([None, *range(49)], "Int64"))
    expected = decomposition.PCA(2).fit(x[1:].astype(float))
    assert_allclose(PCA(2, missing="drop").fit(x).components_, expected.components_, atol=1e-9)


def test_importing_the_package_loads_no_numerical_library():
    code = "import sys, bigpca; bigpca.DataError; print({'numpy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
