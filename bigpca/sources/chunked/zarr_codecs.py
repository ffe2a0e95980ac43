"""Turning the stored bytes of one Zarr chunk into values. Damaged bytes raise `ValueError`."""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np
import zarr
from numcodecs import blosc, lz4, zstd
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from bigpca.schema import Array

Metadata = Mapping[str, Any]


def _number(data: Array) -> int:
    return int.from_bytes(data.tobytes(), "little")


def check_size(found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(f"it holds {found:,} bytes, not {expected:,}")


def without_checksum(data: Array) -> Array:
    if len(data) < 4 or google_crc32c.value(data[:-4]) != _number(data[-4:]):
        raise ValueError("its checksum does not match")
    return data[:-4]


def _check_blosc_length(data: Array) -> None:
    """Blosc trusts the length in its header, and reads past the end of a truncated chunk."""
    check_size(len(data), max(_number(data[12:16]), 16))


def _zstd_size(data: Array) -> int | None:
    """The decoded size that the first frame declares (RFC 8878, section 3.1.1.1)."""
    flags = _number(data[4:5])
    single_segment = flags >> 5 & 1
    width = (single_segment, 2, 4, 8)[flags >> 6]
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    return _number(data[start : start + width]) + 256 * (width == 2) if width else None


# numcodecs leaves the tail of too large a buffer as it was, so each of these checks the size.


def _copy(data: Any, out: Array) -> None:
    check_size(len(data), len(out))
    out[:] = np.frombuffer(data, np.uint8)


def _zstd(data: Array, out: Array) -> None:
    size = _zstd_size(data)
    if size is None or size >= len(out):
        zstd.decompress(data, out)
    else:  # Either too short, or the first of several frames.
        _copy(zstd.decompress(data), out)


def _blosc(data: Array, out: Array) -> None:
    _check_blosc_length(data)
    check_size(_number(data[4:8]), len(out))
    blosc.decompress(data, out)


def _lz4(data: Array, out: Array) -> None:
    check_size(_number(data[:4]), len(out))
    lz4.decompress(data, out)


def _deflate(data: Array, out: Array) -> None:
    zlib_or_gzip = 32 + zlib.MAX_WBITS
    _copy(zlib.decompress(data.data, zlib_or_gzip, len(out)), out)


@dataclass(frozen=True)
class Compressor:
    expand: Callable[[Array, Array], None]
    rate: float
    """Rough decoded bytes per second."""
    copies: int = 0
    """Temporary copies of a chunk that it makes."""


_RAW = Compressor(_copy, 5e9)
_COMPRESSORS = {
    "zstd": Compressor(_zstd, 1.1e9),
    "blosc": Compressor(_blosc, 1.5e9, copies=1),
    "lz4": Compressor(_lz4, 2.5e9),
    "gzip": Compressor(_deflate, 2.5e8, copies=2),
    "zlib": Compressor(_deflate, 2.5e8, copies=2),
}


@dataclass(frozen=True)
class PlainCodec:
    """At most a transposition, a compressor and a checksum: decoded in place by numcodecs."""

    shape: tuple[int, ...]
    stored: np.dtype[Any]
    order: tuple[int, ...]
    compressor: Compressor
    checksum: bool

    @property
    def rate(self) -> float:
        return self.compressor.rate

    @property
    def copies(self) -> int:
        return self.compressor.copies

    @property
    def in_order(self) -> bool:
        """Whether the decoded bytes are a native, C-ordered array."""
        return self.stored.isnative and list(self.order) == sorted(self.order)

    @property
    def seekable(self) -> bool:
        """Whether some rows can be read without the others."""
        return self.compressor == _RAW and not self.checksum and self.order[0] == 0

    def view(self, raw: Array, rows: int) -> Array:
        """Decoded bytes as an array with this many rows."""
        shape = (rows, *self.shape[1:])
        values = raw.view(self.stored).reshape([shape[axis] for axis in self.order])
        return values.transpose([self.order.index(axis) for axis in range(len(shape))])

    def expand(self, data: Array, raw: Array) -> None:
        self.compressor.expand(without_checksum(data) if self.checksum else data, raw)


@dataclass(frozen=True)
class ZarrCodec:
    """Any other chain: zarr reads the bytes as an array of one chunk."""

    metadata: Metadata
    names: tuple[str, ...]

    rate = 5e8
    copies = 4
    in_order = seekable = False

    def decode(self, data: Array) -> Array:
        if self.names[-1:] == ("blosc",):
            _check_blosc_length(data)
        return self._read(data, self.metadata)

    def has_holes(self, data: Array, values: Array, inside: tuple[slice, ...]) -> bool:
        """Whether a shard lacks an inner chunk: only then do its values follow the fill value."""
        if "sharding_indexed" not in self.names or values.dtype.kind not in "fiub":
            return False
        other = values.dtype.type(not self.metadata["fill_value"]).item()
        again = self._read(data, {**self.metadata, "fill_value": other})
        return not np.array_equal(values[inside], again[inside], equal_nan=True)

    @staticmethod
    def _read(data: Array, metadata: Metadata) -> Array:
        stored: dict[str, Any] = {}
        array = zarr.Array.from_dict(StorePath(MemoryStore(stored)), dict(metadata))
        key = array.metadata.encode_chunk_key((0,) * array.ndim)
        stored[key] = cpu.Buffer.from_bytes(data.tobytes())
        return np.asarray(array[...])


Codec = PlainCodec | ZarrCodec


@dataclass(frozen=True)
class ShardIndex:
    """The table in each shard that gives the offset and the size of its chunks."""

    counts: tuple[int, ...]
    at_end: bool
    checksum: bool

    @property
    def size(self) -> int:
        return 16 * math.prod(self.counts) + 4 * self.checksum

    def decode(self, data: Array) -> Array:
        """Shape (*counts, 2). An absent chunk has the offset -1."""
        check_size(len(data), self.size)
        table = without_checksum(data) if self.checksum else data
        return table.copy().view("<i8").reshape(*self.counts, 2)


def parse(metadata: Metadata, dtype: np.dtype[Any]) -> tuple[tuple[int, ...], Codec, Any]:
    """An array's chunk shape and codec, and its `ShardIndex` or None."""
    metadata = {**metadata, "attributes": {}}
    if metadata["zarr_format"] == 2:
        shape = tuple(metadata["chunks"])
        return shape, _version_2({**metadata, "shape": shape}, dtype), None
    shape = tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"])
    codecs, index = metadata["codecs"], None
    if _names(codecs) == ("sharding_indexed",):
        shard = codecs[0]["configuration"]
        first, *rest = shard["index_codecs"]
        if first.get("configuration") == {"endian": "little"} and _names(rest) in ((), ("crc32c",)):
            inner = tuple(shard["chunk_shape"])
            counts = tuple(a // b for a, b in zip(shape, inner, strict=True))
            index = ShardIndex(counts, shard["index_location"] == "end", bool(rest))
            shape, codecs = inner, shard["codecs"]
    grid = {"name": "regular", "configuration": {"chunk_shape": shape}}
    chunk = {**metadata, "shape": shape, "chunk_grid": grid, "codecs": codecs}
    return shape, _version_3(chunk, dtype), index


def _names(codecs: Any) -> tuple[str, ...]:
    return tuple(codec["name"].removeprefix("numcodecs.") for codec in codecs)


def _version_2(chunk: Metadata, dtype: np.dtype[Any]) -> Codec:
    steps = (*(chunk["filters"] or ()), chunk["compressor"])
    names = tuple(step["id"] for step in steps if step)
    order = tuple(range(len(chunk["shape"])))[:: -1 if chunk["order"] == "F" else 1]
    return _plain(chunk["shape"], dtype, order, names) or ZarrCodec(chunk, names)


def _version_3(chunk: Metadata, dtype: np.dtype[Any]) -> Codec:
    codecs, order = list(chunk["codecs"]), tuple(range(len(chunk["shape"])))
    general = ZarrCodec(chunk, _names(codecs))
    if codecs[0]["name"] == "transpose":
        order = tuple(codecs.pop(0)["configuration"]["order"])
    if codecs[0]["name"] != "bytes" or dtype.kind not in "fiub":
        return general
    is_big = codecs[0].get("configuration", {}).get("endian") == "big"
    stored = dtype.newbyteorder(">" if is_big else "<")
    checksum = codecs[-1]["name"] == "crc32c"
    names = _names(codecs[1 : len(codecs) - checksum])
    return _plain(chunk["shape"], stored, order, names, checksum) or general


def _plain(
    shape: tuple[int, ...],
    stored: np.dtype[Any],
    order: tuple[int, ...],
    names: tuple[str, ...],
    checksum: bool = False,
) -> PlainCodec | None:
    compressor = _COMPRESSORS.get(names[0]) if names else _RAW
    if compressor is None or len(names) > 1 or stored.kind not in "fiub":
        return None
    return PlainCodec(shape, stored, order, compressor, checksum)
