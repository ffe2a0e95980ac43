"""Labelled data gives one result in every container, with xarray as the oracle."""

import json
import warnings

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy.io import netcdf_file

from bigpca.errors import DataError, UsageError
from bigpca.sources import base
from tests.sources.cases_grids import dataset
from tests.sources.catalog import opened, read

X = np.random.default_rng(0).integers(1, 200, (20, 12)) / 4

FILES = ["zarr2", "zarr3", "netcdf4", "netcdf4.h5", "classic"]
KINDS = [*FILES, "loaded", "dask", "undecoded"]


def stored(kind, data, folder):
    with warnings.catch_warnings(action="ignore"):
        if kind.startswith("zarr"):
            data.to_zarr(folder / "x.zarr", zarr_format=int(kind[-1]))
            return folder / "x.zarr"
        if kind in ("loaded", "dask"):
            return data.chunk(3) if kind == "dask" else data
        path = folder / ("x.h5" if kind.endswith(".h5") else "x.nc")
        data.to_netcdf(path, engine="scipy" if kind == "classic" else "h5netcdf")
    if kind == "undecoded":
        return xr.open_dataset(path, engine="h5netcdf", decode_cf=False, chunks={"time": 7})
    return path


@pytest.fixture(params=KINDS)
def through(request, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 300)
    monkeypatch.setattr(base, "BLOCK_ROWS", 1)
    return lambda data, **options: opened(stored(request.param, data, tmp_path), **options)


def test_labels_ids_and_weights(through):
    data = dataset(X).assign(
        w=("time", np.arange(20.0)), time_bnds=(("time", "side"), np.ones((20, 2)))
    )
    data.lat.attrs.update(units="degrees_north", range=np.array([-90.0, np.inf]))
    source = through(data, sample_weight="w", feature_weights="coslat")
    schema, found = source.schema, read(source)
    assert (schema.sample_dim, schema.features.dims) == ("time", ("lat", "lon"))
    assert schema.maskable
    lat, lon = schema.features.axes
    assert (lat.labels.tolist(), lon.labels.tolist()) == ([-30, 0, 30], [0, 90, 180, 270])
    assert json.loads(json.dumps(lat.attrs, allow_nan=False))["units"] == "degrees_north"
    np.testing.assert_allclose(schema.feature_weights, np.repeat([0.75**0.5, 1, 0.75**0.5], 4))
    np.testing.assert_array_equal(found.values, X)
    np.testing.assert_array_equal(found.weights, data.w)
    np.testing.assert_array_equal(found.ids["time"], data.time.values, strict=True)
    np.testing.assert_array_equal(found.ids["cruise"], data.cruise.values, strict=True)
    assert not schema.ids["time"].attrs


@pytest.mark.parametrize("dims", [("lon", "time"), ("lat", "time"), ("lat",)], ids="-".join)
def test_any_dimensions_can_be_the_samples(through, dims):
    data = dataset(X).drop_vars("lon")
    source = through(data, sample_dims=dims)
    expected, found = data.sst.stack(row=dims).transpose("row", ...), read(source)
    np.testing.assert_array_equal(found.values, expected.values.reshape(len(expected), -1))
    assert source.schema.features.dims == expected.dims[1:]
    assert source.schema.sample_dim == ("sample" if len(dims) > 1 else dims[0])
    for dim in dims:
        np.testing.assert_array_equal(found.ids[dim], expected[dim])
    np.testing.assert_array_equal(read(source.transposed()).values, found.values.T)


PACKINGS = {
    "scaled": {"dtype": "i2", "scale_factor": 0.25, "add_offset": 10.0, "_FillValue": -999},
    "float fill": {"dtype": "f4", "_FillValue": 1e20},
    "missing value": {"dtype": "f4", "missing_value": -1.0, "_FillValue": None},
    "unsigned": {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.25, "_FillValue": -1},
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("kind", [*FILES, "undecoded"])
def test_packed_values_are_unpacked(tmp_path, kind, packing):
    values = np.where(X < 5, np.nan, X)
    data = dataset(values)
    data.sst.encoding.update(PACKINGS[packing])
    source = opened(stored(kind, data, tmp_path))
    found = read(source).values
    assert found.dtype == source.schema.dtype
    np.testing.assert_array_equal(found, values)


def test_plain_arrays_are_unpacked_too(tmp_path):
    packed, attrs = np.array([[1, -9], [2, 3]], "i2"), {"scale_factor": 2, "_FillValue": -9}
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=packed).attrs.update({k: [v] for k, v in attrs.items()})
    for data in (tmp_path / "x.h5", zarr.create_array({}, data=packed, attributes=attrs)):
        np.testing.assert_array_equal(read(opened(data)).values, [[2, np.nan], [4, 6]])
    with pytest.raises(DataError, match="cannot be unpacked"):
        opened(zarr.create_array({}, data=packed, attributes={"scale_factor": "half"}))


@pytest.mark.parametrize("version", [2, 3])
def test_an_absent_chunk_is_a_gap_where_the_fill_value_marks_one(tmp_path, version):
    data = dataset(X)
    data.sst.encoding.update(PACKINGS["scaled"], chunks=(10, 3, 4))
    if version == 3:
        data.sst.encoding["fill_value"] = -999
    path = stored(f"zarr{version}", data, tmp_path)
    (path / "sst" / ("1.0.0" if version == 2 else "c/1/0/0")).unlink()
    np.testing.assert_array_equal(read(opened(path)).values, [*X[:10], *X[10:] * np.nan])


def test_floats_that_netcdf_never_wrote_are_gaps(tmp_path):
    with netcdf_file(tmp_path / "x.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("between", "h", ("time",))[:] = [7, 8]
        file.createVariable("v", "f", ("time", "x"))[:] = [[1, 2], [3, 9.969209968386869e36]]
    np.testing.assert_array_equal(read(opened(tmp_path / "x.nc")).values, [[1, 2], [3, np.nan]])


@pytest.mark.parametrize(
    ("calendar", "start"), [("noleap", "2000-02-20"), ("standard", "0850-01-01")]
)
def test_other_calendars_travel_encoded(through, calendar, start):
    times = xr.date_range(start, periods=20, calendar=calendar, use_cftime=True)
    source = through(dataset(X).assign_coords(time=times))
    carried = xr.Dataset({"t": ("row", read(source).ids["time"], source.schema.ids["time"].attrs)})
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    assert list(xr.decode_cf(carried, decode_times=coder).t.values) == list(times)


@pytest.mark.parametrize(
    "units", ["days since 1800-1-1", "hours since 1900-01-01", "days since 0001-01-01 00:00:00"]
)
def test_times_in_other_units(tmp_path, units):
    counts = 730_000 * ("0001" in units) + np.arange(20) / 4
    data = dataset(X).assign_coords(time=("time", counts, {"units": units}))
    found = read(opened(stored("zarr3", data, tmp_path))).ids["time"]
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(found, xr.decode_cf(data).time.values, strict=True)


def test_a_flipped_grid_is_aligned_by_its_labels(through):
    flipped = through(dataset(X).isel(lat=[2, 1, 0]).transpose("time", "lon", "lat"))
    columns = flipped.schema.features.positions_of(opened(dataset(X)).schema.features)
    np.testing.assert_array_equal(read(flipped).values[:, columns], X)


def test_feature_weights_from_a_variable(through):
    area = np.arange(12.0).reshape(4, 3)
    source = through(dataset(X).assign(area=(("lon", "lat"), area)), feature_weights="area")
    np.testing.assert_array_equal(source.schema.feature_weights, area.T.ravel())


def test_coslat_on_a_curvilinear_grid(through):
    north = np.linspace(-90, 90, 12, dtype="f4")
    coordinate = ("y", "x"), north.reshape(3, 4), {"standard_name": "latitude"}
    data = xr.Dataset({"v": (("t", "y", "x"), X.reshape(-1, 3, 4))}, {"north": coordinate})
    weights = through(data, feature_weights="coslat").schema.feature_weights
    np.testing.assert_allclose(weights, np.cos(np.radians(north)), atol=1e-6)
    assert weights.min() >= 0


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"variable": None}, UsageError, r"other \(3 x 4\), sst \(20 x 3 x 4\)"),
        ({"sample_dims": "tim"}, UsageError, "time, lat, lon"),
        ({"sample_dims": ["time", "lat", "lon"]}, UsageError, "leave at least one"),
        ({"sample_weight": "other"}, UsageError, "along time"),
        ({"sample_weight": "cruise"}, UsageError, "must be numbers"),
        ({"feature_weights": "nothing"}, UsageError, "none beside"),
        ({"feature_weights": "other"}, DataError, "finite"),
        ({"feature_weights": "coslat", "sample_dims": "lat"}, UsageError, "along time, lon"),
    ],
)
def test_wrong_options_are_refused(options, error, message):
    data = dataset(X).assign(other=(("lat", "lon"), np.full((3, 4), np.nan)))
    with pytest.raises(error, match=message):
        opened(data, **{"variable": "sst", **options})


def test_a_path_to_one_variable_keeps_its_labels(tmp_path):
    data = dataset(X).assign_coords(lon=list("abcd")).expand_dims(depth=[0], axis=1)
    path = stored("zarr3", data, tmp_path)
    for array in (path / "sst", zarr.open_group(path, mode="r")["sst"]):
        depth, _, lon = opened(array).schema.features.axes
        assert (depth.labels.tolist(), lon.labels.tolist()) == ([0], list("abcd"))
        assert lon.labels.dtype == object


def test_a_half_appended_store_is_refused(tmp_path):
    path = stored("zarr3", dataset(X), tmp_path)
    zarr.open_array(path / "sst", mode="r+").append(X.reshape(-1, 3, 4))
    with pytest.raises(DataError, match=r"time has shape \(20,\)"):
        opened(path)


def test_a_netcdf_group_uses_the_coordinates_around_it(tmp_path):
    data = dataset(X).drop_vars("cruise")
    tree = xr.DataTree.from_dict({"/": data.drop_vars("sst"), "/ocean": data})
    tree.to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    source = opened(tmp_path / "x.nc", variable="ocean/sst")
    assert source.schema.features.describe(5) == "(lat=0.0, lon=90)"


@pytest.mark.parametrize("kind", ["netcdf4", "netcdf4.h5", "classic"])
def test_a_truncated_or_missing_file_is_refused(tmp_path, kind):
    path = stored(kind, dataset(X), tmp_path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(DataError, match=path.name):
        opened(path)
    path.unlink()
    with pytest.raises(DataError, match=path.name):
        opened(path)


def test_bands_hold_whole_compressed_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "BLOCK_BYTES", 1)
    monkeypatch.setattr(base, "BLOCK_ROWS", 1)
    data = dataset(X)
    data.sst.encoding.update(zlib=True, chunksizes=(8, 3, 2))
    path = stored("netcdf4", data, tmp_path)
    with xr.open_dataset(path, engine="h5netcdf") as lazy:
        for source in (opened(path), opened(lazy)):
            assert source.layout.band_rows == 8
            assert [file.url for file in source.files] == [str(path)]


def test_stacked_and_duration_coordinates():
    hours = np.arange(4) * np.timedelta64(6, "h")
    data = dataset(X).assign_coords(lon=hours).sst.stack(row=("time", "lat")).T
    source = opened(data)
    assert source.schema.features.axes[0].attrs["units"] == "hours"
    np.testing.assert_array_equal(read(source).ids["lat"], data.lat)


@pytest.mark.parametrize("kind", ["chunked", "contiguous", "virtual"])
def test_unwritten_hdf5_is_not_read_as_zeros(tmp_path, kind):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        for name, fill in (("zeros", 0), ("gaps", np.nan)):
            if kind == "virtual":
                layout = h5py.VirtualLayout(X.shape, "f8")
                layout[:] = h5py.VirtualSource("gone.h5", "x", X.shape)
                file.create_virtual_dataset(name, layout, fill)
            elif kind == "chunked":
                file.create_dataset(name, X.shape, "f8", chunks=(8, 12), fillvalue=fill)[:16] = 1
            else:
                file.create_dataset(name, X.shape, "f8", fillvalue=fill)
    with pytest.raises(DataError, match="--absent-chunks fill"):
        opened(tmp_path / "x.h5", variable="zeros")
    zeros = read(opened(tmp_path / "x.h5", variable="zeros", absent_chunks="fill"))
    assert not zeros.values[-1].any()
    assert np.isnan(read(opened(tmp_path / "x.h5", variable="gaps")).values[-1]).all()


@pytest.mark.parametrize(
    "attrs",
    [
        {"valid_range": np.array([0, 200], "i2")},
        {"valid_range": np.array([10, 60], "f4")},
        {"valid_min": np.int16(0)},
    ],
)
def test_a_value_outside_the_valid_range_is_refused(attrs, tmp_path):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["x"] = (4 * X).astype("i2")
        file["x"].attrs.update(attrs, scale_factor=0.25, add_offset=10.0, _FillValue=np.int16(-1))
        file["x"][0, 0] = -1
        assert np.isnan(read(opened(file["x"])).values[0, 0])
        np.testing.assert_array_equal(read(opened(file["x"])).values[1:], X[1:] + 10)
        file["x"][3, 3] = -999
    with pytest.raises(DataError, match=r"holds -239\.75, outside its valid_"):
        read(opened(path))
    shown = xr.DataArray(X - 100, attrs=attrs)
    np.testing.assert_array_equal(read(opened(shown)).values, shown)
