"""The harness at a tiny scale: it gives errors and rows that are true. No time is checked."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zarr

from benchmarks import check
from benchmarks.cases import GROUPS
from benchmarks.contenders import contender_of
from benchmarks.datasets import stored
from benchmarks.peers import in_ram
from benchmarks.specs import Data, Job
from benchmarks.tables import ratio_table

ROOT = Path(__file__).parents[1]


def benchmarks(folder, *arguments):
    command = [sys.executable, "-m", "benchmarks", "--scale=0.001", "--repeat=1", *arguments]
    subprocess.run([*command, f"--data={folder}", f"--docs={folder}"], cwd=ROOT, check=True)
    return json.loads((folder / "results-0.001.json").read_text())


def job_of(data, path):
    return Job(data, str(path), "", "run", {}, "")


@pytest.mark.filterwarnings("ignore:Writing zarr v2")
@pytest.mark.parametrize(
    "data",
    [
        Data(25_000, (100,), 5, chunks=(7000,)),
        Data(150, (4000,), 5, "genotypes", dtype="int8", chunks=(100, 1000), rank=32),
        Data(300, (200,), 5, "counts", "anndata", density=0.1),
        Data(100, (50, 70), 5, "grid", "xarray", chunks=(30,)),
        Data(300, (20,), 5, format="parquet", chunks=(100,)),
    ],
    ids=lambda data: data.key,
)
def test_the_truth_is_a_float64_svd_of_what_is_stored(data, tmp_path):
    path, truth = stored(data, tmp_path)
    x = in_ram(job_of(data, path))
    x = (x.toarray() if data.kind == "counts" else x).astype("f8")
    singular = np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[: data.k]
    np.testing.assert_allclose(truth, singular**2 / (data.rows - 1), rtol=1e-9)


def test_wrong_eigenvalues_and_lost_scores_are_seen(tmp_path):
    scores = np.random.default_rng(0).standard_normal((1000, 2))
    truth = scores.var(axis=0, ddof=1)
    scores[500:] = 0
    zarr.save_group(tmp_path, scores=scores, explained_variance=truth * [1, 1.01])
    errors = check.error(job_of(Data(1000, (5,), 2), ""), {"output": str(tmp_path)}, truth)
    assert errors == {"error": pytest.approx(0.01), "scores_error": pytest.approx(0.5, abs=0.1)}


def test_ratios_tell_the_fastest_peer_from_the_fastest_right_one():
    rows = {
        "bigpca": {"seconds": 2, "error": 1e-7},
        "floor": {"seconds": 1.6},
        "scikit-learn": {"seconds": 3, "error": 0.4},
        "scanpy": {"seconds": 8, "error": 1e-6},
        "dask-ml": {"failed": "timed out"},
    }
    table = ratio_table(GROUPS["headline"], {"tall": rows})
    assert "| 1.50× scikit-learn | 4.00× scanpy | 1.25 |" in table


def test_cases_have_distinct_names_and_known_contenders():
    cases = [case for group in GROUPS.values() for case in group]
    names = {case.name for case in cases}
    assert len(names - set(GROUPS)) == len(cases)
    assert {case.against for case in cases} <= names | {None}
    assert all(contender_of(name) for case in cases for name in case.contenders)


def test_results_accumulate_and_become_a_report(tmp_path):
    benchmarks(tmp_path, "tall", "--only=bigpca,bigpca-cli,floor,scikit-learn")
    rows = benchmarks(tmp_path, "tall", "--only=incremental", "--timeout=0.01")["tall"]
    for name in ("bigpca", "bigpca-cli"):
        assert max(rows[name]["error"], rows[name]["scores_error"]) < 1e-5
    assert rows["scikit-learn"]["error"] < 1e-2
    assert rows["floor"]["variant"] == "covariance"
    assert "timed out" in rows["incremental"]["failed"]

    page = Path(shutil.copy(ROOT / "docs/benchmarks.md", tmp_path))
    benchmarks(tmp_path, "report")
    assert "**tall** 4,000 × 100" in page.read_text()
    assert "| incremental | failed |" in page.read_text()
    assert "scikit-learn" in (tmp_path / "images/benchmarks.svg").read_text()
