"""Making dense tiles."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.sparse.csr import transposed
from bigpca.statistics.tiles import (
    GAP,
    SAMPLE_ROWS,
    CellError,
    Frame,
    Recipe,
    Room,
    Tile,
    as_index,
    even_parts,
)

# Means stay in if they are within one deviation of 0. Sums in float64 have digits to spare, and
# those of bytes are exact. There it is enough if that holds on average, and none is beyond this.
_MOST_UNSHIFTED = 4

# A lookup widens its indices to 8 bytes, so it takes only this many at a time.
_LOOKUP_ENTRIES = 2**16

_SUM_ROWS = 48
_ONES = np.ones(_SUM_ROWS, np.float32)


class DenseCutter:
    """The buffers and the frame that one run of tiles shares."""

    def __init__(self, recipe: Recipe, room: Room | None = None, *, writable: bool = False) -> None:
        self._recipe, self._room, self._borrows = recipe, room, not (room or writable)
        self._buffers: dict[str, Array] = {}
        self._frame: Frame | None = None

    def tile(self, raw: Any, weights: Array | None, row: int) -> Tile:
        if not isinstance(raw, np.ndarray):
            raw = raw.toarray(out=self._buffer("dense", raw.shape, raw.dtype))
        frame = self._frame_for(raw, weights)
        picked = self._picked(raw, frame)
        values = self._shifted(picked, frame)
        tile = Tile(row, frame, values, column_sums(values, None), weights)
        # A NaN or an infinity spoils its column's sum, so clean tiles need no other check.
        if not np.isfinite(tile.sums).all():
            tile = self._mended(tile, picked)
        elif weights is None:
            return tile
        return replace(tile, sums=column_sums(tile.values, tile.weights))

    def again(self, raw: Array, frame: Frame) -> Array:
        """The values of a tile that was made before, and had no gaps."""
        return self._shifted(self._picked(raw, frame), frame)

    def forget(self) -> None:
        """Choose a new frame for the next tile, which holds other features."""
        self._frame = None

    def _frame_for(self, raw: Array, weights: Array | None) -> Frame:
        recipe, frame = self._recipe, self._frame
        seen = recipe.seen if frame is None else frame.seen
        masked = frame is None or not isinstance(frame.index, slice)
        if recipe.seen is None and recipe.maskable and masked and raw.dtype.kind == "f":
            present = ~np.isnan(np.fmax.reduce(raw, axis=0))
            if seen is None or (present > seen).any():
                seen, frame = present if seen is None else seen | present, None
        if frame is not None:
            return frame
        seen = np.ones(raw.shape[1], bool) if seen is None else seen
        index = as_index(seen)
        exact = np.result_type(raw.dtype, recipe.dtype)
        if recipe.shift is not None:
            self._frame = Frame.of(seen, index, recipe.shift[index].astype(exact))
            return self._frame
        counted = np.ones(len(raw), bool) if weights is None else weights > 0
        if recipe.missing == "drop":
            counted &= ~np.isnan(raw[:, index]).any(axis=1)
        shift = _shift(raw, index, np.flatnonzero(counted), recipe.dtype)
        frame = Frame.of(seen, index, shift.astype(exact))
        # Rows that do not count say nothing about the mean, so the next tile chooses again.
        self._frame = frame if counted.any() else None
        return frame

    def _picked(self, raw: Array, frame: Frame) -> Array:
        if isinstance(frame.index, slice):
            return raw
        out = self._buffer("picked", (len(raw), len(frame.shift)), raw.dtype)
        return raw.take(frame.index, 1, out, "clip")

    def _shifted(self, picked: Array, frame: Frame) -> Array:
        dtype = np.dtype(self._recipe.dtype)
        usable = picked.dtype == dtype and picked.flags.forc and self._borrows
        if usable and not frame.back:
            return picked
        out = self._room(picked.shape) if self._room else self._values(picked)
        if picked.dtype.itemsize < dtype.itemsize:
            picked = _copied(picked, out)
        if frame.back:
            frame.back.add(picked, out)
        elif picked is not out:
            _copied(picked, out)
        return out

    def _mended(self, tile: Tile, picked: Array) -> Tile:
        """Deal with the gaps in a tile as the recipe says."""
        recipe, frame = self._recipe, tile.frame
        refused = ~np.isfinite(picked) if recipe.missing == "error" else np.isinf(picked)
        if refused.any():
            i, j = np.unravel_index(refused.argmax(), refused.shape)
            problem = (
                GAP if np.isnan(picked[i, j]) else "is infinity. Correct it, or remove the row."
            )
            raise CellError(tile.row + int(i), int(np.flatnonzero(frame.seen)[j]), problem)
        gaps, values = np.isnan(picked, out=refused), tile.values
        if values is picked:
            values = _copied(picked, self._values(picked))
        if recipe.missing == "drop":
            dropped = np.asarray(gaps.any(axis=1))
            values[dropped] = 0
            weights = np.where(dropped, 0.0, 1.0 if tile.weights is None else tile.weights)
            return replace(tile, values=values, weights=weights, dropped=dropped)
        fill = 0 if recipe.fill is None else recipe.fill[frame.index] - frame.shift
        np.copyto(values, fill, where=gaps, casting="same_kind")
        unknown = gaps if recipe.fill is None else None
        return replace(tile, values=values, gaps=unknown, filled=int(np.count_nonzero(gaps)))

    def _values(self, like: Array) -> Array:
        """Ordered as `like` is, by rows or by columns, since transposing is slow."""
        dtype = np.dtype(self._recipe.dtype)
        if abs(like.strides[0]) < abs(like.strides[1]):
            return self._buffer("values", like.shape[::-1], dtype).T
        return self._buffer("values", like.shape, dtype)

    def _buffer(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size, held = shape[0] * shape[1], self._buffers.get(name)
        if held is None or held.size < size or held.dtype != dtype:
            held = self._buffers[name] = np.empty(size, dtype)
        return held[:size].reshape(shape)


def _copied(values: Array, out: Array) -> Array:
    if values.dtype != np.float16 or not out.size:
        np.copyto(out, values, casting="same_kind")
    elif not out.flags.c_contiguous:
        _copied(values.T, out.T)
    else:
        for part in even_parts(len(out), max(1, _LOOKUP_ENTRIES // out.shape[1])):
            _halves(out.dtype).take(values[part].view(np.uint16), out=out[part], mode="wrap")
    return out


@cache
def _halves(dtype: np.dtype[Any]) -> Array:
    """Every float16, by its bits. Looking them up is quicker than NumPy's cast."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(dtype)


def column_sums(values: Any, weights: Array | None) -> Array:
    """Weighted column sums in float64. Float32 adds only a few rows at a time, at BLAS's speed."""
    m, d = values.shape
    if weights is not None or not isinstance(values, np.ndarray):
        return np.asarray(transposed(values) @ (np.ones(m) if weights is None else weights))
    if values.dtype == np.float64 or m <= _SUM_ROWS:
        return np.asarray(np.ones(m, values.dtype) @ values, np.float64)
    if not values.flags.c_contiguous:
        return np.asarray(values.sum(axis=0), np.float64)  # Pairwise, along contiguous columns.
    groups = m // _SUM_ROWS
    partial = _ONES @ values[: groups * _SUM_ROWS].reshape(_SUM_ROWS, groups * d)
    rest = _ONES[: m % _SUM_ROWS] @ values[groups * _SUM_ROWS :]
    return np.asarray(np.ones(groups) @ partial.reshape(groups, d) + rest)


def _shift(raw: Array, index: Array | slice, rows: Array, dtype: str) -> Array:
    """A point near the mean of `rows`; zero if that is near enough, which saves a subtraction.

    It is a multiple of a power of two near the deviation, so that whole numbers stay exact, and it
    is the value itself for a constant column, so that its variance is exactly 0.
    """
    if not rows.size:
        return np.zeros(raw.shape[1])[index]
    exact = np.result_type(raw.dtype, dtype)
    sample = raw[rows[:: -(-rows.size // SAMPLE_ROWS)]][:, index].astype(exact, copy=False)
    if not (finite := np.isfinite(sample)).all():
        some = np.nan_to_num(np.fmax.reduce(raw[rows], axis=0)[index], posinf=0, neginf=0)
        sample = np.where(finite, sample, some)
    first = sample[0].copy()
    sample -= first
    offset = sample.sum(axis=0) / len(sample)
    sample -= offset
    mean, spread = first + offset, np.abs(sample, out=sample).sum(axis=0) * (1.25 / len(sample))
    most = _MOST_UNSHIFTED if raw.dtype.itemsize == 1 or dtype == "float64" else 1
    if (np.abs(mean) <= most * spread).all() and np.abs(mean).sum() <= spread.sum():
        return np.zeros(len(mean))
    step = np.ldexp(exact.type(0.5), np.frexp(spread)[1])
    shift = np.where(spread > 0, np.rint(mean / step) * step, mean)
    return np.where(np.isfinite(shift), shift, 0).astype(np.float64)
