"""Statistics that do no arithmetic on the values."""

from dataclasses import dataclass

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.tiles import checked_weights


@dataclass(frozen=True)
class Count:
    """The number of rows."""

    def of(self, rows: Rows) -> int:
        return sum(block.values.shape[0] for block in rows.blocks)

    def merge(self, first: int, second: int) -> int:
        return first + second

    def footprint(self, schema: Schema) -> Footprint:
        return Footprint(0, 0, 0)


@dataclass(frozen=True)
class Weights:
    """Every row's weight, shape (n,)."""

    def of(self, rows: Rows) -> Array:
        parts = [block.weights.copy() for block in rows.blocks if block.weights is not None]
        return checked_weights(np.concatenate([[], *parts]), rows.first)

    def merge(self, first: Array, second: Array) -> Array:
        return np.concatenate([first, second])

    def footprint(self, schema: Schema) -> Footprint:
        return Footprint(8 * (schema.n_rows or 0), 0, 0)
