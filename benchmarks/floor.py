"""The floor: decoding and BLAS alone, on all cores, for the passes that a job needs.

Each pass decodes the whole input into reused buffers, then does the pass's products on a tile that
stays in memory. Krylov decodes only once, as if it could keep the data for nothing. Nothing is
cast, centred, checked, decomposed or written, so there is no result.
"""

import math
from pathlib import Path

import numcodecs
import numpy as np
import zarr

from benchmarks.cores import on_each_core
from benchmarks.matrices import land
from benchmarks.specs import Job
from bigpca.statistics.thin import times

# Block Krylov with 2k vectors brings these spectra's residuals under 1e-4 in about this many.
_KRYLOV_PASSES = 6

# Square-ish tiles of these sizes keep BLAS near its peak.
_SYRK_ROWS = 2048
_GEMM_TILE = 512, 1024

_READ_BYTES = 2**20
_CODECS = {"zstd": numcodecs.Zstd(), "blosc": numcodecs.Blosc(), "gzip": numcodecs.GZip()}
_ARRAYS = {"zarr": [""], "xarray": ["sst"], "anndata": ["X/data", "X/indices", "X/indptr"]}


def floor(job: Job) -> None:
    data, k = job.data, job.data.k
    n, d = data.rows, data.features - (land(data.shape).sum() if data.kind == "grid" else 0)
    dtype = "f8" if data.dtype == "float64" else "f4"
    fit = {
        "covariance": [lambda: _syrk(n, d, dtype)],
        "gram": [lambda: _syrk(d, n, dtype)],
        "krylov": [lambda: _gemm(n, d, 2 * k, dtype, back=True)] * _KRYLOV_PASSES,
    }[job.variant]
    project = [lambda: _gemm(n, d, k, dtype)]
    passes = {"fit": fit, "transform": project, "convert": [lambda: None]}
    for index, products in enumerate(passes.get(job.operation, fit + project)):
        # Text, too, need only be parsed once.
        if index == 0 or not (data.format == "csv" or job.variant == "krylov"):
            _DECODERS.get(data.format, _read)(job)
        products()


def _syrk(n: int, d: int, dtype: str) -> None:
    rows = min(n, _SYRK_ROWS)

    def work(starts):
        tile, out = np.ones((rows, d), dtype), np.empty((d, d), dtype)
        for start in starts:
            np.matmul(tile[: n - start].T, tile[: n - start], out=out)

    on_each_core(work, range(0, n, rows))


def _gemm(n: int, d: int, k: int, dtype: str, back: bool = False) -> None:
    rows, columns = map(min, (n, d), _GEMM_TILE)

    def work(tiles):
        tile, v = np.ones((rows, columns), dtype), np.ones((columns, k), dtype)
        for _ in tiles:
            y = times(tile, v)
            if back:
                times(tile.T, y)

    on_each_core(work, range(round(n * d / (rows * columns))))


def _zarr(job: Job) -> None:
    for name in _ARRAYS[job.data.format]:
        _zarr_array(Path(job.input, name), job.data.codec)


def _zarr_array(path: Path, codec_name: str) -> None:
    array = zarr.open_array(path, mode="r")
    codec = array.compressors[0] if array.metadata.zarr_format == 2 else _CODECS.get(codec_name)
    files = [file for file in path.rglob("[0-9]*") if file.is_file()]
    largest = max(file.stat().st_size for file in files)
    inner = array.shards and math.prod(array.shards) // math.prod(array.chunks)

    def work(files):
        raw, out = np.empty(largest, "u1"), np.empty(array.chunks, array.dtype)
        for file in files:
            with open(file, "rb", buffering=0) as stream:
                size = stream.readinto(raw)
            # A shard ends with an (offset, size) pair per chunk, then a checksum.
            spans = raw[size - 4 - 16 * inner : size - 4].view("<i8") if inner else [0, size]
            for offset, length in zip(spans[::2], spans[1::2], strict=True):
                if codec and length > 0:
                    codec.decode(raw[offset : offset + length], out)

    on_each_core(work, files)


def _parquet(job: Job) -> None:
    import pyarrow.parquet as pq

    def work(groups):
        file = pq.ParquetFile(job.input)
        for group in groups:
            file.read_row_group(group, use_threads=False)

    on_each_core(work, range(pq.read_metadata(job.input).num_row_groups))


def _csv(job: Job) -> None:
    from pyarrow.csv import read_csv

    read_csv(job.input)


def _read(job: Job) -> None:
    """An uncompressed file."""

    def work(offsets):
        buffer = bytearray(_READ_BYTES)
        with open(job.input, "rb", buffering=0) as stream:
            for offset in offsets:
                stream.seek(offset)
                stream.readinto(buffer)

    on_each_core(work, range(0, Path(job.input).stat().st_size, _READ_BYTES))


_DECODERS = dict.fromkeys(_ARRAYS, _zarr) | {"parquet": _parquet, "csv": _csv}
