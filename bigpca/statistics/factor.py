"""A triangular root of the scatter matrix, which does not square the condition number (TSQR)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.statistics.base import Footprint
from bigpca.statistics.centred import Centred, Summary, bridge
from bigpca.statistics.columns import Columns, Tally
from bigpca.statistics.rates import seconds_for
from bigpca.statistics.tiles import Tile


def factor_rows(d: int) -> int:
    """The rows in one QR step: several times the d rows of R that each step must redo."""
    return max(2**16 // d, 4 * d if d <= 1024 else d)


def stacked_root(*parts: Array) -> Array:
    """R with RᵀR = Σ PᵀP over the parts P."""
    return np.asarray(np.linalg.qr(np.concatenate(parts), mode="r"))


@dataclass(frozen=True, eq=False)
class Factor(Centred):
    """`Summary.matrix` is R, of shape (at most d, d), where RᵀR is the scatter matrix."""

    def fold(self, tally: Tally, tiles: Iterator[Tile]) -> Summary:
        # A first column of ones takes up the mean, and leaves the centred factor below it.
        parts, waiting = [np.zeros((1, len(tally.sums) + 1))], 0
        for tile in tiles:
            tally.add(tile)
            ones = np.ones(len(tile.values)) if tile.weights is None else np.sqrt(tile.weights)
            parts.append(np.column_stack([ones, tile.weighted()]))
            waiting += len(ones)
            if 2 * waiting >= self.recipe.rows:
                parts, waiting = [stacked_root(*parts)], 0
        root = (stacked_root(*parts) if waiting else parts[0])[:, 1:]
        columns = tally.columns((root**2).sum(axis=0))
        # QR forms no squares, so it has none of their rounding error.
        return Summary(replace(columns, noise=0 * columns.noise), tally.spread(root[1:], (1,)))

    def pool(self, first: Summary, second: Summary, columns: Columns) -> Summary:
        link = bridge(first.columns, second.columns)[None]
        return Summary(columns, stacked_root(first.matrix, second.matrix, link))

    def footprint(self, schema: Schema) -> Footprint:
        d = schema.features.size
        n = schema.n_rows or d
        value, step = 8 * d * (min(n, d) + 8), 8 * d * min(self.recipe.rows, schema.n_rows or 2**62)
        work = self.recipe.work_bytes(schema) + 4 * (value + step)
        return Footprint(value, work, seconds_for(3 * d * (min(n, d) + 16), "qr", "float64"))
