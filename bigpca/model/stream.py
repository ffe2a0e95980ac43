"""Rows that come in batches. Small ones wait, as every merge costs d² or d³ whatever its rows."""

from dataclasses import dataclass

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.resources import allowed_memory
from bigpca.model.growing import Growth, grow
from bigpca.schema import Array, Features, Schema
from bigpca.settings import Reading, Settings, memory_bytes
from bigpca.sources.base import BLOCK_ROWS, Source, block_rows
from bigpca.sources.memory import MemorySource

# Waiting rows, which are briefly held twice, take at most this share of the budget.
_BUDGET_SHARE = 1 / 16


@dataclass(frozen=True, eq=False)
class Stream:
    settings: Settings
    reading: Reading
    """How the first batch was read."""
    growth: Growth
    waiting: tuple[Array, ...] = ()
    """Batches of one dtype, with no gaps and no weights."""
    waiting_rows: int = 0

    @property
    def features(self) -> Features:
        return self.growth.schema.features

    @property
    def used(self) -> int:
        return self.growth.counts.used + self.waiting_rows

    def add(self, source: Source) -> "Stream":
        """With the rows of a source that is aligned to `features`."""
        if (rows := self._fit_to_wait(source)) is None:
            return self.folded()._grown(source)
        alike = all(batch.dtype == rows.dtype for batch in self.waiting[:1])
        roomy = self.waiting_rows + len(rows) <= self._room() and len(self.waiting) < BLOCK_ROWS
        base = self if alike and roomy else self.folded()
        waiting = (*base.waiting, rows)
        return Stream(
            self.settings, self.reading, base.growth, waiting, base.waiting_rows + len(rows)
        )

    def folded(self) -> "Stream":
        """The same rows, with none waiting."""
        if not self.waiting:
            return self
        rows = np.concatenate(self.waiting)
        return self._grown(MemorySource(rows, Schema(len(rows), self.features, rows.dtype)))

    def _grown(self, source: Source) -> "Stream":
        growth = grow(self.growth, Engine(source, self.settings.memory), self.settings)
        return Stream(self.settings, self.reading, growth)

    def _room(self) -> int:
        row = 8 * self.features.size
        budget = memory_bytes(self.settings.memory, allowed_memory())
        return min(block_rows(row), int(budget * _BUDGET_SHARE) // row)

    def _fit_to_wait(self, source: Source) -> Array | None:
        """A copy of the rows, if they are few and nothing in them could be refused later."""
        schema = source.schema
        plain = not schema.weighted and schema.feature_weights is None and schema.density is None
        few = source.in_memory and 0 < (schema.n_rows or 0) <= self._room() // 2
        if not (plain and few and self.growth.state.summary.columns.seen.all()):
            return None
        blocks = source.read(0, source.layout.n_bands, ids=False)
        rows = np.concatenate([block.values.copy() for block in blocks])
        return rows if np.isfinite(rows).all() else None
