"""Each failure gives one message and its exit code, and changes nothing on disk."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import zarr

from bigpca.storage.location import Location
from bigpca.storage.staging import Staging
from tests.jobs.rig import array, expected_scores, fit, matrix, snapshot, stored

RUN = "run x.zarr new/out.zarr -k 2"


def cell(value):
    return lambda: zarr.open_array("x.zarr", mode="r+").__setitem__((117, 5), value)


def replaced(values, **options):
    return lambda: stored("x.zarr", values, overwrite=True, **options)


def model():
    fit("x.zarr", "m.zarr")


def narrower():
    model()
    stored("y.zarr", matrix(d=5))


def from_the_future():
    model()
    metadata = json.loads(Path("m.zarr/zarr.json").read_text())
    metadata["attributes"]["bigpca"]["format_version"] = 99
    Path("m.zarr/zarr.json").write_text(json.dumps(metadata))


def lost_chunk():
    Path("x.zarr/c/2/0").unlink()


def lost_chunk_of_gaps():
    replaced(matrix(200), fill_value=np.nan)()
    lost_chunk()


def nothing():
    pass


CASES = {
    "NaN": (cell(np.nan), RUN, 3, r"row 117, column 5 is NaN.*--missing"),
    "infinity": (cell(-np.inf), f"{RUN} --missing drop", 3, r"row 117, column 5 is .*inf"),
    "corrupt chunk": (lambda: Path("x.zarr/c/1/0").write_bytes(b"junk"), RUN, 3, "c/1/0"),
    "absent chunk": (lost_chunk, RUN, 3, "c/2/0.*--absent-chunks fill"),
    "absent gaps": (lost_chunk_of_gaps, RUN, 3, "row 100|c/2/0"),
    "missing path": (nothing, "run y.zarr out.zarr -k 2", 3, "y.zarr does not exist"),
    "missing file": (nothing, "run y.csv out.zarr -k 2", 3, "y.csv does not exist"),
    "one row": (replaced(matrix(1)), "run x.zarr out.zarr -k 1", 3, "at least 2"),
    "no rows": (replaced(matrix(0)), "run x.zarr out.zarr -k 1", 3, "at least 2"),
    "too many": (nothing, "run x.zarr out.zarr -k 9", 2, "8 or fewer"),
    "complex": (replaced(matrix().astype(complex)), RUN, 3, "Complex"),
    "text": (replaced(np.full((9, 3), "a", np.dtypes.StringDType())), RUN, 3, "text"),
    "other features": (narrower, "transform m.zarr y.zarr s.zarr", 3, "5 features.* has 8"),
    "newer model": (from_the_future, "transform m.zarr x.zarr s.zarr", 3, "Upgrade bigpca"),
    "no model": (nothing, "info x.zarr", 3, "not a bigpca result"),
    "a file as model": (Path("notes").touch, "info notes", 3, "not a bigpca result"),
    "small budget": (nothing, f"{RUN} --memory 50MB", 4, r"needs \d+MB.*50MB"),
    "no convergence": (
        replaced(matrix(300, 100)),
        f"{RUN} --svd-solver gradient --max-iter 1",
        4,
        "residual",
    ),
    "output exists": (model, "run x.zarr m.zarr -k 2", 2, "--overwrite"),
    "output is input": (nothing, "run x.zarr x.zarr -k 2 --overwrite", 2, "is the input"),
    "output holds input": (nothing, "run x.zarr . -k 2 --overwrite", 2, "holds the input"),
    "foreign output": (narrower, "run x.zarr y.zarr -k 2 --overwrite", 2, "not a bigpca result"),
    "no k": (nothing, "run x.zarr out.zarr", 2, "Add -k"),
    "no output": (nothing, "run x.zarr -k 2", 2, "OUTPUT is missing"),
    "wrong k": (nothing, "run x.zarr out.zarr -k many", 2, "n_components.*a count"),
    "wrong flag": (nothing, f"{RUN} --whitten", 2, "--whiten"),
    "wrong memory": (nothing, f"{RUN} --memory lots", 2, "2GB"),
    "unused option": (nothing, f"{RUN} --columns a", 2, "columns does not apply"),
    "two clusters": (nothing, f"{RUN} --workers 2 --scheduler a", 2, "only one"),
    "mle on a model": (model, "cut m.zarr c.zarr -k mle", 2, "needs a fit"),
    "secret": (nothing, f"{RUN} --storage-options hunter2", 2, r"^(?!.*hunter2).*KEY=VALUE"),
}


@pytest.mark.parametrize(("prepare", "command", "code", "message"), CASES.values(), ids=CASES)
def test_bad_input(prepare, command, code, message, bigpca, tmp_path):
    prepare()
    before = snapshot(tmp_path)
    failed = bigpca(f"{command} --json", code=code)
    error = failed.json["error"]
    assert (error["exit_code"], failed.err) == (code, f"Error: {error['message']}\n")
    assert re.search(message, error["message"])
    assert snapshot(tmp_path) == before


def test_absent_chunks_can_be_filled(bigpca, x):
    lost_chunk()
    x[100:150] = 0
    bigpca("run x.zarr out.zarr -k 2 --absent-chunks fill")
    np.testing.assert_allclose(array("out.zarr"), expected_scores(x, 2), atol=1e-8)


def test_a_locked_output_is_worth_retrying(bigpca):
    with Staging(Location.of("out.zarr"), None, True, ()):
        assert bigpca("run x.zarr out.zarr -k 2 --json", code=75).json["error"]["exit_code"] == 75
    bigpca("run x.zarr out.zarr -k 2")
