"""Parquet, DataFrames and CSV."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

NAMES = [f"x{i}" for i in range(12)]


def labelled(matrix):
    frame = pd.DataFrame(matrix, columns=NAMES)
    return frame.assign(id=np.arange(len(frame)) + 2**60, name=[f"n{i}" for i in frame.index])


def parquet_list(matrix, folder):
    table = pa.table({"row": np.arange(len(matrix)), "vector": list(matrix)})
    pq.write_table(table, folder / "list.parquet")
    return folder / "list.parquet", {}


def parquet_fixed_list(matrix, folder):
    vectors = pa.FixedSizeListArray.from_arrays(matrix.ravel(), 12)
    table = pa.table({"a": vectors, "b": vectors, "w": np.ones(len(matrix))})
    pq.write_table(table, folder / "fixed.parquet", row_group_size=700)
    return folder / "fixed.parquet", {"columns": ["b"], "sample_weight": "w"}


def parquet_columns(matrix, folder):
    labelled(matrix).to_parquet(folder / "columns.parquet", row_group_size=500)
    return folder / "columns.parquet", {}


def parquet_folder(matrix, folder):
    dd.from_pandas(labelled(matrix), npartitions=12).to_parquet(folder / "parts")
    return folder / "parts", {}


def parquet_glob(matrix, folder):
    return f"{parquet_folder(matrix, folder)[0]}/part.*.parquet", {}


def pandas_frame(matrix, folder):
    return labelled(matrix).set_index("name"), {}


def dask_frame(matrix, folder):
    return dd.from_pandas(labelled(matrix), npartitions=5), {}


def csv_plain(matrix, folder):
    labelled(matrix).to_csv(folder / "plain.csv")
    return folder / "plain.csv", {}


def csv_semicolons(matrix, folder):
    labelled(matrix).to_csv(folder / "de.csv.gz", sep=";", decimal=",", index=False)
    return folder / "de.csv.gz", {}


def csv_glob(matrix, folder):
    dd.from_pandas(labelled(matrix), npartitions=3).to_csv(folder / "part-*.csv")
    return folder / "part-*.csv", {}


def tsv_without_names(matrix, folder):
    np.savetxt(folder / "bare.tsv", matrix, delimiter="\t")
    return folder / "bare.tsv", {}


CASES = {
    case.__name__: case
    for case in (
        parquet_list,
        parquet_fixed_list,
        parquet_columns,
        parquet_folder,
        parquet_glob,
        pandas_frame,
        dask_frame,
        csv_plain,
        csv_glob,
        csv_semicolons,
        tsv_without_names,
    )
}
