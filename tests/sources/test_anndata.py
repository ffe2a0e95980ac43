import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr

from bigpca.errors import DataError
from bigpca.sources.chunked import cursor
from bigpca.sources.sparse import csr, relayout
from bigpca.storage.location import Location
from bigpca.storage.scratch import scratch_in
from tests.sources.cases_anndata import backed, cells, gzipped, h5ad, held, zarr_v2, zarr_v3
from tests.sources.catalog import blocks, joined, opened, read
from tests.sources.range_server import serve

served = pytest.fixture(serve, name="served")

X = sp.random_array((90, 7), density=0.4, dtype=np.float32, rng=0).toarray()
STORES = [held, backed, h5ad, zarr_v2, zarr_v3]


def example(form=sp.csr_matrix):
    data = cells(form(X), layers={"counts": form(2 * X)})
    data.obs["first"] = pd.Categorical(["only"] * 90)
    data.obs["gappy"] = pd.Categorical([None, 3, 5] * 30)
    data.obs["whole"] = pd.array(range(90), "Int64")
    data.var["variable"] = np.arange(7) % 3 == 0
    data.var["maybe"] = pd.array([True, None, False, True, None, None, None], "boolean")
    return data


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(csr, "_FEWEST_BAND_BYTES", 1)
    monkeypatch.setattr(csr, "_BAND_ROWS", 16)
    monkeypatch.setattr(cursor, "_WINDOW", 25)
    monkeypatch.setattr(cursor, "_TEXT_WINDOW", 7)
    monkeypatch.setattr(relayout, "_SLAB_ENTRIES", 50)


@pytest.mark.parametrize("store", STORES)
def test_names_labels_weights_and_masks(tmp_path, small_pieces, store):
    data = store(example(), tmp_path)
    source = opened(data, layer="counts", feature_mask="variable", sample_weight="whole")
    assert source.schema.features.names.tolist() == ["gene0", "gene3", "gene6"]
    assert source.schema.sample_dim == "cell"
    found = read(source)
    np.testing.assert_array_equal(found.values, 2 * X[:, ::3])
    np.testing.assert_array_equal(found.weights, np.arange(90))
    assert {name: ids.tolist() for name, ids in found.ids.items()} == {
        "cell": [f"cell{i}" for i in range(90)],
        "batch": ["a", "b", "c"] * 30,
        "barcode": [f"é{i}" for i in range(90)],
        "first": ["only"] * 90,
        "gappy": ["", "3", "5"] * 30,
    }
    assert opened(data, feature_mask="maybe").schema.features.names.tolist() == ["gene0", "gene3"]


@pytest.mark.parametrize("store", [held, h5ad, zarr_v3])
def test_a_wrong_name_lists_the_candidates(tmp_path, store):
    data = store(example(), tmp_path)
    for option, candidates in [
        ("layer", "one of: counts"),
        ("feature_mask", "from: variable, maybe"),
        ("sample_weight", "from: weight, whole"),
    ]:
        with pytest.raises(DataError, match=f"'batch'.*{candidates}"):
            opened(data, **{option: "batch"})


@pytest.mark.parametrize("store", [held, h5ad, zarr_v3])
def test_without_x_a_layer_must_be_chosen(tmp_path, store):
    data = example()
    data.X = None
    with pytest.raises(DataError, match=r"no X.*counts"):
        opened(store(data, tmp_path))


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_h5ad_over_http(tmp_path, served, form):
    gzipped(example(form), tmp_path)
    np.testing.assert_array_equal(read(opened(f"{served}/x.h5ad")).values, X)


@pytest.mark.parametrize(("store", "unused"), [(h5ad, "anndata"), (zarr_v3, "h5py")])
def test_libraries_that_are_not_needed_are_not_imported(tmp_path, store, unused):
    script = (
        "import sys; from bigpca.sources import open_source\n"
        "list(open_source(sys.argv[1]).read(0, 1, True)); print(sys.argv[2] in sys.modules)"
    )
    command = [sys.executable, "-c", script, store(example(), tmp_path), unused]
    assert subprocess.check_output(command, text=True) == "False\n"


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize("store", [gzipped, zarr_v3])
@pytest.mark.parametrize("filled", [0, 20])
def test_lopsided_and_empty_matrices(tmp_path, small_pieces, form, store, filled):
    x = np.zeros((200, 30), np.float32)
    x[70 : 70 + filled] = np.arange(1, 31)
    source = opened(store(cells(form(x)), tmp_path))
    np.testing.assert_array_equal(read(source).values, x)
    np.testing.assert_array_equal(joined(blocks(source)).values, x)
    np.testing.assert_array_equal(read(source.transposed()).values, x.T)


def test_csc_is_laid_out_once_when_first_read_and_then_deleted(tmp_path, small_pieces):
    path, scratch = h5ad(example(sp.csc_matrix), tmp_path), tmp_path / "scratch"
    with scratch_in(Location.of(scratch)):
        source = opened(path)
    assert not scratch.exists()
    read(source)
    with h5py.File(path, "r+") as file:
        file["X/data"][:] = 0
    np.testing.assert_array_equal(read(source).values, X)
    del source
    assert not any(scratch.iterdir())


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("indices", 9, -1),
        ("indices", 9, 90),
        ("indptr", 3, 0),
        ("indptr", -1, 999),
        ("indptr", 0, 1),
    ],
)
def test_damaged_indices_are_refused(tmp_path, form, array, place, value):
    path = h5ad(example(form), tmp_path)
    with h5py.File(path, "r+") as file:
        file["X"][array][place] = value
    with pytest.raises(DataError, match=r"x\.h5ad/X.* damaged"):
        read(opened(path))


@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix])
def test_wide_unsorted_and_repeated_indices_are_tidied(tmp_path, form):
    path = h5ad(cells(form(np.array([[1.0, 2, 4]] * 3))), tmp_path)
    with h5py.File(path, "r+") as file:
        del file["X/indices"]
        file["X/indices"] = indices = np.array([2, 0, 2] * 3, ">i8")
        expected = form((file["X/data"][:], indices.astype(int), file["X/indptr"][:])).toarray()
    (block,) = blocks(opened(path))
    assert (block.values.nnz, block.values.indices.dtype) == (6, np.int32)
    np.testing.assert_array_equal(block.values.toarray(), expected)


def test_a_corrupt_chunk_is_named(tmp_path):
    path = gzipped(example(), tmp_path)
    with h5py.File(path, "r+") as file:
        file["X/data"].id.write_direct_chunk((0,), b"not deflated")
    with pytest.raises(DataError, match="/X/data"):
        read(opened(path))


def test_damaged_files_are_named(tmp_path):
    path = h5ad(example(), tmp_path)
    with h5py.File(path, "r+") as file:
        del file["var"]
    with pytest.raises(DataError, match="part is missing"):
        opened(path)
    (tmp_path / "x.h5ad").write_bytes(b"cut short")
    with pytest.raises(DataError, match=r"x\.h5ad: the file cannot be read"):
        opened(path)
    with pytest.raises(DataError, match="does not exist"):
        opened(tmp_path / "y.h5ad")


@pytest.mark.parametrize(
    "key",
    [
        *("X/data", "X/indices", "X/indptr", "obs/weight", "obs/_index", "obs/barcode"),
        *("obs/batch/codes", "obs/batch/categories"),
    ],
)
def test_a_lost_chunk_is_refused(tmp_path, key):
    path = zarr_v2(example(), tmp_path)
    # Newer versions of anndata keep the names one level down.
    next((tmp_path / "x.zarr" / key).glob("**/0")).unlink()
    with pytest.raises(DataError, match=f"{key}.*: chunk 0 is absent"):
        read(opened(path, sample_weight="weight"))


def test_a_chunk_of_zeros_is_read_when_allowed(tmp_path):
    path = zarr_v3(example(), tmp_path)
    zarr.open_array(f"{path}/X/data")[:] = 0
    assert not read(opened(path, absent_chunks="fill")).values.any()


def test_a_slice_of_a_backed_object_is_refused(tmp_path):
    with pytest.raises(DataError, match="to_memory"):
        opened(backed(example(), tmp_path)[:10])
