"""Cutting blocks into tiles."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.sources.base import Block
from bigpca.statistics.dense import DenseCutter
from bigpca.statistics.sparse import Splitter
from bigpca.statistics.tiles import Recipe, Room, Tile, checked_weights, even_parts


def cut_tiles(
    blocks: Iterator[Block], row: int, recipe: Recipe, room: Room | None = None
) -> Iterator[Tile]:
    """Cut blocks, whose first row is `row`, into tiles. Those that are given `room` last."""
    dense, splitter = DenseCutter(recipe, room), Splitter(recipe, room)
    for block in blocks:
        values, plan = block.values, None
        if recipe.sparse and values.shape[0] and _stays_sparse(values):
            # A tile that lasts needs a copy anyway. By columns, its products stay in the cache.
            values = values.tocsc() if room else values
            plan = splitter.plan(values)
        cutter, most = plan or (dense, recipe.rows)
        parts = even_parts(values.shape[0], most)
        for part in parts:
            raw = values if len(parts) == 1 else values[part]
            weights = None if block.weights is None else checked_weights(block.weights[part], row)
            tile = cutter.tile(raw, weights, row)
            if block.ids:
                tile = replace(tile, ids={k: v[part].copy() for k, v in block.ids.items()})
            yield tile
            row += raw.shape[0]


def _stays_sparse(values: Any) -> bool:
    """Gaps are handled in dense tiles alone."""
    return not isinstance(values, np.ndarray) and bool(np.isfinite(values.data.sum()))
