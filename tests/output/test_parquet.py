import datetime as dt
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from bigpca.errors import DataError
from bigpca.output import parquet
from bigpca.schema import Features, Id, Schema
from bigpca.sources.memory import MemorySource
from bigpca.storage.location import Location


def source_of(values, kind=MemorySource, **ids):
    declared = {name: Id(column.dtype) for name, column in ids.items()}
    schema = Schema(len(values), Features.unnamed(values.shape[1]), values.dtype, ids=declared)
    return kind(values, schema, ids=ids)


def written(source, folder, names=("pca0", "pca1")):
    parquet.write_parquet(source, Location.of(folder / "new" / "s.parquet"), names)
    return pq.ParquetFile(folder / "new" / "s.parquet")


@pytest.mark.parametrize("rows", [2, 0])
def test_ids_come_first_and_keep_their_values(tmp_path, rows):
    ids = {
        "id": np.array([2**63 + 1, 2], np.uint64),
        "name": np.array(["007", "é"], object),
        "day": np.array(["2024-01-02", "NaT"], "datetime64[D]"),
        "flag": np.array([True, False]),
    }
    scores = np.array([[1, 2], [3, 4]], np.float32)
    source = source_of(scores[:rows], **{name: column[:rows] for name, column in ids.items()})
    table = written(source, tmp_path).read()
    assert table.column_names == [*ids, "pca0", "pca1"]
    assert table.schema.field("pca0").type == "float"
    expected = [
        (2**63 + 1, "007", dt.datetime(2024, 1, 2), True, 1, 2),
        (2, "é", None, False, 3, 4),
    ]
    assert [tuple(row.values()) for row in table.to_pylist()] == expected[:rows]


class Reusing(MemorySource):
    """Overwrites one buffer for each block, as a source may."""

    def read(self, start, stop, ids):
        values, numbers = np.empty((10, 2), order="F"), np.empty(10, np.int64)
        for block in super().read(start, stop, ids):
            for row in range(0, len(block.values), 10):
                values[:], numbers[:] = block.values[row : row + 10], block.ids["n"][row : row + 10]
                yield replace(block, values=values, ids={"n": numbers})


def test_reused_blocks_stream_into_bounded_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 2400)
    scores = np.random.default_rng(0).random((1010, 2))
    file = written(source_of(scores, Reusing, n=np.arange(1010)), tmp_path)
    assert file.num_row_groups == 11
    assert_array_equal(file.read().to_pandas(), np.column_stack([np.arange(1010), scores]))


def test_an_id_may_not_have_the_name_of_a_score(tmp_path):
    with pytest.raises(DataError, match="'pca1'"):
        written(source_of(np.eye(2), pca1=np.arange(2)), tmp_path)
