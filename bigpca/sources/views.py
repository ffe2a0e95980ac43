"""Another source, seen with weights, other columns or fewer rows. Nothing is read to make one."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigpca.errors import DataError, UsageError
from bigpca.schema import Array, Features, Schema, check_feature_weights, check_real
from bigpca.sources.base import Block, Layout, Run, Source, block_rows, row_bytes
from bigpca.sources.memory import as_rows, is_sparse
from bigpca.sources.sparse.csr import row_range

# Bytes per second at which one core gathers columns.
_GATHER_RATE = 3e9

Edit = Callable[[Iterator[Block]], Iterator[Block]]


class View(Source):
    """The blocks of `inner` under another schema, each run of them passed through `edit`."""

    def __init__(
        self, inner: Source, schema: Schema, layout: Layout | None = None, edit: Edit | None = None
    ) -> None:
        self.inner, self.schema, self._edit = inner, schema, edit
        self.layout = layout or inner.layout
        self.name, self.files = inner.name, inner.files
        self.in_memory, self.lazy = inner.in_memory, inner.lazy

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        return self.run(start, stop, ids)()

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        run = self.inner.run(start, stop, ids)
        return run if self._edit is None else partial(_edited, self._edit, run)

    def needs(self, start: int, stop: int) -> list[Any]:
        return self.inner.needs(start, stop)

    def transposed(self) -> Source | None:
        return self.inner.transposed() if self._edit is None else None

    def labels(self) -> Block | None:
        return self.inner.labels()


def _edited(edit: Edit, run: Run, *parts: Any) -> Iterator[Block]:
    return edit(run(*parts))


def rows_of(block: Block, start: int, stop: int) -> Block:
    """Some rows of a block, uncopied."""
    values = block.values
    if start == 0 and stop >= values.shape[0]:
        return block
    part = row_range(values, start, stop) if is_sparse(values) else values[start:stop]
    return block.labelling(part, slice(start, stop))


def _row_count(source: Source) -> int:
    if source.schema.n_rows is None:
        raise ValueError(f"The rows of {source.name} must be counted first.")
    return source.schema.n_rows


def counted(source: Source, rows_per_band: Sequence[int] | Array) -> Source:
    """The source with the row counts that a pass has found."""
    if len(rows_per_band) != source.layout.n_bands:
        raise ValueError(f"{source.name} has {source.layout.n_bands} bands to count.")
    layout = _with_bands(source.layout, rows_per_band)
    return View(source, replace(source.schema, n_rows=int(np.sum(rows_per_band))), layout)


def _with_bands(layout: Layout, rows: Sequence[int] | Array) -> Layout:
    bands = Layout.uneven(rows, layout.read_bytes)
    return replace(layout, n_bands=bands.n_bands, band_rows=bands.band_rows, offsets=bands.offsets)


class _Weighted(View):
    """Row weights from one number, an array, or a Dask array whose chunks join the needs."""

    def __init__(self, inner: Source, weights: Any) -> None:
        super().__init__(inner, replace(inner.schema, weighted=True))
        self._weights, self._chunks = weights, None
        if not isinstance(weights, np.ndarray):
            self._chunks = weights.to_delayed().tolist()
            self._edges = np.cumsum([0, *weights.chunks[0]])
            self.lazy = True

    def _chunk_range(self, start: int, stop: int) -> slice:
        first = np.searchsorted(self._edges, self.first_row(start), side="right") - 1
        return slice(int(first), int(np.searchsorted(self._edges, self.first_row(stop))))

    def needs(self, start: int, stop: int) -> list[Any]:
        ours = [] if self._chunks is None else self._chunks[self._chunk_range(start, stop)]
        return [*ours, *self.inner.needs(start, stop)]

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        run, first = self.inner.run(start, stop, ids), self.first_row(start)
        if self._chunks is not None:
            chunks = self._chunk_range(start, stop)
            skip = first - int(self._edges[chunks.start])
            return partial(_weighted_by_parts, run, len(self._chunks[chunks]), skip)
        weights = self._weights
        return partial(
            _weighted, run, weights[first : self.first_row(stop)] if weights.ndim else weights
        )

    def labels(self) -> Block | None:
        n = self.schema.n_rows
        if self._chunks is not None or n is None or (labels := self.inner.labels()) is None:
            return None
        return replace(labels, weights=np.broadcast_to(self._weights.astype(np.float64), n))


def _weighted_by_parts(run: Run, count: int, skip: int, *parts: Any) -> Iterator[Block]:
    weights = np.concatenate([[], *(_numbers(part, "sample_weight") for part in parts[:count])])
    return _weighted(run, weights[skip:], *parts[count:])


def _weighted(run: Run, weights: Array, *parts: Any) -> Iterator[Block]:
    first = 0
    for block in run(*parts):
        rows = block.values.shape[0]
        ours = weights[first : first + rows] if weights.ndim else weights
        yield replace(block, weights=np.broadcast_to(ours.astype(np.float64, copy=False), rows))
        first += rows


def _numbers(values: Any, name: str) -> Array:
    """As a NumPy array of real numbers, with NaN for what is masked."""
    try:
        array = np.asanyarray(values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not an array of numbers: {error}") from None
    check_real(array.dtype, name)
    if isinstance(array, np.ma.MaskedArray):
        array = np.where(array.mask, np.nan, array.data)
    return np.asarray(array)


def with_sample_weight(source: Source, weights: Any) -> Source:
    """Give each row a weight. Unless it is one number for all, the rows must be counted."""
    if source.schema.weighted:
        raise UsageError(f"{source.name} already has a sample_weight column. Give only one.")
    if hasattr(weights, "to_dask_array"):
        weights = weights.to_dask_array()
    if hasattr(weights, "compute_chunk_sizes") and weights.ndim:
        check_real(weights.dtype, "sample_weight")
        if math.isnan(weights.size):
            weights = weights.copy().compute_chunk_sizes()
    else:
        weights = _numbers(weights, "sample_weight")
    if weights.ndim and weights.shape != (n := _row_count(source),):
        raise DataError(
            f"sample_weight has shape {weights.shape}, and {source.name} has {n:,} rows. "
            "Give one weight for each row."
        )
    return _Weighted(source, weights)


def with_feature_weights(source: Source, weights: Any) -> Source:
    """Multiply each feature's variance by a weight, given flat or in the shape of the grid."""
    features = source.schema.features
    if source.schema.feature_weights is not None:
        raise UsageError(f"{source.name} already has feature_weights. Give only one set.")
    given = _numbers(weights, "feature_weights")
    if given.shape not in (features.shape, (features.size,)):
        raise DataError(
            f"feature_weights has shape {given.shape}, and the features of {source.name} have "
            f"shape {features.shape}. Give one weight for each feature."
        )
    flat = given.astype(np.float64).ravel()
    check_feature_weights(flat, features, "feature_weights")
    return View(source, replace(source.schema, feature_weights=flat))


def aligned(source: Source, features: Features) -> Source:
    """The source with a model's features, in the model's order."""
    try:
        columns = source.schema.features.positions_of(features)
    except DataError as reason:
        raise DataError(
            f"{source.name} does not match the model: {reason}. "
            "Give data with the features that the model was fitted on."
        ) from None
    return source if columns is None else with_columns(source, columns, features)


def with_columns(source: Source, columns: Array, features: Features) -> Source:
    """Only these columns, in this order, under the labels `features`."""
    weights, layout = source.schema.feature_weights, source.layout
    schema = replace(
        source.schema,
        features=features,
        feature_weights=None if weights is None else weights[columns],
    )
    row = row_bytes(source.schema)
    step = block_rows(row)
    # Dense: the buffer, and a contiguous copy of the tile. Sparse: also two to sort its indices.
    held = (2 if schema.density is None else 4) * min(step, schema.n_rows or step) * row
    layout = replace(
        layout,
        read_bytes=layout.read_bytes + held,
        read_rate=1 / (1 / layout.read_rate + 1 / _GATHER_RATE),
    )
    return _Columns(source, schema, layout, columns, step)


class _Columns(View):
    def __init__(
        self, inner: Source, schema: Schema, layout: Layout, columns: Array, step: int
    ) -> None:
        super().__init__(inner, schema, layout, partial(_gathered, columns, step))
        self._columns = columns

    def transposed(self) -> Source | None:
        flipped = self.inner.transposed() if (np.diff(self._columns) > 0).all() else None
        return flipped and _Rows(flipped, self._columns)


def _gathered(columns: Array, step: int, blocks: Iterator[Block]) -> Iterator[Block]:
    buffer = np.empty((0, len(columns)))
    for block in blocks:
        for first in range(0, block.values.shape[0], step):
            tile = rows_of(block, first, first + step)
            rows = tile.values.shape[0]
            if is_sparse(tile.values):
                yield replace(tile, values=as_rows(tile.values[:, columns]))
                continue
            if len(buffer) < rows:
                buffer = np.empty((rows, len(columns)), tile.values.dtype)
            # The default mode would gather into a hidden buffer first.
            yield replace(tile, values=tile.values.take(columns, 1, buffer[:rows], mode="clip"))


def _edges(source: Source) -> Array:
    """Each band's first row, then the total."""
    layout, n = source.layout, _row_count(source)
    if layout.offsets is not None:
        return layout.offsets
    return np.minimum(np.arange(layout.n_bands + 1) * layout.band_rows, n)


class _Rows(View):
    """Some rows, in rising order, of a transposed source."""

    def __init__(self, inner: Source, rows: Array) -> None:
        self._rows, row = rows, row_bytes(inner.schema)
        self._step = min(block_rows(row), len(rows))
        layout = _with_bands(inner.layout, np.diff(np.searchsorted(rows, _edges(inner))))
        # The copy in use and the next, with room for rows that are denser than the average.
        layout = replace(layout, read_bytes=layout.read_bytes + 4 * self._step * row)
        super().__init__(inner, replace(inner.schema, n_rows=len(rows)), layout)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        rows = self._rows[self.first_row(start) : self.first_row(stop)]
        edit = partial(_picked, rows - self.inner.first_row(start), self._step)
        return partial(_edited, edit, self.inner.run(start, stop))

    def transposed(self) -> None:
        return None


def _picked(rows: Array, step: int, blocks: Iterator[Block]) -> Iterator[Block]:
    for block in blocks:
        size = block.values.shape[0]
        here, rows = rows[rows < size], rows[rows >= size] - size
        for first in range(0, len(here), step):
            yield Block(as_rows(block.values[here[first : first + step]]))


class _Tail(View):
    def __init__(self, inner: Source, row: int) -> None:
        edges = _edges(inner)
        self._band = int(np.searchsorted(edges, row, side="right")) - 1
        self._row, self._skip = row, row - int(edges[self._band])
        layout = _with_bands(inner.layout, np.diff(np.maximum(edges[self._band :], row)))
        super().__init__(inner, replace(inner.schema, n_rows=int(edges[-1]) - row), layout)

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        run = self.inner.run(self._band + start, self._band + stop, ids)
        return run if start else partial(_edited, partial(_skipping, self._skip), run)

    def needs(self, start: int, stop: int) -> list[Any]:
        return self.inner.needs(self._band + start, self._band + stop)

    def transposed(self) -> None:
        return None

    def labels(self) -> Block | None:
        labels = self.inner.labels()
        return labels and labels.labelling(None, slice(self._row, None))


def _skipping(skip: int, blocks: Iterator[Block]) -> Iterator[Block]:
    for block in blocks:
        rows = block.values.shape[0]
        if skip < rows:
            yield rows_of(block, skip, rows)
        skip = max(0, skip - rows)


def from_row(source: Source, row: int) -> Source:
    """The rows from `row` on. The bands before it are never read."""
    if not 0 <= row <= (n := _row_count(source)):
        raise DataError(f"{source.name} has {n:,} rows, so it cannot be read from row {row:,}.")
    return _Tail(source, row) if row else source
