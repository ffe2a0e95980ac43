"""The arrays of numbers and text stored in an HDF5 file."""

import gc
import math
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.errors import DataError, require
from bigpca.schema import Array
from bigpca.sources.chunked.reader import Buffer, Reader, Region, Shape, extent, native
from bigpca.sources.files import KEPT_BLOCKS, RemoteFile, reaching
from bigpca.storage.location import Location

# HDF5 makes many small reads, which a remote file serves from a few cached blocks.
_REMOTE_BLOCK_BYTES = 2**20


class _CollectorPause:
    """Keeps the garbage collector off the thread that makes requests, while h5py waits for one.

    h5py holds its one lock as it waits, and needs that lock to free an object: a deadlock.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._was_on = self._was_on if self._users else gc.isenabled()
            self._users += 1
            gc.disable()

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._users -= 1
            if self._was_on and not self._users:
                gc.enable()
        gc.collect(1)  # Pauses may overlap for a whole pass.


_COLLECTOR_PAUSE = _CollectorPause()


@dataclass(frozen=True)
class Hdf5Tree:
    location: Location

    def array(self, node: Any, lenient: bool = False) -> Reader:
        """A dataset's reader. HDF5 stores chunks of zeros too, so `lenient` changes nothing."""
        return _Hdf5Array(self, node)

    @contextmanager
    def open(self) -> Iterator[Any]:
        h5py, location = require("h5py", "hdf5"), self.location
        with ExitStack() as stack:
            with self.explaining("the file"):
                file: Any = location.url
                if not location.is_local:
                    file = RemoteFile(location, _REMOTE_BLOCK_BYTES)
                # Reads take whole chunks, so a chunk cache would only add a copy.
                opened = stack.enter_context(h5py.File(file, "r", rdcc_nbytes=0))
            yield opened

    @contextmanager
    def explaining(self, what: str) -> Iterator[None]:
        with reaching(self.location), nullcontext() if self.location.is_local else _COLLECTOR_PAUSE:
            try:
                yield
            except (OSError, RuntimeError, KeyError, UnicodeError, zlib.error) as error:
                # The library reports damage as a bare OSError; any other is the system's.
                if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                    raise
                raise DataError(
                    f"{self.location}: {what} cannot be read as HDF5 ({error}). "
                    "If it is damaged or cut short, copy it again."
                ) from None


class _Hdf5Array(Reader):
    library_bytes = 20 * 2**20

    def __init__(self, tree: Hdf5Tree, node: Any) -> None:
        self._tree, self._path, self.shape = tree, node.name, node.shape
        self.dtype = np.dtype(object if node.dtype.kind in "OS" else native(node.dtype).str)
        filters = node.id.get_create_plist().get_nfilters()
        self.chunks: Shape = node.chunks or (1,) * node.ndim
        self._filtered = filters > 0
        plain = node.ndim == 1 and node.dtype.kind in "fiu" and node.dtype.isnative
        self._deflated = plain and filters == 1 and node.compression == "gzip"

    @property
    def grain(self) -> Shape:
        return self.chunks

    @property
    def rate(self) -> float:
        if not self._tree.location.is_local:
            return 1e8
        return 3e8 if self._filtered else 3e9

    def held_bytes(self, shape: Shape) -> int:
        held = (math.prod(shape) + 3 * math.prod(self.chunks)) * self.dtype.itemsize
        # A response arrives in pieces and is joined, before it is copied to its place.
        return (
            held if self._tree.location.is_local else 3 * (held + KEPT_BLOCKS * _REMOTE_BLOCK_BYTES)
        )

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        buffer = Buffer()
        with self._tree.open() as file:
            with self._tree.explaining(self._path):
                dataset = file[self._path]
            if dataset.shape != self.shape:
                raise DataError(
                    f"{self._tree.location} has changed since it was opened. Try again."
                )
            for region in regions:
                out = buffer.array(self.dtype, extent(region))
                self._fill(dataset, region, out)
                yield out

    def _fill(self, dataset: Any, region: tuple[slice, ...], out: Array) -> None:
        if not out.size:
            return
        where = ", ".join(f"{part.start}:{part.stop}" for part in region)
        with self._tree.explaining(f"{self._path}[{where}]"):
            if self.dtype.kind == "O":
                out[...] = dataset.asstr("utf-8")[region]
            elif self._deflated:
                self._inflate(dataset, region[0].start, region[0].stop, out)
            else:
                dataset.read_direct(out, region)

    def _inflate(self, dataset: Any, start: int, stop: int, out: Array) -> None:
        """h5py decodes under one lock for the whole process; this lets threads work at once."""
        (chunk,) = self.chunks
        size = chunk * self.dtype.itemsize
        for first in range(start // chunk * chunk, stop, chunk):
            skipped, raw = dataset.id.read_direct_chunk((first,))
            raw = raw if skipped else zlib.decompress(raw, bufsize=size)
            if len(raw) != size:
                raise OSError("a chunk has the wrong size")
            low, high = max(start, first), min(stop, first + chunk)
            out[low - start : high - start] = np.frombuffer(raw, self.dtype)[
                low - first : high - first
            ]
