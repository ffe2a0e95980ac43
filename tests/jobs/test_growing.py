import dask.array as da
import numpy as np
import pandas as pd
import pytest

from bigpca import jobs
from bigpca.errors import DataError, UsageError
from bigpca.settings import Options
from tests.jobs.rig import CHUNK_ROWS, apply, fit, matrix, run, snapshot, stored
from tests.oracle import assert_right, truth


def test_updates_read_only_the_new_rows_and_equal_one_fit(x, tmp_path, out, read):
    store = stored(data := tmp_path / "x.zarr", x[:1010])
    fit(data, out)
    for start, stop in ((1010, 1011), (1011, 1011), (1011, 1200)):
        store.append(x[start:stop])
        read.clear()
        outcome = apply(jobs.update, out, data, out, overwrite=True)
        assert outcome.summary["new_rows"] == stop - start
        assert sum(read) <= stop - start + 2 * CHUNK_ROWS
        assert_right(outcome.model, truth(x[:stop]), 1e-9)


def test_update_reads_a_dask_array_of_unknown_size(x, tmp_path, out):
    model = fit(x[:700], tmp_path / "model.zarr").model
    lazy = da.from_array(x, chunks=(200, -1))
    assert_right(apply(jobs.update, model, lazy[lazy[:, 0] < 99], out).model, truth(x), 1e-9)


@pytest.mark.parametrize(
    ("other", "message"),
    [(matrix()[:500], "it has 500 rows"), (matrix(1500, seed=1), "row 1,199 is not the last")],
)
def test_update_refuses_an_input_that_did_not_just_grow(other, message, data, tmp_path, out):
    fit(data, model := tmp_path / "model.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(DataError, match=message):
        apply(jobs.update, model, other, out)
    assert snapshot(tmp_path) == before


def test_update_keeps_the_weights(x, tmp_path, out):
    weights = np.arange(len(x)) % 3 + 1
    table = pd.DataFrame(x).add_prefix("f").assign(w=weights)
    fit(table[:900], model := tmp_path / "model.zarr", sample_weight="w")
    with pytest.raises(UsageError, match="no column 'w'"):
        apply(jobs.update, model, table.drop(columns="w"), out)
    with pytest.raises(DataError, match="fitted with weights"):
        apply(jobs.update, model, x, out)
    assert_right(apply(jobs.update, model, table, out).model, truth(x.repeat(weights, 0)), 1e-9)


def test_update_needs_moments_and_spares_scores(data, tmp_path, out):
    fit(data, model := tmp_path / "model.zarr", svd_solver="randomized")
    with pytest.raises(UsageError, match="no moments"):
        apply(jobs.update, model, data, out)
    run(data, out)
    with pytest.raises(UsageError, match="is the input"):
        apply(jobs.update, out, data, out, overwrite=True)


def test_merged_parts_equal_one_fit_and_can_grow(x, tmp_path, out):
    models = [tmp_path / f"{i}.zarr" for i in range(3)]
    for model, rows in zip(models, np.split(x[:1000], [10, 600]), strict=True):
        fit(rows, model)
    merged = jobs.merge(models, out, Options(), n_components=5).model
    assert merged.k == 5
    assert_right(merged, truth(x[:1000]), 1e-9)
    assert jobs.merge(models, out, Options(), n_components=5).summary["unchanged"]
    assert_right(apply(jobs.update, out, x, tmp_path / "all.zarr").model, truth(x), 1e-9)


def test_merge_refuses_repeats_and_other_settings(x, tmp_path, out):
    fit(x, first := tmp_path / "a.zarr")
    fit(x, second := tmp_path / "b.zarr", standardize=True)
    with pytest.raises(UsageError, match="named twice"):
        jobs.merge([first, first], out, Options())
    with pytest.raises(UsageError, match="standardize=True"):
        jobs.merge([first, second], out, Options())
