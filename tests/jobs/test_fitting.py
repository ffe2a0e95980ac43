import gc
import json
import re
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.linalg import subspace_angles

import bigpca
from bigpca import jobs
from bigpca.errors import BudgetError, DataError, UsageError
from bigpca.output.model_file import read_model
from bigpca.storage.location import Location
from tests.jobs.rig import array, expected_scores, fit, matrix, parts, run, snapshot, stored
from tests.oracle import assert_right, decaying, truth
from tests.sources.catalog import CASES


@pytest.mark.parametrize("name", CASES)
def test_every_input_gives_the_scores_of_an_svd(name, tmp_path, out):
    x = np.round(matrix(240, 12) * 16) / 16
    (folder := tmp_path / "input").mkdir()
    data, reading = CASES[name](x, folder)
    outcome = run(data, out, **reading)
    assert_right(outcome.model, truth(x))
    np.testing.assert_allclose(xr.open_zarr(out).scores, expected_scores(x, 3), atol=1e-4)
    assert json.loads(json.dumps(outcome.summary))["rows"] == 240
    assert sorted(path.name for path in tmp_path.iterdir()) == ["input", "out.zarr"]


@pytest.mark.parametrize(("solver", "passes"), [("covariance_eigh", 2), ("gram", 2), ("full", 2)])
def test_a_direct_solver_reads_twice(solver, passes, data, x, out):
    summary = run(data, out, svd_solver=solver).summary
    assert (summary["solver"], summary["passes"]) == (solver, passes)
    np.testing.assert_allclose(array(out), expected_scores(x, 3), atol=1e-8)


def test_fit_writes_the_model_alone_in_one_pass(data, x, out):
    assert fit(data, out).summary["passes"] == 1
    assert "scores" not in xr.open_zarr(out)
    assert_right(read_model(Location.of(out)), truth(x), 1e-9)


def test_the_summary_counts_gaps_and_outliers(x, out):
    x[[5, 9], 2], x[7] = np.nan, 50
    summary = run(x, out, missing="drop", diagnostics=True).summary
    assert summary["dropped"] == 2
    for name in ("hotelling_t2", "reconstruction_error"):
        over = int((array(out, name) > summary["outliers"][name]["limit"]).sum())
        assert summary["outliers"][name]["share"] == over / (len(x) - 2)
    assert summary["outliers"]["hotelling_t2"]["rows"] >= 1
    assert run(x, out, missing="mean", overwrite=True).summary["filled"] == 2


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram"])
def test_align_to_flips_components_and_scores(solver, data, x, tmp_path, out):
    old = fit(matrix(seed=1), tmp_path / "first.zarr").model
    usual = fit(data, tmp_path / "usual.zarr").model
    jobs.save(old.flipped(signs := np.array([1.0, -1, -1])), tmp_path / "old.zarr")
    drift = run(data, out, align_to=tmp_path / "old.zarr", svd_solver=solver).summary["drift"]
    np.testing.assert_allclose(array(out), expected_scores(x, 3) * signs, atol=1e-8)
    np.testing.assert_allclose(array(out, "components"), usual.components * signs[:, None], 1e-6)
    assert drift["flipped"] == [1, 2]
    angles = np.degrees(subspace_angles(old.components.T, usual.components.T))
    np.testing.assert_allclose(drift["principal_angles"], np.sort(angles), atol=1e-5)
    cosines = (old.components * usual.components).sum(axis=1)
    np.testing.assert_allclose(drift["angles"], np.degrees(np.arccos(cosines)), atol=1e-5)
    np.testing.assert_allclose(drift["variance_shift"], usual.variance / old.variance - 1)


def test_a_job_can_follow_its_own_last_result(data, x, out):
    nightly = {"align_to": out, "overwrite": True}
    assert "drift" not in run(data, out, **nightly).summary
    assert run(data, out, **nightly).summary["unchanged"]
    stored(data, 2 * x, overwrite=True)
    np.testing.assert_allclose(run(data, out, **nightly).summary["drift"]["variance_shift"], 3)


def test_a_reference_of_other_features_is_refused_before_the_work(data, tmp_path, out, read):
    fit(matrix(d=5), tmp_path / "old.zarr")
    read.clear()
    with pytest.raises(DataError, match=r"does not match .*old.zarr"):
        run(data, out, align_to=tmp_path / "old.zarr")
    assert not read


@pytest.mark.parametrize(
    ("shape", "k", "more"),
    [
        ((3000, 300), 250, {"diagnostics": True}),
        ((3000, 300), 5, {"svd_solver": "randomized"}),
        ((60, 20000), 10, {}),
    ],
)
def test_the_size_in_a_refusal_is_enough(shape, k, more, tmp_path, out):
    stored(data := tmp_path / "x.zarr", decaying(*shape, power=1).astype("f4"), (500, 4000))
    before = snapshot(tmp_path)
    with pytest.raises(BudgetError) as refusal:
        run(data, out, k, memory="1MB", **more)
    assert snapshot(tmp_path) == before
    size = re.search(r"needs (\S+) of memory", str(refusal.value))[1]
    assert run(data, out, k, memory=size, **more).model.k == k


def test_a_projection_that_does_not_fit_is_refused_before_the_fit(tmp_path, out, read):
    stored(data := tmp_path / "x.zarr", matrix(40_000, 16), (40_000, 16))
    with pytest.raises(BudgetError) as refusal:
        fit(data, out, 16, memory="1MB")
    fit(data, tmp_path / "model.zarr", 16, memory=refusal.value.needed)
    read.clear()
    with pytest.raises(BudgetError):
        run(data, out, 16, memory=refusal.value.needed, diagnostics=True)
    assert not read


def test_plan_reads_nothing_and_foretells_the_run(data, out):
    chunks = {path: path.read_bytes() for path in data.glob("c/*/*")}
    for path in chunks:
        path.write_bytes(b"unreadable")
    plan = jobs.plan(data, *parts(n_components=3)).summary
    for path, content in chunks.items():
        path.write_bytes(content)
    done = run(data, out).summary
    assert (plan["solver"], plan["passes"]) == (done["solver"], done["passes"])
    assert len({candidate["solver"] for candidate in plan["candidates"]}) == 5


def test_an_option_of_another_command_is_refused(data, out):
    with pytest.raises(UsageError, match="diagnostics does not apply to fit"):
        fit(data, out, diagnostics=True)


@pytest.fixture
def table(x):
    frame = pd.DataFrame(x[:, :4], columns=list("abcd"))
    times = pd.date_range("2024-01-01", periods=len(x), freq="h")
    return frame.assign(**{"mean": [f"r{i}" for i in range(len(x))], "seen at/UTC": times})


def test_parquet_has_the_ids_scores_and_diagnostics(table, x, tmp_path, out):
    table.to_parquet(data := tmp_path / "in.parquet")
    first = run(data, file := tmp_path / "s.parquet", 2, diagnostics=True)
    run(data, out, 2, diagnostics=True)
    found, ids = pd.read_parquet(file), ["mean", "seen at/UTC"]
    assert list(found) == [*ids, "pca0", "pca1", "hotelling_t2", "reconstruction_error"]
    assert all(found[name].tolist() == table[name].tolist() for name in ids)
    np.testing.assert_allclose(found[["pca0", "pca1"]], expected_scores(x[:, :4], 2), atol=1e-8)
    np.testing.assert_array_equal(found.hotelling_t2, array(out, "hotelling_t2"))
    np.testing.assert_array_equal(
        array(tmp_path / "s.model.zarr", "components"), first.model.components
    )

    again = run(data, file, 2, diagnostics=True)
    assert again.summary["unchanged"]
    np.testing.assert_array_equal(again.model.components, first.model.components)
    with pytest.raises(UsageError, match="--overwrite"):
        run(data, file, 3)
    run(data, file, 3, overwrite=True)
    assert list(pd.read_parquet(file))[-1] == "pca2"
    assert jobs.info(file).summary["n_components"] == 3


def test_a_run_that_died_between_model_and_parquet_needs_no_overwrite(data, tmp_path):
    run(data, file := tmp_path / "s.parquet")
    file.unlink()
    assert not run(data, file).summary["unchanged"]
    assert len(pd.read_parquet(file).columns) == 3


def test_parquet_refusals_come_before_the_work(table, tmp_path, read):
    table.to_parquet(theirs := tmp_path / "theirs.parquet")
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match="not a bigpca result"):
        run(table, theirs, overwrite=True)
    with pytest.raises(DataError, match="'pca1' has the name of a column of scores"):
        run(table.assign(pca1="text"), tmp_path / "s.parquet")
    with pytest.raises(UsageError, match="only the scores"):
        fit(table, tmp_path / "s.parquet")
    assert (read, snapshot(tmp_path)) == ([], before)


def test_the_report_is_drawn_once_and_needs_no_second_fit(table, tmp_path, out, read):
    table.assign(kind=list("xy") * 600).to_parquet(data := tmp_path / "in.parquet")
    run(data, out, 2)
    read.clear()
    page = tmp_path / "page.html"
    assert run(data, out, 2, report=page, color_by="kind").summary["report"] == str(page)
    drawn = page.stat().st_mtime_ns
    assert run(data, out, 2, report=page, color_by="kind").summary["unchanged"]
    assert (read, page.stat().st_mtime_ns) == ([], drawn)
    assert "in.parquet" in page.read_text()
    with pytest.raises(UsageError, match="--overwrite"):
        jobs.report(out, page)


def test_a_report_that_cannot_be_made_stops_the_run_first(table, tmp_path, out, read, monkeypatch):
    (theirs := tmp_path / "theirs.html").write_text("<html>")
    before, page = snapshot(tmp_path), tmp_path / "page.html"
    for options, message in [
        ({"report": theirs, "overwrite": True}, "not a bigpca result"),
        ({"report": page, "color_by": "a"}, "Choose from 'mean'"),
        ({"report": out / "page.html"}, "would lie in"),
    ]:
        with pytest.raises(UsageError, match=message):
            run(table, out, **options)
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(UsageError, match=r"jinja2.*\[report\]"):
        run(table, out, report=page)
    assert (read, snapshot(tmp_path)) == ([], before)


@pytest.mark.parametrize("side", ["features", "rows"])
@pytest.mark.parametrize("front", ["run", "fit"])
def test_kept_data_is_given_back_without_a_collection(tmp_path, out, iterate_by, side, front):
    iterate_by(side)
    x = decaying(2000, 4000).astype("f4")
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(500, 500))
    pca = bigpca.PCA(3, svd_solver="randomized")
    gc.disable()
    tracemalloc.start()
    try:
        if front == "run":
            run(tmp_path / "x.zarr", out, svd_solver="randomized")
        else:
            pca.fit(tmp_path / "x.zarr")
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < x.nbytes / 2 < x.nbytes < peak
