"""The streamed summaries, against NumPy on all the rows."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.stats import kstest

from bigpca.errors import DataError, UsageError
from bigpca.report.bins import DENSITY_BINS
from bigpca.report.scores import Scores
from bigpca.report.survey import SAMPLE_ROWS, WORST_ROWS
from tests.oracle import decaying, fitted, normal, truth
from tests.report.results import result_of


@pytest.mark.parametrize("whiten", [False, True])
def test_the_worst_rows_and_their_ids(tmp_path, whiten):
    x = decaying(30_000, 6)
    x[::7, 2] = np.nan
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(mean=[f"n{i}" for i in range(len(x))])
    model, result = result_of(frame, tmp_path, 2, True, missing="drop", whiten=whiten)
    scores = Scores.of(model, result, [0, 1])

    rows = np.flatnonzero(~np.isnan(x[:, 2]))
    expected = truth(x[rows])
    projected = expected.z @ expected.vectors.T
    t2 = (projected[:, :2] ** 2 / expected.values[:2]).sum(axis=1)
    error = (projected[:, 2:] ** 2).sum(axis=1)
    found, limits = scores.found, scores.survey.limits
    assert found.rows == len(rows)
    assert np.isin(found.sample.rows, rows).all()
    np.testing.assert_array_equal(found.worst_t2.rows, rows[np.argsort(-t2)[:WORST_ROWS]])
    np.testing.assert_array_equal(found.worst_error.rows, rows[np.argsort(-error)[:WORST_ROWS]])
    np.testing.assert_allclose(found.worst_error.t2, t2[np.argsort(-error)[:WORST_ROWS]], rtol=1e-6)
    assert found.over_t2 == (t2 > limits.hotelling_t2).sum()
    assert found.over_error == (error > limits.reconstruction_error).sum()
    edge = zarr.open_array(tmp_path / "out.zarr/scores", mode="r").chunks[0] % len(x)
    wanted = [0, max(edge - 1, 0), edge, len(x) - 1]
    assert scores.ids_of(wanted) == {row: {"mean": f"n{row}"} for row in wanted}


def test_the_sample_is_uniform_and_the_same_for_any_split():
    model, values = fitted(normal(50, 2)), normal(100_000, 2)
    whole = Scores.of(model, values, [0, 1], color_by=-np.arange(len(values)))
    split = Scores.of(model, da.from_array(values, chunks=(7_001, 2)), [0, 1])
    rows = whole.found.sample.rows
    np.testing.assert_array_equal(rows, split.found.sample.rows)
    np.testing.assert_array_equal(split.sampled(1), values[rows, 1])
    np.testing.assert_array_equal(whole.labels.values, -rows)
    assert len(set(rows)) == SAMPLE_ROWS
    assert kstest(rows / len(values), "uniform").pvalue > 0.01
    assert kstest(rows % 64 / 64 + 1 / 128, "uniform").statistic < 0.03


def test_a_density_counts_every_row_in_its_frame():
    model, values = fitted(normal(50, 2)), normal(60_000, 2)
    values[5], values[6] = np.nan, 1e9
    scores = Scores.of(model, da.from_array(values, chunks=(25_000, 2)), [0, 1])
    for (plane, counts), x in zip(
        scores.densities([(0, 1), (None, 1)]), (values[:, 0], np.arange(60_000)), strict=True
    ):
        expected, *_ = np.histogram2d(values[:, 1], x, DENSITY_BINS, [plane.y_span, plane.x_span])
        assert plane.y_span[1] < 10
        assert counts.sum() == expected.sum() > 59_900
        # A row on the edge between two cells may go to either.
        assert np.abs(counts - expected).sum() <= 2 * DENSITY_BINS


def test_a_timeline_keeps_the_extremes_of_unordered_times():
    days = np.random.default_rng(0).integers(0, 200, 20_000)
    times = (np.datetime64("2001-01-01") + days).astype("datetime64[ns]")
    times[3] = np.datetime64("NaT", "ns")
    values = xr.DataArray(normal(len(days), 2), {"time": times}, ("time", "component"))
    series = Scores.of(fitted(normal(50, 2)), values, [1]).series()
    groups = pd.Series(values[:, 1].values).groupby(times)
    filled = series.counts > 0
    np.testing.assert_allclose(series.sums[1, filled] / series.counts[filled], groups.mean())
    np.testing.assert_array_equal(series.lows[0, filled], groups.min())
    np.testing.assert_array_equal(series.highs[0, filled], groups.max())


def test_memory_does_not_grow_with_the_rows(tmp_path):
    model, peaks = fitted(normal(50, 2)), []
    for n in (500_000, 4_000_000):
        values = normal(n, 2).astype("f4")
        stored = zarr.create_array(tmp_path / str(n), data=values, chunks=(50_000, 2))
        tracemalloc.start()
        Scores.of(model, stored, [0, 1]).densities([(0, 1)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 2 * peaks[0] + 2**24


def test_unsuitable_scores_are_refused():
    model = fitted(normal(50, 4), 2)
    with pytest.raises(DataError, match="Give the scores, not the data"):
        Scores.of(model, normal(50, 4), [0])
    for empty in (np.empty((0, 2)), np.full((5, 2), np.nan)):
        with pytest.raises(DataError, match="no rows with scores"):
            Scores.of(model, empty, [0])
    with pytest.raises(UsageError, match="each of the 50 rows"):
        Scores.of(model, normal(50, 2), [0], color_by=[1, 2])
    with pytest.raises(UsageError, match="no times"):
        Scores.of(model, normal(50, 2), [0]).series()
