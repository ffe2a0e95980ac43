"""Labelled grids: xarray objects, and the files that hold them."""

import h5py
import numpy as np
import xarray as xr


def dataset(matrix):
    n = len(matrix)
    coords = {
        "time": np.datetime64("2000-01-01", "ns") + np.arange(n) * np.timedelta64(6, "h"),
        "lat": [-30.0, 0.0, 30.0],
        "lon": [0, 90, 180, 270],
        "cruise": ("time", np.array([f"trip {i // 7}" for i in range(n)], object)),
    }
    return xr.Dataset({"sst": (("time", "lat", "lon"), matrix.reshape(n, 3, 4))}, coords)


def as_zarr(version):
    def case(matrix, folder):
        encoding = {"sst": {"chunks": (200, 3, 2)}}
        path = folder / "x.zarr"
        dataset(matrix).to_zarr(path, zarr_format=version, encoding=encoding, consolidated=False)
        return path, {}

    return case


def as_netcdf(engine, **encoding):
    def case(matrix, folder):
        dataset(matrix).to_netcdf(folder / "x.nc", engine=engine, encoding={"sst": encoding})
        return folder / "x.nc", {"variable": "sst"}

    return case


def time_in_the_middle(matrix, folder):
    dataset(matrix).transpose("lat", "time", "lon").to_netcdf(folder / "x.nc", engine="scipy")
    return folder / "x.nc", {"sample_dims": "time"}


def still_in_its_file(matrix, folder):
    path, _ = as_netcdf("h5netcdf", zlib=True, chunksizes=(200, 3, 4))(matrix, folder)
    return xr.open_dataset(path, engine="h5netcdf"), {}


def opened_zarr(**options):
    def case(matrix, folder):
        return xr.open_zarr(as_zarr(3)(matrix, folder)[0], consolidated=False, **options), {}

    return case


def plain_hdf5(matrix, folder):
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("run/x", data=matrix.astype(">f8"))
    return folder / "x.h5", {}


def virtual_hdf5(matrix, folder):
    plain_hdf5(matrix, folder)
    layout = h5py.VirtualLayout(matrix.shape, "f8")
    layout[:] = h5py.VirtualSource("x.h5", "run/x", matrix.shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return folder / "virtual.h5", {}


CASES = {
    "data-array": lambda matrix, folder: (dataset(matrix).sst, {}),
    "time-last": lambda matrix, folder: (
        dataset(matrix).transpose(..., "time"),
        {"sample_dims": "time"},
    ),
    "dask": lambda matrix, folder: (dataset(matrix).chunk(time=700, lon=3), {}),
    "still-in-its-file": still_in_its_file,
    "open-zarr": opened_zarr(),
    "open-zarr-without-dask": opened_zarr(chunks=None),
    "zarr-v2": as_zarr(2),
    "zarr-v3": as_zarr(3),
    "netcdf4": as_netcdf("h5netcdf", zlib=True, chunksizes=(200, 2, 4)),
    "netcdf4-fill-value": as_netcdf("h5netcdf", _FillValue=1e20),
    "classic": as_netcdf("scipy"),
    "time-in-the-middle": time_in_the_middle,
    "hdf5": plain_hdf5,
    "hdf5-virtual": virtual_hdf5,
}
