import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from bigpca.errors import DataError, UsageError
from tests.sources.catalog import blocks, opened, read


@pytest.fixture
def save(tmp_path):
    def save(columns, name="t.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "type_",
    [
        pa.list_(pa.float32()),
        pa.large_list(pa.float64()),
        pa.list_(pa.int8(), 2),
        pa.list_(pa.float16()),
    ],
)
def test_a_list_column_is_the_features_and_scalars_are_ids(save, type_):
    vectors = pa.array([[1.0, 2], [3, 4], [5, 6]]).cast(type_)
    rows = read(opened(save({"year": [1, 2, 3], "v": vectors}, row_group_size=2)))
    assert_array_equal(rows.values, [[1, 2], [3, 4], [5, 6]])
    assert rows.values.dtype == type_.value_type.to_pandas_dtype()
    assert_array_equal(rows.ids["year"], [1, 2, 3])


def test_a_tensor_column_is_a_list(save):
    matrix = np.arange(6.0).reshape(3, 2)
    path = save({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(matrix)})
    assert_array_equal(read(opened(path)).values, matrix)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1.0, 2], [3, 4], None], "row 2, column 'v' is null"),
        ([[1.0, 2], [3, 4], [5], [6, 7, 8]], "row 2, column 'v' has 1 values"),
        ([None, [1.0, 2]], "row 0, column 'v' is null"),
    ],
)
def test_a_null_or_ragged_list_names_its_file_and_row(save, vectors, message):
    with pytest.raises(DataError, match=f"t.parquet: {message}"):
        read(opened(save({"v": vectors}, row_group_size=2)))


def test_nulls_are_gaps(save):
    columns = {"i": [2**40 + 1, None], "b": [None, True], "d": [Decimal("1.5"), None]}
    rows = read(opened(save(columns)))
    assert_array_equal(rows.values, [[2**40 + 1, np.nan, 1.5], [np.nan, 1, np.nan]])
    assert_array_equal(read(opened(save({"v": [[1, None], [3, 4]]}))).values, [[1, np.nan], [3, 4]])


def test_ids_keep_their_values(save):
    moment = dt.datetime(2024, 5, 6, 7, tzinfo=dt.timezone(dt.timedelta(hours=2)))
    columns = {
        "x": [1.0, 2.0],
        "ID": pa.array([2**64 - 1, 2**63 + 1], pa.uint64()),
        "userId": [2**62 + 1, None],
        "name": pa.array(["007", None]).dictionary_encode(),
        "day": [dt.date(2024, 1, 2), None],
        "at": [moment, moment],
        "tags": [["a", "b"], None],
        "hash": [b"\x00\xff", b""],
    }
    source = opened(save(columns))
    assert {name: ids.tolist() for name, ids in read(source).ids.items()} == {
        "ID": [2**64 - 1, 2**63 + 1],
        "userId": [str(2**62 + 1), ""],
        "name": ["007", ""],
        "day": [dt.datetime(2024, 1, 2), None],
        "at": [dt.datetime(2024, 5, 6, 5)] * 2,
        "tags": ['["a", "b"]', ""],
        "hash": ["00ff", ""],
    }


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.RangeIndex(3), {}),
        (pd.RangeIndex(10, 16, 2), {"index": [10, 12, 14]}),
        (pd.RangeIndex(3, name="n"), {"n": [0, 1, 2]}),
        (pd.Index([5, 1, 3]), {"index": [5, 1, 3]}),
        (
            pd.MultiIndex.from_arrays([[1, 2, 3], [0.5, 1, 2]], names=["a", None]),
            {"a": [1, 2, 3], "level_1": [0.5, 1, 2]},
        ),
    ],
)
def test_a_stored_index_is_an_id(tmp_path, index, expected):
    pd.DataFrame({"x": [1.0, 2, 3]}, index).to_parquet(tmp_path / "t.parquet", row_group_size=2)
    rows = read(opened(tmp_path / "t.parquet"))
    assert rows.values.shape == (3, 1)
    assert {name: ids.tolist() for name, ids in rows.ids.items()} == expected


def test_slices_of_one_frame_keep_its_row_numbers(tmp_path):
    frame = pd.DataFrame({"x": np.arange(5.0)})
    frame[:2].to_parquet(tmp_path / "0.parquet")
    frame[2:].to_parquet(tmp_path / "1.parquet")
    assert_array_equal(read(opened(tmp_path)).ids["index"], range(5))


def test_a_folder_is_read_in_natural_order_and_matched_by_name(save, tmp_path):
    save({"b": [6.5], "a": [5]}, "year=2020/city=a%20b/part.10.parquet")
    save({"a": [3], "b": pa.nulls(1)}, "year=2020/city=a%20b/part.2.parquet")
    save({"a": [1], "b": [2]}, "year=999/city=__HIVE_DEFAULT_PARTITION__/000_0")
    save({"other": pa.array([], pa.int8())}, "empty.parquet")
    save({"a": [9], "b": [9]}, "_temporary/part.0.parquet")
    for name in ("_SUCCESS", ".part.crc", "README.md"):
        (tmp_path / name).write_text("x")
    for data in (tmp_path, f"{tmp_path}/year=*/*/*"):
        rows = read(opened(data))
        assert_array_equal(rows.values, [[1, 2], [3, np.nan], [5, 6.5]])
        assert rows.ids["year"].tolist() == [999, 2020, 2020]
        assert rows.ids["city"].tolist() == ["", "a b", "a b"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"a": [1]}, "1.parquet lacks column 'b'"),
        ({"a": [1], "b": [2], "c": [3]}, "0.parquet lacks column 'c'"),
        ({"a": [1], "b": ["2"]}, "1.parquet: column 'b' does not hold a number"),
    ],
)
def test_files_that_disagree_are_refused(save, tmp_path, second, message):
    save({"a": [1], "b": [2]}, "0.parquet")
    save(second, "1.parquet")
    with pytest.raises(DataError, match=message):
        opened(tmp_path)
    assert read(opened(tmp_path, columns="a", exclude="b")).values.shape == (2, 1)


def test_several_lists_need_a_choice(save):
    with pytest.raises(UsageError, match="--columns to choose one of 'a', 'b'"):
        opened(save({"a": [[1.0]], "b": [[2.0]]}))


def test_missing_damaged_and_delta_inputs_are_named(save, tmp_path):
    for absent in ("no.parquet", "*.parquet"):
        with pytest.raises(DataError, match="no Parquet file"):
            opened(tmp_path / absent)
    path = save({"x": np.arange(1e4)}, write_page_checksum=True)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-9], whole[:5000] + b"\xff" * 8 + whole[5008:]):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match=r"t\.parquet cannot be read as Parquet"):
            read(opened(path))
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(DataError, match="Delta table"):
        opened(tmp_path)


def test_a_url_is_read_like_a_path(tmp_path):
    root = f"memory://{tmp_path.name}"
    for part in (1, 2):
        with fsspec.open(f"{root}/k={part}/p.parquet", "wb") as file:
            pq.write_table(pa.table({"v": [[part, 0.5]]}), file)
    for url in (root, f"{root}/*/*.parquet"):
        rows = read(opened(url))
        assert_array_equal(rows.values, [[1, 0.5], [2, 0.5]])
        assert_array_equal(rows.ids["k"], [1, 2])


@pytest.mark.parametrize("listed", [True, False])
def test_one_large_row_group_is_decoded_once_and_streamed(save, listed):
    matrix = np.random.default_rng(0).random((1_000_000, 8))
    vectors = {"v": pa.FixedSizeListArray.from_arrays(matrix.ravel(), 8)}
    source = opened(save(vectors if listed else dict(zip("abcdefgh", matrix.T, strict=True))))
    assert source.layout.n_bands == 1
    assert_array_equal(read(source).values, matrix)
    before = pa.total_allocated_bytes()
    held = max(pa.total_allocated_bytes() for _ in blocks(source)) - before
    assert held <= source.layout.read_bytes < matrix.nbytes


def test_a_run_pickles_only_its_own_files(save, tmp_path):
    for name in ("first", "second"):
        save({"x": [1.0]}, f"{name}.parquet")
    assert b"second.parquet" not in pickle.dumps(opened(tmp_path).run(0, 1))


def test_reading_does_not_import_pandas(save):
    paths = [
        save({"v": [[1.0]], "s": ["a"], "n": [1]}),
        save({"a": [1.0], "b": [2.0]}, "c.parquet"),
    ]
    code = (
        "import sys; from bigpca.sources import open_source\n"
        "for path in sys.argv[1:]: list(open_source(path).run(0, 1, True)())\n"
        "sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, *paths]).returncode == 0


def test_a_glob_may_match_folders_and_links_to_them(save, tmp_path):
    save({"x": [1]}, "a.parquet/part-0.parquet")
    save({"x": [2]}, "elsewhere/part-0.parquet")
    (tmp_path / "a.parquet" / "z").symlink_to(tmp_path / "elsewhere")
    assert_array_equal(read(opened(f"{tmp_path}/*.parquet")).values, [[1], [2]])


def test_a_glob_may_match_partitions(save, tmp_path):
    for year in (2020, 2021):
        save({"x": [year / 2]}, f"year={year}/part.parquet")
    save({"x": [0.0]}, "other/part.parquet")
    rows = read(opened(f"{tmp_path}/year=*"))
    assert_array_equal(rows.values, [[1010], [1010.5]])
    assert_array_equal(rows.ids["year"], [2020, 2021])


def test_a_local_folder_is_recognised_without_fsspec(save, tmp_path):
    save({"x": [1.0]}, "a/b/c/d/e/part.parquet")
    code = (
        "import sys; from bigpca.sources import open_source\n"
        "open_source(sys.argv[1]); sys.exit('fsspec' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0
