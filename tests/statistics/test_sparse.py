"""Sparse blocks whose columns are of very different density."""

import tracemalloc
from itertools import groupby

import numpy as np
import pytest
from scipy.sparse import csr_array

from bigpca.schema import Features, Schema
from bigpca.sources.base import Block
from bigpca.statistics.base import Rows
from bigpca.statistics.cutting import cut_tiles
from bigpca.statistics.mixed import Mixed
from bigpca.statistics.moments import Moments, scatter_rows
from bigpca.statistics.product import Product
from bigpca.statistics.shelf import Shelf
from bigpca.statistics.sparse import MOST_GROWTH
from bigpca.statistics.tiles import Recipe
from tests.oracle import normal

D, BAND = 400, 300


def counts(bands, seed=0):
    """Densities fall as 1/i, in shuffled columns. The fullest column is far from 0."""
    random = np.random.default_rng(seed)
    density = random.permutation(np.minimum(4 / np.arange(1, D + 1), 1))
    x = (random.random((bands * BAND, D)) < density) * random.uniform(1, 9, (bands * BAND, D))
    x[:, density.argmax()] += 1e4
    return x.astype("f4")


def drifting():
    """The crowded columns change, vanish, and then are all of them."""
    full = normal(4 * BAND, D).astype("f4")
    return np.concatenate([counts(3), counts(8, 1), np.zeros((BAND, D), "f4"), full, counts(2, 2)])


def blocks(x, weights=None):
    for start in range(0, len(x), BAND):
        rows = slice(start, start + BAND)
        yield Block(csr_array(x[rows]), None if weights is None else weights[rows])
        yield Block(csr_array(x[:0]), None if weights is None else weights[:0])


def recipe_for(dtype, **more):
    return Recipe(dtype, scatter_rows(D, dtype), sparse=True, **more)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-5), ("float64", 1e-11)])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("make", [lambda: counts(5), drifting], ids=["steady", "drifting"])
@pytest.mark.parametrize("kept", [False, True])
def test_mixed_tiles_give_the_scatter(make, weighted, dtype, bound, kept):
    x, vectors = make(), normal(D, 8).astype(dtype)
    weights = np.arange(len(x)) % 3 * (np.arange(len(x)) >= BAND) if weighted else None
    wide = x.astype("f8")
    mean = np.average(wide, 0, weights)
    scatter = np.cov(wide.T, fweights=weights, ddof=0) * (weights.sum() if weighted else len(x))
    norms = np.sqrt(scatter.diagonal())
    if kept:
        recipe = recipe_for(dtype)
        statistic, shelf = Product(recipe, vectors, dtype), Shelf(recipe, 0)
        first = statistic.of(Rows(0, blocks(x, weights), shelf))
        found = statistic.of(Rows(0, iter(()), shelf))
        assert found.matrix.tobytes() == first.matrix.tobytes()
        expected, scale = scatter @ vectors, np.outer(norms, norms @ abs(vectors))
    else:
        found = Moments(recipe_for(dtype, squared=True)).of(Rows(0, blocks(x, weights)))
        expected, scale = scatter, np.outer(norms, norms)
    assert (abs(found.matrix - expected) <= bound * scale).all()
    np.testing.assert_allclose(found.columns.squares, norms**2, bound)
    np.testing.assert_allclose(found.columns.mean, mean, bound, bound)


def test_a_split_lasts_while_it_suits_the_blocks():
    def frames(x):
        tiles = cut_tiles(blocks(x), 0, recipe_for("float32", squared=True))
        return [type(next(group).values) for _, group in groupby(tiles, lambda tile: tile.frame)]

    assert frames(counts(12)) == [Mixed]
    assert frames(drifting())[:2] == [Mixed, Mixed]
    assert np.ndarray in frames(drifting())


def test_kept_tiles_stay_within_their_plan():
    x, kinds = drifting(), set()
    for tile in Shelf(recipe_for("float32"), 0).tiles(blocks(x), 0, None):
        y = tile.values
        size = y.dense.nbytes + 8 * y.sparse.nnz if isinstance(y, Mixed) else 8 * y.nnz
        assert size <= MOST_GROWTH * 8 * np.count_nonzero(x[tile.row : tile.row + BAND])
        kinds.add(type(y))
    assert Mixed in kinds


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_long_block_stays_within_the_footprint(dtype):
    x, statistic = csr_array(counts(60)), Moments(recipe_for(dtype, squared=True))
    schema = Schema(x.shape[0], Features.unnamed(D), x.dtype, x.nnz / D / x.shape[0])
    footprint = statistic.footprint(schema)
    tracemalloc.start()
    try:
        statistic.of(Rows(0, iter([Block(x)])))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= footprint.value_bytes + footprint.work_bytes
