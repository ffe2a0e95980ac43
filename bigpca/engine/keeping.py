"""Whether an iterative solver's data stays in memory between passes.

Rows are kept as finished tiles. Slabs of columns (`across`) are kept in their stored dtype.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from bigpca.engine.plan import Plan
from bigpca.schema import Schema
from bigpca.sources.base import Source, row_bytes
from bigpca.statistics.shelf import Pile, Shelf
from bigpca.statistics.sparse import MOST_GROWTH
from bigpca.statistics.tiles import Recipe

# Filling fresh memory is slow, so keeping tiles must save several passes' worth of reading.
FRESH_BYTES_PER_SECOND = 1.5e9

# Below this size, opening the input again takes longer than its bytes explain.
_SMALL_BYTES = 32 * 2**20

# A row's weight, and whether it is dropped.
_WEIGHT_BYTES = 9

# A sparse tile's pointer and sum for each column.
_TILE_COLUMN_BYTES = 12

# What is noted of each feature of a slab: its shift, sums and scales.
_NOTE_BYTES = 96


def keeps_whole_rows(schema: Schema) -> bool:
    """Whether kept tiles will do for writing scores.

    Text ids have no known size, so they are not kept; and rows of weight 0 are not shifted.
    """
    return not schema.weighted and all(spec.dtype != object for spec in schema.ids.values())


def worth_keeping(source: Source, recipe: Recipe, passes: int, across: bool) -> int:
    """The bytes to keep, if that saves time in so many passes, or else 0.

    For slabs, `source` is the transposed one.
    """
    schema = source.schema
    if across:
        row = float(row_bytes(schema) + _NOTE_BYTES * (schema.density is None))
    elif recipe.sparse and (source.lazy or recipe.missing != "error"):
        return 0  # Its size is unknown: a lazy density is a guess, and gaps make tiles dense.
    else:
        size = np.dtype(recipe.dtype).itemsize
        entry = (schema.density or 1) * (size + 4) * MOST_GROWTH if recipe.sparse else size
        labels = sum(spec.dtype.itemsize for spec in schema.ids.values()) + _WEIGHT_BYTES
        entry += _TILE_COLUMN_BYTES * recipe.sparse / source.layout.band_rows
        row = schema.features.size * entry + labels
    reading = row_bytes(schema) / source.layout.read_rate
    total = int((schema.n_rows or 0) * row)
    small = total <= _SMALL_BYTES and not source.in_memory
    quicker_to_multiply = recipe.sparse and not across
    repaid = passes * reading >= row / FRESH_BYTES_PER_SECOND
    return total if small or quicker_to_multiply or repaid else 0


@dataclass(frozen=True)
class Kept:
    """What stays in memory, by run. Every pass that uses it cuts the same runs."""

    recipe: Recipe
    across: bool
    runs: int
    size: int
    shelves: dict[int, Shelf | Pile] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, across: bool, plan: Plan, size: int) -> "Kept":
        """With nothing to read, tasks keep in step, so a wave needs only one for each thread."""
        return cls(recipe, across, min(plan.runs, -(-plan.runs // plan.wave) * plan.threads), size)

    def serves(self, recipe: Recipe | None, across: bool) -> bool:
        """Whether it will do for a pass over slabs, or over the tiles of this recipe."""
        return across == self.across and (across or self.recipe.serves(recipe))

    def cutting(self, plan: Plan) -> Plan:
        return replace(plan, runs=self.runs, wave=plan.threads)

    def release(self) -> None:
        """Dask's finished graphs lie in reference cycles, and still hold the shelves."""
        for shelf in self.shelves.values():
            shelf.clear()

    def shelf(self, source: Source, start: int, stop: int) -> Shelf | Pile:
        """Of the run of these bands."""
        if start not in self.shelves:
            schema, recipe = source.schema, self.recipe
            entries = (source.first_row(stop) - source.first_row(start)) * schema.features.size
            if self.across:
                dense = schema.density is None
                self.shelves[start] = Pile(recipe.rows, schema.dtype, entries if dense else 0)
            else:
                self.shelves[start] = Shelf(recipe, 0 if recipe.sparse else entries)
        return self.shelves[start]
