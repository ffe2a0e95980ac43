import json
import re

import numpy as np
import pandas as pd
import pytest

from bigpca import jobs
from bigpca.cli.commands import group
from bigpca.cli.flags import FIELDS
from tests.jobs.rig import array, expected_scores, stored
from tests.oracle import truth


def test_run_prints_a_summary_and_nothing_else(bigpca, x):
    done = bigpca("run x.zarr out.zarr -k 3 --diagnostics")
    assert not done.err
    variances = [float(value) for value in re.findall(r"pca\d +(\S+)", done.out)]
    np.testing.assert_allclose(variances, truth(x).values[:3], rtol=1e-5)
    for fact in (
        "200 rows",
        "covariance_eigh",
        "error",
        "2 passes",
        "peak memory",
        "over the limit",
    ):
        assert fact in done.out
    again = bigpca("run x.zarr out.zarr -k 3 --diagnostics")
    assert "pca2" in again.out
    assert "up to date" in again.err
    quiet = bigpca("run x.zarr out.zarr -k 3 --diagnostics --quiet")
    assert quiet.out == quiet.err == ""


@pytest.mark.parametrize("form", ["", "--json"])
def test_every_command(form, bigpca, x):
    stored("a.zarr", x[:120])
    stored("b.zarr", x[120:])
    commands = [
        "plan x.zarr -k 0.9",
        "run a.zarr ma.zarr -k 8",
        "fit b.zarr mb.zarr -k 8 --align-to ma.zarr",
        "merge ma.zarr mb.zarr --output merged.zarr",
        "update ma.zarr x.zarr updated.zarr",
        "cut updated.zarr small.zarr -k 2",
        "convert x.zarr copy.zarr",
        "transform small.zarr copy.zarr small.parquet --diagnostics",
        "transform merged.zarr x.zarr scores.zarr",
        "inverse merged.zarr scores.zarr back.zarr",
        "report small.zarr page.html",
        *(f"info {name}" for name in ("mb.zarr", "merged.zarr", "small.parquet", "back.zarr")),
    ]
    assert {command.split()[0] for command in commands} == set(group.commands)
    for command in commands:
        done = bigpca(f"{command} {form}")
        assert done.json["command"] if form else "Input" in done.out or "Report" in done.out
    np.testing.assert_allclose(array("back.zarr", "reconstruction"), x)
    found = pd.read_parquet("small.parquet")[["pca0", "pca1"]]
    np.testing.assert_allclose(found, expected_scores(x, 2), atol=1e-8)


def test_every_setting_is_a_flag_of_run(bigpca):
    usage = bigpca("run --help").out
    assert [name for name in FIELDS if f"--{name.replace('_', '-')}" not in usage] == []


def test_flags_reach_the_job_with_their_types(bigpca, monkeypatch):
    seen = []
    monkeypatch.setattr(jobs, "run", lambda *a, **_: seen.extend(a) or jobs.Outcome(None, {}))
    bigpca(
        "run in out --json -k 0.5 --no-center --tol 1e-3 --memory 2GB --workers 2 --columns a,b",
        *("--columns", '"c,d"', "--storage-options", "key=007", "--storage-options", "anon=true"),
        *("--storage-options", '{"client_kwargs": {"verify": false}}'),
    )
    settings, reading, options = seen[2:]
    assert (settings.n_components, settings.center, settings.tol) == (0.5, False, 1e-3)
    assert (settings.memory, options.workers, reading.columns) == ("2GB", 2, ("a", "b", "c,d"))
    assert reading.storage_options == {
        "key": "007",
        "anon": True,
        "client_kwargs": {"verify": False},
    }


def test_plan_shows_every_solver_and_the_reason(bigpca):
    text, plan = bigpca("plan x.zarr -k mle").out, bigpca("plan x.zarr -k mle --json").json
    assert plan["reason"] in text
    assert all(candidate["solver"] in text for candidate in plan["candidates"])
    refused = {c["solver"] for c in plan["candidates"] if c["refusal"]}
    assert refused == {"randomized", "gradient"}


def test_log_lines_are_json_when_asked(bigpca, x):
    pd.DataFrame(x).add_prefix("f").assign(name="n").to_csv("t.csv", index=False)
    done = bigpca("run t.csv out.zarr -k 2 --log-format=json --json")
    lines = [json.loads(line) for line in done.err.splitlines()]
    assert "carried as ids" in lines[0]["message"]
    assert [line["done"] for line in lines[1:]] == [200, 200]
    assert done.json["ids"] == ["name"]
    failed = bigpca("run --log-format json --no-such-flag", code=2)
    assert json.loads(failed.err)["level"] == "error"
    plain = bigpca("fit x.zarr m.zarr -k 2 --log-format plain").err
    assert re.match(r"\d{4}-\S+ INFO Pass 1, Covariance: 200 of 200", plain)


def test_names_from_the_data_stay_text(bigpca, x, monkeypatch):
    name = "[bold]:smile:\x1b]0;title\x07\n[/red]"
    pd.DataFrame(x).add_prefix("f").assign(**{name: "n"}).to_parquet("t.parquet")
    done = bigpca("run t.parquet -k 2", "[red]\x1b[2J.zarr")
    assert r"[bold]:smile:\x1b]0;title\x07\n[/red]" in done.out
    failed = bigpca("info", "\x1b[2J\n", code=3)
    assert "\x1b" not in done.out + done.err + failed.err
    assert failed.err.count("\n") == 1


def test_a_long_table_is_cut_short_but_not_by_info(bigpca):
    stored("wide.zarr", np.random.default_rng(0).normal(size=(60, 40)))
    short = bigpca("fit wide.zarr m.zarr -k 40").out
    assert "pca39" in short
    assert "pca30" not in short
    assert "pca30" in bigpca("info m.zarr").out


def test_a_bug_is_reported_with_its_traceback(bigpca, monkeypatch):
    monkeypatch.setattr(jobs, "info", lambda *_: 1 / 0)
    failed = bigpca("info x.zarr --json", code=1)
    assert "Traceback" in failed.err
    assert "ZeroDivisionError" in failed.json["error"]["message"]
