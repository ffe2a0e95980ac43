"""Passes on a healthy cluster."""

import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import threadpoolctl
import zarr

from bigpca.engine import route
from bigpca.engine.cluster import active_client, tightest
from bigpca.engine.engine import Engine
from bigpca.engine.journal import Journal
from bigpca.engine.parcel import pack, unpack
from bigpca.errors import BudgetError, DataError, UsageError
from bigpca.model.fitting import fit
from bigpca.model.projection import Project
from bigpca.output.group import Group
from bigpca.output.rows import write_scores
from bigpca.settings import Settings
from bigpca.sources import open_source
from bigpca.sources.views import View
from bigpca.storage.location import Location
from tests.cluster import (  # noqa: F401
    UNSHARED,
    Each,
    Watcher,
    cluster,
    in_many_tasks,
    is_first,
    shared_cluster,
    stored,
    until,
)
from tests.oracle import assert_right, decaying, engine_of, fitted, truth
from tests.sources.catalog import CASES, open_case

# The fixtures are imported.
# ruff: noqa: F811

pytestmark = pytest.mark.usefixtures("cluster")

X = decaying(2000, 40, 1.0) + 5
TRUTH = truth(X)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("data") / "x.zarr", X)


def count_rows(rows):
    return sum(len(block.values) for block in rows.blocks)


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram", "randomized", "full", "gradient"])
def test_every_solver_is_right(tmp_path, solver):
    x = X[:400]
    engine = Engine(in_many_tasks(stored(tmp_path / "x.zarr", x, 20), 20), 0.5)
    assert engine.resources.workers == 2
    assert_right(fit(engine, Settings(n_components=3, svd_solver=solver)).model, truth(x))


def test_krylov_by_rows_is_right(tmp_path, iterate_by):
    iterate_by("rows")
    x = decaying(80, 3000)
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(80, 100))
    engine = engine_of(tmp_path / "x.zarr")
    assert engine.resources.workers == 2
    assert_right(fit(engine, Settings(n_components=3, svd_solver="randomized")).model, truth(x))


@pytest.mark.parametrize("case", CASES)
def test_every_input_is_fitted_and_projected(case, tmp_path):
    x = np.round(X[:1500, :12] * 64) / 64
    source = open_case(case, x.copy(), tmp_path)
    engine = Engine(source, 0.5)
    assert engine.resources.workers == (0 if source.in_memory else 2)
    if any(file.scheme == "memory" for file in source.files):
        with pytest.raises(DataError, match="cannot see memory://"):
            fit(engine, Settings(n_components=3))
        return
    model = fit(engine, Settings(n_components=3)).model
    with dask.config.set(scheduler="threads"):
        local = fitted(source, 3)
    np.testing.assert_allclose(model.variance, local.variance, rtol=1e-6)
    if not source.schema.weighted:
        assert_right(model, truth(x))
    write_scores(engine, Group(Location.of(tmp_path / "o")), Project.of(model, source.schema))
    expected = (x - model.scaling.mean) @ model.components.T
    np.testing.assert_allclose(zarr.open_array(tmp_path / "o/scores")[:], expected, atol=1e-4)


def test_no_data_passes_through_the_client_or_the_scheduler(cluster, tmp_path):
    x = decaying(200_000, 16)
    source = in_many_tasks(stored(tmp_path / "x.zarr", x, 10_000), 20)

    def traffic():
        """The bytes that the scheduler has received on its open connections, and sent."""
        return cluster.client.run_on_scheduler(socket_bytes)

    def socket_bytes():
        import socket
        import struct

        total = 0
        for name in os.listdir("/proc/self/fd"):
            with suppress(OSError), socket.fromfd(int(name), socket.AF_INET, 1) as line:
                info = line.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                total += sum(struct.unpack_from("QQ", info, 120))
        return total

    before, engine = traffic(), Engine(source, 0.5)
    model = fit(engine, Settings(n_components=16)).model
    # The workers alone can read the store, and write the scores.
    write_scores(engine, Group(Location.of(tmp_path / "o")), Project.of(model, source.schema))
    assert 0 < traffic() - before < x.nbytes / 20
    scores = zarr.open_array(tmp_path / "o/scores")[:]
    np.testing.assert_allclose(scores, (x - x.mean(axis=0)) @ model.components.T, atol=1e-9)

    operand = np.ones(3_000_000)
    before = traffic()
    with warnings.catch_warnings(action="error"):
        sums = engine.reduce(Each(lambda rows: operand.sum()), "")
    assert len(sums) > 8
    assert set(sums) == {operand.size}
    # Once to the scheduler, and once from there to a worker, whose peers fetch it.
    assert 2 * operand.nbytes <= traffic() - before < 2.2 * operand.nbytes


def test_progress_ticks_once_per_task(store):
    watcher = Watcher()
    counts = Engine(in_many_tasks(store), 0.5, progress=watcher).reduce(Each(count_rows), "")
    assert len(counts) > 16
    assert sorted(watcher.ticks[0]) == sorted(counts)
    assert sum(counts) == len(X)


def test_the_scheduler_holds_two_waves_and_nothing_afterwards(cluster, store):
    class Counting(Watcher):
        def advance(self, rows):
            sizes.append(cluster.tasks())

    sizes = []
    until(lambda: not cluster.tasks())
    engine = Engine(in_many_tasks(store, 600), 0.5, progress=Counting())
    assert len(engine.reduce(Each(count_rows), "")) == 40
    # Each wave has eight folds and a merge. The third is one whose release is on its way.
    assert 9 < max(sizes) <= 1 + 3 * 9
    until(lambda: not cluster.tasks())


def test_both_workers_get_tasks_from_the_first_wave(store):
    engine = Engine(in_many_tasks(store, 1), 0.5)
    assert len(set(engine.reduce(Each(lambda rows: os.getpid()), ""))) == 2


def test_blas_has_one_thread_during_a_pass_and_its_own_after(cluster, store):
    def threads(rows=None):
        libraries = threadpoolctl.threadpool_info()
        return next(lib["num_threads"] for lib in libraries if "numpy" in lib["filepath"])

    own = min(2, len(os.sched_getaffinity(0)))
    for _ in range(2):
        assert set(Engine(in_many_tasks(store, 1), 0.5).reduce(Each(threads), "")) == {1}
        until(lambda: set(cluster.client.run(threads).values()) == {own})


def test_a_bad_cell_arrives_with_its_place(tmp_path):
    x = X.copy()
    x[1234, 7] = np.nan
    with pytest.raises(DataError, match="row 1,234, column 7 is NaN"):
        fitted(in_many_tasks(stored(tmp_path / "x.zarr", x)), 3)


def test_a_damaged_chunk_is_named(tmp_path):
    (stored(tmp_path / "x.zarr", X) / "c/3/0").write_bytes(b"nonsense")
    with pytest.raises(DataError, match="c/3/0"):
        fitted(tmp_path / "x.zarr", 3)


def test_an_interrupt_stops_the_running_tasks(cluster, store, tmp_path):
    def write_slowly(rows):
        """The first task to run ends, which gives a tick. The others would go on for a minute."""
        if is_first(tmp_path):
            return len(list(islice(rows.blocks, 2)))
        for _ in islice(rows.blocks, 3000):
            (tmp_path / f"{os.getpid()}-{time.monotonic_ns()}").touch()
            time.sleep(0.02)
        return 0

    def interrupt():
        until(lambda: len(os.listdir(tmp_path)) > 6)
        raise KeyboardInterrupt

    source = in_many_tasks(store, 1)
    slow = View(source, source.schema, edit=cycle)
    with pytest.raises(KeyboardInterrupt):
        Engine(slow, 0.5, progress=Watcher(interrupt)).reduce(Each(write_slowly), "")
    written = set(os.listdir(tmp_path))
    until(lambda: not cluster.tasks())
    # Each worker's only thread is free again.
    for address in cluster.client.nthreads():
        cluster.client.submit(os.getpid, workers=[address], pure=False).result(30)
    assert set(os.listdir(tmp_path)) == written


def test_a_persisted_array_is_not_computed_again(tmp_path):
    def noted(block):
        (tmp_path / str(time.monotonic_ns())).touch()
        return block

    array = da.from_array(X, (500, 20)).map_blocks(noted, meta=X[:0]).persist()
    assert_right(fitted(array, 3, svd_solver="randomized"), TRUTH)
    assert len(os.listdir(tmp_path)) == array.npartitions


def test_passes_from_several_threads_keep_their_own_progress(store):
    source = in_many_tasks(store, 20)

    def ticked(_):
        watcher = Watcher()
        Engine(source, 0.5, progress=watcher).reduce(Each(count_rows), "")
        return sum(watcher.ticks[0])

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ticked, range(3))) == [len(X)] * 3


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
def test_dasks_setting_overrides_the_client(cluster, store, scheduler):
    assert active_client() is cluster.client
    with dask.config.set(scheduler=scheduler):
        assert engine_of(store).resources.workers == 0


def test_fits_inside_tasks_do_not_wait_for_the_threads_that_they_hold(cluster, store):
    def job(path):
        from tests.oracle import fitted

        return fitted(path, 3)

    for model in cluster.client.gather(cluster.client.map(job, [store] * 3, pure=False)):
        assert_right(model, TRUTH)


def test_what_cannot_travel_runs_here_or_is_refused(tmp_path):
    assert_right(fitted(zarr.create_array({}, data=X), 3), TRUTH)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("x", data=X)
        assert_right(fitted(dataset, 3), TRUTH)
        with pytest.raises(UsageError, match="cannot be sent to the workers"):
            fitted(da.from_array(dataset, 500), 3)


def test_an_unseen_input_is_never_read_as_fill_values(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored(tmp_path / "mount.zarr", X)
    (cluster.folder / "mount.zarr").mkdir()
    engine = engine_of(UNSHARED / "mount.zarr", absent_chunks="fill")
    with pytest.raises(DataError, match=r"Worker tcp://.* cannot see .*mount.zarr"):
        fit(engine, Settings(n_components=3))


def test_an_unseen_temporary_copy_is_explained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("x.csv", X, delimiter=",")
    with dask.config.set({"temporary-directory": str(UNSHARED)}):
        engine = engine_of("x.csv")
    with pytest.raises(DataError, match=r"cannot see .*DASK_TEMPORARY_DIRECTORY"):
        fit(engine, Settings(n_components=3))


def test_an_unseen_output_is_refused(cluster, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    engine = engine_of(store)
    mapping = Project.of(fit(engine, Settings(n_components=3)).model, engine.source.schema)
    with pytest.raises(Exception, match=r"A worker cannot see .*out\.zarr") as raised:
        write_scores(engine, Group(Location.of(UNSHARED / "out.zarr")), mapping)
    assert raised.value.exit_code == 1
    assert not (cluster.folder / "out.zarr").exists()


def test_scratch_is_shared_only_if_the_workers_see_it(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def shared(scratch, journal=None):
        with dask.config.set({"temporary-directory": str(scratch)}):
            journal = journal and Journal(Location.of(journal))
            return Engine(open_source(store), 0.5, journal=journal).resources.shares_scratch()

    assert shared(tmp_path)
    assert not shared(UNSHARED)
    assert shared(UNSHARED, tmp_path)
    assert not shared(tmp_path, UNSHARED)
    assert not os.listdir(tmp_path)


def test_workers_make_and_read_a_temporary_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "_WHOLE_BYTES", 1)
    x = decaying(60, 3000)
    model = fitted(stored(tmp_path / "x.zarr", x, 10), 3, svd_solver="gram")
    assert_right(model, truth(x))


def test_a_job_that_would_spill_is_refused(store):
    engine = engine_of(store, memory="2GB")
    assert engine.resources.memory == 1.2e9
    with pytest.raises(BudgetError, match="on each worker"):
        engine.reduce(Each(count_rows, work_bytes=1_300_000_000), "")


def test_the_worker_with_least_memory_per_thread_sets_the_plan():
    shapes = [(4e9, 1), (16e9, 16), (8e9, 2)]
    workers = [{"host": "a", "memory_limit": size, "nthreads": n} for size, n in shapes]
    resources = tightest(workers, 0.5)
    assert (resources.memory, resources.threads, resources.workers) == (8e9, 16, 2)
    assert tightest(workers[::-1], 0.5) == resources


def test_a_parcel_shares_arrays_and_aligns_those_that_arrive_askew():
    head, data = pack(X)
    assert np.shares_memory(unpack((head, data)), X)
    askew = np.empty(data.size + 1, np.uint8)[1:]
    askew[:] = data
    assert unpack((head, askew)).flags.aligned
    np.testing.assert_array_equal(unpack((head, askew)), X)
