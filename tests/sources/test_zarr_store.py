import subprocess
import sys

import numpy as np
import pytest
import zarr
from zarr.storage import FsspecStore, ZipStore

from bigpca.errors import DataError, UsageError
from bigpca.sources.formats.zarr import array_source
from bigpca.storage.location import Location
from tests.sources.cases_grids import dataset
from tests.sources.catalog import blocks, opened, read

X = np.random.default_rng(0).normal(size=(60, 12))


@pytest.fixture
def group(tmp_path):
    root = zarr.create_group(tmp_path / "g.zarr")
    root.create_array("a", data=X)
    root.create_array("deep/b", data=X[:, :5])
    root.create_array("w", data=np.arange(1.0, 61))
    return tmp_path / "g.zarr"


def test_a_mistyped_path_is_not_created(tmp_path):
    with pytest.raises(DataError, match="does not exist"):
        opened(tmp_path / "x.zarr")
    assert not list(tmp_path.iterdir())


def test_what_is_not_zarr_is_refused(tmp_path):
    (tmp_path / "x.bin").write_text("1 2 3")
    for path in (tmp_path, tmp_path / "x.bin"):
        with pytest.raises(DataError, match="not a Zarr array"):
            opened(path)
    (tmp_path / "zarr.json").write_text("{")
    with pytest.raises(DataError, match="damaged"):
        opened(tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [(X[0], "shape"), (X + 1j, "Complex"), (X.astype("T"), "text"), (X[:, :0], "shape")],
)
def test_what_is_no_matrix_is_refused(values, message):
    with pytest.raises(DataError, match=message):
        opened(zarr.create_array({}, data=values))


def test_several_arrays_are_listed(group):
    with pytest.raises(UsageError, match=r"a \(60 x 12\), deep/b \(60 x 5\).*--variable"):
        opened(group)
    for name in ("c", "deep", "../g.zarr/a"):
        with pytest.raises(UsageError, match=r"has no variable.*deep/b"):
            opened(group, variable=name)


def test_options_for_another_kind_of_store_are_refused(group):
    with pytest.raises(UsageError, match="layer does not apply"):
        opened(group, variable="a", layer="counts")
    with pytest.raises(UsageError, match="variable does not apply"):
        opened(group / "a", variable="a")


def test_a_plain_array_takes_weights_and_sample_dims(group):
    source = opened(group / "a", sample_weight="w")
    np.testing.assert_array_equal(read(source).weights, np.arange(1, 61))
    assert source.files == (Location.of(group / "a"), Location.of(group / "w"))
    assert source.schema.features.dims == ("feature",)
    assert not source.schema.maskable
    np.testing.assert_array_equal(read(opened(group / "a", sample_dims="dim_1")).values, X.T)


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("version", [2, 3])
def test_appended_rows_are_seen_past_stale_metadata(tmp_path, version):
    zarr.create_group(tmp_path, zarr_format=version).create_array("x", data=X[:40])
    stale = zarr.consolidate_metadata(tmp_path)
    zarr.open_array(tmp_path / "x", mode="r+").append(X[40:])
    assert stale["x"].shape == (40, 12)
    for data in (tmp_path, stale, stale["x"]):
        np.testing.assert_array_equal(read(opened(data)).values, X)


def test_arrays_in_other_stores(tmp_path):
    with ZipStore(tmp_path / "x.zip", mode="w") as store:
        source = opened(zarr.create_array(store, data=X, chunks=(7, 12)))
        assert source.in_memory
        np.testing.assert_array_equal(read(source).values, X)
    store = FsspecStore.from_url(f"file://{tmp_path}/x.zarr", {"auto_mkdir": True})
    source = opened(zarr.create_array(store, name="a", data=X))
    assert source.files == (Location.of(tmp_path / "x.zarr/a"),)
    np.testing.assert_array_equal(read(source).values, X)


def layout_of(folder, shape, chunks, **rest):
    zarr.create_array(folder, shape=shape, chunks=chunks, dtype="f4", overwrite=True, **rest)
    return array_source(Location.of(folder))


def test_small_chunks_are_gathered_with_no_cost_for_each(tmp_path):
    layout = layout_of(tmp_path, (10**14, 100), (100, 100)).layout
    assert (layout.band_rows, layout.offsets) == (10_400, None)
    assert layout.read_bytes < 5e6


def test_only_compressed_chunks_must_be_held_whole(tmp_path):
    size = (10**7, 100), (10**6, 100)
    assert layout_of(tmp_path, *size).layout.read_bytes > 2 * 4e8
    assert layout_of(tmp_path, *size, compressors=None).layout.read_bytes < 5e6


def test_column_slabs_follow_the_chunks(tmp_path):
    slabs = layout_of(tmp_path, (1000, 10**6), (500, 100)).transposed().layout
    assert slabs.band_rows == 4000
    by_rows = layout_of(tmp_path, (1000, 10**6), (10, 10**6)).transposed().layout
    assert by_rows.n_bands == 1
    assert by_rows.read_bytes > 4e9


def test_column_slabs_are_views(group):
    (block,) = blocks(opened(group / "a").transposed())
    assert block.values.T.flags.c_contiguous


def test_ordinary_stores_are_read_without_xarray(tmp_path):
    zarr.create_array(tmp_path / "plain", data=X)
    for version in (2, 3):
        dataset(X).to_zarr(tmp_path / f"v{version}", zarr_format=version, consolidated=False)
    script = """if True:
        import sys
        from bigpca.sources import open_source
        for path in sys.argv[1:]:
            assert len(next(open_source(path).read(0, 1, True)).values) == 60
        assert not {"xarray", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script, *map(str, tmp_path.iterdir())], check=True)


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_scores_carry_their_ids_of_any_type(tmp_path):
    ids = {
        "sample": np.array([f"é{i}" for i in range(60)], "T"),
        "day": np.datetime64("2020-01-01", "s") + np.arange(60),
        "serial": 2**60 + np.arange(60),
    }
    group = zarr.create_group(tmp_path)
    group.create_array("components", data=X.T, dimension_names=("component", "feature"))
    listed = {"coordinates": "day serial"}
    group.create_array("scores", data=X, dimension_names=("sample", "component"), attributes=listed)
    for name, values in ids.items():
        group.create_array(name, data=values, chunks=(25,), dimension_names=("sample",))
    source = opened(tmp_path, variable="scores")
    assert source.schema.ids["sample"].dtype == object
    found = read(source).ids
    assert {name: found[name].tolist() for name in found} == {n: ids[n].tolist() for n in ids}
