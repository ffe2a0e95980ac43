"""Store a matrix in each format, as that format's own library does, and cache it with its truth."""

import os
import shutil
from pathlib import Path

import numpy as np
import zarr

from benchmarks import truth
from benchmarks.cores import on_each_core
from benchmarks.matrices import Matrix, matrix_of
from benchmarks.specs import Data

_CODECS = {
    "zstd": "auto",
    "blosc": zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle"),
    "gzip": zarr.codecs.GzipCodec(level=1),
    "none": None,
}

# Under ext4's limit of links to one file.
_LINKS_PER_FILE = 50_000


def stored(data: Data, root: Path) -> tuple[Path, np.ndarray]:
    """The data's path and its true eigenvalues, made if they are not under `root` yet."""
    folder = root / data.key
    suffix, write = _FORMATS[data.format]
    # The truth is written last, so it marks a whole data set.
    path, done = folder / f"x.{suffix}", folder / "truth.npy"
    if not done.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        write(matrix_of(data), path)
        np.save(done, [] if data.format == "links" else truth.eigenvalues(matrix_of(data)))
        # Writing back must not overlap a timed run.
        os.sync()
    return path, np.load(done)


def _chunks(data: Data) -> tuple[int, ...]:
    shape = (data.rows, *data.shape)
    return (*map(min, data.chunks, shape), *shape[len(data.chunks) :])


def _create(data: Data, path: Path) -> zarr.Array:
    chunks = _chunks(data) if data.chunks else "auto"
    return zarr.create_array(
        path,
        shape=(data.rows, *data.shape),
        dtype=data.dtype,
        chunks=chunks,
        shards=data.shard_rows and (data.shard_rows // data.chunks[0] * chunks[0], *chunks[1:]),
        compressors=_CODECS[data.codec],
    )


def _fill(array, matrix: Matrix, step: int):
    def fill(starts):
        for start in starts:
            array[start : start + step] = matrix.rows(start, start + step)

    on_each_core(fill, range(0, matrix.data.rows, step))
    return array


def _whole(matrix: Matrix) -> np.ndarray:
    data = matrix.data
    return _fill(np.empty((data.rows, data.features), data.dtype), matrix, matrix.step)


def _zarr(matrix: Matrix, path: Path) -> None:
    array = _create(matrix.data, path)
    _fill(array, matrix, (array.shards or array.chunks)[0])


def _links(matrix: Matrix, path: Path) -> None:
    """A store whose chunks are all real files, cheaply: links to a few chunks of NaN."""
    array = _create(matrix.data, path)
    array[: array.chunks[0]] = np.nan
    original = path / "c/0/0"
    for index in range(1, array.nchunks):
        chunk = path / f"c/{index}/0"
        chunk.parent.mkdir()
        if index % _LINKS_PER_FILE:
            os.link(original, chunk)
        else:
            original = shutil.copy(original, chunk)


def _hdf5(matrix: Matrix, path: Path) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file["x"] = _whole(matrix)


def _parquet(matrix: Matrix, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    lists = pa.FixedSizeListArray.from_arrays(_whole(matrix).ravel(), matrix.data.features)
    pq.write_table(pa.table({"embedding": lists}), path, row_group_size=matrix.data.chunks[0])


def _csv(matrix: Matrix, path: Path) -> None:
    import pyarrow as pa
    from pyarrow.csv import write_csv

    write_csv(pa.table({f"x{i}": column for i, column in enumerate(_whole(matrix).T)}), path)


def _grid(matrix: Matrix):
    import xarray as xr

    rows, (lats, lons) = matrix.data.rows, matrix.data.shape
    coords = {
        "time": xr.date_range("2000-01-01", periods=rows),
        "lat": np.linspace(-89.5, 89.5, lats),
        "lon": np.linspace(0, 360, lons, endpoint=False),
    }
    return xr.Dataset({"sst": (list(coords), _whole(matrix).reshape(rows, lats, lons))}, coords)


def _xarray(matrix: Matrix, path: Path) -> None:
    encoding = {"sst": {"chunks": _chunks(matrix.data)}}
    _grid(matrix).to_zarr(path, encoding=encoding, consolidated=False)


def _cells(matrix: Matrix):
    import anndata
    from scipy import sparse

    blocks = [None] * matrix.n_blocks

    def fill(indices):
        for index in indices:
            blocks[index] = sparse.csr_matrix(matrix.block(index))

    on_each_core(fill, range(matrix.n_blocks))
    return anndata.AnnData(sparse.vstack(blocks))


_FORMATS = {
    "zarr": ("zarr", _zarr),
    "links": ("zarr", _links),
    "lazy": ("lazy", lambda matrix, path: None),
    "npy": ("npy", lambda matrix, path: np.save(path, _whole(matrix))),
    "hdf5": ("h5", _hdf5),
    "parquet": ("parquet", _parquet),
    "csv": ("csv", _csv),
    "xarray": ("zarr", _xarray),
    "netcdf": ("nc", lambda matrix, path: _grid(matrix).to_netcdf(path, engine="h5netcdf")),
    "anndata": ("zarr", lambda matrix, path: _cells(matrix).write_zarr(path)),
    "h5ad": ("h5ad", lambda matrix, path: _cells(matrix).write_h5ad(path)),
}
