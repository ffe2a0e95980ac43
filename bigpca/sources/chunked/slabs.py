"""A stored N-d array as a matrix: some axes index the rows, and bands follow its chunks."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np

from bigpca.schema import Array, Features, Schema, spread
from bigpca.sources.base import TEXT_BYTES, Block, Layout, Source, block_rows, start_seconds
from bigpca.sources.chunked.reader import Reader, Region, Shape, extent
from bigpca.storage.location import Location

# Each slab of columns updates a whole Gram matrix, which only a wide slab pays for.
_SLAB_COLUMNS = 4096
_SLAB_BYTES = 24 * 2**20


@dataclass(frozen=True, eq=False)
class PerRow:
    """Weights or ids: an array over some of the row axes, which `axes` number from 0."""

    reader: Reader
    axes: Shape

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        """One value for each row of each region of the row axes."""
        window, values = None, np.empty(0)
        for region in regions:
            wanted = tuple(region[axis] for axis in self.axes)
            # Chunks of ids are often far longer than a band, so the last ones read are kept.
            if (around := self._whole_chunks(wanted)) != window:
                window, values = around, self.reader.read(around)
            pairs = zip(wanted, around, strict=True)
            inside = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)
            yield spread(values[inside], self.axes, extent(region))

    def held_bytes(self, shape: Shape) -> int:
        sizes = zip(self.axes, self.reader.grain, self.reader.shape, strict=True)
        window = tuple(min(shape[axis] + 2 * grain, size) for axis, grain, size in sizes)
        # Text is held as a library decodes it, and as it is passed on.
        entry = 2 * TEXT_BYTES if self.reader.dtype == object else self.reader.dtype.itemsize
        entries = math.prod(window) + math.prod(self.reader.grain) + 2 * math.prod(shape)
        return self.reader.held_bytes(window) + entry * entries

    def _whole_chunks(self, region: Region) -> Region:
        return tuple(
            slice(part.start // grain * grain, min(-(-part.stop // grain) * grain, size))
            for part, grain, size in zip(region, self.reader.grain, self.reader.shape, strict=True)
        )


@dataclass(frozen=True)
class _Bands:
    """Cuts the row axes into regions of shape `step`, which are consecutive rows in C order."""

    sizes: Shape
    step: Shape

    @classmethod
    def of(cls, sizes: Shape, grain: Shape, rows: int) -> "_Bands":
        """Bands of about this many rows, or as few more as the grain allows."""
        axis = 0
        while min(grain[axis], sizes[axis]) == 1 and math.prod(sizes[axis + 1 :]) > rows:
            axis += 1
        grains = max(1, rows // max(grain[axis] * math.prod(sizes[axis + 1 :]), 1))
        step = (*(1,) * axis, min(grains * grain[axis], sizes[axis]), *sizes[axis + 1 :])
        return cls(sizes, tuple(max(size, 1) for size in step))

    def region(self, band: int) -> Region:
        parts = []
        for size, step in zip(self.sizes[::-1], self.step[::-1], strict=True):
            band, place = divmod(band, -(-size // step))
            parts.append(slice(place * step, min(place * step + step, size)))
        return tuple(parts[::-1])

    def layout(self, read_bytes: int, **rest: Any) -> Layout:
        pairs = list(zip(self.sizes, self.step, strict=True))
        if not any(size % step for size, step in pairs[1:]):
            return Layout.regular(math.prod(self.sizes), math.prod(self.step), read_bytes, **rest)
        rows = np.ones(1, np.int64)
        for size, step in pairs:
            rows = np.outer(rows, np.minimum(step, size - np.arange(0, size, step))).ravel()
        return Layout.uneven(rows, read_bytes, **rest)


@dataclass(eq=False, repr=False)
class SlabSource(Source):
    """Rows run over `row_axes` in that order, and features over `feature_axes`."""

    name: str
    schema: Schema
    reader: Reader
    row_axes: Shape
    feature_axes: Shape
    weights: PerRow | None = None
    ids: Mapping[str, PerRow] = field(default_factory=dict)
    files: tuple[Location, ...] = ()
    in_memory: bool = False
    least_rows: int = 1

    def __post_init__(self) -> None:
        reader, row_bytes = self.reader, self.schema.features.size * self.reader.dtype.itemsize
        self._bands = _Bands.of(
            tuple(reader.shape[axis] for axis in self.row_axes),
            tuple(reader.grain[axis] for axis in self.row_axes),
            max(block_rows(row_bytes), self.least_rows),
        )
        step = self._bands.step
        shape = extent(self._stored(tuple(slice(0, size) for size in step)))
        held = reader.held_bytes(shape)
        stored = tuple(range(len(reader.shape)))
        if stored not in (self.row_axes + self.feature_axes, self.feature_axes + self.row_axes):
            held += 2 * math.prod(step) * row_bytes  # Reordered copies: this block and the last.
        columns = [column for column in (self.weights, *self.ids.values()) if column]
        held += sum(column.held_bytes(step) for column in columns)
        libraries = max(part.library_bytes for part in (reader, *(c.reader for c in columns)))
        self.layout = self._bands.layout(
            held,
            read_rate=reader.rate,
            library_bytes=libraries,
            start_seconds=start_seconds(self.files),
            helpers=reader.helpers(shape),
        )

    def _stored(self, rows: Region) -> Region:
        parts = dict(zip(self.row_axes, rows, strict=True))
        return tuple(parts.get(axis, slice(0, n)) for axis, n in enumerate(self.reader.shape))

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        def regions() -> Iterator[Region]:
            return map(self._bands.region, range(start, stop))

        weights = self.weights.scan(regions()) if self.weights else repeat(None)
        labels = {name: column.scan(regions()) for name, column in self.ids.items() if ids}
        for values in self.reader.scan(map(self._stored, regions())):
            yield Block(
                values.transpose(self.row_axes + self.feature_axes).reshape(
                    -1, self.schema.features.size
                ),
                next(weights),
                {name: next(column) for name, column in labels.items()},
            )

    def labels(self) -> Block:
        rows = [tuple(slice(0, self.reader.shape[axis]) for axis in self.row_axes)]
        ids = {name: next(column.scan(rows)) for name, column in self.ids.items()}
        return Block(None, next(self.weights.scan(rows)) if self.weights else None, ids)

    def transposed(self) -> Source:
        n, dtype = self.schema.n_rows or 0, self.schema.dtype
        return replace(
            self,
            schema=Schema(self.schema.features.size, Features.unnamed(n), dtype),
            row_axes=self.feature_axes,
            feature_axes=self.row_axes,
            weights=None,
            ids={},
            least_rows=min(_SLAB_COLUMNS, _SLAB_BYTES // max(n * dtype.itemsize, 1)),
        )
