"""The contract between a format and the engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.storage.location import Location

# Large enough that Python's cost per block vanishes, small enough to stay in the last-level cache.
BLOCK_BYTES = 4 * 2**20

# Products of wide blocks need this many rows to run at the processor's speed.
BLOCK_ROWS = 2048
_WIDE_BLOCK_BYTES = 16 * 2**20

# A short Python string and its pointer.
TEXT_BYTES = 100

# Typical of an object store.
_ROUND_TRIP_SECONDS = 0.03

helping: ContextVar[int] = ContextVar("helping", default=0)
"""How many of its layout's helpers the run on this thread may use."""


def row_bytes(schema: Schema) -> int:
    """The bytes of an average row of a block."""
    d, entry = schema.features.size, schema.dtype.itemsize
    if schema.density is None:
        return max(1, d * entry)
    return 4 + int(d * schema.density * (entry + 4))


def start_seconds(files: Sequence[Location]) -> float:
    """How long a run waits for its first bytes from these files."""
    return 0.0 if all(file.is_local for file in files) else _ROUND_TRIP_SECONDS


def block_rows(row_bytes: int) -> int:
    """How many rows a block should have, where the format leaves a choice."""
    row_bytes = max(row_bytes, 1)
    return max(1, BLOCK_BYTES // row_bytes, min(BLOCK_ROWS, _WIDE_BLOCK_BYTES // row_bytes))


@dataclass(frozen=True, eq=False)
class Block:
    """Consecutive rows with all their features.

    `values` is a (rows, d) NumPy array, or a SciPy CSR array with no repeated entries; NaN marks
    a gap. The reader must not change it, and the source may overwrite it to make the next block.
    """

    values: Any
    weights: Array | None = None
    ids: Mapping[str, Array] = field(default_factory=dict)

    def labelling(self, values: Any, rows: slice, ids: bool = True) -> "Block":
        """Other values, with the weights and, if asked, the ids of these of its rows."""
        return Block(
            values,
            None if self.weights is None else self.weights[rows],
            {name: column[rows] for name, column in self.ids.items() if ids},
        )


@dataclass(frozen=True, eq=False)
class Layout:
    """How the rows divide into bands, which are the smallest parts that can be read apart."""

    n_bands: int
    band_rows: int
    """Rows in every band but the last; with `offsets` or an unknown total, the most in a band."""
    read_bytes: int
    """The most memory that one run holds while it reads, its current block included."""
    offsets: Array | None = None
    """For bands of uneven size: each one's first row, then the total."""
    read_rate: float = 1.1e9
    """Rough bytes of blocks per second on one core. Infinite if they are already in memory."""
    library_bytes: int = 0
    """Memory that the format's libraries take, once per process."""
    start_seconds: float = 0.0
    """The wait at the start of each run, which reading ahead cannot hide."""
    read_threads: int = 0
    """Threads that a run keeps busy beside its own."""
    helpers: tuple[int, int] = 0, 0
    """How many idle threads could help to decode a band, and the bytes that each would hold."""

    @classmethod
    def regular(cls, n_rows: int, band_rows: int, read_bytes: int, **rest: Any) -> "Layout":
        return cls(-(-n_rows // band_rows), band_rows, read_bytes, **rest)

    @classmethod
    def uneven(cls, rows: Sequence[int] | Array, read_bytes: int, **rest: Any) -> "Layout":
        offsets = np.concatenate([[0], np.cumsum(rows)]).astype(np.int64)
        return cls(len(rows), int(np.max(rows, initial=1)), read_bytes, offsets, **rest)


Run = Callable[..., Iterator[Block]]
"""Yields the blocks of some consecutive bands, when called with the values of their `needs`."""


class Source:
    """A matrix that can be read many times, in runs of bands, by any thread or worker.

    A format sets `name`, `schema`, `layout` and `files`, and defines `read`. Opening a source
    reads metadata alone. Damaged data raises `DataError`, which names the place.
    """

    name: str
    """How messages refer to it. Never holds a credential."""
    schema: Schema
    layout: Layout
    files: tuple[Location, ...] = ()
    """The files and folders that it reads, which no output may replace."""
    in_memory: bool = False
    """Whether the values live in this process, so that no worker could read them."""
    lazy: bool = False
    """Whether the values come from a Dask graph, through `needs`."""

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        """Yield the rows of bands `start` to `stop`, in order, with their ids if asked."""
        raise NotImplementedError

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        """A picklable reader of bands `start` to `stop`."""
        return partial(self.read, start, stop, ids)

    def needs(self, start: int, stop: int) -> list[Any]:
        """The `dask.delayed` values that the run of these bands is called with."""
        return []

    def transposed(self) -> "Source | None":
        """The same values with features as rows, if the format can read columns apart.

        Its blocks have shape (some features, all rows), and carry no ids or weights. One pass
        over it must decode each stored byte once, however large that makes `read_bytes`.
        """
        return None

    def labels(self) -> Block | None:
        """Every row's weights and ids, with None for values, if that needs no pass."""
        return None if self.schema.weighted or self.schema.ids else Block(None)

    def first_row(self, band: int) -> int:
        """The row at which a band starts; 0 while the rows are not yet counted."""
        if self.layout.offsets is not None:
            return int(self.layout.offsets[band])
        return min(band * self.layout.band_rows, self.schema.n_rows or 0)
