"""The contract between a statistic and the engine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from bigpca.schema import Schema
from bigpca.sources.base import Block
from bigpca.statistics.cutting import cut_tiles
from bigpca.statistics.shelf import Shelf
from bigpca.statistics.tiles import Recipe, Tile

V = TypeVar("V")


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
    notes: dict[int, Any] | None = None
    """If the blocks are kept: what a statistic found out about them, by row, for the next pass."""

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
