"""Each stored format, read from an S3 server."""

import os

import numpy as np
import pytest

from bigpca.errors import BigPCAError, DataError
from bigpca.storage import failures
from tests.sources.catalog import CASES, opened, read
from tests.sources.test_contract import MATRIX, check_layout

ONE_OF_EACH = [
    "arrays-npy",
    "tables-parquet_list",
    "tables-csv_semicolons",
    "grids-netcdf4",
    "grids-zarr-v3",
    "anndata-h5ad-csr-gzip",
]
STORED = [
    *ONE_OF_EACH,
    *("arrays-npy-grid-fortran", "grids-hdf5", "grids-zarr-v2", "zarr-shards", "zarr-group"),
    *("tables-parquet_fixed_list", "tables-parquet_folder", "tables-parquet_glob"),
    *("tables-csv_plain", "tables-csv_glob", "zarr-path-into-a-group"),
    *("anndata-h5ad-dense", "anndata-h5ad-csc", "anndata-zarr-v2-csc", "anndata-zarr-v3-csr"),
]


def uploaded(case, folder, bucket):
    """The case's source on the disk, and a function that opens its copy in the bucket."""
    path, options = CASES[case](MATRIX, folder)
    for file in folder.rglob("*"):
        if file.is_file():
            (bucket / str(file.relative_to(folder))).write(file.read_bytes())
    url = (bucket / os.path.relpath(path, folder)).url
    return opened(path, **options), lambda: opened(url, storage_options=bucket.options, **options)


@pytest.mark.parametrize("case", STORED)
def test_a_store_gives_what_the_disk_gives(case, tmp_path, s3):
    local, reopen = uploaded(case, tmp_path, s3)
    source = reopen()
    found, expected = read(source), read(local)
    np.testing.assert_array_equal(found.values, MATRIX)
    np.testing.assert_equal((found.weights, found.ids), (expected.weights, expected.ids))
    assert source.schema.features.positions_of(local.schema.features) is None
    assert source.files
    assert not any(file.is_local for file in source.files)
    check_layout(source)
    if (columns := source.transposed()) is not None:
        np.testing.assert_array_equal(read(columns).values, MATRIX.T)


@pytest.mark.parametrize("case", ONE_OF_EACH)
@pytest.mark.parametrize("status", [403, 500])
def test_a_failure_at_any_request_is_explained(case, status, tmp_path, s3, proxy, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_SECONDS", 0)
    bucket = proxy.to(s3)
    bucket.options["config_kwargs"] = {"retries": {"total_max_attempts": 1}}
    _, reopen = uploaded(case, tmp_path, bucket)
    proxy.requests.clear()
    read(reopen())
    total = len(proxy.requests)
    for allowed in sorted({0, 1, total // 2, total - 1}):
        proxy.requests.clear()
        proxy.fault = lambda *_, allowed=allowed: status if len(proxy.requests) > allowed else None
        with pytest.raises(BigPCAError, match=r"denied|not answering") as caught:
            read(reopen())
        assert str(proxy.server_port) not in str(caught.value)


def test_classic_netcdf_is_refused_with_a_remedy(tmp_path, s3):
    with pytest.raises(DataError, match="nccopy"):
        uploaded("grids-classic", tmp_path, s3)[1]()


def test_a_chunk_takes_one_request(tmp_path, s3, proxy):
    source = uploaded("zarr-zstd", tmp_path, proxy.to(s3))[1]()
    proxy.requests.clear()
    read(source)
    assert [method for method, _ in proxy.requests] == ["GET"] * -(-len(MATRIX) // 100)
