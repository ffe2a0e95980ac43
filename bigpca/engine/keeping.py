"""Whether an iterative solver's tiles stay in memory between passes."""

from dataclasses import dataclass, field, replace

import numpy as np

from bigpca.engine.plan import Plan
from bigpca.schema import Schema
from bigpca.sources.base import Source, row_bytes
from bigpca.statistics.shelf import Shelf
from bigpca.statistics.tiles import Recipe

# Filling fresh memory is slow, so keeping tiles must save several passes' worth of reading.
_FRESH_BYTES_PER_SECOND = 1.5e9

# A row's weight, and whether it is dropped.
_WEIGHT_BYTES = 9


def keeps_whole_rows(schema: Schema) -> bool:
    """Whether kept tiles will do for writing scores.

    Text ids have no known size, so they are not kept; and rows of weight 0 are not shifted.
    """
    return not schema.weighted and all(spec.dtype != object for spec in schema.ids.values())


def worth_keeping(source: Source, recipe: Recipe, passes: int) -> int:
    """The bytes of this recipe's tiles if keeping them for so many passes saves time, or else 0."""
    if recipe.sparse and source.lazy:
        return 0  # Its density, and so its size, is only a guess.
    schema, size = source.schema, np.dtype(recipe.dtype).itemsize
    entry = (schema.density or 1) * (size + 4) if recipe.sparse else size
    labels = sum(spec.dtype.itemsize for spec in schema.ids.values()) + _WEIGHT_BYTES
    row, reading = (
        schema.features.size * entry + labels,
        row_bytes(schema) / source.layout.read_rate,
    )
    return int((schema.n_rows or 0) * row) * (passes * reading >= row / _FRESH_BYTES_PER_SECOND)


@dataclass(frozen=True)
class Kept:
    """Tiles that stay in memory, by run. Every pass that uses them cuts the same runs."""

    recipe: Recipe
    runs: int
    size: int
    shelves: dict[int, Shelf] = field(default_factory=dict)

    @classmethod
    def of(cls, recipe: Recipe, plan: Plan, size: int) -> "Kept":
        """With nothing to read, tasks keep in step, so a wave needs only one for each thread."""
        return cls(recipe, min(plan.runs, -(-plan.runs // plan.wave) * plan.threads), size)

    def cutting(self, plan: Plan) -> Plan:
        return replace(plan, runs=self.runs, wave=plan.threads)

    def shelf(self, source: Source, start: int, stop: int) -> Shelf:
        """Of the run of these bands."""
        if start not in self.shelves:
            rows = 0 if self.recipe.sparse else source.first_row(stop) - source.first_row(start)
            self.shelves[start] = Shelf(self.recipe, rows * source.schema.features.size)
        return self.shelves[start]
