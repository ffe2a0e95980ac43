"""The contract between a statistic and the engine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from bigpca.schema import Schema
from bigpca.sources.base import Block
from bigpca.statistics.shelf import Shelf
from bigpca.statistics.tiles import Recipe, Tile, cut_tiles

V = TypeVar("V")

# Rough rates of one core. They rank solvers and size tasks; no result depends on their accuracy.
MEMORY_BYTES_PER_SECOND = 8e9
_FLOAT32_FLOPS = {"square": 1.8e11, "thin": 1.7e11, "qr": 4e10, "sparse": 1e10}


def seconds_for(flops: float, kind: str, dtype: str) -> float:
    """The rough time that one core takes for a kind of matrix arithmetic."""
    return flops / _FLOAT32_FLOPS[kind] * (1 if dtype == "float32" else 2.2)


@dataclass(frozen=True)
class Footprint:
    """What a statistic costs."""

    value_bytes: int
    """The size of one value."""
    work_bytes: int
    """What a task needs beside its value and its source's buffers."""
    row_seconds: float
    """Arithmetic per row, on one core."""


@dataclass(frozen=True)
class Rows:
    """The rows of one task."""

    first: int
    blocks: Iterator[Block]
    shelf: Shelf | None = None

    def tiles(self, recipe: Recipe) -> Iterator[Tile]:
        cut = cut_tiles if self.shelf is None else self.shelf.tiles
        return cut(self.blocks, self.first, recipe)


class Statistic(Protocol[V]):
    """A frozen dataclass that says what to compute. Values are made of arrays and numbers."""

    def of(self, rows: Rows) -> V | None:
        """The value of one run of rows, or None if it has none."""

    def merge(self, first: V, second: V) -> V:
        """The value of two neighbouring runs. Associative, and changes neither argument."""

    def footprint(self, schema: Schema) -> Footprint: ...
