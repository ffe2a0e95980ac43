"""The same jobs with other libraries, as a competent user would write them."""

import numpy as np
import zarr

from benchmarks.clock import quickest
from benchmarks.specs import Job

# Large enough to hide Dask's cost per task, and small enough to keep every core busy.
_BLOCK_BYTES = 16 * 2**20
_SPARSE_BLOCK_ROWS = 10_000

_SCORE_CHUNK_ROWS = 100_000


def scikit_learn(job: Job):
    """In RAM, with the default solver."""
    from sklearn.decomposition import PCA

    pca = PCA(job.data.k, copy=job.operation == "fit-in-memory", random_state=0)
    if job.operation in ("transform", "inverse"):
        model = zarr.open_group(job.model, mode="r")
        for name in ("components", "mean", "explained_variance"):
            setattr(pca, f"{name}_", model[name][:].astype(job.data.dtype))
    match job.operation:
        case "run":
            _write_rows(job, pca.fit_transform(in_ram(job)))
            _write_model(job, pca)
        case "fit":
            _write_model(job, pca.fit(in_ram(job)))
        case "transform":
            _write_rows(job, pca.transform(in_ram(job)))
        case "inverse":
            _write_rows(job, pca.inverse_transform(model["scores"][:]), "reconstruction")
        case _:
            return quickest(pca, in_ram(job), job.operation)
    return None


def incremental(job: Job) -> None:
    from sklearn.decomposition import IncrementalPCA

    x = zarr.open_array(job.input, mode="r")
    bands = [slice(start, start + x.chunks[0]) for start in range(0, x.shape[0], x.chunks[0])]
    pca = IncrementalPCA(job.data.k, copy=False)
    for band in bands:
        pca.partial_fit(x[band])
    scores = _create(job, "scores", (x.shape[0], job.data.k), x.dtype, x.chunks[0])
    for band in bands:
        scores[band] = pca.transform(x[band])
    _write_model(job, pca)


def scanpy(job: Job) -> None:
    """What `sc.pp.pca(svd_solver="covariance_eigh")` runs, less the cost of naming every row."""
    from scanpy.preprocessing._pca._dask import PCAEighDask

    x = _on_dask(job)
    pca = PCAEighDask(job.data.k).fit(x)
    # It divides by n, not n - 1: a convention, which must not count as an error.
    pca.explained_variance_ *= job.data.rows / (job.data.rows - 1)
    _write_lazy(job, pca.transform(x))
    _write_model(job, pca)


def dask_ml(job: Job) -> None:
    from dask_ml.decomposition import PCA

    x = _on_dask(job)
    pca = PCA(job.data.k, random_state=0).fit(x)
    _write_lazy(job, pca.transform(x))
    _write_model(job, pca)


def xeofs(job: Job) -> None:
    import xarray as xr
    from xeofs.single import EOF

    eof = EOF(job.data.k, random_state=0).fit(_labelled(job), dim="time")
    result = {
        "scores": eof.scores().transpose("time", "mode"),
        "components": eof.components(),
        "explained_variance": eof.explained_variance(),
    }
    xr.Dataset(result).drop_attrs().to_zarr(job.output, consolidated=False)


def in_ram(job: Job):
    """The whole matrix. Narrow types become float32, where scikit-learn would pick float64."""
    x = _READERS[job.data.format](job)
    return x if x.dtype == "f8" else x.astype("f4", copy=False)


def _labelled(job: Job):
    import xarray as xr

    if job.data.format == "netcdf":
        return xr.load_dataset(job.input, engine="h5netcdf").sst
    return xr.load_dataset(job.input, engine="zarr", consolidated=False).sst


def _sea(job: Job) -> np.ndarray:
    x = _labelled(job).values.reshape(job.data.rows, -1)
    return x.compress(~np.isnan(x[0]), axis=1)


def _parquet(job: Job) -> np.ndarray:
    import pyarrow.parquet as pq

    lists = pq.read_table(job.input)["embedding"]
    return np.concatenate([part.flatten() for part in lists.chunks]).reshape(len(lists), -1)


def _csv(job: Job) -> np.ndarray:
    import pandas as pd

    return pd.read_csv(job.input, engine="pyarrow").to_numpy()


def _hdf5(job: Job) -> np.ndarray:
    import h5py

    with h5py.File(job.input) as file:
        return file["x"][:]


def _cells(job: Job):
    import h5py
    from anndata.io import read_elem

    opener = h5py.File if job.data.format == "h5ad" else zarr.open_group
    return read_elem(opener(job.input, mode="r")["X"])


_READERS = {
    "zarr": lambda job: zarr.open_array(job.input, mode="r")[:],
    "npy": lambda job: np.load(job.input),
    "hdf5": _hdf5,
    "parquet": _parquet,
    "csv": _csv,
    "xarray": _sea,
    "netcdf": _sea,
    "anndata": _cells,
    "h5ad": _cells,
}


def _on_dask(job: Job):
    """Blocks of whole rows and whole stored chunks."""
    import dask.array as da

    if job.data.format == "anndata":
        from anndata.experimental import read_elem_lazy

        stored = zarr.open_group(job.input, mode="r")["X"]
        return read_elem_lazy(stored, chunks=(min(_SPARSE_BLOCK_ROWS, job.data.rows), -1))
    x = zarr.open_array(job.input, mode="r")
    band = x.chunks[0] * x.shape[1] * x.dtype.itemsize
    lazy = da.from_zarr(x, chunks=(x.chunks[0] * max(1, _BLOCK_BYTES // band), -1))
    return lazy if x.dtype == "f8" else lazy.astype("f4")


def _create(job: Job, name: str, shape, dtype, chunk_rows: int) -> zarr.Array:
    """Uncompressed, which is quickest: scores barely compress."""
    return zarr.open_group(job.output).create_array(
        name, shape=shape, dtype=dtype, chunks=(chunk_rows, *shape[1:]), compressors=None
    )


def _write_rows(job: Job, x: np.ndarray, name: str = "scores") -> None:
    _create(job, name, x.shape, x.dtype, min(len(x), _SCORE_CHUNK_ROWS))[:] = x


def _write_lazy(job: Job, scores) -> None:
    dtype = "f8" if job.data.dtype == "float64" else "f4"
    target = _create(job, "scores", scores.shape, dtype, scores.chunksize[0])
    scores.store(target, lock=False)


def _write_model(job: Job, pca) -> None:
    for name in ("components", "mean", "explained_variance"):
        _write_rows(job, np.asarray(getattr(pca, f"{name}_")), name)
