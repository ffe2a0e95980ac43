"""Labelled sources, from the input to the fitted model and its output."""

import numpy as np
import pytest
import xarray as xr

import bigpca
from bigpca.errors import DataError
from bigpca.model.fitting import fit
from bigpca.model.projection import Project
from bigpca.output.group import Group
from bigpca.output.model_file import describe, read_model, write_model
from bigpca.output.rows import write_scores
from bigpca.settings import Settings
from bigpca.sources.views import aligned
from bigpca.storage.location import Location
from tests.oracle import assert_right, decaying, engine_of, truth
from tests.sources.cases_grids import dataset
from tests.sources.catalog import opened, read

X = decaying(40, 12, power=1.0)
SOLVERS = ["covariance_eigh", "gram", "randomized", "full", "gradient"]


def curvilinear():
    y, x = np.indices((3, 4))
    coords = {"lat": (("y", "x"), 10.1 * y + 0.3 * x), "lon": (("y", "x"), 20.7 * x - y)}
    return xr.DataArray(X.reshape(-1, 3, 4), coords, ("t", "y", "x"))


def written(engine, folder, **settings):
    found, group = fit(engine, Settings(n_components=3, **settings)), Group(Location.of(folder))
    write_scores(engine, group, Project.of(found.model, engine.source.schema), found.scores)
    group.close(describe("run", model=write_model(group, found.model)))
    return xr.open_zarr(folder)


@pytest.fixture
def curved_features(tmp_path):
    written(engine_of(curvilinear()), tmp_path / "out")
    return read_model(Location.of(tmp_path / "out")).features


def test_components_keep_two_dimensional_coordinates(tmp_path):
    maps = written(engine_of(curvilinear()), tmp_path / "out").components
    xr.testing.assert_equal(maps.lat, curvilinear().lat)
    xr.testing.assert_equal(maps.lon, curvilinear().lon)


@pytest.mark.parametrize(
    "change",
    [
        lambda grid: grid.isel(y=slice(None, None, -1)),
        lambda grid: grid.roll(x=1, roll_coords=True).transpose("t", "x", "y"),
        lambda grid: grid.assign_coords(lat=grid.lat.astype("f4")).isel(x=slice(None, None, -1)),
        lambda grid: grid.values,
    ],
)
def test_a_reordered_curvilinear_grid_is_aligned(curved_features, change):
    source = aligned(opened(change(curvilinear())), curved_features)
    np.testing.assert_array_equal(read(source).values, X)


@pytest.mark.parametrize(
    "change",
    [
        lambda grid: grid.assign_coords(lat=grid.lat + 0.01),
        lambda grid: grid.rename(lat="north", lon="east"),
        lambda grid: grid.rename(y="j", x="i"),
        lambda grid: grid.drop_vars("lon").assign_coords(lat=grid.lat.drop_vars("lon") * 0),
    ],
)
def test_another_curvilinear_grid_is_refused(curved_features, change):
    with pytest.raises(DataError, match="does not match the model"):
        aligned(opened(change(curvilinear())), curved_features)


def test_weights_on_a_flipped_curvilinear_grid_are_aligned():
    area = curvilinear()[0] ** 2
    source = bigpca.open(curvilinear(), feature_weights=area[::-1])
    np.testing.assert_array_equal(source.schema.feature_weights, X[0] ** 2)


def test_stations_are_matched_by_name():
    names = ("station", np.array(list("abcdefghijkl"), object))
    table = xr.DataArray(X, {"name": names}, ("t", "station"))
    shuffled = opened(table.isel(station=np.random.default_rng(0).permutation(12)))
    np.testing.assert_array_equal(read(aligned(shuffled, opened(table).schema.features)).values, X)


@pytest.mark.parametrize("solver", SOLVERS)
def test_feature_weights_may_be_masked_only_where_the_data_is(solver):
    area = np.where(np.arange(12) % 5 == 0, np.nan, np.arange(12.0))
    sea, settings = ~np.isnan(area), Settings(n_components=3, svd_solver=solver)

    def model(values):
        data = dataset(values).assign(area=(("lat", "lon"), area.reshape(3, 4)))
        return fit(engine_of(data, feature_weights="area"), settings).model

    assert_right(model(np.where(sea, X, np.nan)), truth(X[:, sea] * area[sea] ** 0.5))
    with pytest.raises(DataError, match=r"NaN for feature \(lat=-30.0, lon=0\)"):
        model(X)


def test_gram_needs_no_pass_for_ids(tmp_path):
    engine, expected = engine_of(dataset(X)), truth(X)
    scores = written(engine, tmp_path / "out", svd_solver="gram").scores
    assert engine.passes == 2
    np.testing.assert_allclose(scores, expected.z @ expected.vectors[:3].T, atol=1e-9)
    xr.testing.assert_equal(scores.cruise, dataset(X).cruise)


def test_gram_needs_no_pass_for_weights():
    counts, settings = np.arange(40) % 3, Settings(n_components=3, svd_solver="gram")
    engine = engine_of(dataset(X).assign(w=("time", counts)), sample_weight="w")
    assert_right(fit(engine, settings).model, truth(X.repeat(counts, axis=0)))
    assert engine.passes == 2
    with pytest.raises(DataError, match="row 0 has the weight -1"):
        fit(engine_of(dataset(X).assign(w=("time", counts - 1)), sample_weight="w"), settings)


@pytest.mark.parametrize("chunks", [None, {}, {"time": 20}])
@pytest.mark.parametrize("packing", [{"dtype": "f8"}, {"dtype": "i2", "scale_factor": 0.01}])
def test_xarrays_own_view_of_zarr_is_read_strictly(tmp_path, chunks, packing):
    encoding = {"chunks": (10, 3, 4), "fill_value": 0, "_FillValue": -9999, **packing}
    data = dataset(X).where(X.reshape(-1, 3, 4) < 1)
    data.to_zarr(tmp_path, mode="w", encoding={"sst": encoding}, consolidated=False)
    view = xr.open_zarr(tmp_path, chunks=chunks, consolidated=False)
    # Reading `view` itself would keep its values.
    for change in (lambda v: v, lambda v: v.sst * 2, lambda v: v.isel(time=slice(None, None, -1))):
        changed = change(xr.open_zarr(tmp_path, chunks=chunks, consolidated=False))
        found = read(opened(changed)).values
        np.testing.assert_array_equal(
            found, getattr(changed, "sst", changed).values.reshape(40, 12)
        )
    (tmp_path / "sst/c/1/0/0").unlink()
    with pytest.raises(DataError, match="chunk c/1/0/0 is absent"):
        read(opened(view.sst))
    assert not read(opened(view, absent_chunks="fill")).values[10:20].any()
