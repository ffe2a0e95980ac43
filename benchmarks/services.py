"""A Dask cluster and an S3 server, both on loopback."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

ROOT = Path(__file__).parents[1]

# The keys are those of .ci/s3.sh.
_S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}


@contextmanager
def cluster(workers: int) -> Iterator[tuple[str, list[int]]]:
    """The scheduler's address, and the workers' process ids."""
    from distributed import LocalCluster

    # Dask sets its workers' thread limits in this process's environment, where contenders get them.
    with (
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.CRITICAL,
        ) as local,
    ):
        yield local.scheduler_address, [nanny.pid for nanny in local.workers.values()]


@contextmanager
def s3(latency: float) -> Iterator[tuple[Any, dict[str, str]]]:
    """A direct file system with the bucket `bench`, and an environment that reaches it slowly."""
    from s3fs import S3FileSystem

    from tests.s3 import Proxy, serving

    script = 'source .ci/s3.sh >&2 && echo "$BIGPCA_TEST_S3" && read -r'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        mock.patch.dict(os.environ, _S3_ENVIRONMENT),
        subprocess.Popen(["bash", "-c", script], cwd=ROOT, text=True, **pipes) as server,
    ):
        if not (endpoint := server.stdout.readline().strip()):
            raise RuntimeError("The S3 server did not start. See .ci/s3.sh.")
        os.environ.pop("AWS_SESSION_TOKEN", None)
        files = S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
        files.call_s3("create_bucket", Bucket="bench")
        with serving(Proxy(endpoint)) as proxy:
            proxy.latency = latency
            slow = f"http://127.0.0.1:{proxy.server_port}"
            yield (
                files,
                _S3_ENVIRONMENT | {"AWS_ENDPOINT_URL": slow, "FSSPEC_S3_ENDPOINT_URL": slow},
            )
