"""What every source promises to the engine."""

import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp

from bigpca.sources import base
from bigpca.sources.sparse import csr
from tests.sources.catalog import CASES, blocks, computed_needs, joined, open_case, read

# Whole multiples of 1/8, a third of them zero: exact in any float type, in text, and sparse.
_rng = np.random.default_rng(0)
MATRIX = _rng.integers(-400, 400, (3001, 12)) / 8 * (_rng.random((3001, 12)) < 0.7) + 0.0

# Open files, parsed metadata and Python's own objects, which `read_bytes` does not count.
BOOKKEEPING_BYTES = 96 * 2**10


@pytest.fixture(scope="module", params=CASES)
def source(request, tmp_path_factory):
    """Each case, with blocks so small that this matrix fills several."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(base, "BLOCK_BYTES", 2**15)
        patch.setattr(base, "BLOCK_ROWS", 2)
        patch.setattr(csr, "_FEWEST_BAND_BYTES", 2**15)
        patch.setattr(csr, "_BAND_ROWS", 2)
        yield open_case(request.param, MATRIX.copy(), tmp_path_factory.mktemp("case"))


def splits(source):
    n = source.layout.n_bands
    return {(0, n), tuple(range(n + 1)), tuple(sorted({0, n // 3, n - 1, n}))}


def check_layout(source):
    schema, layout = source.schema, source.layout
    rows = []
    for band in range(layout.n_bands):
        rows.append(0)
        for block in blocks(source, band, band + 1):
            values = block.values
            assert values.shape[1:] == (schema.features.size,)
            assert values.dtype == schema.dtype
            assert values.dtype.isnative
            if schema.density is None:
                assert type(values) is np.ndarray
            else:
                assert type(values) is sp.csr_array
                assert values.indices.dtype == values.indptr.dtype == np.int32
                assert values.tocoo().tocsr().nnz == values.nnz
            assert (block.weights is not None) == schema.weighted
            assert block.weights is None or block.weights.shape == values.shape[:1]
            assert not block.ids
            rows[-1] += values.shape[0]
    if schema.n_rows is not None:
        assert sum(rows) == schema.n_rows
        assert max(rows) <= layout.band_rows
        assert [source.first_row(band) for band in range(len(rows) + 1)] == [0, *np.cumsum(rows)]


def check_memory(source):
    # The results of a Dask graph are the caller's, so a lazy source answers for one band.
    stop = 1 if source.lazy else source.layout.n_bands
    run, needs = source.run(0, stop, True), computed_needs(source, 0, stop)

    def consume():
        for block in run(*needs):
            assert block.values.ndim == 2

    consume()  # Imports and caches come once for each process.
    tracemalloc.start()
    try:
        consume()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    allowed = source.layout.read_bytes
    if source.lazy and source.schema.density is not None:
        # The density of lazy blocks is a guess, and their memory is in proportion to it.
        allowed *= np.mean(MATRIX != 0) / source.schema.density
    assert peak <= allowed + BOOKKEEPING_BYTES


def test_any_split_into_runs_gives_the_matrix(source):
    for edges in splits(source):
        found = joined(b for start, stop in pairwise(edges) for b in blocks(source, start, stop))
        np.testing.assert_array_equal(found.values, MATRIX)


def test_schema_and_layout_describe_the_blocks(source):
    check_layout(source)
    assert source.lazy == bool(source.needs(0, source.layout.n_bands))
    assert source.lazy or source.in_memory or source.files
    assert all("*" in file.url or file.exists() for file in source.files)


def test_a_run_survives_pickling_and_can_be_repeated(source):
    stop = source.layout.n_bands
    run = pickle.loads(pickle.dumps(source.run(0, stop, True)))
    needs = computed_needs(source, 0, stop)
    for _ in range(2):
        np.testing.assert_array_equal(joined(run(*needs)).values, MATRIX)


def test_ids_and_weights_stay_with_their_rows(source):
    whole, by_band = joined(blocks(source, ids=True)), read(source)
    assert whole.ids.keys() == by_band.ids.keys() == source.schema.ids.keys()
    for name, declared in source.schema.ids.items():
        assert whole.ids[name].shape == (len(MATRIX),)
        assert whole.ids[name].dtype == declared.dtype
        np.testing.assert_array_equal(whole.ids[name], by_band.ids[name])
    np.testing.assert_array_equal(whole.weights, by_band.weights)


def test_labels_are_those_of_the_blocks(source):
    labels, whole = source.labels(), read(source)
    if labels is None:
        assert not source.in_memory
        assert whole.ids or whole.weights is not None
        return
    np.testing.assert_array_equal(labels.weights, whole.weights)
    assert labels.ids.keys() == whole.ids.keys()
    for name, ids in whole.ids.items():
        np.testing.assert_array_equal(labels.ids[name], ids, strict=True)


def test_reading_stays_within_read_bytes(source):
    check_memory(source)


def test_a_transposed_source_keeps_the_contract(source):
    columns = source.transposed()
    if columns is not None:
        np.testing.assert_array_equal(read(columns).values, MATRIX.T)
        assert not columns.schema.ids
        assert not columns.schema.weighted
        check_layout(columns)
        check_memory(columns)
