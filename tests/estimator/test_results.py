"""Each kind of input gives its kind of result, with the same numbers."""

import gc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import PCA, DataError, UsageError
from tests.estimator.data import frame, ocean, table
from tests.oracle import assert_right, truth


def refusing(*args, **kwargs):
    raise AssertionError("A Dask graph was computed.")


@pytest.mark.parametrize("kind", ["path", "zarr", "dask", "unknown rows", "dask frame"])
def test_stored_or_lazy_in_and_dask_array_out(kind, tmp_path):
    x, lazy = table(), da.from_array(table(), (300, 2))
    data = {
        "zarr": zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(300, 2)),
        "path": tmp_path / "x.zarr",
        "dask": lazy,
        "unknown rows": lazy[lazy[:, 0] > -100],
        "dask frame": dd.from_pandas(frame(), 3),
    }[kind]
    pca, weights = PCA(3, whiten=True, standardize=True), np.arange(1000) % 3
    scores = pca.fit_transform(data, sample_weight=weights)
    assert_right(pca.model_, truth(x.repeat(weights, 0), standardize=True), 1e-9)
    with dask.config.set(scheduler=refusing):
        results = scores, pca.inverse_transform(scores), *pca.diagnostics(data)
        results += (pca.score_samples(data),)
    assert all(isinstance(result, da.Array) for result in results)
    plain = pca.transform(x)
    expected = plain, pca.inverse_transform(plain), *pca.diagnostics(x), pca.score_samples(x)
    for found, wanted in zip(dask.compute(*results), expected, strict=True):
        assert_allclose(found, wanted, atol=1e-10)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_single_rows_equal_many_and_need_no_graph(dtype):
    x = (10 * table(30000)).astype(dtype)
    pca = PCA(3, whiten=True, standardize=True)
    scores = pca.fit_transform(x)
    assert_array_equal(scores, pca.transform(x))
    rows = pca.inverse_transform(scores)
    with dask.config.set(scheduler=refusing):
        for one, many in (
            (pca.transform(x[:1]), scores),
            (pca.inverse_transform(scores[:1]), rows),
        ):
            assert type(one) is np.ndarray
            assert one.dtype == many.dtype
            assert_allclose(one, many[:1], rtol=1e-5, atol=1e-5)
    assert pca.transform(x[:0]).shape == pca.transform(pd.DataFrame(x[:0])).shape == (0, 3)


def test_diagnostics():
    x = table()
    pca, expected = PCA(2, standardize=True, whiten=True).fit(x), truth(x, standardize=True)
    squares = (expected.z @ expected.vectors.T) ** 2
    found = pca.diagnostics(x)
    assert_allclose(found.hotelling_t2, (squares / expected.values)[:, :2].sum(axis=1))
    assert_allclose(found.reconstruction_error, squares[:, 2:].sum(axis=1))


def test_dropped_rows_keep_their_place():
    x = table(50)
    x[3, 1] = np.nan
    pca = PCA(2, missing="drop").fit(x)
    for result in (pca.transform(x)[:, 0], *pca.diagnostics(x), pca.score_samples(x)):
        assert np.flatnonzero(np.isnan(result)).tolist() == [3]
    assert pca.score(x) == pytest.approx(np.nanmean(pca.score_samples(x)))
    assert np.isnan(pca.inverse_transform(pca.transform(x))[3]).all()


def test_wrong_width_is_refused():
    pca = PCA(2).fit(table())
    with pytest.raises(DataError, match="has 4 features, but PCA is expecting 5"):
        pca.transform(da.zeros((9, 4)))
    with pytest.raises(DataError, match="3 columns"):
        pca.inverse_transform(np.zeros((9, 3)))


@pytest.mark.parametrize("lazy", [False, True])
def test_xarray_in_gives_labelled_results(lazy):
    sst = ocean().assign_coords(season=lambda sst: sst.time.dt.season)
    data = sst.chunk(time=15) if lazy else sst
    pca = PCA().fit(data)
    scores = pca.transform(data)
    assert scores.dims == ("time", "component")
    assert isinstance(scores.data, da.Array) == lazy
    assert scores.time.equals(sst.time)
    back = pca.inverse_transform(scores.T)
    xr.testing.assert_allclose(back, sst)
    assert back.lat.attrs == sst.lat.attrs
    assert pca.diagnostics(data).hotelling_t2.time.equals(sst.time)
    turned = data.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    xr.testing.assert_allclose(pca.transform(turned), scores)
    with pytest.raises(DataError, match="lon"):
        pca.transform(data.assign_coords(lon=data.lon + 1))


def test_several_sample_dimensions_come_back():
    members = xr.concat([ocean(seed=seed) for seed in range(3)], pd.Index(list("xyz"), name="run"))
    opened = bigpca.open(members.to_dataset(), variable="sst", sample_dims=["time", "run"])
    pca = PCA().fit(opened)
    scores = pca.transform(opened)
    assert scores.dims == ("time", "run", "component")
    xr.testing.assert_allclose(scores.sel(run="y", drop=True), pca.transform(ocean(seed=1)))
    xr.testing.assert_allclose(pca.inverse_transform(scores).transpose(*members.dims), members)


def test_maps_after_fitting_a_path_and_loading(tmp_path):
    sst, path = ocean(), tmp_path / "sea.zarr"
    xr.Dataset({"sst": sst, "salt": -sst}).to_zarr(path, consolidated=False)
    pca = PCA(3).fit(bigpca.open(path, variable="sst", feature_weights="coslat"))
    pca.save(tmp_path / "model.zarr")
    loaded = bigpca.load(tmp_path / "model.zarr")
    maps = loaded.to_xarray()
    xr.testing.assert_identical(maps, pca.to_xarray())
    xr.testing.assert_allclose(maps["mean"], sst.mean("time"))
    assert maps.components.isnull().all("component").equals(sst.isnull().all("time"))
    assert_array_equal(loaded.mask_, sst[0].isnull().values.ravel())
    rebuilt = loaded.as_maps(loaded.inverse_transform(loaded.transform(path)), "time")
    assert isinstance(rebuilt.data, da.Array)
    assert_allclose(rebuilt, pca.inverse_transform(pca.transform(sst)))


def test_feature_weights_are_matched_by_dimension_and_label():
    sst = ocean()
    weights = np.cos(np.deg2rad(sst.lat))[::-1]
    found = PCA(3).fit(bigpca.open(sst, feature_weights=weights))
    sea = (sst * np.sqrt(weights)).stack(cell=("lat", "lon")).dropna("cell")
    assert_allclose(found.explained_variance_, truth(sea).values[:3])


def test_run_takes_every_kind_of_setting(tmp_path):
    x, output = frame().assign(name="n", w=np.arange(1000) % 3), tmp_path / "out.zarr"
    x.to_parquet(path := tmp_path / "x.parquet")
    settings = {"n_components": 2, "exclude": "e", "sample_weight": "w", "diagnostics": True}
    pca = bigpca.run(path, output, **settings)
    assert_right(pca.model_, truth(table()[:, :4].repeat(x.w, 0)), 1e-9)
    assert pca.get_params()["n_components"] == pca.summary_["n_components"] == 2
    written = xr.open_zarr(output)
    assert_allclose(written.scores, bigpca.load(output).transform(path), atol=1e-10)
    assert_allclose(written.hotelling_t2, pca.diagnostics(x).hotelling_t2)
    for scores in (output, written):
        assert_allclose(pca.inverse_transform(scores), pca.inverse_transform(pca.transform(x)))
    assert bigpca.run(path, output, **settings).summary_["unchanged"]
    with pytest.raises(UsageError, match="nearest is 'standardize'"):
        bigpca.run(path, output, standardise=True)


def test_run_with_other_weights_is_another_job(tmp_path):
    x, path, output = table(), tmp_path / "x.zarr", tmp_path / "out.zarr"
    zarr.create_array(path, data=x)
    for weights in (np.arange(1000) % 3, np.arange(1000) % 4):
        pca = bigpca.run(path, output, n_components=2, sample_weight=weights, overwrite=True)
        assert_right(pca.model_, truth(x.repeat(weights, 0)), 1e-9)
    with pytest.raises(UsageError):
        bigpca.run(path, path, sample_weight=weights, overwrite=True)


def test_transform_to_keeps_the_ids(tmp_path):
    pca = PCA(2).fit(ocean())
    summary = pca.transform_to(ocean(seed=1).T, tmp_path / "scores.zarr", diagnostics=True)
    written = xr.open_zarr(tmp_path / "scores.zarr")
    xr.testing.assert_allclose(written.scores, pca.transform(ocean(seed=1)))
    assert summary["outliers"]["hotelling_t2"]["limit"] == pca.control_limits().hotelling_t2


def test_lazy_scores_keep_the_parsed_copy_of_a_csv_file(tmp_path):
    frame().to_csv(tmp_path / "x.csv")
    pca = PCA(2).fit(frame())
    scores = pca.transform(tmp_path / "x.csv")[10:]
    gc.collect()
    assert_allclose(scores, pca.transform(frame())[10:], atol=1e-10)


def test_lazy_results_on_a_cluster(tmp_path):
    x, path = table(), tmp_path / "x.zarr"
    zarr.create_array(path, data=x, chunks=(300, 5))
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        pca = PCA(2).partial_fit(path)
        rows, score = pca.inverse_transform(pca.transform(path)).compute(), pca.score(path)
    assert_allclose(rows, pca.inverse_transform(pca.transform(x)))
    assert score == pytest.approx(pca.score(x))
