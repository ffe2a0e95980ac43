"""The tiles or the blocks of one run, kept in memory between passes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.base import Block
from bigpca.statistics.cutting import cut_tiles
from bigpca.statistics.tiles import Recipe, Tile, even_parts

# A product sweeps its whole result once per tile, which only a tall tile pays for.
_STACK_ROWS = 1024


class Shelf:
    """Dense tiles lie one after another in a single array of this many `entries`.

    The system gives that huge pages, and takes all of it back afterwards.
    """

    def __init__(self, recipe: Recipe, entries: int) -> None:
        self.recipe, self.rows = recipe, 0
        self._space, self._used = np.empty(entries, recipe.dtype), 0
        self._stacks: list[tuple[Tile, list[Tile]]] = []

    def tiles(self, blocks: Iterator[Block], row: int, recipe: Recipe) -> Iterator[Tile]:
        """The first pass reads `blocks`. Only the shelf's own recipe gets stacked tiles."""
        for stack, parts in self._stacks or self._filled(blocks, row):
            yield from (stack,) if recipe is self.recipe else parts

    def clear(self) -> None:
        self._space, self._stacks = np.empty(0), []

    def _filled(self, blocks: Iterator[Block], row: int) -> Iterator[tuple[Tile, list[Tile]]]:
        parts: list[Tile] = []
        end = 0
        for tile in cut_tiles(blocks, row, self.recipe, self._room):
            if parts and not _continues(parts[0], tile):
                yield self._stacked(parts, end)
                parts = []
            parts.append(tile)
            end = self._used
        if parts:
            yield self._stacked(parts, end)

    def _room(self, shape: tuple[int, ...]) -> Array:
        start, self._used = self._used, self._used + shape[0] * shape[1]
        if self._used > len(self._space):
            return np.empty(shape, self.recipe.dtype)
        return self._space[start : self._used].reshape(shape)

    def _stacked(self, parts: list[Tile], end: int) -> tuple[Tile, list[Tile]]:
        """Shelve tiles whose values run up to `end`. A stack has no ids."""
        stack, rows = parts[0], sum(part.values.shape[0] for part in parts)
        if len(parts) > 1:
            d = stack.values.shape[1]
            stack = replace(
                stack,
                values=self._space[end - rows * d : end].reshape(rows, d),
                sums=np.sum([part.sums for part in parts], axis=0),
                filled=sum(part.filled for part in parts),
                ids=None,
            )
        self.rows += rows
        self._stacks.append((stack, parts))
        return self._stacks[-1]


class Pile:
    """Blocks. Dense ones lie in a single array of this many `entries`, in parts of `step` rows."""

    def __init__(self, step: int, dtype: np.dtype[Any], entries: int) -> None:
        self.rows, self._step, self._space = 0, step, np.empty(entries, dtype)
        self._blocks: list[Block] = []
        self.notes: dict[int, Any] = {}

    def blocks(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The first pass reads `blocks`."""
        if self._blocks:
            return iter(self._blocks)
        return self._filled(blocks)

    def clear(self) -> None:
        self._space, self._blocks, self.notes = np.empty(0), [], {}

    def _filled(self, blocks: Iterator[Block]) -> Iterator[Block]:
        for values in (block.values for block in blocks):
            dense, m = isinstance(values, np.ndarray), values.shape[0]
            for part in even_parts(m, self._step) if dense else [slice(0, m)]:
                self._blocks.append(Block(self._placed(values[part]) if dense else values.copy()))
                self.rows += part.stop - part.start
                yield self._blocks[-1]

    def _placed(self, part: Array) -> Array:
        (m, d), strides = part.shape, part.strides
        room = self._space[self.rows * d : (self.rows + m) * d]
        values = room.reshape(d, m).T if strides[0] < strides[1] else room.reshape(m, d)
        values[...] = part
        return values


def _continues(first: Tile, tile: Tile) -> bool:
    plain = all(
        isinstance(t.values, np.ndarray)
        and t.values.base is not None
        and t.weights is None
        and t.gaps is None
        for t in (first, tile)
    )
    rows = tile.row + tile.values.shape[0] - first.row
    return plain and tile.frame is first.frame and rows <= _STACK_ROWS
