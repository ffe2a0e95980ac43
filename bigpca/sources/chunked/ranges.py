"""Ranges of bytes from a file or a URL, read straight into arrays."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each


@contextmanager
def reaching(location: Location) -> Iterator[None]:
    """Explain a failure to read an input, which must exist."""
    try:
        with location.guard():
            yield
    except FileNotFoundError:
        raise DataError(f"{location} does not exist. Check the path.") from None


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
