import datetime as dt
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.utils import check_array

from bigpca.errors import DataError, UsageError
from tests.sources.catalog import opened, read


@pytest.fixture(params=["pandas", "dask"])
def wrap(request):
    if request.param == "pandas":
        return lambda frame: frame
    return lambda frame: dd.from_pandas(frame, npartitions=2, sort=False)


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 3], "Int64"),
        pd.array([True, None, False], "boolean"),
        pd.array([0.5, None, 3], "Float32"),
        pd.array([1, None, 3], "int32[pyarrow]"),
        pd.Categorical([10, 20, 10]),
        np.array([True, False, True]),
        np.array([1, 2.5, np.nan], object),
        np.array(["1.5", "2", "3"], object),
    ],
)
def test_features_are_those_that_scikit_learn_sees(wrap, column):
    frame = pd.DataFrame({"a": [0.5, 1, 2], "b": column})
    expected = check_array(frame, ensure_all_finite=False, dtype=np.float64)
    assert_array_equal(read(opened(wrap(frame))).values, expected)


def test_a_frame_of_one_type_is_not_copied():
    matrix = np.ones((5, 3), np.float32)
    source = opened(pd.DataFrame(matrix, copy=False))
    assert np.shares_memory(next(source.run(0, 1)()).values, matrix)
    assert source.schema.features.names is None
    assert not source.schema.ids


def test_ids_keep_their_values(wrap):
    frame = pd.DataFrame(
        {
            "x": [1.0, 2.0],
            "id": [2**62 + 1, 2**62 + 3],
            "shop_id": pd.array([2**62 + 1, None], "Int64"),
            "zip": ["01234", "98765"],
            "code": ["17", "230"],
            "kind": pd.Categorical(["a", None]),
            "at": pd.to_datetime(["2024-01-01 02:00+02:00", None]).as_unit("us"),
        },
        pd.Index([7, 3]),
    )
    assert {name: ids.tolist() for name, ids in read(opened(wrap(frame))).ids.items()} == {
        "index": [7, 3],
        "id": [2**62 + 1, 2**62 + 3],
        "shop_id": [str(2**62 + 1), ""],
        "zip": ["01234", "98765"],
        "code": ["17", "230"],
        "kind": ["a", ""],
        "at": [dt.datetime(2024, 1, 1), None],
    }


def test_each_level_of_an_index_is_an_id():
    index = pd.MultiIndex.from_arrays([["a", "b"], [1, 2]], names=["x", None])
    ids = read(opened(pd.DataFrame({"x": [1.0, 2]}, index))).ids
    assert {name: v.tolist() for name, v in ids.items()} == {"x_": ["a", "b"], "level_1": [1, 2]}


@pytest.mark.parametrize("number", [1.5, "1.5", "15"])
def test_a_stray_word_names_its_cell(number):
    frame = pd.DataFrame({"a": 1.0, "b": [number] * 999 + ["oops"]})
    with pytest.raises(DataError, match="index 999, column 'b' is 'oops'"):
        opened(frame)
    assert read(opened(frame, id_columns="b")).ids["b"][-1] == "oops"


def test_a_stray_word_in_a_late_partition_names_its_cell():
    frame = pd.DataFrame({"a": 1.0, "b": [15] * 999 + ["oops"]})
    with pytest.raises(DataError, match="index 999, column 'b' is 'oops'"):
        read(opened(dd.from_pandas(frame, npartitions=3)))


def test_a_column_of_vectors_is_the_features():
    frame = pd.DataFrame({"n": [1, 2], "v": list(np.eye(2, dtype=np.float32))})
    rows = read(opened(frame))
    assert_array_equal(rows.values, np.eye(2, dtype=np.float32), strict=True)
    assert list(rows.ids) == ["n"]
    with pytest.raises(DataError, match="index 1, column 'v' has 1 values"):
        opened(pd.DataFrame({"v": [[1, 2], [3]]}))


def test_empty_partitions_are_passed_over():
    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(9), "s": "a"}), npartitions=3)
    source = opened(frame[frame.x > 5])
    assert source.schema.n_rows is None
    assert_array_equal(read(source).values, [[6], [7], [8]])


def test_the_options_choose_the_columns(wrap):
    frame = wrap(pd.DataFrame({name: [i, i] for i, name in enumerate(["id", "a", "b", "c", "w"])}))
    rows = read(opened(frame, exclude="a", id_columns="b", sample_weight="w"))
    assert_array_equal(rows.values, [[3], [3]])
    assert_array_equal(rows.weights, [4, 4])
    assert rows.ids.keys() - {"index"} == {"id", "b"}
    assert_array_equal(read(opened(frame, columns=["c", "id"])).values, [[3, 0], [3, 0]])


def test_only_the_names_of_ids_make_ids():
    ids = ["id", "ID", "Index", "user_id", "Sample ID", "userId", "userID", "Unnamed: 0"]
    features = ["lipid", "LIPID", "acid", "heat_index", "idle"]
    schema = opened(pd.DataFrame(0, range(2), ids + features)).schema
    assert (list(schema.ids), list(schema.features.names)) == (ids, features)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"columns": "hieght"}, UsageError, "no column 'hieght'. The nearest is 'height'"),
        ({"columns": "height", "exclude": "height"}, UsageError, "again in exclude"),
        ({"exclude": "height"}, DataError, "no numeric column"),
        ({"sample_weight": "day"}, DataError, "'day' is not a numeric column"),
    ],
)
def test_wrong_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        opened(pd.DataFrame({"height": [1.0], "day": pd.to_datetime(["2024"])}), **options)


def test_repeated_names_and_complex_numbers_are_refused():
    with pytest.raises(DataError, match="several columns named 'a'"):
        opened(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(DataError, match="Complex data"):
        opened(pd.DataFrame({"a": [1j], "b": 1}))


def test_pyarrow_is_not_needed():
    code = (
        "import sys; sys.modules['pyarrow'] = None\n"
        "import pandas; from bigpca.sources import open_source\n"
        "open_source(pandas.DataFrame({'a': [1.0], 's': ['x']}))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
