"""Fetching the stored bytes of Zarr chunks. Only `FileNotFoundError` means that a key is absent."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import StorePath

from bigpca.errors import DataError
from bigpca.schema import Array
from bigpca.sources.chunked.reader import Buffer
from bigpca.storage.location import Location

Fetch = Callable[[str, int, int | None], Array]
"""Takes a key, an offset (from the end if negative) and a size (None for the whole value)."""


class LocalFiles:
    """Reads files into one buffer, so that each result lasts until the next."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._buffer = folder.url, Buffer()

    def __call__(self, key: str, start: int, size: int | None) -> Array:
        return self.read(key, start, size)[0]

    def read(
        self, key: str, start: int, size: int | None, out: Array | None = None
    ) -> tuple[Array, int]:
        """The bytes that exist in this range, and the size of the whole file."""
        path = f"{self._folder}/{key}"
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                total = os.fstat(descriptor).st_size
                start = max(total + start, 0) if start < 0 else min(start, total)
                size = total if size is None else min(size, total - start)
                out = self._buffer.take(size) if out is None else out
                done = 0
                while done < size and (step := os.preadv(descriptor, [out[done:].data], start)):
                    done, start = done + step, start + step
                return out[:done], total
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            raise
        except OSError as error:
            raise DataError(
                f"{path} cannot be read: {error.strerror}. Check the file and its permissions."
            ) from error


def from_url(folder: Location, key: str, start: int, size: int | None) -> Array:
    stop = None if size is None or start < 0 else start + size
    return np.frombuffer((folder / key).read(None if size is None else start, stop), np.uint8)


def from_store(folder: StorePath, key: str, start: int, size: int | None) -> Array:
    part: Any = None
    if size is not None:
        part = SuffixByteRequest(size) if start < 0 else RangeByteRequest(start, start + size)
    found = sync((folder / key).get(default_buffer_prototype(), part))
    if found is None:
        raise FileNotFoundError(key)
    return found.as_numpy_array().view(np.uint8)
