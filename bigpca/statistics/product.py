"""The scatter matrix times a few vectors, without forming the matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.sources.sparse.csr import transposed
from bigpca.statistics.base import Footprint
from bigpca.statistics.centred import Centred, Summary, bridge
from bigpca.statistics.columns import Columns, Tally, column_squares
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND, seconds_for
from bigpca.statistics.thin import thin_seconds, times
from bigpca.statistics.tiles import Tile

# Both products read the tile, so it should still be in the last-level cache for the second.
_TILE_BYTES = 12 * 2**20

# Sums of float32 products move to float64 after about this many rows.
_FLOAT32_ROWS = 2048


def product_rows(d: int, dtype: str) -> int:
    """The rows in a tile that is multiplied by a few vectors."""
    row_bytes = d * np.dtype(dtype).itemsize
    return max(
        min(_TILE_BYTES // row_bytes, _FLOAT32_ROWS), min(32, 4 * _TILE_BYTES // row_bytes), 1
    )


@dataclass(frozen=True, eq=False)
class Product(Centred):
    """`Summary.matrix` is S V, of shape (d, b), for the scatter matrix S and `vectors` V."""

    vectors: Array
    """Shape (d, b), in the recipe's dtype."""
    squares: str | None = None
    """The dtype in which to sum each column's squares, if they are wanted."""

    def fold(self, tally: Tally, tiles: Iterator[Tile]) -> Summary:
        vectors = self.vectors[tally.frame.index]
        total, squares = np.zeros(vectors.shape), np.zeros(len(vectors))
        recent, rows = None, 0
        for tile in tiles:
            tally.add(tile)
            y = tile.values
            scores = times(y, vectors)
            if tile.weights is not None:
                scores *= tile.weights[:, None].astype(scores.dtype)
            product = times(transposed(y), scores)
            recent = product if recent is None else np.add(recent, product, recent)
            rows += len(scores)
            if rows >= _FLOAT32_ROWS:
                total += recent
                recent, rows = None, 0
            if self.squares:
                squares += column_squares(tile.weighted(), self.squares)
        if recent is not None:
            total += recent
        total -= np.outer(tally.sums, tally.offset @ vectors)
        return Summary(tally.columns(squares), tally.spread(total))

    def pool(self, first: Summary, second: Summary, columns: Columns) -> Summary:
        link = bridge(first.columns, second.columns)
        total = np.outer(link, link @ self.vectors)
        total += first.matrix
        total += second.matrix
        return Summary(columns, total)

    def footprint(self, schema: Schema) -> Footprint:
        (d, b), recipe = self.vectors.shape, self.recipe
        value = 8 * d * (b + 8)
        work = recipe.work_bytes(schema) + value + 3 * self.vectors.itemsize * d * b
        if recipe.sparse:
            entries = d * (schema.density or 1)
            return Footprint(value, work, seconds_for(4 * entries * b, "sparse", recipe.dtype))
        # Each tile also sweeps the (d, b) result, which tells when tiles have few rows.
        sweep = 4 * d * b / recipe.rows / MEMORY_BYTES_PER_SECOND
        return Footprint(value, work, 2 * thin_seconds(d, b, recipe.dtype) + sweep)
