"""Every row's scores, counted into a fixed number of bins."""

from dataclasses import dataclass

import numpy as np

from bigpca.report.survey import WORK_BYTES, as_numbers
from bigpca.schema import Array, Schema
from bigpca.statistics.base import Footprint, Rows

# Cells of about three pixels, and steps of time of under one.
DENSITY_BINS = 150
TIME_BINS = 1500

_ROW_SECONDS = 5e-8

Span = tuple[float, float]


@dataclass(frozen=True)
class Plane:
    """Two components, or one against the row number where `x` is None, and their ranges."""

    x: int | None
    y: int
    x_span: Span
    y_span: Span


@dataclass(frozen=True)
class Density:
    """Rows per cell, shape (planes, y, x). Rows outside a plane's ranges are not counted."""

    planes: tuple[Plane, ...]

    def of(self, rows: Rows) -> Array:
        counts, first = np.zeros((len(self.planes), DENSITY_BINS**2), np.int64), rows.first
        for block in rows.blocks:
            values = block.values
            for plane, cells in zip(self.planes, counts, strict=True):
                across = first + np.arange(len(values)) if plane.x is None else values[:, plane.x]
                x = _position(across, plane.x_span, DENSITY_BINS)
                y = _position(values[:, plane.y], plane.y_span, DENSITY_BINS)
                inside = (x >= 0) & (x < DENSITY_BINS) & (y >= 0) & (y < DENSITY_BINS)
                cell = (y * DENSITY_BINS + x)[inside].astype(np.intp)
                cells += np.bincount(cell, minlength=len(cells))
            first += len(values)
        return counts.reshape(-1, DENSITY_BINS, DENSITY_BINS)

    def merge(self, first: Array, second: Array) -> Array:
        return np.asarray(first + second)

    def footprint(self, schema: Schema) -> Footprint:
        return Footprint(8 * len(self.planes) * DENSITY_BINS**2, WORK_BYTES, _ROW_SECONDS)


@dataclass(frozen=True, eq=False)
class Series:
    """Per bin of time. Each line of the 2-d arrays is a component; `sums` starts with the time."""

    counts: Array
    sums: Array
    lows: Array
    highs: Array


@dataclass(frozen=True)
class Timeline:
    components: tuple[int, ...]
    time: str
    span: Span

    def of(self, rows: Rows) -> Series:
        shape = (len(self.components), TIME_BINS)
        counts, sums = np.zeros(TIME_BINS, np.int64), np.zeros((1 + shape[0], TIME_BINS))
        lows, highs = np.full(shape, np.inf), np.full(shape, -np.inf)
        for block in rows.blocks:
            times = as_numbers(block.ids[self.time])
            kept = np.isfinite(times + block.values[:, 0])
            bins = _position(times[kept], self.span, TIME_BINS - 1).astype(np.intp)
            counts += np.bincount(bins, minlength=TIME_BINS)
            sums[0] += np.bincount(bins, times[kept], TIME_BINS)
            for i, component in enumerate(self.components):
                scores = block.values[:, component][kept].astype(np.float64)
                sums[1 + i] += np.bincount(bins, scores, TIME_BINS)
                np.minimum.at(lows[i], bins, scores)
                np.maximum.at(highs[i], bins, scores)
        return Series(counts, sums, lows, highs)

    def merge(self, first: Series, second: Series) -> Series:
        return Series(
            first.counts + second.counts,
            first.sums + second.sums,
            np.minimum(first.lows, second.lows),
            np.maximum(first.highs, second.highs),
        )

    def footprint(self, schema: Schema) -> Footprint:
        return Footprint(32 * (len(self.components) + 1) * TIME_BINS, WORK_BYTES, _ROW_SECONDS)


def _position(values: Array, span: Span, bins: int) -> Array:
    return np.floor((values.astype(np.float64) - span[0]) * (bins / (span[1] - span[0] or 1)))
