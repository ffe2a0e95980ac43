"""The scatter matrix Σ w (x − mean)(x − mean)ᵀ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.sources.sparse.csr import transposed
from bigpca.statistics.base import Footprint
from bigpca.statistics.centred import Centred, Summary, bridge
from bigpca.statistics.columns import Columns, Rounding, Tally
from bigpca.statistics.mixed import Mixed
from bigpca.statistics.rates import SWEEP_SECONDS, scatter_seconds
from bigpca.statistics.tiles import Tile

# Narrow tiles stay in the second-level cache. Wide ones need many rows, because each tile also
# costs a sweep over the d × d result.
_NARROW_TILE_BYTES = 2**20
_WIDE_TILE_BYTES = 32 * 2**20


def scatter_rows(d: int, dtype: str) -> int:
    """The rows in a tile whose scatter matrix is wanted."""
    row_bytes = d * np.dtype(dtype).itemsize
    wide = min(4 * d, max(_WIDE_TILE_BYTES // row_bytes, 512))
    return max(min(_NARROW_TILE_BYTES // row_bytes, 8192), wide)


@dataclass(frozen=True, eq=False)
class Moments(Centred):
    """`Summary.matrix` is the (d, d) scatter matrix, with each gap at its feature's mean."""

    def fold(self, tally: Tally, tiles: Iterator[Tile]) -> Summary:
        d = len(tally.sums)
        scatter, product = np.zeros((d, d)), np.zeros((d, d), self.recipe.dtype)
        with_gaps, rounding = None, Rounding(product.dtype)
        for tile in tiles:
            tally.add(tile)
            y = tile.weighted()
            _square(y, product)
            scatter += product
            rounding.add(y, product.diagonal())
            if tile.gaps is not None:
                with_gaps = np.zeros((2, d, d)) if with_gaps is None else with_gaps
                _add_gap_terms(with_gaps, tile, tile.gaps)
        del product
        if isinstance(y, Mixed):
            c = y.dense.shape[1]
            scatter[:c, c:] = scatter[c:, :c].T
        columns = tally.columns(scatter.diagonal().copy(), rounding)
        if with_gaps is None:
            _add_outer(scatter, tally.offset * tally.weight**0.5, -1)
            return Summary(columns, tally.spread(scatter, (0, 1)))
        cross = tally.sums[:, None] - with_gaps[0]
        overlap = tally.weight - tally.gap_weights[:, None] - tally.gap_weights + with_gaps[1]
        moved = _moved(scatter, cross, overlap, tally.offset)
        return Summary(columns, *(tally.spread(part, (0, 1)) for part in moved))

    def pool(self, first: Summary, second: Summary, columns: Columns) -> Summary:
        same = np.array_equal(first.columns.seen, second.columns.seen)
        if self.recipe.missing != "mean" or (same and first.cross is second.cross is None):
            scatter = first.matrix + second.matrix
            _add_outer(scatter, bridge(first.columns, second.columns), 1)
            return Summary(columns, scatter)
        parts = (_moved(*_with_gaps(s), s.columns.towards(columns)) for s in (first, second))
        return Summary(columns, *map(np.add, *parts))

    def footprint(self, schema: Schema) -> Footprint:
        d, recipe = schema.features.size, self.recipe
        value = 8 * d * d * (3 if recipe.missing == "mean" else 1) + 64 * d
        spare = 2 * value if recipe.missing == "mean" else value
        tiles = recipe.work_bytes(schema) * (
            2 if schema.weighted or recipe.missing != "error" else 1
        )
        seconds, density = scatter_seconds(d, 0, recipe.dtype), schema.density or 1
        if not recipe.sparse:
            return Footprint(value, tiles + spare, seconds)
        # How much mixed tiles save depends on how uneven the columns are, which is a guess.
        seconds = min(scatter_seconds(0, density * d, recipe.dtype), seconds * (0.5 + 2 * density))
        return Footprint(value, tiles + 2 * spare, seconds + d * d * SWEEP_SECONDS / recipe.rows)


def _square(y: Any, out: Array) -> None:
    """YᵀY. Of a mixed tile, the block above the diagonal is left out."""
    if isinstance(y, np.ndarray):
        np.matmul(y.T, y, out=out)  # NumPy sees the transpose, and calls syrk.
    elif isinstance(y, Mixed):
        c = y.dense.shape[1]
        _square(y.dense, out[:c, :c])
        _square(y.sparse, out[c:, c:])
        out[c:, :c] = y.sparse.T @ y.dense
    else:
        product = transposed(y).tocsr() @ y
        if out.flags.c_contiguous:
            product.toarray(out=out)
        else:
            out[...] = product.toarray()


def _add_outer(matrix: Array, vector: Array, sign: int) -> None:
    """matrix += sign · vector vectorᵀ, a few rows at a time, so that no second matrix is needed."""
    signed = sign * vector
    for start in range(0, len(vector), 128):
        matrix[start : start + 128] += signed[start : start + 128, None] * vector


def _add_gap_terms(totals: Array, tile: Tile, gaps: Array) -> None:
    """Add YᵀWG and GᵀWG, where G marks the gaps. Only rows and columns with gaps take part."""
    rows, columns = np.flatnonzero(gaps.any(axis=1)), np.flatnonzero(gaps.any(axis=0))
    marks = gaps[np.ix_(rows, columns)].astype(tile.values.dtype)
    weighted = marks if tile.weights is None else marks * tile.weights[rows, None]
    totals[0][:, columns] += tile.values[rows].T @ weighted
    totals[1][np.ix_(columns, columns)] += marks.T @ weighted


def _with_gaps(summary: Summary) -> tuple[Array, Array, Array]:
    if summary.cross is not None and summary.overlap is not None:
        return summary.matrix, summary.cross, summary.overlap
    overlap = np.outer(summary.columns.counts, summary.columns.seen)
    return summary.matrix, np.zeros_like(overlap), overlap


def _moved(scatter: Array, cross: Array, overlap: Array, by: Array) -> tuple[Array, Array, Array]:
    """The same sums about a centre that is `by` further on. Gaps move along with the centre."""
    moved = cross - by[:, None] * overlap
    return scatter - cross.T * by[:, None] - moved * by, moved, overlap
