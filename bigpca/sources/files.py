"""The bytes of an input file, on a disk or at a URL."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each

# Enough for a library that reads a file's index and its data by turns.
KEPT_BLOCKS = 4


def is_glob(location: Location) -> bool:
    return any(wildcard in str(location) for wildcard in "*?[")


def absent(location: Location) -> DataError:
    note = " Only Parquet and CSV files can be given as a glob." * is_glob(location)
    return DataError(f"{location} does not exist. Check the path.{note}")


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Explain a failure to read an input, which must exist."""
    try:
        with location.guard():
            yield
    except FileNotFoundError:
        raise absent(location) from None


def read_ranges(location: Location, offsets: Sequence[int], out: Array) -> None:
    """Fill equal parts of `out`, which is C-contiguous, with the bytes from each offset on."""
    if not out.size:
        return
    pieces = out.reshape(len(offsets), -1).view(np.uint8)
    size = pieces.shape[1]

    def check(offset: int, got: int) -> None:
        if got != size:
            raise DataError(
                f"{location} is cut short: it ends before byte {offset + size:,}. Copy it again."
            )

    def fetch(part: int) -> None:
        data = location.read(offsets[part], offsets[part] + size)
        check(offsets[part], len(data))
        pieces[part] = np.frombuffer(data, np.uint8)

    with reaching(location):
        if not location.is_local:
            for_each(fetch, range(len(offsets)))
            return
        # With a tiny buffer every read goes straight to its target, and none is partial.
        with io.BufferedReader(io.FileIO(location.path), 1) as file:
            for offset, piece in zip(offsets, pieces, strict=True):
                file.seek(offset)
                check(offset, file.readinto(piece.data))


class RemoteFile(io.RawIOBase):
    """A file at a URL, read with retries. Reads under `block` bytes share cached requests."""

    def __init__(self, location: Location, block: int = 0) -> None:
        self._location, self._position, self._block = location, 0, block
        size = self._size = location.attempt(lambda: location.fs.size(location.path))
        if size is None:
            raise DataError(f"{location}: the server gives no size. Copy the data to a disk.")
        self._block_at = lru_cache(KEPT_BLOCKS)(lambda at: location.read(at, min(at + block, size)))

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start, block = self._position, self._block
        stop = self._size if size < 0 else min(start + size, self._size)
        if start >= stop:
            return b""
        if stop - start >= block:
            data = self._location.read(start, stop)
        else:
            firsts = range(start // block * block, stop, block)
            data = b"".join(self._block_at(at)[max(start - at, 0) : stop - at] for at in firsts)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        memoryview(buffer).cast("B")[: len(data)] = data
        return len(data)
