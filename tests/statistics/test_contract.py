"""Any split of the rows, merged in any order of brackets, gives one result."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bigpca.sources.base import Block
from bigpca.statistics.base import Rows
from bigpca.statistics.cutting import cut_tiles
from bigpca.statistics.factor import Factor
from bigpca.statistics.moments import Moments
from bigpca.statistics.product import Product
from bigpca.statistics.tiles import Recipe
from tests.oracle import normal

N, D = 60, 7
VECTORS = normal(D, 3, seed=5)

# How to make each statistic, and to get S V from its value.
STATISTICS = {
    "moments": (Moments, lambda matrix: matrix @ VECTORS),
    "factor": (Factor, lambda root: root.T @ root @ VECTORS),
    "product": (lambda recipe: Product(recipe, VECTORS, "float64"), lambda product: product),
}

splits = st.lists(st.integers(1, N - 1), max_size=6, unique=True).map(sorted)


def folded(statistic, x, weights, cuts, random):
    edges = [0, *cuts, len(x)]
    values = [
        statistic.of(Rows(a, iter([Block(x[a:b], None if weights is None else weights[a:b])])))
        for a, b in itertools.pairwise(edges)
    ]
    while len(values) > 1:
        i = random.randrange(len(values) - 1)
        values[i : i + 2] = [statistic.merge(values[i], values[i + 1])]
    return values[0]


def scatter(x, weights):
    centred = x - x[0]
    centred = centred - np.average(centred, axis=0, weights=weights)
    return centred.T @ (centred * weights[:, None])


@pytest.mark.parametrize("name", STATISTICS)
@given(splits, st.integers(1, N), st.sampled_from([0, 1e8]), st.booleans(), st.randoms())
def test_any_split(name, cuts, tile, offset, weighted, random):
    make, times_vectors = STATISTICS[name]
    x = normal(N, D) + offset
    weights = np.arange(N) % 4 / 2 if weighted else np.ones(N)
    value = folded(make(Recipe("float64", tile)), x, weights if weighted else None, cuts, random)
    expected = scatter(x, weights)
    np.testing.assert_allclose(times_vectors(value.matrix), expected @ VECTORS, atol=1e-10)
    np.testing.assert_allclose(value.columns.squares, expected.diagonal(), rtol=1e-12)
    np.testing.assert_allclose(value.columns.mean, np.average(x, 0, weights), 1e-14, 1e-14)


def with_outages():
    x = normal(N, D) + 5
    x[:20, 1] = x[50:, 2] = x[33, 3] = x[:, 6] = np.nan
    return x


@pytest.mark.parametrize("name", STATISTICS)
@given(splits, st.integers(1, N), st.randoms())
def test_dropped_rows_in_any_split(name, cuts, tile, random):
    make, times_vectors = STATISTICS[name]
    x = with_outages()
    value = folded(make(Recipe("float64", tile, "drop", maskable=True)), x, None, cuts, random)
    whole = np.nan_to_num(x[~np.isnan(x[:, :6]).any(axis=1)])
    assert (value.columns.used, value.columns.dropped) == (29, 31)
    expected = scatter(whole, np.ones(29)) @ VECTORS
    np.testing.assert_allclose(times_vectors(value.matrix), expected, atol=1e-10)


@given(splits, st.integers(1, N), st.randoms())
def test_moments_put_the_final_mean_in_gaps(cuts, tile, random):
    x, weights = with_outages(), np.arange(N) % 3 + 0.5
    value = folded(Moments(Recipe("float64", tile, "mean", True)), x, weights, cuts, random)
    mean = np.ma.average(np.ma.masked_invalid(x), 0, weights).filled(0)
    expected = scatter(np.where(np.isnan(x), mean, x), weights)
    np.testing.assert_allclose(value.matrix, expected, atol=1e-10)
    assert value.columns.filled == 31


@pytest.mark.parametrize("name", STATISTICS)
def test_inputs_are_left_unchanged(name):
    statistic = STATISTICS[name][0](Recipe("float64", 16, "drop", maskable=True))
    x = normal(N, D)
    x[3, 3] = np.nan
    x.flags.writeable = False
    value = statistic.of(Rows(0, iter([Block(x)])))
    before = value.matrix.copy()
    statistic.merge(value, value)
    np.testing.assert_array_equal(value.matrix, before)


@pytest.mark.parametrize("order", ["C", "F"])
def test_every_float16_becomes_its_own_value(order):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = halves[np.isfinite(halves)].reshape(-1, 64).copy(order)
    (tile,) = cut_tiles(iter([Block(x)]), 0, Recipe("float32", len(x), shift=np.zeros(64)))
    np.testing.assert_array_equal(tile.values, x.astype(np.float32))
