import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from bigpca import jobs
from bigpca.errors import BigPCAError, DataError, UsageError
from bigpca.settings import Options
from tests.jobs.rig import apply, array, expected_scores, fit, parts, run


def test_transform_gives_the_bits_of_run(data, tmp_path, out):
    model = run(data, out, whiten=True).model
    for i, given in enumerate((out, model)):
        apply(jobs.transform, given, data, again := tmp_path / f"{i}.zarr")
        np.testing.assert_array_equal(array(again), array(out))
    assert apply(jobs.transform, out, data, tmp_path / "0.zarr").summary["unchanged"]


def test_another_model_is_another_job(data, tmp_path, out):
    fit(data, model := tmp_path / "model.zarr")
    apply(jobs.transform, model, data, out)
    fit(data, model, overwrite=True, standardize=True)
    assert not apply(jobs.transform, model, data, out, overwrite=True).summary["unchanged"]


def test_transform_can_cut_the_model_and_treat_gaps_anew(data, x, tmp_path, out):
    fit(data, model := tmp_path / "model.zarr")
    expected, x[4, 1] = expected_scores(x, 2), np.nan
    expected[4] = np.nan
    more = {"missing": "drop", "n_components": 2}
    assert apply(jobs.transform, model, x, out, more).summary["dropped"] == 1
    np.testing.assert_allclose(array(out), expected, atol=1e-8)
    with pytest.raises(UsageError, match="is the input"):
        apply(jobs.transform, model, data, model, overwrite=True)


def test_later_tables_are_read_as_the_fitted_one_was(x, tmp_path, out):
    table = pd.DataFrame(x[:, :3], columns=["a", "b", "c"]).assign(year=2024, w=2.0, note="n")
    table.to_csv(data := tmp_path / "t.csv", index=False)
    roles = {"id_columns": "year", "sample_weight": "w", "exclude": "note"}
    run(data, out, 2, **roles)
    later = {
        "same": (data, ["year"]),
        "shuffled": (table[["year", "c", "w", "a", "b"]].assign(w=np.nan), ["year"]),
        "bare": (table[["a", "b", "c"]], []),
        "array": (x[:, :3], []),
    }
    for name, (rows, ids) in later.items():
        assert apply(jobs.transform, out, rows, tmp_path / name).summary["ids"] == ids
        np.testing.assert_allclose(array(tmp_path / name), array(out), atol=1e-8)
    asked = apply(jobs.transform, out, table, tmp_path / "asked", id_columns="note")
    assert asked.summary["ids"] == ["note"]


def test_the_fitted_layer_is_read_or_missed(x, tmp_path, out):
    run(cells := anndata.AnnData(x**2, layers={"log": x}), out, layer="log")
    apply(jobs.transform, out, cells, again := tmp_path / "again.zarr")
    np.testing.assert_allclose(array(again), expected_scores(x, 3), atol=1e-8)
    with pytest.raises(BigPCAError, match="log"):
        apply(jobs.transform, out, anndata.AnnData(x**2), tmp_path / "wrong.zarr")


@pytest.mark.parametrize("name", ["scores.zarr", "scores.parquet"])
def test_inverse_gives_the_rows_back(name, x, tmp_path, out):
    table = pd.DataFrame(x).add_prefix("f").assign(year=np.arange(len(x)))
    options = {"id_columns": "year", "diagnostics": True, "standardize": True, "whiten": True}
    run(table, scores := tmp_path / name, 8, **options)
    apply(jobs.inverse, scores, scores, out)
    back = xr.open_zarr(out).reconstruction
    np.testing.assert_allclose(back, x, atol=1e-8)
    np.testing.assert_array_equal(back.year, table.year)


def test_inverse_takes_fewer_scores_only_when_told(data, x, tmp_path, out):
    model = fit(data, tmp_path / "model.zarr").model
    scores = expected_scores(x, 2)
    with pytest.raises(DataError, match="Add -k 2"):
        apply(jobs.inverse, model, scores, out)
    apply(jobs.inverse, model, scores, out, {"n_components": 2})
    expected = scores @ model.components[:2] + x.mean(axis=0)
    np.testing.assert_allclose(array(out, "reconstruction"), expected)


@pytest.mark.parametrize("name", ["pca.zarr", "reversed.csv"])
def test_inverse_leaves_out_the_scores_beyond_k(data, x, tmp_path, out, name):
    model = run(data, result := tmp_path / "pca.zarr", 3).model
    table = pd.DataFrame(array(result)).add_prefix("pca")
    table.iloc[:, ::-1].to_csv(tmp_path / "reversed.csv", index=False)
    apply(jobs.inverse, result, tmp_path / name, out, {"n_components": 2})
    expected = expected_scores(x, 2) @ model.components[:2] + x.mean(axis=0)
    np.testing.assert_allclose(array(out, "reconstruction"), expected)
    with pytest.raises(DataError, match=r"has 3 components\. Give the model"):
        apply(jobs.inverse, result, data, tmp_path / "other.zarr", {"n_components": 2})


def test_convert_keeps_values_names_and_ids(x, tmp_path, out):
    table = pd.DataFrame(x).add_prefix("f").assign(name=[f"n{i}" for i in range(len(x))])
    table.to_csv(data := tmp_path / "t.csv", index=False)
    jobs.convert(data, out, *parts()[1:])
    copy = xr.open_zarr(out).data
    np.testing.assert_array_equal(copy, x)
    assert copy.feature.values.tolist() == list(table)[:-1]
    assert run(out, tmp_path / "pca.zarr").summary["ids"] == ["name"]


def test_a_cut_model_equals_a_smaller_fit(data, tmp_path, out):
    run(data, whole := tmp_path / "whole.zarr", 6)
    jobs.cut(whole, out, 2, Options())
    fit(data, small := tmp_path / "small.zarr", 2)
    np.testing.assert_allclose(array(out, "components"), array(small, "components"), atol=1e-12)


def test_save_never_replaces_unasked(data, tmp_path, out):
    model = fit(data, tmp_path / "model.zarr").model
    jobs.save(model, out)
    with pytest.raises(UsageError, match="--overwrite"):
        jobs.save(model, out)
    jobs.save(model.truncated(1), out, overwrite=True)
    assert jobs.info(out).model.k == 1
