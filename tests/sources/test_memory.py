import numpy as np
import psutil
import pytest
import scipy.sparse as sp

from bigpca.errors import DataError
from tests.sources.catalog import blocks, opened, read


def test_dense_rows_are_views():
    x = np.zeros((100, 3, 4))
    assert all(np.shares_memory(block.values, x) for block in blocks(opened(x)))


def test_csr_rows_share_data_and_indices():
    x = sp.csr_array(np.ones((200_000, 8)))
    found = [block.values for block in blocks(opened(x))]
    assert len(found) > 2
    assert all(np.shares_memory(rows.data, x.data) for rows in found)
    assert all(np.shares_memory(rows.indices, x.indices) for rows in found)


def test_repeats_are_summed_without_touching_the_input():
    x = sp.csr_array(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3, 3]), shape=(2, 2))
    assert read(opened(x)).values.tolist() == [[2, 5], [0, 0]]
    assert x.indices.tolist() == [1, 0, 1]


def test_csc_with_unsorted_indices_is_converted_and_counted():
    x = sp.csc_array(([1.0, 2.0, 4.0], [2, 0, 1], [0, 2, 3]), shape=(3, 2))
    source = opened(x)
    assert read(source).values.tolist() == [[2, 0], [0, 4], [1, 0]]
    assert source.layout.library_bytes >= x.data.nbytes


@pytest.mark.parametrize("form", [sp.csr_array, sp.csc_array])
def test_a_sparse_matrix_may_hold_nothing(form):
    assert not read(opened(form((5, 3)))).values.any()


@pytest.mark.parametrize("index", [-1, 3])
def test_a_damaged_index_is_refused(index):
    x = sp.csr_array(np.ones((4, 3)))
    x.indices[5] = index
    with pytest.raises(DataError, match="outside 0 to 2"):
        opened(x)


def test_masked_entries_are_gaps():
    x = np.ma.masked_equal(np.array([[1, -9], [3, 4]], np.int16), -9)
    np.testing.assert_array_equal(read(opened(x)).values, [[1, np.nan], [3, 4]])
    assert x.data[0, 1] == -9


@pytest.mark.parametrize("order", "CF")
def test_a_memmap_does_not_stay_resident(tmp_path, order):
    np.save(tmp_path / "x.npy", np.ones((2**18, 64), order=order))
    source, process = opened(np.load(tmp_path / "x.npy", mmap_mode="r")), psutil.Process()
    before = process.memory_info().rss
    seen = [(block.values.sum(), process.memory_info().rss) for block in blocks(source)]
    (tmp_path / "x.npy").unlink()
    assert sum(total for total, _ in seen) == 2**24
    assert max(rss for _, rss in seen) - before <= source.layout.read_bytes < 2**25


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_changes_to_a_memmap_survive_reading(tmp_path, mode):
    np.save(tmp_path / "x.npy", np.zeros((5000, 4)))
    x = np.load(tmp_path / "x.npy", mmap_mode=mode)
    x += 1
    assert read(opened(x[7:])).values.all()
    assert x.all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ones(3), "Reshape"),
        (np.ones((3, 0)), "Reshape"),
        (np.ones((3, 2), complex), "Complex"),
        ([["a", "b"]], "text"),
        ([[1, 2], [3]], "not an array of numbers"),
    ],
)
def test_unsuitable_arrays_are_refused(data, message):
    with pytest.raises(DataError, match=message):
        opened(data)
