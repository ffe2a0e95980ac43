"""Cutting blocks into tiles."""

from collections.abc import Iterator
from dataclasses import replace

from bigpca.sources.base import Block
from bigpca.sources.views import rows_of
from bigpca.statistics.dense import DenseCutter
from bigpca.statistics.sparse import Splitter, stays_sparse
from bigpca.statistics.tiles import Recipe, Room, Tile, checked_weights, even_parts


def cut_tiles(
    blocks: Iterator[Block], row: int, recipe: Recipe, room: Room | None = None
) -> Iterator[Tile]:
    """Cut blocks, whose first row is `row`, into tiles. Those that are given `room` last."""
    dense, splitter = DenseCutter(recipe, room), Splitter(recipe, room)
    for block in blocks:
        n, plan = block.values.shape[0], None
        if recipe.sparse and n and stays_sparse(block.values):
            # A tile that lasts needs a copy anyway. By columns, its products stay in the cache.
            block = replace(block, values=block.values.tocsc()) if room else block
            plan = splitter.plan(block.values)
        cutter, most = plan or (dense, recipe.rows)
        for part in even_parts(n, most):
            rows = rows_of(block, part.start, part.stop)
            weights = None if rows.weights is None else checked_weights(rows.weights, row)
            tile = cutter.tile(rows.values, weights, row)
            if rows.ids:
                tile = replace(tile, ids={name: ids.copy() for name, ids in rows.ids.items()})
            yield tile
            row += part.stop - part.start
