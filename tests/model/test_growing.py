"""Any split of the rows, by `partial_fit` or by `merge`, gives the result of one fit."""

import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import bigpca
from bigpca import PCA, DataError, UsageError
from tests.estimator.data import frame, ocean, table
from tests.oracle import assert_right, decaying, normal, truth, with_spectrum

N = 120
DATA = {
    "plain": decaying(N, 6),
    "offset": decaying(N, 6) + 1e8,
    "float32 offset": (decaying(N, 6) + 1e3).astype("f4"),
    "integers": (20 * decaying(N, 6)).astype("i1"),
    "rank-deficient": np.column_stack([normal(N, 3) @ normal(3, 5, 1), np.full(N, 0.1)]),
    "ill-conditioned": with_spectrum(N, 6, np.logspace(0, -7, 6)),
    "units": normal(N, 6) * np.logspace(6, -6, 6),
    "drifting": normal(N, 6) + 1e6 * (np.arange(N) >= N // 2)[:, None],
    "wide": decaying(N, 150),
}
cuts = st.sets(st.integers(1, N - 1) | st.sampled_from([1, 2, N // 2]), max_size=5).map(sorted)
ways = st.sampled_from(["partial_fit", "merge"])


def grown(way, parts, weights=None, **settings):
    pairs = list(zip(parts, weights or [None] * len(parts), strict=True))
    if way == "merge":
        return bigpca.merge(PCA(**settings).partial_fit(x, sample_weight=w) for x, w in pairs)
    pca = PCA(**settings)
    for x, w in pairs:
        pca.partial_fit(x, sample_weight=w)
    return pca


@pytest.mark.parametrize("name", DATA)
@given(cuts=cuts, way=ways, center=st.booleans(), standardize=st.booleans())
def test_any_split(name, cuts, way, center, standardize):
    x, center = DATA[name], center or "offset" in name
    pca = grown(way, np.split(x, cuts), n_components=6, center=center, standardize=standardize)
    exact = name in ("plain", "offset", "wide")
    assert_right(pca.model_, truth(x, center, standardize), 1e-9 if exact else 1e-5)
    assert np.count_nonzero(pca.explained_variance_) == (4 - center if "rank" in name else 6)
    assert pca.n_samples_ == N


@pytest.mark.parametrize("name", DATA)
def test_whole_fits_can_be_saved_continued_and_merged(name, tmp_path):
    x = DATA[name]
    first, second = np.split(x, 2)
    PCA(5, svd_solver="full" if name == "wide" else "auto").fit(first).save(tmp_path / "m.zarr")
    loaded = bigpca.load(tmp_path / "m.zarr")
    assert_right(bigpca.merge([loaded, PCA(5).partial_fit(second)]).model_, truth(x))
    assert_right(loaded.partial_fit(second).model_, truth(x))


@given(cuts=cuts, way=ways, missing=st.sampled_from(["drop", "mean"]), weighted=st.booleans())
def test_gaps_and_weights(cuts, way, missing, weighted):
    random = np.random.default_rng(0)
    x = np.where(random.random((N, 6)) < 0.05, np.nan, DATA["plain"] + 1e6)
    x[0, 2] = x[: N // 2, 4] = np.nan
    weights = random.integers(0, 4, N) if weighted else np.ones(N, int)
    shares = np.split(weights, cuts) if weighted else None
    pca = grown(way, np.split(x, cuts), shares, missing=missing)
    x = (x - 1e6).repeat(weights, axis=0)
    gaps = np.isnan(x)
    whole = x[~gaps.any(axis=1)] if missing == "drop" else np.where(gaps, np.nanmean(x, 0), x)
    assert_right(pca.model_, truth(whole), 1e-9)


@given(cuts=cuts, way=ways, seed=st.integers(0, 9))
def test_reordered_columns(cuts, way, seed):
    x, random = frame(N), np.random.default_rng(seed)
    parts = [x.iloc[rows, random.permutation(5)] for rows in np.split(np.arange(N), cuts)]
    pca = grown(way, parts)
    expected = truth(x[pca.feature_names_in_])
    assert_right(pca.model_, expected, 1e-9)
    assert_allclose(pca.components_, expected.vectors, atol=1e-9)


@given(cuts=cuts, way=ways)
def test_masked_and_flipped_grids_with_feature_weights(cuts, way):
    sst = ocean(N)
    parts = [sst[rows, :: (-1) ** i] for i, rows in enumerate(np.split(np.arange(N), cuts))]
    pca = grown(way, [bigpca.open(part, feature_weights="coslat") for part in parts])
    sea = (sst * np.sqrt(np.cos(np.deg2rad(sst.lat)))).stack(cell=("lat", "lon")).dropna("cell")
    assert_right(pca.model_, truth(sea), 1e-9)


def test_later_rows_inherit_the_mask_and_the_feature_weights():
    sst = ocean()
    pca = PCA(3).fit(bigpca.open(sst[:20], feature_weights="coslat"))
    pca.partial_fit(sst[20:].values.reshape(20, 16))
    whole = PCA(3).fit(bigpca.open(sst, feature_weights="coslat"))
    assert_allclose(pca.components_, whole.components_, atol=1e-9)


def test_thousands_of_single_rows_from_a_reused_buffer():
    x, pca, buffer = table(3000), PCA(), np.empty((1, 5))
    for row in x:
        buffer[0] = row
        pca.partial_fit(buffer)
    assert pca.n_samples_seen_ == 3000
    assert_right(pca.model_, truth(x), 1e-9)


def test_batches_of_every_kind():
    x = table(400).round()
    a, b, c, d = np.split(x, 4)
    parts = [a.astype("i2"), sparse.csr_array(b), da.from_array(c, 30), d[:5].tolist()]
    assert_right(grown("partial_fit", [*parts, d[5:].astype("f4")]).model_, truth(x))


def test_a_large_float32_fit_continues():
    x = (decaying(30000, 20) + 5).astype("f4")
    pca = PCA(4).fit(x[:25000])
    assert pca.model_.record.arithmetic == "float32"
    assert_right(pca.partial_fit(x[25000:]).model_, truth(x))


def test_too_few_rows_are_a_state_and_not_a_model():
    x = table()
    pca = PCA(4).partial_fit(x[:1]).partial_fit(x[1:3])
    assert pca.n_features_in_ == 5
    with pytest.raises(NotFittedError, match="n_components=4 is too many"):
        pca.transform(x)
    assert_right(pca.partial_fit(x[3:]).model_, truth(x))


def test_a_refused_batch_changes_nothing():
    pca = PCA(2).partial_fit(table(50)).partial_fit(table(3, 1))
    before = pickle.loads(pickle.dumps(pca))
    with pytest.raises(DataError, match="row 0, column 0 is NaN"):
        pca.partial_fit(np.full((1, 5), np.nan))
    assert_array_equal(pca.components_, before.components_)


@pytest.mark.parametrize(
    "other",
    [{"center": False}, {"standardize": True}, {"whiten": True}, {"missing": "drop"}],
    ids=str,
)
def test_differing_settings_are_refused(other):
    with pytest.raises(UsageError, match=f"Part 2 has {next(iter(other))}"):
        bigpca.merge([PCA(2).fit(table()), PCA(2, **other).fit(table())])


def test_other_refusals():
    x, sst = frame(), ocean()
    parts = PCA(2).fit(x), PCA(3).fit(x)
    with pytest.raises(UsageError, match="differ in n_components"):
        bigpca.merge(parts)
    assert bigpca.merge(parts, n_components=4).n_components_ == 4
    with pytest.raises(UsageError, match="nothing to merge"):
        bigpca.merge([])
    with pytest.raises(UsageError, match="missing='mean'"):
        PCA(2).fit(x).set_params(missing="mean").partial_fit(x)
    with pytest.raises(UsageError, match="no moments"):
        PCA(2, svd_solver="gram").fit(x).partial_fit(x)
    for other in (x.assign(f=x.a**2), x.rename(columns={"a": "z"})):
        with pytest.raises(DataError, match="Part 2"):
            bigpca.merge([parts[0], PCA(2).fit(other)])
    with pytest.raises(DataError, match="feature weights"):
        bigpca.merge([PCA(2).fit(bigpca.open(sst, feature_weights="coslat")), PCA(2).fit(sst)])
    with pytest.raises(DataError, match=r"another mask.*lat=-30.0, lon=90.0"):
        PCA(2).fit(sst).partial_fit(sst.fillna(0))
