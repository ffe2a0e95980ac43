"""Rows to scores and back."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from bigpca.model.limits import Limits
from bigpca.model.model import Model, score_dtype
from bigpca.schema import Array, Schema
from bigpca.settings import Missing
from bigpca.sources.base import block_rows
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.maps import VALUES, Piece, id_arrays
from bigpca.statistics.offset import Offset
from bigpca.statistics.product import product_rows
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND, seconds_for
from bigpca.statistics.thin import thin_seconds, times
from bigpca.statistics.tiles import Frame, Recipe, Tile

T2, ERROR = "hotelling_t2", "reconstruction_error"

# A shifted tile should still be in the second-level cache when it is multiplied.
_TILE_BYTES = 2**19
_LEAST_ROWS = 512

# Float32 scores stay within 1e-5 of their spread while no component's variance is this many times
# smaller than that of the features which it combines. Well within that, their means can
# stay in too.
_FLOAT32_CANCELLATION = 1e3

# Sparse products beat dense tiles below about this density.
_SPARSE_DENSITY = 0.25


def tile_rows(d: int, dtype: str) -> int:
    narrow = min(_TILE_BYTES // (d * np.dtype(dtype).itemsize), 8192)
    return max(narrow, min(_LEAST_ROWS, product_rows(d, dtype)))


def projection_footprint(recipe: Recipe, schema: Schema, k: int, diagnostics: bool) -> Footprint:
    d = schema.features.size
    rows = min(recipe.rows, schema.n_rows or recipe.rows)
    work = recipe.work_bytes(schema) + 32 * d * k + 24 * rows * (k + d * diagnostics)
    if recipe.sparse:
        flops = 2 * d * k * (schema.density or 1)
        return Footprint(0, work + 24 * 2**20, seconds_for(flops, "sparse", recipe.dtype))
    seconds = thin_seconds(d, k, recipe.dtype) + 2 * d / MEMORY_BYTES_PER_SECOND
    return Footprint(0, work, seconds * (1 + 2 * diagnostics))


@dataclass(frozen=True, eq=False)
class Project:
    """Scores and, given `limits`, each row's outlier statistics. Dropped rows get NaN."""

    recipe: Recipe
    centre: Array
    factor: Array
    components: Array
    variance: Array
    whiten: bool
    dtype: np.dtype[Any]
    limits: Limits | None

    @classmethod
    def of(
        cls, model: Model, schema: Schema, missing: Missing | None = None, diagnostics: bool = False
    ) -> "Project":
        """For data of this schema. Gaps are treated as in the fit, unless `missing` is given."""
        scaling, out, d = model.scaling, score_dtype(schema.dtype), schema.features.size
        large = (schema.n_rows or d) * d >= 200_000
        single = (out == np.float32 or schema.dtype.itemsize <= 2) and large
        squares = model.components**2
        combined, room = squares @ scaling.variance, _FLOAT32_CANCELLATION * model.variance
        single &= bool((combined < room)[model.variance > 0].all())
        single &= 1e-24 < model.total_variance < 1e24 and scaling.scale.min() > 1e-12
        unshifted = combined + squares @ (scaling.mean * scaling.factor) ** 2
        small = not diagnostics and (unshifted < room / 8).all()
        # Never a point taken from the rows, where one wild value would spoil the others' scores.
        shift = np.zeros(d) if small else scaling.mean
        dtype = "float32" if single else "float64"
        sparse = (schema.density or 1) < _SPARSE_DENSITY and scaling.near_zero and not diagnostics
        missing = missing or model.settings.missing
        known = scaling.seen, scaling.mean
        recipe = Recipe(dtype, tile_rows(d, dtype), missing, False, *known, sparse, shift)
        limits = Limits.of(model) if diagnostics else None
        parts = scaling.centre, scaling.factor, model.components, model.variance
        return cls(recipe, *parts, model.settings.whiten, out, limits)

    def apply(self, rows: Rows) -> Iterator[Piece]:
        for frame, tiles in groupby(rows.tiles(self.recipe), attrgetter("frame")):
            yield from self._projected(frame, tiles)

    def footprint(self, schema: Schema) -> Footprint:
        return projection_footprint(self.recipe, schema, len(self.variance), bool(self.limits))

    def _projected(self, frame: Frame, tiles: Iterator[Tile]) -> Iterator[Piece]:
        dtype, index = self.recipe.dtype, frame.index
        factor, components = self.factor[index], self.components[:, index]
        lag = frame.shift - self.centre[index]
        gain = whitening(self.variance) if self.whiten and not self.limits else 1.0
        matrix = (components * factor).T * gain
        offset, matrix = Offset((lag @ matrix).astype(dtype)), np.ascontiguousarray(matrix, dtype)
        # Tiles kept from the fit may lack a feature that only later rows showed to be unmasked.
        lacking = self.recipe.seen is not None and (self.recipe.seen > frame.seen).any()
        if self.limits:
            components, factor, lag = (part.astype(dtype) for part in (components, factor, lag))
        for tile in tiles:
            scores = times(tile.values, matrix)
            offset.add(scores, scores)
            arrays, counts = {VALUES: scores}, {"filled": tile.filled}
            if self.limits:
                residual = tile.values + lag
                residual *= factor
                residual -= scores @ components
                white = scores * whitening(self.variance)
                arrays = {VALUES: white if self.whiten else scores}
                arrays[T2], arrays[ERROR] = (np.einsum("ij,ij->i", a, a) for a in (white, residual))
            dropped = np.ones(len(scores), bool) if lacking else tile.dropped
            if dropped is not None:
                counts["dropped"] = int(dropped.sum())
                for values in arrays.values():
                    values[dropped] = np.nan
            for key in (T2, ERROR) if self.limits else ():
                counts[key] = int((arrays[key] > getattr(self.limits, key)).sum())
            yield Piece(tile.row, arrays | id_arrays(tile.ids), counts)


def whitening(variance: Array) -> Array:
    """1 / √λ, and 0 where λ is 0."""
    return np.divide(1, np.sqrt(variance), out=np.zeros_like(variance), where=variance > 0)


@dataclass(frozen=True, eq=False)
class Reconstruct:
    """Scores to rows, undoing whitening, scaling and centring. Masked features are NaN."""

    matrix: Array
    centre: Array

    @classmethod
    def of(cls, model: Model, schema: Schema) -> "Reconstruct":
        scaling, dtype = model.scaling, score_dtype(schema.dtype)
        factor = scaling.factor
        matrix = model.components * np.divide(
            1, factor, out=np.zeros_like(factor), where=factor > 0
        )
        if model.settings.whiten:
            matrix *= np.sqrt(model.variance)[:, None]
        return cls(
            matrix.astype(dtype), np.where(scaling.seen, scaling.centre, np.nan).astype(dtype)
        )

    def apply(self, rows: Rows) -> Iterator[Piece]:
        row, step = rows.first, block_rows(self.centre.nbytes)
        buffer, centre = np.empty((0, 0)), Offset(self.centre)
        for block in rows.blocks:
            n = block.values.shape[0]
            for start in range(0, n, step):
                part = slice(start, start + step)
                scores = block.values[part]
                scores = scores if isinstance(scores, np.ndarray) else scores.toarray()
                if len(buffer) < len(scores):
                    buffer = np.empty((len(scores), len(self.centre)), self.centre.dtype)
                values = np.matmul(scores.astype(buffer.dtype), self.matrix, buffer[: len(scores)])
                centre.add(values, values)
                yield Piece(row + start, {VALUES: values, **id_arrays(block.ids, part)})
            row += n

    def footprint(self, schema: Schema) -> Footprint:
        row = self.centre.nbytes
        seconds = seconds_for(2 * self.matrix.size, "thin", self.centre.dtype.name)
        work = 2 * row * min(block_rows(row), schema.n_rows or 2**62) + self.matrix.nbytes
        return Footprint(0, work, seconds + row / MEMORY_BYTES_PER_SECOND)
