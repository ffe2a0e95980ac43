"""Real `dask scheduler` and `dask worker` processes on loopback, and things to run on them."""

import json
import os
import subprocess
import sys
import time
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import dask
import pytest
import zarr

from bigpca.engine.connect import connected
from bigpca.engine.progress import Progress
from bigpca.sources import base, open_source
from bigpca.sources.views import View
from bigpca.statistics.base import Footprint

ROOT = Path(__file__).parent.parent
LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
WITHOUT_BIGPCA = "import sys; sys.modules['bigpca'] = None"
# Even a test run that is killed must leave no process behind.
WITH_PARENT = (
    "import os, threading; "
    "threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()"
)

# One path that is another folder in each process, as a disk is that only one machine mounts.
UNSHARED = Path("/proc/self/cwd")


def until(condition):
    """Wait for something that must happen. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Processes:
    """A scheduler, which has no bigpca, and its workers by name."""

    def __init__(self, folder):
        self.folder, self.workers, self.client, self._names = folder, {}, None, count()
        file = folder / "scheduler.json"
        options = ("--port", 0, "--scheduler-file", file, "--preload", WITHOUT_BIGPCA)
        self.scheduler = self._start("scheduler", *options)
        until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add(self, n=1, *, threads=1, memory="2GB", preload=None, wait=True):
        """Start workers, and return their names."""
        names = [f"w{next(self._names)}" for _ in range(n)]
        options = ["--no-nanny", "--nthreads", threads, "--memory-limit", memory]
        options += ["--preload", preload] if preload else []
        for name in names:
            self.workers[name] = self._start("worker", self.address, "--name", name, *options)
        if wait:
            until(lambda: self.joined() >= set(names))
        return names

    def kill(self, *names):
        for name in names:
            with self.workers.pop(name) as process:
                process.kill()
        until(lambda: not self.joined() & set(names))

    def joined(self):
        workers = self.client.scheduler_info(n_workers=-1)["workers"].values()
        return {worker["name"] for worker in workers if worker["status"] == "running"}

    def tasks(self):
        """How many tasks the scheduler knows."""
        return self.client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    @contextmanager
    def allowing(self, failures):
        """Let each task lose only so many workers."""

        def allow(count, dask_scheduler):
            count, dask_scheduler.allowed_failures = dask_scheduler.allowed_failures, count
            return count

        before = self.client.run_on_scheduler(allow, failures)
        try:
            yield
        finally:
            self.client.run_on_scheduler(allow, before)

    def close(self):
        for process in (*self.workers.values(), self.scheduler):
            with process:
                process.kill()

    def _start(self, *arguments):
        settings = {
            "PYTHONPATH": str(ROOT),
            "DASK_TEMPORARY_DIRECTORY": str(self.folder),
            "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
            "OPENBLAS_NUM_THREADS": "2",
        }
        follow = ("--preload", WITH_PARENT)
        with open(self.folder / "log", "a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *map(str, arguments), *LOOPBACK, *follow],
                stdin=subprocess.PIPE,
                cwd=self.folder,
                env=os.environ | settings,
                stdout=log,
                stderr=log,
            )


@contextmanager
def started(folder, workers):
    """A cluster whose client is the active one."""
    processes = Processes(folder)
    try:
        with connected(processes.address, None, 0.5):
            processes.client = dask.config.get("scheduler")
            processes.add(workers)
            yield processes
    finally:
        processes.close()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with started(tmp_path_factory.mktemp("cluster"), 0) as processes:
        yield processes


@pytest.fixture
def cluster(shared_cluster):
    """Two one-thread workers, whatever earlier tests did to them."""
    living = [name for name, p in shared_cluster.workers.items() if p.poll() is None]
    shared_cluster.kill(*(shared_cluster.workers.keys() - living))
    shared_cluster.add(2 - len(living))
    until(lambda: shared_cluster.joined() == set(shared_cluster.workers))
    return shared_cluster


def pid(rows):
    """Which process reads these rows."""
    deque(rows.blocks, 0)
    return os.getpid()


def is_first(folder):
    """True for one task alone: whichever runs first."""
    try:
        (folder / "first").mkdir()
    except FileExistsError:
        return False
    return True


def stored(path, matrix, rows=50, **options):
    zarr.create_array(path, data=matrix, chunks=(rows, matrix.shape[1]), **options)
    return path


def in_many_tasks(data, seconds=60):
    """One band per chunk, and so slow in the planner's eyes that a pass has several waves."""
    with patch.multiple(base, BLOCK_BYTES=1, BLOCK_ROWS=1):
        source = open_source(data)
    size = source.schema.n_rows * source.schema.features.size * source.schema.dtype.itemsize
    return View(source, source.schema, replace(source.layout, read_rate=size / seconds))


@dataclass(frozen=True, eq=False)
class Each:
    """A statistic whose value lists what `function` says of each task's rows."""

    function: object
    work_bytes: int = 0

    def of(self, rows):
        return (self.function(rows),)

    def merge(self, first, second):
        return first + second

    def footprint(self, schema):
        return Footprint(0, self.work_bytes, 0)


class Watcher(Progress):
    """Records each pass's ticks, and calls `action` at the first tick of the chosen passes."""

    def __init__(self, action=None, passes=(0,)):
        self.ticks, self.acted, self._action, self._passes = [], 0, action, passes

    def start(self, label, rows, row_bytes):
        self.ticks.append([])

    def advance(self, rows):
        if rows:
            self.ticks[-1].append(rows)
            if self._action and len(self.ticks[-1]) == 1 and len(self.ticks) - 1 in self._passes:
                self.acted += 1
                self._action()
