"""Join a cluster, or start one on this machine, for the length of a job."""

import logging
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from bigpca.engine.resources import UNSPILLED_SHARE, allowed_memory
from bigpca.errors import BigPCAError, RetryableError, UsageError
from bigpca.settings import memory_bytes

# A scheduler that does not answer a goodbye at once never will.
_CLOSE_SECONDS = 2
_POLL_SECONDS = 0.01
_RESTART_SECONDS = 0.2

# Nobody looks at the pages or the profile of a cluster that lasts for one job.
_LEAN = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def connected(
    scheduler: str | None, workers: int | None, memory: int | float | str
) -> Iterator[None]:
    """Run the block's passes on a scheduler, or on new one-thread workers with `memory` each.

    With neither, nothing changes.
    """
    if scheduler is not None and workers is not None:
        raise UsageError("scheduler joins a cluster, and workers starts one. Give only one.")
    if workers is not None and workers < 1:
        raise UsageError(f"workers is {workers}. Give 1 or more.")
    with ExitStack() as stack:
        if workers is not None:
            stack.enter_context(_local_cluster(workers, memory))
        elif scheduler is not None:
            stack.enter_context(_client(scheduler))
        yield


@contextmanager
def _client(address: str) -> Iterator[Any]:
    import dask
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    with silence_logging_cmgr(logging.CRITICAL + 1):
        try:
            client = Client(address, set_as_default=False)
        except OSError as error:
            raise RetryableError(
                f"No scheduler answers at {address}. Check the address, or try again later."
            ) from error
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(
                f"scheduler is {address!r}: {error}. Give an address such as tcp://host:8786."
            ) from error
        try:
            # The setting reaches every thread, and outlasts a client that loses its scheduler.
            with client.as_current(), dask.config.set(scheduler=client):
                yield client
        finally:
            with suppress(OSError):
                client.close(_CLOSE_SECONDS)


@contextmanager
def _local_cluster(count: int, memory: int | float | str) -> Iterator[None]:
    with ExitStack() as stack:
        folder = tempfile.mkdtemp(prefix="bigpca-cluster-")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        limit = _memory_limit(memory, count)
        workers = [stack.enter_context(closing(_Worker(folder, limit))) for _ in range(count)]
        address = stack.enter_context(_scheduler(folder))
        client = stack.enter_context(_client(address))
        for worker in workers:
            worker.join(address)
            # Before the scheduler goes, or they would start again.
            stack.callback(worker.close)
        # The plan, and so the last bits of the result, must not depend on who started first.
        while _running(client) < count:
            if any(worker.restarts for worker in workers):
                raise BigPCAError("A worker died as it started. Try fewer --workers.")
            time.sleep(_POLL_SECONDS)
        yield


def _running(client: Any) -> int:
    """A worker registers some time before it takes tasks."""
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return sum(worker["status"] == "running" for worker in workers)


def _memory_limit(memory: int | float | str, workers: int) -> int:
    """The limit under which a size is the budget. A share is of an equal part of the machine."""
    size = memory_bytes(memory, allowed=0)
    wanted = math.ceil(size / UNSPILLED_SHARE) + 1 if size else allowed_memory() // workers
    return min(wanted, allowed_memory())


@contextmanager
def _scheduler(folder: str) -> Iterator[str]:
    import dask
    from distributed import LocalCluster

    with dask.config.set({**_LEAN, "temporary-directory": folder}):
        cluster = LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL + 1,
        )
    with cluster:
        yield cluster.scheduler_address


class _Worker:
    """A worker process that is started again if it dies.

    Dask's nanny would run the caller's main module again, change this process's environment, and
    start only after the scheduler.
    """

    def __init__(self, folder: str, limit: int) -> None:
        self._arguments = ["-P", "-m", "bigpca.engine.local_worker", folder, str(limit)]
        self._closed, self._lock = threading.Event(), threading.Lock()
        self._process = self._started()
        self.restarts = 0

    def join(self, address: str) -> None:
        threading.Thread(target=self._keep_alive, args=(address,), daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            with self._process as process:
                process.kill()

    def _started(self) -> subprocess.Popen[bytes]:
        lean = {f"DASK_{key.upper().replace('.', '__')}": repr(v) for key, v in _LEAN.items()}
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        # In a session of its own, it leaves Ctrl-C to the driver.
        return subprocess.Popen(
            [sys.executable, *self._arguments],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env={**os.environ, **_ONE_THREAD, **lean, "PYTHONPATH": path},
            start_new_session=True,
        )

    def _keep_alive(self, address: str) -> None:
        while True:
            with self._process as process, suppress(OSError, ValueError):
                assert process.stdin is not None
                process.stdin.write(f"{address}\n".encode())
                process.wait()
            self.restarts += 1
            self._closed.wait(_RESTART_SECONDS)
            with self._lock:
                if self._closed.is_set():
                    return
                self._process = self._started()
