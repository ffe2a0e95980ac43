import threading
import tracemalloc

import dask.array as da
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from bigpca.engine import plan, route
from bigpca.errors import DataError
from bigpca.model.fitting import fit
from bigpca.model.projection import Project
from bigpca.settings import Settings
from bigpca.solvers.auto import SOLVERS, choose
from bigpca.solvers.base import Problem
from bigpca.sources.base import Source
from bigpca.statistics.maps import VALUES, Copy
from bigpca.statistics.rowwise import Count
from bigpca.storage.location import Location
from bigpca.storage.target import Target
from tests.oracle import assert_right, decaying, engine_of, fitted, truth


@pytest.fixture(autouse=True, scope="module")
def many_runs():
    """Small inputs are cut up as large ones are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "_LAZY_RUN_BYTES", 1)
        patch.setattr(plan, "_SHORTEST_TASK_SECONDS", 1e-9)
        yield


class Watched(Source):
    """Notes the bands that are read, and what BLAS was allowed at the time."""

    def __init__(self, inner):
        self.inner, self.bands, self.blas = inner, [], set()
        self.name, self.schema, self.layout = inner.name, inner.schema, inner.layout

    def read(self, start, stop, ids):
        self.bands += range(start, stop)
        if threading.current_thread() is not threading.main_thread():
            pools = threadpool_info()
            self.blas |= {p["num_threads"] for p in pools if "numpy" in p["filepath"]}
        return self.inner.run(start, stop, ids)()


def stored(path, x, chunks):
    zarr.create_array(path, data=x, chunks=chunks)
    return path


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8).filter(sum), st.integers(1, 40))
def test_each_chunk_is_written_once_however_blocks_fall(tmp_path_factory, sizes, rows):
    x = decaying(sum(sizes), 3)
    writes = []

    class Counted(Target):
        def write_band(self, index, values):
            writes.append(index)
            return super().write_band(index, values)

    place = Location.of(tmp_path_factory.mktemp("write"))
    target = Counted(place, x.shape, (rows, 2), x.dtype, ("a", "b"), durable=False)
    target.create()
    engine_of(da.from_array(x, chunks=(tuple(sizes), 3))).write(Copy(), {VALUES: target}, "")
    np.testing.assert_array_equal(zarr.open_array(place.url, mode="r")[:], x)
    assert sorted(writes) == list(range(-(-len(x) // rows)))


def test_covariance_reads_each_band_once_without_oversubscribing(tmp_path):
    x = decaying(60_000, 100).astype("f4")
    source = Watched(engine_of(stored(tmp_path, x, (5000, 100))).source)
    before = threadpool_info()
    engine = engine_of(source)
    assert_right(fit(engine, Settings(n_components=5)).model, truth(x))
    assert sorted(source.bands) == list(range(source.layout.n_bands))
    assert max(source.blas, default=1) * min(source.layout.n_bands, engine.driver.threads) <= max(
        engine.driver.threads, 1
    )
    assert threadpool_info()[: len(before)] == before


@pytest.mark.parametrize(("memory", "once"), [("1GB", True), ("75MB", False)])
def test_iterative_passes_keep_their_tiles_if_they_fit(tmp_path, memory, once):
    x = (decaying(40_000, 400) + 3).astype("f4")
    source = Watched(engine_of(stored(tmp_path, x, (2500, 400))).source)
    engine = engine_of(source, memory)
    model = fit(engine, Settings(n_components=3, svd_solver="randomized")).model
    scores = np.empty((len(x), 3), "f4")
    engine.collect(Project.of(model, source.schema), {VALUES: scores})
    assert len(source.bands) == source.layout.n_bands * (1 if once else engine.passes)
    np.testing.assert_allclose(scores, (x - x.mean(0, "f8")) @ model.components.T, atol=1e-5)


def test_gram_decodes_a_row_chunked_store_once(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "_BAND_BYTES", 2**16)
    x = decaying(90, 5000).astype("f4")
    source = Watched(engine_of(stored(tmp_path, x, (7, 5000))).source)
    assert_right(fitted(source, 4, svd_solver="gram"), truth(x))
    assert sorted(source.bands) == list(range(source.layout.n_bands))


def test_whole_column_chunks_larger_than_the_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(route, "_BAND_BYTES", 2**20)
    x = decaying(300_000, 60).astype("f4")
    model = fitted(
        stored(tmp_path, x, (300_000, 1)), 4, memory="65MB", svd_solver="covariance_eigh"
    )
    assert model.record.passes == 2
    assert_right(model, truth(x))


@pytest.mark.parametrize("solver", [solver.name for solver in SOLVERS])
@pytest.mark.parametrize("missing", ["error", "mean"])
def test_allocation_stays_under_the_plan(tmp_path, solver, missing):
    shape = (300, 20_000) if solver == "gram" else (15_000, 400)
    x = (decaying(*shape) + 5).astype("f4")
    x[::7, ::9] = np.nan if missing == "mean" else 5
    engine = engine_of(stored(tmp_path, x, (shape[0] // 10, shape[1])))
    settings = Settings(n_components=8, svd_solver=solver, missing=missing)
    planned = choose(Problem(engine, settings)).cost.memory
    tracemalloc.start()
    try:
        fit(engine, settings)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert planned / 10 < peak < planned


def test_a_pass_counts_unknown_rows_and_errors_name_the_true_row():
    x = decaying(100, 3)
    chunked = da.from_array(x, chunks=(20, 3))[da.arange(100, chunks=20) % 2 == 0]
    engine = engine_of(chunked)
    assert engine.reduce(Count(), "") == engine.count() == 50
    assert engine.passes == 1
    x[84, 1] = np.nan
    with pytest.raises(DataError, match="row 42, column 1 is NaN"):
        fitted(da.from_array(x, chunks=(20, 3))[da.arange(100, chunks=20) % 2 == 0], 2)


def test_no_task_outlives_a_failed_pass(tmp_path):
    x = decaying(60_000, 100).astype("f4")
    x[5, 5] = np.nan
    with pytest.raises(DataError):
        fitted(stored(tmp_path, x, (5000, 100)), 2)
    assert not [t for t in threading.enumerate() if t.name.startswith("bigpca_")]
