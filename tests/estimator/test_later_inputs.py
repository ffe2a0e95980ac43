"""What the fit chose by default binds later inputs, and labelled weights go by their labels."""

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigpca
from bigpca import PCA, DataError, UsageError, jobs
from bigpca.jobs.scores import as_scores
from bigpca.settings import Options, Reading
from bigpca.statistics.shelf import Shelf
from tests.oracle import decaying

X = decaying(40, 4)
TABLE = pd.DataFrame(X, columns=list("abcd"))
GRID = xr.DataArray(X.reshape(40, 2, 2), {"time": np.arange(40)}, ("time", "lat", "lon"))


def test_another_variable_is_not_projected(tmp_path):
    def saved(name, **variables):
        xr.Dataset(variables).to_netcdf(tmp_path / name, engine="h5netcdf")
        return tmp_path / name

    pca = bigpca.run(saved("sst.nc", sst=GRID), tmp_path / "out.zarr", n_components=2)
    both = saved("both.nc", rain=GRID**2, sst=GRID.transpose("lat", "lon", "time"))
    jobs.convert(tmp_path / "sst.nc", copy := tmp_path / "copy.zarr", Reading(), Options())
    for later in (both, copy, GRID, saved("day.nc", sst=GRID.rename(time="day"))):
        np.testing.assert_allclose(pca.transform(later), pca.transform(X), atol=1e-12)
    with pytest.raises(UsageError, match=r"no variable 'sst'.*rain"):
        pca.transform_to(saved("rain.nc", rain=GRID), tmp_path / "wrong.zarr")


def test_another_list_column_is_not_projected(tmp_path):
    named, boxes = PCA(2).fit(TABLE), list(X**2)
    listed = PCA(2).fit(pd.DataFrame({"text": list(X)}))
    later = TABLE.assign(box=boxes, text=list(X))
    for pca in (named, listed):
        np.testing.assert_allclose(pca.transform(later), pca.transform(X), atol=1e-12)
        with pytest.raises(UsageError, match="no column"):
            pca.transform_to(later[["box"]], tmp_path / "wrong.zarr")


def test_remembered_options_that_a_later_input_cannot_take_are_given_up(tmp_path):
    TABLE.assign(year=2020, site=7, w=2.0).to_csv(tmp_path / "first.csv", index=False)
    TABLE.to_parquet(tmp_path / "later.parquet")
    np.save(tmp_path / "later.npy", X)
    anndata.AnnData(TABLE.rename(index=str)).write_h5ad(tmp_path / "later.h5ad")
    options = {"exclude": ["year"], "id_columns": ["site"], "sample_weight": "w"}
    pca = PCA(2).fit(bigpca.open(tmp_path / "first.csv", **options))
    for later in tmp_path.glob("later.*"):
        np.testing.assert_allclose(pca.transform(later), pca.transform(X), atol=1e-12)
    with pytest.raises(UsageError, match="no column 'w'"):
        pca.score(tmp_path / "later.parquet")


@pytest.mark.parametrize(
    "labels",
    [
        [101, 102, 103, 104],
        [0.5, 1.5, 2.5, np.nan],
        [0.5, 1.5, 2.5, 3.5],
        ["a", "b", 3, 4],
        pd.date_range("2020", periods=4),
        pd.period_range("2020", periods=4, freq="M"),
        pd.MultiIndex.from_product([["u", "v"], [1, 2]]),
    ],
)
def test_columns_go_by_labels_that_are_not_strings(labels, tmp_path):
    table = TABLE.set_axis(labels, axis=1)
    moved = table.iloc[:, [3, 0, 2, 1]]
    PCA(2).fit(table).save(tmp_path / "m.zarr")
    expected = PCA(2).fit_transform(X)
    for pca in (
        bigpca.load(tmp_path / "m.zarr"),
        PCA(2).partial_fit(table[:20]).partial_fit(moved[20:]),
        bigpca.merge([PCA(2).fit(bigpca.open(table[:20])), PCA(2).fit(moved[20:])]),
    ):
        assert not hasattr(pca, "feature_names_in_")
        for later in (moved, bigpca.open(moved), X, pd.DataFrame(X)):
            np.testing.assert_allclose(pca.transform(later), expected, atol=1e-9)
        with pytest.raises(DataError, match=r"lacks.*to_numpy"):
            pca.transform(table.set_axis([7, 8, 9, 10], axis=1))
    weights = pd.Series([1, 2, 3, 4], table.columns)
    found = bigpca.open(table, feature_weights=weights[::-1]).schema.feature_weights
    assert found.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("labels", [[11, 12, 13, 14], pd.date_range("2020", periods=4)])
def test_labels_match_their_text_in_a_file(labels, tmp_path):
    table = TABLE.set_axis(labels, axis=1)
    table.iloc[:, ::-1].to_csv(tmp_path / "x.csv", index=False)
    file = bigpca.open(tmp_path / "x.csv", header=True)
    for fitted, later in ((table, file), (file, table), (table, table.assign(y=1.0))):
        pca = PCA(2).fit(fitted)
        np.testing.assert_allclose(pca.transform(later), pca.transform(fitted), atol=1e-9)


def test_row_weights_with_the_index_in_another_order_are_refused():
    weights = pd.Series(np.arange(40.0))[::-1]
    for table in (TABLE, bigpca.open(TABLE)):
        with pytest.raises(DataError, match=r"\.loc\[X.index\].*\.to_numpy\(\)"):
            PCA(2).fit(table, sample_weight=weights)
    for table, given in ((TABLE[::-1], weights), (TABLE, weights.rename(str)), (X, weights)):
        found = PCA(2).fit(table, sample_weight=given).mean_
        np.testing.assert_allclose(found, np.average(table, 0, weights.values))


def test_labelled_weights_in_another_order():
    columns, rows = pd.Series([1, 2, 3, 4], list("abcd")), GRID.time % 3 + 1
    found = PCA(2).fit(bigpca.open(TABLE, feature_weights=columns[::-1]))
    expected = PCA(2).fit(bigpca.open(X, feature_weights=columns.values))
    np.testing.assert_allclose(found.components_, expected.components_)
    found = PCA(2).fit(
        GRID, sample_weight=rows.sortby("time", ascending=False).roll(time=1, roll_coords=True)
    )
    np.testing.assert_allclose(found.mean_, np.average(X, 0, rows.values))
    with pytest.raises(DataError, match="lacks 1"):
        bigpca.open(TABLE, feature_weights=columns.rename({"a": "e"}))


@pytest.mark.parametrize("dims", [("time",), ("time", "lat")])
@pytest.mark.parametrize("along", [0, -1])
def test_lazy_labelled_weights_are_not_loaded_to_be_aligned(dims, along, tmp_path):
    grid, dim = GRID.assign_coords(lat=[10, 20]), dims[along]
    weights = (grid[dim] % 3 + 1.0).rename("w")
    weights.isel({dim: slice(None, None, -1)}).to_netcdf(tmp_path / "w.nc", engine="h5netcdf")
    with xr.open_dataarray(tmp_path / "w.nc", engine="h5netcdf", chunks={dim: 7}) as lazy:
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("The weights were loaded.")):
            rows = bigpca.open(grid, sample_dims=dims, sample_weight=lazy)
        found = PCA(2).fit(rows).mean_
    np.testing.assert_allclose(found, grid.weighted(weights).mean(dims).values.ravel())


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2],
        [1, 2, 3],
        ["pca0", "pca1", "pca2"],
        ["pca1", "pca2", "pca3"],
        ["PC1", "PC2", "PC3"],
    ],
)
def test_labelled_scores_in_another_order(labels, tmp_path):
    pca = PCA(3).fit(GRID)
    scores = pca.transform(GRID)
    expected = pca.inverse_transform(scores).values
    moved = scores.assign_coords(component=labels).isel(component=[2, 0, 1])
    moved.to_netcdf(tmp_path / "s.nc", engine="h5netcdf")
    for given in (moved, moved.T, moved.to_pandas(), tmp_path / "s.nc"):
        np.testing.assert_allclose(
            np.reshape(np.asarray(pca.inverse_transform(given)), GRID.shape), expected
        )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([0, 0], "0 to 1, or 1 to 2"),
        (["PC3", "PC1"], "PC0 to PC1, or PC1 to PC2"),
        (["pca0", "pca2"], "pca0 to pca1"),
        ([2, 3], "0 to 1"),
    ],
)
def test_scores_in_an_unclear_order_are_refused(labels, expected):
    pca = PCA(2).fit(GRID)
    with pytest.raises(DataError, match=f"labelled {labels[0]}, {labels[1]}, .*{expected}"):
        pca.inverse_transform(pca.transform(GRID).assign_coords(component=labels))


def test_scores_without_the_first_component_are_refused():
    scores = bigpca.open(pd.DataFrame(X[:, :2], columns=["pca1", "pca2"]))
    with pytest.raises(DataError, match=r"pca1, pca2, .*pca0 to pca1"):
        as_scores(scores, 2, whole=3)


def test_no_column_of_obs_is_lost(tmp_path):
    obs = pd.DataFrame({"cell": "T", "depth": np.arange(40)}, [f"c{i}" for i in range(40)])
    bigpca.run(anndata.AnnData(X, obs), tmp_path / "o.zarr", n_components=2, id_columns=["depth"])
    result = xr.open_zarr(tmp_path / "o.zarr")
    assert (result.cell[1], result.cell_[1], result.depth[1]) == ("c1", "T", 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("wild", [-99999, 1e20])
def test_a_wild_value_changes_no_other_rows_results(dtype, wild):
    x = (decaying(6000, 60) + 20).astype(dtype)
    pca, later = PCA(8).fit(x), x.copy()
    later[0, 0] = wild
    for results in (pca.transform, lambda rows: pca.diagnostics(rows).reconstruction_error):
        np.testing.assert_array_equal(results(later)[1:], results(x)[1:])


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
def test_rows_of_weight_zero_get_exact_scores(solver, tmp_path):
    x = (decaying(6000, 600) + 1e4).astype("f4")
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(500, 600))
    settings = {"n_components": 3, "svd_solver": solver, "sample_weight": np.arange(6000) >= 3000}
    model = bigpca.run(tmp_path / "x.zarr", tmp_path / "o.zarr", **settings).model_
    expected = (x - model.scaling.mean) @ model.components.T
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "o.zarr").scores, expected, atol=1e-4)


def test_text_ids_are_read_again_and_not_kept(tmp_path, monkeypatch):
    kept, shelve = [], Shelf._stacked
    monkeypatch.setattr(
        Shelf, "_stacked", lambda s, parts, end: shelve(s, kept.extend(parts) or parts, end)
    )
    table = (
        pd.DataFrame(decaying(500, 40)).add_prefix("f").assign(url=[f"u{i}" for i in range(500)])
    )
    table.to_parquet(path := tmp_path / "t.parquet")
    bigpca.run(path, tmp_path / "o.zarr", n_components=2, svd_solver="randomized")
    assert kept
    assert not any(tile.ids for tile in kept)
    assert xr.open_zarr(tmp_path / "o.zarr").url.values.tolist() == table.url.tolist()
