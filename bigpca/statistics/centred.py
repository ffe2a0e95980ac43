"""What the statistics of centred rows share: masks, dropped rows, and the way that they merge."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain, groupby
from operator import attrgetter

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.columns import Columns, Tally
from bigpca.statistics.tiles import GAP, CellError, Recipe, Tile


@dataclass(frozen=True, eq=False)
class Summary:
    """Column statistics, and a matrix that depends on the rows only through x − mean."""

    columns: Columns
    matrix: Array
    cross: Array | None = None
    """For a scatter matrix with gaps, shape (d, d): Σ w (xᵢ − meanᵢ) where i and j are present."""
    overlap: Array | None = None
    """Likewise, Σ w."""


@dataclass(frozen=True, eq=False)
class Centred:
    """Base of the statistics whose value is a `Summary`."""

    recipe: Recipe

    def fold(self, tally: Tally, tiles: Iterator[Tile]) -> Summary:
        """Summarise tiles that share a frame, adding each to `tally`."""
        raise NotImplementedError

    def pool(self, first: Summary, second: Summary, columns: Columns) -> Summary:
        """Join two summaries, whose merged columns are `columns`."""
        raise NotImplementedError

    def footprint(self, schema: Schema) -> Footprint:
        raise NotImplementedError

    def of(self, rows: Rows) -> Summary | None:
        summaries = self._summaries(rows)
        first = next(summaries, None)
        return None if first is None else reduce(self.merge, summaries, first)

    def merge(self, first: Summary, second: Summary) -> Summary:
        seen = first.columns.seen | second.columns.seen
        first, second = self._reconciled(first, seen), self._reconciled(second, seen)
        return self.pool(first, second, first.columns.merge(second.columns))

    def _summaries(self, rows: Rows) -> Iterator[Summary]:
        for _, tiles in groupby(rows.tiles(self.recipe), attrgetter("frame")):
            first = next(tiles)
            yield self.fold(Tally(first), chain([first], tiles))  # noqa: B031

    def _reconciled(self, part: Summary, seen: Array) -> Summary:
        """A feature that looked masked in `part` but has values elsewhere is a gap in every row."""
        lacking = np.flatnonzero(seen > part.columns.seen)
        if not lacking.size or self.recipe.missing == "mean":
            return part
        if self.recipe.missing == "error":
            raise CellError(part.columns.first_row, int(lacking[0]), GAP)
        return Summary(part.columns.all_dropped(), np.zeros_like(part.matrix))


def bridge(first: Columns, second: Columns) -> Array:
    """The vector u for which the pooled scatter is the sum of the two scatters and u uᵀ."""
    total = first.weight + second.weight
    return first.towards(second) * math.sqrt(first.weight * second.weight / (total or 1))
