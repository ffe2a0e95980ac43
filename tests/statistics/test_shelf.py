import numpy as np
import pytest

from bigpca.sources.base import Block
from bigpca.statistics.cutting import cut_tiles
from bigpca.statistics.shelf import Shelf
from bigpca.statistics.tiles import Recipe
from tests.oracle import normal


def rows_of(tiles):
    return np.concatenate([tile.values + tile.frame.shift for tile in tiles])


@pytest.mark.parametrize("entries", [3000 * 4, 1700 * 4, 0])
def test_stacks_and_tiles_hold_the_same_rows_in_every_pass(entries):
    x = normal(3000, 4) + 50
    x[1500, 1] = np.nan
    blocks, recipe = [Block(part) for part in np.split(x, 30)], Recipe("float64", 64, "drop")
    expected = np.concatenate([rows_of([tile]) for tile in cut_tiles(iter(blocks), 0, recipe)])
    shelf = Shelf(recipe, entries)
    first, again = (list(shelf.tiles(iter(given), 0, recipe)) for given in (blocks, ()))
    small = list(shelf.tiles(iter(()), 0, Recipe("float64", 64)))
    assert [tile.row for tile in first] == [tile.row for tile in again]
    assert (len(first) < len(small)) == bool(entries)
    assert max(len(tile.values) for tile in small) <= 64
    for tiles in (first, again, small):
        np.testing.assert_array_equal(rows_of(tiles), expected)
        assert [tile.row + tile.dropped.argmax() for tile in tiles if tile.dropped is not None] == [
            1500
        ]
        for tile in tiles:
            np.testing.assert_allclose(tile.sums, tile.values.sum(axis=0), atol=1e-9)
