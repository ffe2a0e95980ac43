import gc
import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bigpca.errors import DataError, UsageError
from bigpca.storage.location import Location
from bigpca.storage.scratch import scratch_in
from tests.sources.catalog import opened, read

CLEAN = "name,a,b\nx,1234.5,-2\ny,0.25,3\nz,7,4.5\n"
VALUES = [[1234.5, -2], [0.25, 3], [7, 4.5]]
# Longer than the sample, and than one block of text.
LONG = "a,b,name\n" + "1.25,2.5,some text to fill the row\n" * 40_000


@pytest.fixture
def load(tmp_path):
    def load(text, name="it's.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return opened(tmp_path / name, **options)

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,\n , , , ,\n  \n"),
        "Survey 2024\n\n" + CLEAN,
        "Survey, 2024, final\n\n" + CLEAN,
        "Survey,,\nYear,2024,\n,,\n" + CLEAN,
        "# made by a script\n" + CLEAN,
        "sep=;\nname;a;b\nx;1.234,5;-2\n;;\ny;0,25;3\nz;7;4,5\n",
        "name;a;b\nx;1\u202f234,5;−2\ny;0,25;+3\nz;7;45e-1\n",
        '"name","a","b"\n"x","1,234.5","-2"\n"y",".25","3"\n"z","7","4.5"\n',
        "'name','a','b'\n'x','1234.5',-2\n'y',.25,3\n'z',7,4.5\n",
        'name,a,b\nx,"1234,5",-2\ny,"0,25",3\nz,7,"4,5"\n',
    ],
)
def test_files_as_people_save_them_give_the_clean_result(load, text):
    source = load(text)
    rows = read(source)
    assert_array_equal(rows.values, VALUES)
    assert source.schema.features.names.tolist() == ["a", "b"]
    assert {name: ids.tolist() for name, ids in rows.ids.items()} == {"name": ["x", "y", "z"]}


@pytest.mark.parametrize(
    "text",
    ["1234.5,-2\n0.25,3\n7,4.5\n", "1234,5;-2\n0,25;3\n7;4,5\n", "Title\n1234.5 -2\n.25 3\n7 4.5"],
)
def test_a_file_without_names_loses_no_row(load, text):
    source = load(text)
    assert_array_equal(read(source).values, VALUES)
    assert source.schema.features.names is None


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("columns", [None, ["a", "b"]])
def test_what_pandas_writes_comes_back(load, index, columns):
    rows = read(load(pd.DataFrame(VALUES, [5, 6, 9], columns).to_csv(index=index)))
    assert_array_equal(rows.values, VALUES)
    assert [ids.tolist() for ids in rows.ids.values()] == [[5, 6, 9]] * index


def test_each_unnamed_level_of_an_index_is_an_id(load):
    rows = read(load(",,a,b\n1,1,1234.5,-2\n1,2,0.25,3\n2,1,7,4.5\n"))
    assert_array_equal(rows.values, VALUES)
    assert list(rows.ids) == ["level_0", "level_1"]


def test_row_labels_as_r_writes_them_are_ids(load):
    rows = read(load('"a" "b"\n"1" 1234.5 -2\n"2" 0.25 3\n"3" 7 4.5\n'))
    assert_array_equal(rows.values, VALUES)
    assert_array_equal(rows.ids["index"], [1, 2, 3])


def test_gaps_truths_weights_and_ids(load):
    text = (
        "id,zip,note,a,b,w\n"
        '9007199254740993,01234,"two\nlines, ""quoted""",NA,TRUE,2\n'
        "2,98765,NA, #N/A ,false,0.5\n3,00001,#3,1,,1\n"
    )
    rows = read(load(text, sample_weight="w"))
    assert_array_equal(rows.values, [[np.nan, 1], [np.nan, 0], [1, np.nan]])
    assert_array_equal(rows.weights, [2, 0.5, 1])
    assert {name: ids.tolist() for name, ids in rows.ids.items()} == {
        "id": [9007199254740993, 2, 3],
        "zip": ["01234", "98765", "00001"],
        "note": ['two\nlines, "quoted"', "NA", "#3"],
    }
    assert_array_equal(read(load(text, columns="zip")).values, [[1234], [98765], [1]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG + "\n \n,,\n1,oops,x\n", "row 40,005, column 'b' is 'oops'"),
        (LONG + '1,"2,5",x\n', "row 40,002, column 'b' is '2,5'.*--decimal"),
        (LONG + "1,2\n1,2,x\n", r"row 40,002 \('1,2'\) has 2 cells"),
        (LONG + '1,2,"x\n3,4,y\n', "row 40,002, column 'name' opens a quote"),
        (LONG.replace("\n", ",\n") + "1,2,x,9\n", "row 40,002 has a value in column 4"),
        (LONG.encode() + "1,2,é\n".encode("latin-1"), "not UTF-8"),
        (LONG.encode() + "1,é,x\n".encode("latin-1"), "not UTF-8"),
        (LONG.encode() + "é,1,x\n".encode("latin-1"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,1\n", "row 2 .* has 2 cells"),
        ("a,b\n1,2\n#3,4\n5,6\n", "row 3, column 'a' is '#3'"),
        ("a,b\n$1,2\n$3,4\n", r"row 2, column 'a' is '\$1'"),
        ("a,b\ncm,kg\n1,2\n3,4\n", "row 2, column 'a' is 'cm'.*units"),
        ("a,b\nND,ND\n1,2\n3,4\n", "row 2, column 'a' is 'ND'.*words where numbers belong"),
        ("oops,2,3\n4,5,6\n7,8,9\n", "'oops'.*--header"),
        ("x,1,2\ny,1.5,2.5\nz,3.5,1.5\n", "--header"),
        (CLEAN + "Total,1241.75,5.5\n", "row 5 is labelled 'Total'"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_fault_is_named(load, text, message):
    with pytest.raises(DataError, match=message):
        load(text)


@pytest.mark.parametrize("gaps", ["-,-,-,-", "-,,,", "NA,NA,NA,NA"])
def test_a_first_row_of_gaps_is_not_taken_for_units(load, gaps):
    values = read(load(f"a,b,c,d\n{gaps}\n1,2,3,4\n5,6,7,9\n")).values
    assert_array_equal(values, [[np.nan] * 4, [1, 2, 3, 4], [5, 6, 7, 9]])


@pytest.mark.parametrize(
    "clean",
    [
        "a,b\n10,2\n11,4\n12,3\n",
        "a,b,c\n100,200,3\n110,400,5\n",
        "name,a\nx,1\ny,2\n",
        "a,b,site\n15,2,plot 12\n25,4,plot 13\n",
        "10,2\n11,4\n12,3\n",
    ],
)
def test_a_space_after_each_comma_changes_nothing(load, clean):
    expected, found = load(clean), load(clean.replace(",", ", "))
    assert_array_equal(found.schema.features.names, expected.schema.features.names)
    assert_array_equal(read(found).values, read(expected).values)
    np.testing.assert_equal(dict(read(found).ids), dict(read(expected).ids))


@pytest.mark.parametrize("count", [20, 5000])
@pytest.mark.parametrize(
    ("header", "row", "names"),
    [
        ("a,b,site", "{}.5,2,plot 10234567", ["a", "b"]),
        ("a;b;my site", "{},5;2;plot 10234567", ["a", "b"]),
        ("room,age", "Room 101,{}", ["age"]),
        ("a b", "{},5 2,5", ["a", "b"]),
    ],
)
def test_a_number_within_text_does_not_make_the_space_a_delimiter(load, header, row, names, count):
    source = load("\n".join([header, *map(row.format, range(count))]))
    assert list(source.schema.features.names) == names
    assert_array_equal(np.floor(read(source).values[:, 0]), np.arange(count))


def test_a_mark_that_first_appears_late_is_found(load):
    values = read(load("a;b\n" + "1000000;2\n" * 150_000 + "3,5;4\n")).values
    assert_array_equal(values[-2:], [[1e6, 2], [3.5, 4]])


def test_a_copy_of_several_bands_keeps_ids_and_weights_with_their_rows(load):
    n = 400_000
    text = "id,a,b,w\n" + "".join(f"{i},{i}.5,2,{i}\n" for i in range(n))
    source = load(text, sample_weight="w")
    rows = read(source)
    assert source.layout.n_bands > 1
    for column in (rows.ids["id"], rows.values[:, 0] - 0.5, rows.weights):
        assert_array_equal(column, np.arange(n))


def test_an_ambiguous_mark_needs_the_option(load):
    text = "a;b\n1.234;5\n2.500;6\n"
    with pytest.raises(DataError, match=r"row 2, column 'a' is '1\.234'.*--decimal"):
        load(text)
    assert_array_equal(read(load(text, decimal=",")).values[:, 0], [1234, 2500])
    assert_array_equal(read(load(text, decimal=".")).values[:, 0], [1.234, 2.5])


def test_numeric_names_need_the_option(load):
    text = "400.5,410.5,420.5,430.5,440.5\n0.5,0.1,0.7,0.2,0.3\n0.4,0.2,0.8,0.1,0.3\n"
    with pytest.raises(DataError, match="--header"):
        load(text)
    assert load(text, header=True).schema.n_rows == 2
    assert load(text, header=False).schema.n_rows == 3


def test_the_delimiter_can_be_given(load):
    assert_array_equal(read(load(CLEAN.replace(",", ":"), delimiter=":")).values, VALUES)
    with pytest.raises(UsageError, match="one ASCII character"):
        load(CLEAN, delimiter="'; --")


def test_compressed_files(load):
    packed = gzip.compress(CLEAN.encode())
    assert_array_equal(read(load(packed, "t.csv.gz")).values, VALUES)
    zstd = pa.compress(CLEAN.encode(), "zstd", asbytes=True)
    assert_array_equal(read(load(zstd, "t.tsv.zst")).values, VALUES)
    with pytest.raises(DataError, match=r"t\.csv\.gz cannot be read as CSV"):
        load(packed[:-12], "t.csv.gz")


def test_a_url_is_read_without_showing_its_query(tmp_path):
    (tmp_path / "t.csv").write_text(LONG)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            source = opened(f"{root}/t.csv?token=secret")
            with pytest.raises(DataError, match=r"/no\.csv does not exist\. Check"):
                opened(f"{root}/no.csv?token=secret")
        finally:
            server.shutdown()
    assert (source.name, source.schema.n_rows) == (f"{root}/t.csv", 40_000)


def test_the_file_is_parsed_once_into_a_copy_that_goes_with_the_source(load, tmp_path):
    scratch = tmp_path / "scratch"
    with scratch_in(Location.of(scratch)):
        source = load(CLEAN, "t.csv")
        with pytest.raises(DataError, match="oops"):
            load(LONG + "oops,1,x\n")
    assert source.files == (Location.of(tmp_path / "t.csv"),)
    (tmp_path / "t.csv").unlink()
    assert_array_equal(read(source).values, VALUES)
    del source
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("place", [0, 0.2, 0.9, None], ids=["head", "values", "ids", "cut"])
def test_a_damaged_copy_is_refused(load, tmp_path, place):
    with scratch_in(Location.of(tmp_path / "scratch")):
        source = load(LONG)
    (copy,) = tmp_path.rglob("*.arrow")
    with copy.open("r+b") as file:
        if place is None:
            file.truncate(1000)
        else:
            file.seek(int(place * copy.stat().st_size))
            file.write(bytes(2**16))
    with pytest.raises(DataError, match=r"0\.arrow.*checksum"):
        read(source)


def test_the_files_of_a_glob_are_matched_by_column_name(tmp_path):
    (tmp_path / "2.csv").write_text("id,a,b\n1,1.5,\n2,2.5,\n")
    (tmp_path / "10.csv").write_text("b;id;a\n7,5;x;3,5\n8,5;y;4,5\n")
    rows = read(opened(tmp_path / "*.csv"))
    np.testing.assert_array_equal(rows.values.T, [[1.5, 2.5, 3.5, 4.5], [np.nan, np.nan, 7.5, 8.5]])
    assert rows.ids["id"].tolist() == ["1", "2", "x", "y"]
    (tmp_path / "11.csv").write_text("id,a,b,c\n1,1.5,2,3\n2,2.5,4,5\n")
    with pytest.raises(DataError, match=r"11\.csv and .* differ in the columns c"):
        opened(tmp_path / "*.csv")
    assert opened(tmp_path / "*.csv", exclude="c").schema.n_rows == 6
    with pytest.raises(DataError, match="no CSV file"):
        opened(tmp_path / "*.tsv")


def spectra(names, values):
    return pd.DataFrame(values, [f"s{i}" for i in range(len(values))], names).rename_axis("run")


@pytest.mark.parametrize(
    "frame",
    [
        spectra(np.linspace(4000.2, 400.6, 9).round(2), np.random.default_rng(0).random((30, 9))),
        spectra([400.5, 402.5, 401.5], np.random.default_rng(0).random((30, 3))),
        spectra([0.5, 1, 2, 4, 8], np.arange(150).reshape(30, 5) / 8).rename_axis("Sample"),
    ],
)
def test_names_that_are_decimal_numbers_are_not_taken_for_data(load, frame):
    with pytest.raises(DataError, match="--header"):
        load(frame.to_csv())
    np.testing.assert_allclose(read(load(frame.to_csv(), header=True)).values, frame)


@pytest.mark.parametrize(
    ("footer", "problem"),
    [
        ("Total,45,22.5\nAverage,4.5,2.25\n", "row 12 is labelled 'Total'"),
        ("Mean,4.5,2.25\nSD,3,1.5\n", "row 12 is labelled 'Mean'"),
        ("\n,45,22.5\n", "row 13 holds the sum"),
    ],
)
def test_a_footer_of_totals_is_refused(load, footer, problem):
    table = "name,a,b\n" + "".join(f"r{i},{i},{i / 2}\n" for i in range(10))
    with pytest.raises(DataError, match=problem):
        load(table + footer)
    assert len(read(load(table.replace("r2", "mean").replace("r9", "mean"))).values) == 10


@pytest.mark.parametrize(
    ("top", "end", "problem"),
    [
        ("Total,45,23\n", "", "row 2 is labelled 'Total'"),
        ("Average,4.5,2.3\n", "gaps,,\n" * 5, "row 2 is labelled 'Average'"),
        ("World,45,22.5\n", "", "row 2 holds the sum"),
        ("", "All,4.5,2.25\n", "row 12 is labelled 'All'"),
    ],
)
def test_a_top_row_of_totals_and_a_margin_are_refused(load, top, end, problem):
    rows = "".join(f"r{i},{i},{i / 2}\n" for i in range(10))
    with pytest.raises(DataError, match=problem):
        load("name,a,b\n" + top + rows + end)


@pytest.mark.parametrize("label", ["Average", "SUM"])
@pytest.mark.parametrize("count", [3, 30])
def test_a_top_row_that_is_only_named_like_a_summary_is_kept(load, label, count):
    rows = "".join(f"r{i},{i},{i / 2}\n" for i in range(count))
    assert len(read(load(f"name,a,b\n{label},7,-2\n{rows}")).values) == count + 1


def test_a_category_named_like_a_summary_is_kept(load):
    rows = "".join(f"r{i},{i},{i / 2}\n" for i in range(60))
    text = "name,a,b\n" + ("Total,1,2\n" + rows) * 2 + "All,1,2\nALL,3,4\n"
    assert len(read(load(text)).values) == 124


@pytest.mark.parametrize(
    ("names", "is_id"),
    [
        *((name, True) for name in ("__index_level_0__", "...1", "row.names", "level_0", "X")),
        *((name, True) for name in ("sampleid", "ID#", "id_sample", "rownames")),
        *((name, False) for name in ("lipid", "acid", "x", "id_ratio", "X,Y")),
        *((name, False) for name in ("level_0,level_1", "...1,...2")),
    ],
)
def test_row_numbers_that_tools_write_are_ids(load, names, is_id):
    rows = "".join(f"{i + 1}," * len(names.split(",")) + f"{i % 3}.5\n" for i in range(20))
    assert list(load(f"{names},a\n{rows}").schema.ids) == [names] * is_id


def test_a_column_x_that_does_not_count_the_rows_is_a_feature(load):
    assert not load("X,a\n" + "".join(f"{i % 15},{i}.5\n" for i in range(20))).schema.ids


def test_quoted_names_after_a_space(load):
    text = '"a", "b"\n1, 2\n3, 5\n'
    assert load(text).schema.features.names.tolist() == ["a", "b"]
    assert read(load(text, columns=("a", '"b"'))).values.tolist() == [[1, 2], [3, 5]]


def test_a_word_that_fills_most_gaps_is_refused(load):
    with pytest.raises(DataError, match="row 2, column 'b' is 'fehlt'"):
        load("a,b\n" + "1,fehlt\n" * 9 + "2,0.5\n3,1.5\n4,2.5\n")


@pytest.mark.parametrize(
    "cells",
    [
        "A1 1D3 2D4 17 B2",
        "missing nil",
        "ctl ctl ctl ctl 1 2 3",
        "unknown " * 20 + "1.1 1.2 2.1 2.2 3.1 " * 2,
        "missing " * 20 + "A B 3 4 5 " * 2,
    ],
)
def test_text_with_a_few_numbers_is_an_id(load, cells):
    source = load("a,b\n" + "".join(f"1.5,{cell}\n" for cell in cells.split()))
    assert list(source.schema.ids) == ["b"]


@pytest.mark.parametrize(
    "cell", ["ND", "<0.01", "< LOD", "#DIV/0!", "missing", "NIL", "not measured", "9.666D+00"]
)
def test_a_column_of_mostly_censored_values_is_not_dropped(load, cell):
    with pytest.raises(DataError, match="row 2, column 'b'"):
        load("a,b\n" + f"1.5,{cell}\n" * 9 + "2.5,0.5\n")
