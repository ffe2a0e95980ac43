"""What a grid says about itself: its gaps, which way its samples run, and its units."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import bigpca
from bigpca import jobs
from bigpca.errors import DataError, UsageError
from bigpca.settings import Options, Reading
from tests.sources.cases_grids import dataset
from tests.sources.catalog import opened, read
from tests.sources.test_grids import FILES, X, stored

SST = dataset(X).sst


def gaps(data, **options):
    return np.argwhere(np.isnan(read(opened(data, **options)).values)).tolist()


def holding(value, dtype, **attrs):
    values = (4 * X).astype(dtype)
    values[3, 1] = value
    return xr.DataArray(values, dims=("time", "x"), name="v", attrs=attrs)


def everywhere(data, folder, fill=None):
    """The same stored values in files, and as xarray shows them."""
    with h5py.File(path := folder / "x.h5", "w") as file:
        file.create_dataset("v", data=data.values, fillvalue=fill).attrs.update(data.attrs)
    yield path
    for options in ({}, {"chunks": 7}, {"decode_cf": False}):
        with xr.open_dataarray(path, engine="h5netcdf", phony_dims="sort", **options) as shown:
            yield shown


@pytest.mark.parametrize(
    ("value", "dtype", "attrs"),
    [
        (1e20, "f4", {"missing_value": np.float64(1e20)}),
        (-999.9, "f4", {"_FillValue": -999.9}),
        (-999.9, "f4", {"_FillValue": -999.9, "scale_factor": 0.1}),
        (-99.99, "f8", {"missing_value": np.float32(-99.99)}),
        (np.float32(1e20), "f8", {"missing_value": 1e20}),
        (9999, "u2", {"nodata": 9999}),
        (-999, "i2", {"nodata": [-999, 0.5], "scale_factor": 1e-4}),
        (-999, "f4", {"FillValue": "-999"}),
        (-999, "i2", {"FILL_VALUE": -999, "scale_factor": 0.1}),
        (-999, "f8", {"MissingValue": -999.0, "_FillValue": 1e20}),
    ],
)
def test_markers_of_any_precision_and_spelling(tmp_path, value, dtype, attrs):
    data = holding(value, dtype, **attrs)
    for source in everywhere(data, tmp_path):
        assert gaps(source) == [[3, 1]]
    plain = {key: np.asarray(marker).tolist() for key, marker in attrs.items()}
    if not any(isinstance(marker, np.float32) for marker in attrs.values()):
        assert gaps(zarr.create_array({}, data=data.values, attributes=plain)) == [[3, 1]]


@pytest.mark.parametrize(
    ("value", "dtype", "attrs"),
    [
        (-999, "i2", {"missing_value": -999.9}),
        (241, "u1", {"nodata": -9999}),
        (0, "i2", {"nodata": "none", "fill_value": 0}),
        (-127, "i1", {}),
        (-32767, "i2", {"_Unsigned": "true"}),
        (-32767, "i2", {"_FillValue": np.int16(-32768)}),
    ],
)
def test_other_values_are_not_gaps(tmp_path, value, dtype, attrs):
    data = holding(value, dtype, **attrs)
    for source in everywhere(data, tmp_path):
        assert not gaps(source)


@pytest.mark.parametrize(
    ("fill", "dtype", "attrs"),
    [
        (-2147483647, "i4", {"scale_factor": 0.01, "add_offset": 280.0}),
        (-2147483647, "i4", {}),
        (9.969209968386869e36, "f4", {"missing_value": np.float32(-1)}),
        (9.969209968386869e36, "f8", {}),
    ],
)
def test_netcdf_default_fills_are_gaps(tmp_path, fill, dtype, attrs):
    data = holding(fill, dtype, **attrs).assign_coords(x=np.arange(12, dtype="i4"))
    for source in everywhere(data, tmp_path, fill):
        assert gaps(source) == [[3, 1]]
    data.to_netcdf(path := tmp_path / "x.nc", engine="scipy", encoding={"v": {"_FillValue": None}})
    assert gaps(path) == gaps(xr.load_dataarray(path)) == [[3, 1]]
    assert opened(path).schema.features.axes[0].labels.dtype == "i4"


def refused_until_told(path, value, origin):
    for missing in ("error", "mean", "drop"):
        with pytest.raises(
            DataError, match=f"{value}, .*{origin}.*_FillValue.*--absent-chunks fill"
        ):
            bigpca.PCA(2, missing=missing).fit(path)
    assert not gaps(path, absent_chunks="fill")


@pytest.mark.parametrize(
    ("fill", "dtype", "attrs", "origin"),
    [
        (-32767, "i2", {"scale_factor": 0.01}, "NetCDF's default"),
        (65535, "u2", {}, "NetCDF's default"),
        (-999.9, "f4", {}, "HDF5 fill"),
        (-999, "i4", {"nodata": -998}, "HDF5 fill"),
    ],
)
def test_a_doubtful_fill_is_refused_by_path_and_data_in_xarray(
    tmp_path, fill, dtype, attrs, origin
):
    sources = everywhere(holding(fill, dtype, **attrs), tmp_path, fill)
    refused_until_told(next(sources), fill, origin)
    for shown in sources:
        assert not gaps(shown)
    for told, expected in (
        ({"_FillValue": fill}, [[3, 1]]),
        ({"nodata": fill}, [[3, 1]]),
        ({"missing_value": 9999}, []),
    ):
        assert gaps(next(everywhere(holding(fill, dtype, **told), tmp_path, fill))) == expected


def test_short_integers_keep_their_type(tmp_path):
    holding(7, "i2").to_netcdf(classic := tmp_path / "x.nc", engine="scipy")
    for path in (classic, next(everywhere(holding(7, "i2"), tmp_path, -32767))):
        assert opened(path).schema.dtype == read(opened(path)).values.dtype == "i2"
    holding(-32767, "i2").to_netcdf(path := tmp_path / "y.nc", engine="scipy")
    refused_until_told(path, -32767, "NetCDF's default")
    assert opened(xr.load_dataarray(path)).schema.dtype == "i2"


@pytest.mark.parametrize("chunks", [None, (8, 12), (19, 12)])
def test_unwritten_rows_are_gaps_once_declared(tmp_path, chunks):
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f4", fillvalue=-999.9, chunks=chunks)[:19] = X[:19]
    with pytest.raises(DataError, match=r"-999\.9\b.*_FillValue"):
        gaps(path)
    assert not gaps(path, absent_chunks="fill")
    with h5py.File(path, "a") as file:
        file["x"].attrs["_FillValue"] = -999.9
    assert gaps(path) == [[19, column] for column in range(12)]


@pytest.mark.parametrize("marker", [0, -1, "1"])
def test_xarray_keeps_small_markers_only_under_cf_names(tmp_path, marker):
    sources = everywhere(holding(float(marker), "f4", nodata=marker), tmp_path)
    assert [3, 1] in gaps(next(sources))
    for shown in sources:
        assert not gaps(shown)
    assert [3, 1] in gaps(holding(float(marker), "f4", missing_value=float(marker)))


@pytest.mark.parametrize(("fill", "dtype"), [(0, "f4"), (1, "f4"), (-1, "i2"), (255, "u1")])
def test_an_ordinary_hdf5_fill_value_is_data(tmp_path, fill, dtype):
    assert not gaps(next(everywhere(holding(fill, dtype), tmp_path, fill)))


def test_a_list_of_masked_rows_keeps_its_masks():
    assert gaps(list(np.ma.masked_equal(holding(-9, "f8").values, -9))) == [[3, 1]]


@pytest.mark.parametrize("kind", [*FILES, "loaded"])
@pytest.mark.parametrize(
    "data",
    [
        SST.transpose("lat", "lon", "time"),
        SST.expand_dims(lev=[1, 2]),
        SST.expand_dims(k=[1, 2]).assign_coords(k=("k", [1, 2], {"axis": "Z"})).rename(time="n"),
    ],
)
def test_space_is_not_taken_for_the_samples(tmp_path, kind, data):
    source = stored(kind, data.to_dataset(), tmp_path)
    with pytest.raises(UsageError, match=r"--sample-dims (time|n)\b"):
        opened(source)
    model = bigpca.PCA(1).fit(bigpca.open(source, sample_dims=data.dims[0]))
    assert len(model.transform(source)) == len(data)


@pytest.mark.parametrize("first", ["station", "sample", "x"])
def test_series_can_be_the_samples(first):
    assert opened(xr.DataArray(X, dims=(first, "time"))).schema.sample_dim == first


def test_other_units_are_refused(tmp_path):
    kelvin, celsius = (SST.assign_attrs(units=units) for units in ("K", "degC"))
    bigpca.PCA(2).fit(kelvin).save(tmp_path / "m.zarr")
    model = bigpca.load(tmp_path / "m.zarr")
    for use in (
        model.transform,
        model.partial_fit,
        lambda data: bigpca.merge([model, bigpca.PCA(2).fit(data)]),
    ):
        with pytest.raises(DataError, match="units are 'degC', and the model's are 'K'"):
            use(celsius)
    jobs.convert(celsius, tmp_path / "copy.zarr", Reading(), Options())
    with pytest.raises(DataError, match="units are 'degC'"):
        model.transform(tmp_path / "copy.zarr")
    aligned = bigpca.PCA(2).fit(celsius).align_to(model)
    np.testing.assert_allclose(aligned.components_, model.components_)


def test_a_merge_takes_the_first_stated_units():
    parts = [bigpca.PCA(2).fit(SST.assign_attrs(units=units)) for units in (None, "K", "degC")]
    with pytest.raises(
        DataError, match=r"Part 3 .*'degC'.*'K'. Convert the values and set `units`"
    ):
        bigpca.merge(parts)


@pytest.mark.parametrize(
    "pair",
    [("K", "Kelvin"), ("°C", "degree_Celsius"), ("hPa", "mbar"), ("m s-1", "m/s"), ("K", None)],
)
def test_spellings_of_one_unit_agree(pair):
    fitted, later = (SST.assign_attrs(units=units) for units in pair)
    bigpca.PCA(2).fit(fitted).transform(later)
