"""One pass over the scores that keeps a fair sample and the worst rows."""

from dataclasses import dataclass

import numpy as np

from bigpca.model.limits import Limits
from bigpca.schema import Array, Schema
from bigpca.sources.base import BLOCK_BYTES, Block
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND

# More points than this only hide one another.
SAMPLE_ROWS = 10_000
WORST_ROWS = 10

# Allowances for a kept row with its label, and for a block's temporary arrays.
_KEPT_ROW_BYTES = 512
WORK_BYTES = 8 * BLOCK_BYTES


@dataclass(frozen=True, eq=False)
class Picks:
    """Some rows, by rising `key`."""

    key: Array
    rows: Array
    scores: Array
    """Of the surveyed components alone."""
    t2: Array
    error: Array
    """NaN if the result has no diagnostics."""
    labels: Array
    """The rows again, if no id was asked for."""

    def merged(self, other: "Picks", size: int) -> "Picks":
        """The `size` rows of least key. Of equal keys, the earlier row wins."""
        order = np.argsort(np.concatenate([self.key, other.key]), kind="stable")[:size]
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Picks(*(np.concatenate(pair)[order] for pair in pairs))


@dataclass(frozen=True, eq=False)
class Findings:
    sample: Picks
    worst_t2: Picks
    worst_error: Picks
    rows: int
    """Rows that have scores, so not the dropped ones."""
    over_t2: int
    over_error: int
    span: tuple[float, float]
    """The first and the last time."""


@dataclass(frozen=True, eq=False)
class Survey:
    """The blocks' weights, where there are any, are the rows' reconstruction errors."""

    components: tuple[int, ...]
    precision: Array
    """Shape (k,): T² = Σ precision · score²."""
    limits: Limits
    label: str | None
    """The id to keep with each picked row."""
    time: str | None
    """The id that holds the times."""

    def of(self, rows: Rows) -> Findings | None:
        found, first = None, rows.first
        for block in rows.blocks:
            new = self._of_block(block, first, found)
            found = new if found is None else self.merge(found, new)
            first += len(block.values)
        return found

    def merge(self, first: Findings, second: Findings) -> Findings:
        return Findings(
            first.sample.merged(second.sample, SAMPLE_ROWS),
            first.worst_t2.merged(second.worst_t2, WORST_ROWS),
            first.worst_error.merged(second.worst_error, WORST_ROWS),
            first.rows + second.rows,
            first.over_t2 + second.over_t2,
            first.over_error + second.over_error,
            (min(first.span[0], second.span[0]), max(first.span[1], second.span[1])),
        )

    def footprint(self, schema: Schema) -> Footprint:
        seconds = (16 * schema.features.size + 200) / MEMORY_BYTES_PER_SECOND
        return Footprint(SAMPLE_ROWS * _KEPT_ROW_BYTES, WORK_BYTES, seconds)

    def _of_block(self, block: Block, first: int, earlier: Findings | None) -> Findings:
        values = block.values
        rows = np.arange(first, first + len(values))
        t2 = np.einsum("ij,ij,j->i", values, values, self.precision)
        error = np.full(len(rows), np.nan) if block.weights is None else block.weights
        labels = block.ids[self.label] if self.label else rows
        kept = np.isfinite(t2)

        def least(key: Array, size: int, rivals: Picks | None) -> Picks:
            bar = rivals.key[-1] if rivals and len(rivals.key) == size else np.inf
            index = np.flatnonzero(kept & (key < bar))
            if len(index) > size:
                index = index[key[index] <= np.partition(key[index], size)[size]]
            index = index[np.argsort(key[index], kind="stable")[:size]]
            scores = values[index[:, None], self.components]
            return Picks(key[index], rows[index], scores, t2[index], error[index], labels[index])

        times = as_numbers(block.ids[self.time]) if self.time else np.empty(0)
        return Findings(
            least(_lottery(rows), SAMPLE_ROWS, earlier.sample if earlier else None),
            least(-t2, WORST_ROWS, earlier.worst_t2 if earlier else None),
            least(-error, WORST_ROWS, earlier.worst_error if earlier else None),
            int(kept.sum()),
            int((t2 > self.limits.hotelling_t2).sum()),
            int((error > self.limits.reconstruction_error).sum()),
            (np.fmin.reduce(times, initial=np.inf), np.fmax.reduce(times, initial=-np.inf)),
        )


def as_numbers(values: Array) -> Array:
    """Float64, with NaN for a gap. Times count days from 1970, and durations count days."""
    if values.dtype.kind == "M":
        values = values - np.datetime64("1970-01-01")
    if values.dtype.kind == "m":
        return np.asarray(values / np.timedelta64(1, "D"))
    return values.astype(np.float64)


def _lottery(rows: Array) -> Array:
    """A uniform number that depends on the row's position alone, so on no split of the rows.

    This is the SplitMix64 generator of Steele, Lea and Flood (2014), with a seed of 0.
    """
    state = (rows + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    return np.asarray((state ^ (state >> np.uint64(31))) / 2.0**64)
