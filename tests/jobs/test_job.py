"""Reruns, crashes and changing inputs."""

import os
import shutil
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bigpca import jobs
from bigpca.errors import BigPCAError, DataError, RetryableError, UsageError
from bigpca.jobs import readings
from bigpca.storage import failures
from bigpca.storage.fingerprint import Watch
from bigpca.storage.location import Location
from tests.jobs.rig import (
    ROWS,
    At,
    apply,
    array,
    expected_scores,
    fit,
    interrupt,
    matrix,
    run,
    run_until_killed,
    snapshot,
    stored,
)
from tests.storage.jobs import before_step, exit_code, no_space


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("again", [{}, {"overwrite": True}, {"memory": "1GB"}])
def test_a_finished_job_reads_and_writes_nothing(again, data, tmp_path, out, read):
    first = run(data, out)
    read.clear()
    before, second = snapshot(tmp_path), run(data, out, **again)
    assert (read, snapshot(tmp_path)) == ([], before)
    assert second.summary["unchanged"]
    assert second.summary["explained_variance"] == first.summary["explained_variance"]
    np.testing.assert_array_equal(second.model.components, first.model.components)


@pytest.mark.parametrize("name", ["t.csv", "*.csv"])
def test_a_finished_job_does_not_parse_its_csv(name, x, tmp_path, out, monkeypatch):
    pd.DataFrame(x).add_prefix("f").to_csv(tmp_path / "t.csv", index=False)
    run(tmp_path / name, out)
    monkeypatch.delattr(readings, "open_source")
    assert run(tmp_path / name, out).summary["unchanged"]


@pytest.mark.parametrize(
    "change", [{"k": 2}, {"whiten": True}, {"diagnostics": True}, {"absent_chunks": "fill"}]
)
def test_other_settings_are_another_job(change, data, out):
    run(data, out)
    with pytest.raises(UsageError, match="--overwrite"):
        run(data, out, **change)


def test_an_input_rewritten_in_place_is_never_unchanged(data, x, out):
    run(data, out)
    chunk = data / "c/3/0"
    was = chunk.stat()
    chunk.write_bytes((data / "c/4/0").read_bytes())
    os.utime(chunk, ns=(was.st_atime_ns, was.st_mtime_ns))
    x[150:200] = x[200:250]
    run(data, out, overwrite=True)
    np.testing.assert_allclose(array(out), expected_scores(x, 3), atol=1e-8)


def test_a_selection_from_a_file_is_never_unchanged(x, tmp_path, out):
    xr.DataArray(x, dims=("t", "f"), name="v").to_netcdf(tmp_path / "x.nc", engine="h5netcdf")
    with xr.open_dataarray(tmp_path / "x.nc") as values:
        run(values[:600], out)
        run(values[600:], out, overwrite=True)
    np.testing.assert_allclose(array(out), expected_scores(x[600:], 3), atol=1e-8)


def test_overwrite_repairs_a_damaged_model(data, out):
    run(data, out)
    shutil.rmtree(out / "components/c")
    assert not run(data, out, overwrite=True).summary["unchanged"]


def test_an_input_that_changes_during_the_run_is_an_error(data, tmp_path, out):
    def rewrite():
        shutil.copy(data / "c/1/0", data / "c/0/0")

    with pytest.raises(DataError, match="c/0/0 changed while"):
        run(data, out, progress=At("Projecting", rewrite))
    assert names(tmp_path) == ["x.zarr"]


def test_work_does_not_wait_for_a_long_listing(data, x, out, monkeypatch):
    listed, digest = threading.Event(), Watch.digest
    monkeypatch.setattr(Watch, "digest", lambda watch: listed.wait(20) and digest(watch))
    run(data, out, progress=At("Projecting", listed.set))
    assert run(data, out).summary["unchanged"]


@pytest.mark.parametrize(
    ("stage", "most_rows"),
    [
        ("Covariance", 1.5 * ROWS),
        ("Projecting", 0.5 * ROWS),
        ("model", 0),
        ("seal", 0),
        ("switch", 0),
    ],
)
def test_a_killed_run_goes_on_to_the_same_bits(stage, most_rows, data, tmp_path, out, read):
    run(data, whole := tmp_path / "whole.zarr")
    run(data, out, 1)
    old = array(out)
    assert exit_code(run_until_killed, data, out, stage) == -signal.SIGKILL
    if stage == "switch":
        assert not out.exists()
    else:
        np.testing.assert_array_equal(array(out), old)
    read.clear()
    summary = run(data, out, overwrite=True).summary
    assert summary["unchanged" if stage == "switch" else "resumed"]
    assert sum(read) <= most_rows
    xr.testing.assert_equal(xr.open_zarr(out), xr.open_zarr(whole))
    assert names(tmp_path) == ["out.zarr", "whole.zarr", "x.zarr"]


@pytest.mark.parametrize("solver", ["randomized", "gradient", "full"])
def test_every_solver_resumes(solver, tmp_path, out, read):
    stored(data := tmp_path / "x.zarr", matrix(d=60))
    run(data, whole := tmp_path / "whole.zarr", svd_solver=solver)
    with pytest.raises(KeyboardInterrupt):
        run(data, out, svd_solver=solver, progress=At("Projecting", interrupt))
    read.clear()
    run(data, out, svd_solver=solver)
    assert sum(read) < ROWS
    np.testing.assert_array_equal(array(out), array(whole))


@pytest.mark.parametrize("change", ["values", "rows", "settings"])
def test_a_checkpoint_of_another_job_is_never_used(change, data, x, out, read):
    with pytest.raises(KeyboardInterrupt):
        run(data, out, progress=At("Projecting", interrupt))
    k = 2 if change == "settings" else 3
    if change != "settings":
        stored(data, x := matrix(ROWS if change == "values" else 300, seed=1), overwrite=True)
    read.clear()
    assert not run(data, out, k).summary["resumed"]
    assert sum(read) == 2 * len(x)
    np.testing.assert_allclose(array(out), expected_scores(x, k), atol=1e-8)


def test_a_damaged_checkpoint_is_passed_over(data, x, tmp_path, out, read):
    with pytest.raises(KeyboardInterrupt):
        run(data, out, progress=At("Projecting", interrupt))
    pages = list(tmp_path.rglob("*.npz"))
    assert len(pages) == 2
    for page in pages:
        page.write_bytes(page.read_bytes()[:-40])
    assert not run(data, out).summary["resumed"]
    np.testing.assert_allclose(array(out), expected_scores(x, 3), atol=1e-8)


def test_a_full_disk_at_any_stage_leaves_the_old_result_or_the_new(tmp_path, out, read):
    stored(data := tmp_path / "x.zarr", matrix(100))
    model = fit(data, tmp_path / "first.zarr", 1).model
    shutil.rmtree(tmp_path / "first.zarr")
    with pytest.MonkeyPatch.context() as patch:
        counter = before_step(-1, no_space, patch.setattr)
        run(data, out)
    new, failed = array(out), 0
    for step in range(0, next(counter), 11):
        jobs.save(model, out, overwrite=True)
        assert names(tmp_path) == ["out.zarr", "x.zarr"]
        before = snapshot(out)
        try:
            with pytest.MonkeyPatch.context() as patch:
                before_step(step, no_space, patch.setattr)
                run(data, out, overwrite=True)
        except BigPCAError as error:
            failed += "no room left" in str(error)
        assert snapshot(out) == before or np.array_equal(array(out), new)
    assert failed > 10


def test_a_second_run_on_one_output_is_turned_away(data, x, out):
    def rival():
        with pytest.raises(RetryableError):
            jobs.save(model, out, overwrite=True)

    model = fit(data, out).model
    run(data, out, overwrite=True, progress=At("Projecting", rival))
    np.testing.assert_allclose(array(out), expected_scores(x, 3), atol=1e-8)


def test_input_model_and_output_anywhere(place, x, tmp_path):
    store = stored(data := place / "x.zarr", x[:1000], (250, 8))
    storage = {"storage_options": {**place.options, "secret": "test-secret", "key": "test"}}
    run(data.url, (out := place / "out.zarr").url, **storage)
    assert run(data.url, out.url, **storage).summary["unchanged"]
    assert b"test-secret" not in (out / "zarr.json").read()
    np.testing.assert_allclose(array(out), expected_scores(x[:1000], 3), atol=1e-8)
    store.append(x[1000:])
    apply(jobs.update, out.url, data.url, (new := place / "new.zarr").url, **storage)
    for _ in range(2):
        apply(jobs.transform, new.url, data.url, (table := place / "s.parquet").url, **storage)
    with table.open() as file:
        np.testing.assert_allclose(pd.read_parquet(file), expected_scores(x, 3), atol=1e-8)
    assert place.names() == ["new.zarr", "out.zarr", "s.parquet", "x.zarr"]


def test_an_outage_keeps_the_progress_on_s3(s3, proxy, data, x, read, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_SECONDS", 0)
    storage = {"storage_options": dict(proxy.to(s3).options)}
    proxy.fault = lambda method, path: 503 if method == "PUT" and "/scores/c/" in path else None
    with pytest.raises(RetryableError):
        run(data, (out := s3 / "out.zarr").url, **storage)
    proxy.fault = lambda method, path: None
    read.clear()
    assert run(Location.of(data), out.url, **storage).summary["resumed"]
    assert sum(read) == ROWS
    np.testing.assert_allclose(array(out), expected_scores(x, 3), atol=1e-8)
