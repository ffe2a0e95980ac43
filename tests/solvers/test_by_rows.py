"""Krylov in the rows' space, beyond what every solver must do."""

import tracemalloc

import anndata
import numpy as np
import pytest
import scipy.sparse
import zarr

import bigpca
from bigpca.model.fitting import fit
from bigpca.settings import Settings
from bigpca.solvers import wide
from bigpca.solvers.auto import choose
from bigpca.solvers.base import Problem
from bigpca.sources.chunked.slabs import SlabSource
from bigpca.sources.sparse import relayout
from tests.oracle import assert_right, decaying, engine_of, fitted, normal, truth


def choice(shape, chunks, memory, **settings):
    array = zarr.create_array({}, shape=shape, chunks=chunks, dtype="i1")
    return choose(Problem(engine_of(array, memory), Settings(n_components=10, **settings)))


def test_wide_column_chunks_need_no_basis_of_features():
    chosen = choice((30_000, 3_000_000), (30_000, 500), "4GB")
    assert (chosen.solver.name, chosen.cost.scores) == ("randomized", True)


def test_row_chunks_are_not_copied_for_its_sake():
    cost = choice((20_000, 200_000), (100, 200_000), "4GB", svd_solver="randomized").cost
    assert not cost.copies
    assert not cost.scores


@pytest.mark.parametrize("top", [0, 10, 300])
@pytest.mark.parametrize("settings", [{}, {"whiten": True, "standardize": True}, {"center": False}])
def test_its_scores_are_the_projection(iterate_by, top, settings):
    iterate_by("rows")
    x = (decaying(300, 2000) + top * normal(300, 1, 1) * normal(1, 2000, 2) / 45 + 1).astype("f4")
    found = fit(engine_of(x), Settings(n_components=5, svd_solver="randomized", **settings))
    model = found.model
    expected = (x - model.scaling.centre) * model.scaling.factor @ model.components.T
    expected /= np.sqrt(model.variance) if settings.get("whiten") else 1
    spread = np.sqrt((expected**2).mean(axis=0))
    np.testing.assert_allclose(found.scores / spread, expected / spread, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("memory", "once"), [("1GB", True), ("75MB", False)])
def test_slabs_are_kept_if_they_fit(tmp_path, monkeypatch, iterate_by, memory, once, transposed):
    iterate_by("rows")
    x = (decaying(300, 40) @ normal(40, 24_000, 1)).astype("f8")
    shape, chunks = (x.T, (1000, 300)) if transposed else (x, (300, 1000))
    names = ("feature", "sample") if transposed else ("sample", "feature")
    zarr.create_array(tmp_path / "x.zarr", data=shape, chunks=chunks, dimension_names=names)
    bands, read = [], SlabSource.read

    def watched(source, start, stop, ids):
        bands.extend(range(start, stop))
        yield from read(source, start, stop, ids)

    monkeypatch.setattr(SlabSource, "read", watched)
    engine = engine_of(tmp_path / "x.zarr", memory, sample_dims="sample")
    problem = Problem(engine, Settings(n_components=3, svd_solver="randomized"))
    planned = choose(problem).cost.memory
    tracemalloc.start()
    try:
        model = fit(engine, problem.settings).model
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(bands) == len(set(bands)) * (1 if once else engine.passes)
    assert peak < planned
    assert_right(model, truth(x))


def words(n, d, dtype="f4"):
    """Counts in five topics. Most columns are empty, some are crowded, and one is a year."""
    random = np.random.default_rng(0)
    rows = random.integers(n, size=40 * n)
    columns = (random.zipf(1.3, len(rows)) + rows % 5 * 997 * (rows % 3 > 0)) % d
    x = scipy.sparse.coo_array((np.ones(len(rows), dtype), (rows, columns)), (n, d)).tolil()
    x[:, 7] = 2000 + rows[:n, None] % 9
    return x.tocsr()


def test_very_wide_sparse_data_needs_no_basis_of_features():
    x = scipy.sparse.random_array((5000, 2**20), density=1e-4, format="csr", dtype="f4", rng=0)
    chosen = choose(Problem(engine_of(x, "1GB"), Settings(n_components=10)))
    assert (chosen.solver.name, chosen.cost.scores) == ("randomized", True)


@pytest.mark.parametrize("form", ["csr", "csc", "stored"])
@pytest.mark.parametrize("settings", [{}, {"standardize": True}, {"center": False}])
@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_sparse_slabs(tmp_path, monkeypatch, iterate_by, form, settings, dtype):
    iterate_by("rows")
    monkeypatch.setattr(wide, "_SPARSE_SLAB_ENTRIES", (5000, 5000))
    x, turns, write = words(150, 5000, dtype), [], relayout.Slabs.write
    monkeypatch.setattr(relayout.Slabs, "write", lambda *a: turns.append(a[1]) or write(*a))
    data = tmp_path / "x.h5ad" if form == "stored" else x.asformat(form)
    if form == "stored":
        anndata.AnnData(x).write_h5ad(data)
    model = fitted(data, 4, svd_solver="randomized", **settings)
    assert_right(model, truth(x.toarray(), **settings))
    assert turns == [0] * (form == "stored")


def test_sparse_slabs_with_weights_and_a_gap(iterate_by):
    iterate_by("rows")
    x, weights = words(150, 5000), np.arange(150) % 3
    x[4, 7] = np.nan
    data = bigpca.open(x, sample_weight=weights)
    model = fitted(data, 4, svd_solver="randomized", missing="drop")
    assert_right(model, truth(np.repeat(x.toarray(), weights * (np.arange(150) != 4), axis=0)))


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_slabs_stay_within_the_plan(iterate_by, form):
    iterate_by("rows")
    engine = engine_of(words(4000, 300_000).asformat(form))
    problem = Problem(engine, Settings(n_components=4, svd_solver="randomized"))
    planned = choose(problem).cost.memory
    tracemalloc.start()
    try:
        fit(engine, problem.settings)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < planned


def test_weak_components_of_gram_hold_nothing_of_a_huge_mean():
    x = (decaying(300, 4000) + 1e5).astype("f4")
    model = fitted(x, 4, center=False, svd_solver="gram")
    scores, expected = (abs(x @ v.T) for v in (model.components, truth(x, False).vectors[:4]))
    spread = np.sqrt((expected**2).mean(axis=0))
    np.testing.assert_allclose(scores / spread, expected / spread, atol=1e-5)


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize("settings", [{}, {"standardize": True}, {"center": False}])
def test_kept_slabs_with_masks_and_gaps(tmp_path, monkeypatch, iterate_by, missing, settings):
    iterate_by("rows")
    monkeypatch.setattr(wide, "_THIN_SLAB_BYTES", 1)
    x = decaying(60, 20, 1.0) @ normal(20, 900, 1) + 50
    x[:, 100:130] = x[7, 800] = np.nan
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(60, 100))
    model = fitted(tmp_path / "x.zarr", 3, svd_solver="randomized", missing=missing, **settings)
    x[7, 800] = np.nanmean(x[:, 800])
    x = np.delete(x, np.s_[100:130], axis=1)
    assert_right(model, truth(np.delete(x, 7, axis=0) if missing == "drop" else x, **settings))


def test_standardized_bytes(iterate_by):
    iterate_by("rows")
    x = (decaying(700, 10, 1.0) @ normal(10, 1500, 1) * 30 + 128).clip(0, 255).astype("u1")
    model = fitted(x, 3, svd_solver="randomized", standardize=True)
    np.testing.assert_allclose(model.scaling.scale, x.std(axis=0, ddof=1), 1e-7)
    assert_right(model, truth(x, standardize=True))
