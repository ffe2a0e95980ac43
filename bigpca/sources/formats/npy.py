"""NumPy's `.npy` files, read into one reused buffer. Mapping them is no faster."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from bigpca.errors import DataError
from bigpca.schema import Array, Features, Schema
from bigpca.settings import Reading
from bigpca.sources.base import Block, Layout, Source, block_rows, start_seconds
from bigpca.sources.chunked.reader import native
from bigpca.sources.files import reaching, read_ranges
from bigpca.sources.memory import plain_schema
from bigpca.storage.location import Location

# NumPy itself refuses a longer header.
_HEADER_BYTES = 2**14

# Reading across the file's order takes one request a line, which pays only at these sizes.
_LOCAL_PIECE_BYTES = 1024
_REMOTE_PIECE_BYTES = 64 * 2**10

# Python's cost for the offset of each request, and more for a remote one.
_REQUEST_BYTES = 64

# Rough bytes per second for whole lines, and for pieces of them.
_ALONG_RATE = 5e9
_ACROSS_RATE = 1e9


@dataclass(frozen=True)
class _Lines:
    """The file as a matrix of contiguous lines: rows in C order, features in Fortran order."""

    location: Location
    start: int
    dtype: np.dtype[Any]
    grid: tuple[int, ...]
    """The lines' axes. They are numbered in C order, and stored in Fortran order."""
    length: int

    def read(self, lines: range, first: int, out: Array) -> None:
        """Fill `out` with these lines, each from its entry `first` on."""
        stored = np.arange(lines.start, lines.stop)
        if len(self.grid) > 1:
            stored = np.ravel_multi_index(np.unravel_index(stored, self.grid), self.grid, order="F")
        elif out.shape[1] == self.length:
            stored = stored[:1]
        offsets = self.start + (stored * self.length + first) * self.dtype.itemsize
        read_ranges(self.location, offsets.tolist(), out)
        if not self.dtype.isnative:
            out.byteswap(inplace=True)


class NpySource(Source):
    """Rows are the file's lines, or with `across`, one entry of every line."""

    def __init__(self, lines: _Lines, schema: Schema, across: bool) -> None:
        self.name, self.files, self.schema = str(lines.location), (lines.location,), schema
        self._lines, self._across = lines, across
        local, entry, d = lines.location.is_local, schema.dtype.itemsize, schema.features.size
        rows, n = block_rows(d * entry), schema.n_rows or 0
        if across:
            rows = max(rows, (_LOCAL_PIECE_BYTES if local else _REMOTE_PIECE_BYTES) // entry)
        rows = min(rows, max(n, 1))
        requests = d if across else rows
        # A remote read arrives as bytes of its own before it is copied to the buffer.
        held = (rows * d * entry + requests * _REQUEST_BYTES) * (1 if local else 3)
        rate = _ACROSS_RATE if across else _ALONG_RATE
        self.layout = Layout.regular(
            n, rows, held, read_rate=rate, start_seconds=start_seconds(self.files)
        )

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        d = self.schema.features.size
        buffer = np.empty(self.layout.band_rows * d, self.schema.dtype)
        for band in range(start, stop):
            rows = range(self.first_row(band), self.first_row(band + 1))
            out = buffer[: len(rows) * d]
            if self._across:
                self._lines.read(range(d), rows.start, out.reshape(d, -1))
                yield Block(out.reshape(d, -1).T)
            else:
                self._lines.read(rows, 0, out.reshape(-1, d))
                yield Block(out.reshape(-1, d))

    def transposed(self) -> Source | None:
        n, d = self.schema.n_rows, self.schema.features.size
        if not n:
            return None
        schema = Schema(d, Features.unnamed(n), self.schema.dtype)
        return NpySource(self._lines, schema, not self._across)


def load(data: Location, reading: Reading) -> Source:
    with reaching(data):
        size = data.attempt(lambda: data.fs.size(data.path))
        header = io.BytesIO(data.read(0, min(_HEADER_BYTES, size or _HEADER_BYTES)))
    try:
        old = npy_format.read_magic(header) == (1, 0)
        read_header = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran, dtype = read_header(header)
    except (ValueError, SyntaxError, TokenError):
        raise DataError(f"{data} is not a .npy file. Write it with numpy.save.") from None
    if dtype.hasobject:
        raise DataError(
            f"{data} holds pickled Python objects, which are never loaded. Save it as numbers."
        )
    schema = plain_schema(shape, dtype, str(data))
    start, n, d = header.tell(), shape[0], math.prod(shape[1:])
    if size is not None and size < (whole := start + n * d * dtype.itemsize):
        raise DataError(
            f"{data} is cut short: it has {size:,} bytes, and its shape {shape} needs {whole:,}. "
            "Copy or save it again."
        )
    grid, length = (shape[1:], n) if fortran else ((n,), d)
    lines = _Lines(data, start, dtype, grid, length)
    return NpySource(lines, replace(schema, dtype=native(dtype)), across=fortran)
