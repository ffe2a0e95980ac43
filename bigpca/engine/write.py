"""Row-by-row results go to Zarr, or into an array, as one more statistic."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bigpca.errors import BigPCAError
from bigpca.schema import Array, Schema
from bigpca.sources.base import Layout
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.maps import VALUES, Piece, RowMap
from bigpca.statistics.tiles import Recipe
from bigpca.storage.location import Location
from bigpca.storage.target import Target

# Chunks of this size suit disks and object stores alike, and stay in the cache while being made.
CHUNK_BYTES = 4 * 2**20

_WRITE_BYTES_PER_SECOND = 1e9

# A Python string and its pointer, for a typical id.
_TEXT_BYTES = 100


def bytes_per_row(targets: Iterable[Target]) -> int:
    sizes = ((_TEXT_BYTES if t.dtype == object else t.dtype.itemsize, t.shape) for t in targets)
    return sum(size * math.prod(shape[1:]) for size, shape in sizes)


def chunk_rows(n_rows: int, row_bytes: int, layout: Layout) -> int:
    """The rows in an output chunk: where possible, whole bands or an even share of one."""
    rows = max(1, min(CHUNK_BYTES // row_bytes, n_rows))
    band = layout.band_rows
    if layout.offsets is not None or (rows == n_rows and layout.n_bands < 2):
        return rows
    if rows >= band:
        # A run is whole chunks, so a few large chunks would leave threads idle.
        return min(band * max(1, min(rows // band, layout.n_bands // 32)), max(n_rows, 1))
    fewest = -(-band // rows)
    parts = range(max(1, fewest // 4), 2 * fewest)
    return min(
        (band // p for p in parts if band % p == 0), key=lambda r: abs(r - rows), default=rows
    )


@dataclass(frozen=True, eq=False)
class Written:
    """What remains of some runs: the rows of chunks that they share with their neighbours."""

    loose: tuple[Piece, ...]
    counts: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class _Mapped:
    mapping: RowMap

    @property
    def recipe(self) -> Recipe | None:
        """By which the engine sees whether kept tiles will do."""
        return getattr(self.mapping, "recipe", None)


@dataclass(frozen=True, eq=False)
class Write(_Mapped):
    """A chunk is written by the one task or merge in which its rows come together."""

    targets: Mapping[str, Target]
    """By the key of the pieces' array. All have the same rows, in all and per chunk."""

    def of(self, rows: Rows) -> Written:
        marker = self.targets[VALUES].marker
        if not marker.exists():
            raise BigPCAError(
                f"A worker cannot see {marker.parent}. "
                "Write to a place that every worker can reach, such as a shared disk or S3."
            )
        return self._placed(self.mapping.apply(rows), Counter())

    def merge(self, first: Written, second: Written) -> Written:
        counts = Counter(first.counts)
        counts.update(second.counts)
        return self._placed((*first.loose, *second.loose), counts)

    def footprint(self, schema: Schema) -> Footprint:
        inner, row = self.mapping.footprint(schema), bytes_per_row(self.targets.values())
        main = self.targets[VALUES]
        loose = 0 if main.chunks[0] == 1 else 2 * main.chunks[0] * row
        encoded = 2 * math.prod(main.chunks) * main.dtype.itemsize
        seconds = inner.row_seconds + row / _WRITE_BYTES_PER_SECOND
        return Footprint(0, inner.work_bytes + 2 * loose + encoded, seconds)

    def _placed(self, pieces: Iterable[Piece], counts: Counter[str]) -> Written:
        n, size = self.targets[VALUES].shape[0], self.targets[VALUES].chunks[0]
        waiting: dict[int, list[Piece]] = {}
        files: list[Location] = []
        for piece in pieces:
            counts.update(piece.counts)
            for index in range(piece.row // size, -(-(piece.row + len(piece)) // size)):
                start, stop = index * size, min((index + 1) * size, n)
                rows = slice(max(start - piece.row, 0), stop - piece.row)
                part = {key: piece.arrays[key][rows] for key in self.targets}
                parts = waiting.setdefault(index, [])
                first = parts[0].row if parts else piece.row + rows.start
                if first > start or piece.row + len(piece) < stop:
                    owned = {key: values.copy() for key, values in part.items()}
                    parts.append(Piece(piece.row + rows.start, owned))
                    continue
                for key, target in self.targets.items():
                    earlier = [held.arrays[key] for held in parts]
                    band = np.concatenate([*earlier, part[key]]) if earlier else part[key]
                    written = target.write_band(index, band)
                    files += written if target.durable else []
                del waiting[index]
        for file in files:
            file.sync()
        return Written(tuple(part for parts in waiting.values() for part in parts), dict(counts))


@dataclass(frozen=True, eq=False)
class Collect(_Mapped):
    """Put the results into arrays of this process."""

    outputs: Mapping[str, Array]

    def of(self, rows: Rows) -> None:
        for piece in self.mapping.apply(rows):
            for key, output in self.outputs.items():
                output[piece.row : piece.row + len(piece)] = piece.arrays[key]

    def merge(self, first: None, second: None) -> None:
        return None

    def footprint(self, schema: Schema) -> Footprint:
        return self.mapping.footprint(schema)
