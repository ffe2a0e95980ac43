import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from bigpca.cli.config import read_config
from tests.jobs.rig import array, expected_scores, fit, matrix, stored
from tests.oracle import truth

CONFIGS = Path(__file__).parents[2] / "configs"
JOB = 'input = "../x.zarr"\noutput = "out.zarr"\nn_components = 2\n'


def job(text):
    Path("jobs").mkdir(exist_ok=True)
    Path("jobs/job.toml").write_text(text)
    return "--config jobs/job.toml"


def test_flags_override_the_file_and_paths_are_relative_to_it(bigpca, x):
    config = job(JOB + "whiten = true")
    bigpca(f"run {config} -k 3 --no-whiten")
    np.testing.assert_allclose(array("jobs/out.zarr"), expected_scores(x, 3), atol=1e-8)
    config = job(JOB.replace("out.zarr", "${UNSET}/out.zarr"))
    assert bigpca(f"run x.zarr here.zarr {config} --json").json["n_components"] == 2
    assert Path("here.zarr").exists()


def test_variables_and_dates_are_filled_once(x, monkeypatch):
    monkeypatch.setenv("ROOT", "/data/${HOME}/{date}")
    job(
        'input = "$ROOT/{date:%Y/%m}/{date}$$.zarr"\nmemory = "${UNSET:-1GB}"\n'
        'columns = ["${x}"]\n[storage_options]\nsecret = "a$b{date}"\nkey = "${ROOT}"'
    )
    assert read_config("jobs/job.toml", date(2027, 1, 31), ()) == {
        "input": "/data/${HOME}/{date}/2027/01/2027-01-31$.zarr",
        "memory": "1GB",
        "columns": ["${x}"],
        "storage_options": {"secret": "a$b{date}", "key": "/data/${HOME}/{date}"},
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("standardise = true", "'standardise'. The nearest is 'standardize'"),
        ("k = 2", "'n_components'"),
        ('whiten = "yes"', "whiten is not valid: Expected `bool`, got `str`"),
        ('svd_solver = "fast"', "Choose from auto"),
        ("report = 3", "report is not valid"),
        ('report = "${EMPTY}/a"', "needs the environment variable EMPTY"),
        ('model = "m.zarr"', "model does not apply"),
        ("whiten = yes", "not valid TOML"),
    ],
)
def test_a_wrong_line_is_refused_by_name(line, message, bigpca, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    assert message in bigpca(f"run {job(JOB + line)}", code=2).err


def test_laptop_job(bigpca, x):
    shutil.copy(CONFIGS / "laptop.toml", ".")
    shutil.move("x.zarr", "data.zarr")
    assert bigpca("plan --config laptop.toml --json").json["budget"] == 10**9
    summary = bigpca("run --config laptop.toml --json").json
    assert sum(summary["explained_variance_ratio"]) > 0.9
    assert "<html" in Path("pca.html").read_text()
    assert bigpca("run --config laptop.toml --json").json["unchanged"]


def test_cluster_job(bigpca, tmp_path, monkeypatch):
    from distributed import LocalCluster

    stored("embeddings.zarr", x := matrix(d=20))
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=1, **local) as cluster:
        monkeypatch.setenv("DASK_SCHEDULER", cluster.scheduler_address)
        monkeypatch.setenv("DATA", str(tmp_path))
        bigpca("run --config", CONFIGS / "cluster.toml")
        assert cluster.scheduler.n_tasks > 0
    np.testing.assert_allclose(array("embeddings-pca.zarr"), expected_scores(x, 16), atol=1e-8)


def test_nightly_s3_job(bigpca, s3, monkeypatch):
    monkeypatch.setenv("BUCKET", s3.path)
    monkeypatch.setenv("S3_ENDPOINT", s3.options["endpoint_url"])
    fit(matrix(d=10), s3 / "pca/reference.zarr", 8, standardize=True)
    x = matrix(300, 10, seed=1)
    x[0, 0] = np.nan
    stored(s3 / "readings/2027/01/31.zarr", x)
    summary = bigpca("run --date 2027-01-31 --json --config", CONFIGS / "nightly-s3.toml").json
    assert (summary["dropped"], len(summary["drift"]["angles"])) == (1, 8)
    variance = array(s3 / "pca/2027-01-31.zarr", "explained_variance")
    np.testing.assert_allclose(variance, truth(x[1:], standardize=True).values[:8])


def test_a_variable_can_give_a_number(bigpca, monkeypatch):
    monkeypatch.setenv("MEMORY", "2GB")
    Path("job.toml").write_text('n_components = "${K:-2}"\nmemory = "${MEMORY}"\n')
    assert bigpca("run x.zarr out.zarr --config job.toml --json").json["n_components"] == 2
