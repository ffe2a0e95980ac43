"""Workers and schedulers that come, go, or are not as they should be."""

import gc
import os
import signal
import threading
import time
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import threadpoolctl
import zarr

from bigpca.engine.engine import Engine
from bigpca.errors import BigPCAError, BudgetError, RetryableError
from bigpca.model.fitting import fit
from bigpca.model.projection import Project
from bigpca.output.group import Group
from bigpca.output.rows import write_scores
from bigpca.settings import Settings
from bigpca.storage.location import Location
from tests.cluster import (  # noqa: F401
    WITHOUT_BIGPCA,
    Each,
    Watcher,
    cluster,
    in_many_tasks,
    is_first,
    pid,
    shared_cluster,
    started,
    stored,
    until,
)
from tests.oracle import decaying

# The fixtures are imported.
# ruff: noqa: F811

X = decaying(400, 60, 1.0) + 5
IMPATIENT = {"distributed.scheduler.no-workers-timeout": "0.5s"}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """In 24 tasks on two workers. The last eight are sent after the first tick."""
    path = tmp_path_factory.mktemp("data") / "x.zarr"
    zarr.create_array(path, data=X, chunks=(10, 2))
    return in_many_tasks(path, 40)


def kill_brief_holder(cluster):
    """Kill a worker that has the statistic, and so has taken part, and start another."""
    names = {a: w["name"] for a, w in cluster.client.scheduler_info(-1)["workers"].items()}
    held = cluster.client.who_has()
    until(lambda: len(cluster.joined()) == 2)
    cluster.kill(min(names[a] for key in held if "brief" in str(key) for a in held[key]))
    cluster.add(wait=False)


@contextmanager
def extra_worker(cluster, **options):
    """Gives a function that adds the worker."""
    names = []
    try:
        yield lambda: names.extend(cluster.add(**options))
    finally:
        cluster.kill(*names)


@pytest.mark.parametrize(
    ("solver", "passes"),
    [
        ("covariance_eigh", (0,)),
        ("full", (0,)),
        ("gram", (0, 1)),
        ("randomized", (0, 1)),
        ("gradient", (0, 2)),
    ],
)
def test_a_killed_worker_changes_no_bit_of_a_fit(cluster, source, solver, passes):
    settings = Settings(n_components=2, svd_solver=solver)
    calm = fit(Engine(source, 0.5), settings).model
    watcher = Watcher(lambda: kill_brief_holder(cluster), passes)
    model = fit(Engine(source, 0.5, progress=watcher), settings).model
    assert watcher.acted == len(passes)
    assert model.components.tobytes() == calm.components.tobytes()
    assert model.variance.tobytes() == calm.variance.tobytes()


def test_losing_every_worker_changes_no_bit_of_a_projection(cluster, source, tmp_path):
    def replace_all():
        cluster.kill(*cluster.workers)
        cluster.add(2, wait=False)

    def scores(name, watcher):
        engine = Engine(source, 0.5, progress=watcher)
        write_scores(engine, Group(Location.of(tmp_path / name)), Project.of(model, source.schema))
        assert sum(watcher.ticks[0]) == len(X)
        return zarr.open_array(tmp_path / name / "scores")[:]

    model = fit(Engine(source, 0.5), Settings(n_components=2)).model
    calm = scores("calm", Watcher())
    np.testing.assert_allclose(calm, (X - X.mean(axis=0)) @ model.components.T, atol=1e-10)
    assert scores("rough", Watcher(replace_all)).tobytes() == calm.tobytes()


def test_a_late_worker_gets_work_for_all_its_threads(cluster, source, tmp_path):
    """Planned for two threads, two waves hold 16 tasks. Each task waits for 20 to have begun."""

    def meet(rows):
        list(rows.blocks)
        if not is_first(tmp_path):
            (tmp_path / str(rows.first)).touch()
            until(lambda: len(os.listdir(tmp_path)) >= 20)
        libraries = threadpoolctl.threadpool_info()
        return rows.first, next(b["num_threads"] for b in libraries if "numpy" in b["filepath"])

    calm = Engine(source, 0.5).reduce(Each(lambda rows: (rows.first, 1)), "")
    with extra_worker(cluster, threads=24, memory="4GB") as join:
        assert Engine(source, 0.5, progress=Watcher(join)).reduce(Each(meet), "") == calm


def test_a_late_worker_runs_only_as_many_tasks_as_fit_in_its_memory(cluster, source):
    def span(rows):
        start = time.monotonic()
        time.sleep(0.05)
        return start, time.monotonic()

    engine = Engine(source, 0.5)
    with extra_worker(cluster, threads=4) as join:
        join()
        cluster.kill(*list(cluster.workers)[:-1])
        spans = engine.reduce(Each(span, work_bytes=600_000_000), "")
    times = [moment for both in sorted(spans) for moment in both]
    assert len(times) > 2
    assert times == sorted(times)


def test_a_late_worker_that_is_too_small_is_named(cluster, source):
    with extra_worker(cluster, memory="1GB") as join:
        engine = Engine(source, 0.5, progress=Watcher(join))
        with pytest.raises(BudgetError, match=r"on worker tcp://.* budget is 500MB"):
            engine.reduce(Each(pid, work_bytes=600_000_000), "")


@pytest.mark.parametrize(
    ("preload", "has"),
    [
        (WITHOUT_BIGPCA, "no bigpca"),
        ("import bigpca.version; bigpca.version.__version__ = '0.0'", "bigpca 0.0"),
    ],
    ids=["none", "another"],
)
def test_a_worker_without_this_bigpca_is_named(cluster, source, preload, has):
    with extra_worker(cluster, preload=preload) as join:
        for progress in (Watcher(join), None):
            with pytest.raises(BigPCAError, match=rf"tcp://.* has {has}, and this job uses"):
                Engine(source, 0.5, progress=progress).reduce(Each(pid), "")


def test_paused_workers_are_not_awaited_for_ever(cluster, source):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False
        dask_worker.status = type(dask_worker.status)[name]

    watcher = Watcher(lambda: cluster.client.run(set_status, "paused"))
    try:
        with dask.config.set(IMPATIENT), pytest.raises(RetryableError, match="paused"):
            Engine(source, 0.5, progress=watcher).reduce(Each(pid), "")
    finally:
        cluster.client.run(set_status, "running")


def test_a_task_that_kills_its_workers_ends_the_pass(cluster, source):
    def fatal(rows):
        if rows.first == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    with cluster.allowing(1), pytest.raises(BigPCAError, match=r"Every worker that took .* died"):
        Engine(source, 0.5).reduce(Each(fatal), "")
    until(lambda: all(process.poll() is not None for process in cluster.workers.values()))


def test_no_workers_later_or_at_the_start(cluster, source, caplog):
    gc.collect()
    caplog.clear()
    watcher = Watcher(lambda: cluster.kill(*cluster.workers))
    with dask.config.set(IMPATIENT):
        with pytest.raises(RetryableError, match=r"no workers for 0\.5 seconds"):
            Engine(source, 0.5, progress=watcher).reduce(Each(pid), "")
        with pytest.raises(RetryableError, match="no workers"):
            Engine(source, 0.5)
    until(lambda: not cluster.tasks())
    gc.collect()
    assert "never retrieved" not in caplog.text


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "silent"])
def test_a_lost_scheduler_ends_the_job(source, tmp_path, fate):
    threads, brief = threading.active_count(), {"distributed.comm.timeouts.connect": "2s"}
    with started(tmp_path, 1) as own, dask.config.set(IMPATIENT | brief):
        engine = Engine(source, 0.5, progress=Watcher(lambda: own.scheduler.send_signal(fate)))
        for _ in range(2):
            with pytest.raises(RetryableError, match=f"scheduler at {own.address} is lost"):
                engine.reduce(Each(pid), "")
    assert sum(not thread.daemon for thread in threading.enumerate()) <= threads
