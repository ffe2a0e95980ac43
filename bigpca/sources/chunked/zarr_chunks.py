"""Reading regions of a Zarr array, chunk by chunk, with no absent or damaged chunk unnoticed."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise, product, tee
from operator import call
from typing import Any, NamedTuple

import numpy as np
import zarr
from zarr.storage import StorePath

from bigpca.errors import BigPCAError, DataError
from bigpca.schema import Array
from bigpca.sources.ahead import prefetch
from bigpca.sources.base import helping
from bigpca.sources.chunked import zarr_bytes, zarr_codecs
from bigpca.sources.chunked.reader import Buffer, Reader, Region, Shape, extent, native
from bigpca.sources.chunked.zarr_codecs import Codec, PlainCodec, ShardIndex, ZarrCodec, check_size
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each
from bigpca.storage.remote import CONNECTIONS

# Enough under way to hide 30 ms of latency, and the transfer itself, at 1 GB/s.
_PREFETCH_BYTES = 64 * 2**20
_URL_RATE = 1e8

# Shards that one band crosses, as a rule. Beyond this an index is only read again.
_KEPT_INDEXES = 16

# The least that each thread should decode, where several share a region.
_SHARE_BYTES = 8 * 2**20


class _Piece(NamedTuple):
    """The part of one chunk that lies in a region."""

    chunk: Shape
    in_chunk: Region
    in_region: Region


@dataclass(frozen=True, eq=False)
class ChunkReader(Reader):
    """A Zarr array of one or more dimensions. It is picklable, and threads may share it."""

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    """For shards, the shape of the inner chunks."""
    codec: Codec
    index: ShardIndex | None
    folder: Location | StorePath
    key_of: Callable[[Shape], str]
    metadata_key: str
    fill_value: Any
    fills: bool
    """Whether an absent chunk reads as the fill value, and is no error."""

    @classmethod
    def open(
        cls, array: "zarr.Array[Any]", location: Location | None, name: str, absent_chunks: str
    ) -> "ChunkReader":
        """`location` is the array's own folder, or None to read through the array's store."""
        metadata: dict[str, Any] = array.metadata.to_dict()
        if metadata.get("chunk_grid", {}).get("name", "regular") != "regular":
            raise DataError(f"{name} has chunks of uneven size. Pass it as a Dask array.")
        chunks, codec, index = zarr_codecs.parse(metadata, array.dtype)
        dtype, fill = native(array.dtype), array.fill_value
        fill = np.zeros((), dtype)[()] if fill is None else fill
        means_missing = dtype.kind in "fmM" and bool(np.isnan(fill))
        return cls(
            name,
            array.shape,
            dtype,
            chunks,
            codec,
            index,
            location or array.store_path,
            array.metadata.encode_chunk_key,
            ".zarray" if metadata["zarr_format"] == 2 else "zarr.json",
            fill,
            means_missing or absent_chunks == "fill",
        )

    @property
    def is_local(self) -> bool:
        return isinstance(self.folder, Location) and self.folder.is_local

    @property
    def seeks(self) -> bool:
        return self.is_local and self.codec.seekable

    @property
    def grain(self) -> Shape:
        return (1, *self.chunks[1:]) if self.seeks else self.chunks

    @property
    def rate(self) -> float:
        is_url = isinstance(self.folder, Location) and not self.is_local
        return _URL_RATE if is_url else self.codec.rate

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def depth(self) -> int:
        """How many chunks are fetched ahead."""
        wanted = min(max(_PREFETCH_BYTES // self.chunk_bytes, 2), CONNECTIONS)
        return 0 if self.is_local else wanted

    def held_bytes(self, shape: Shape) -> int:
        padded = extent(self._padded(tuple(slice(0, size) for size in shape)))
        held = math.prod(padded) * self.dtype.itemsize
        held += _KEPT_INDEXES * self.index.size if self.index else 0
        if self.seeks:
            return held + self._spare_bytes(shape) * min(shape[0], self.chunks[0]) // self.chunks[0]
        return held + self._decoding_bytes(shape)

    def helpers(self, shape: Shape) -> tuple[int, int]:
        if self.depth or self.seeks:
            return 0, 0
        shares = math.prod(shape) * self.dtype.itemsize // max(2 * self.chunk_bytes, _SHARE_BYTES)
        return max(0, shares - 1), self._decoding_bytes(shape)

    def _spare_bytes(self, shape: Shape) -> int:
        in_place = self.codec.in_order and shape[1:] == self.shape[1:] == self.chunks[1:]
        return 0 if in_place else self.chunk_bytes

    def _decoding_bytes(self, shape: Shape) -> int:
        # Noise grows a little when compressed, and a response is copied once as it is joined.
        stored = (self.chunk_bytes * 65 // 64 + 1024) * (1 + 2 * self.depth)
        return self._spare_bytes(shape) + stored + self.codec.copies * self.chunk_bytes

    def read(self, region: Region, out: Array | None = None) -> Array:
        """The values in a region (slices with a step of 1), in `out` if that is given."""
        spans = (part.indices(size) for part, size in zip(region, self.shape, strict=True))
        region = tuple(slice(start, max(start, stop)) for start, stop, _ in spans)
        out = np.empty(extent(region), self.dtype) if out is None else out
        return next(_Scan(self).fill([region], lambda shape: out))

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        buffer = Buffer()
        regions, asked = tee(regions)
        scan = _Scan(self, helping.get())
        filled = scan.fill(map(self._padded, regions), partial(buffer.array, self.dtype))
        for values, region in zip(filled, asked, strict=True):
            yield values[: extent(region)[0]]

    def _padded(self, region: Region) -> Region:
        """The region with the rest of its last chunk, which can then be decoded in place."""
        rows, grain = region[0], self.grain[0]
        if self.shape[1:] != self.chunks[1:]:
            return region
        return (slice(rows.start, -(-rows.stop // grain) * grain), *region[1:])

    def pieces(self, region: Region) -> Iterator[_Piece]:
        axes = (_overlaps(part, size) for part, size in zip(region, self.chunks, strict=True))
        return (_Piece(*zip(*parts, strict=True)) for parts in product(*axes))


def _overlaps(part: slice, size: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each chunk's number, and its overlap as the chunk and the part see it."""
    start = part.start
    while start < part.stop:
        number, skipped = divmod(start, size)
        stop = min(start - skipped + size, part.stop)
        in_chunk = slice(skipped, skipped + stop - start)
        yield number, in_chunk, slice(start - part.start, stop - part.start)
        start = stop


class _Scan:
    """The buffers and shard indexes of one run."""

    def __init__(self, reader: ChunkReader, helpers: int = 0) -> None:
        self._reader, self._spare, self._store_seen = reader, Buffer(), False
        self._helpers = [_Scan(reader) for _ in range(helpers)]
        self._fetch: zarr_bytes.Fetch
        if isinstance(reader.folder, StorePath):
            self._fetch = partial(zarr_bytes.from_store, reader.folder)
        elif reader.is_local:
            self._fetch = self._files = zarr_bytes.LocalFiles(reader.folder)
        else:
            self._fetch = partial(zarr_bytes.from_url, reader.folder)
        # Chunks of one shard are fetched side by side, and only the first should read its index.
        self._lock_of = lru_cache(_KEPT_INDEXES)(lambda key: threading.Lock())
        self._table_of = lru_cache(_KEPT_INDEXES)(partial(_table, self._fetch))

    def fill(self, regions: Iterable[Region], space: Callable[[Shape], Array]) -> Iterator[Array]:
        reader = self._reader
        fetched = None
        if reader.depth:
            regions, ahead = tee(regions)
            chunks = (piece.chunk for region in ahead for piece in reader.pieces(region))
            fetched = prefetch(self._stored, chunks, reader.depth)
        for region in regions:
            out = space(extent(region))
            if not self._helpers or not (helpers := self._helpers[: reader.helpers(out.shape)[0]]):
                self._put(out, reader.pieces(region), fetched)
            else:
                pieces, crew = list(reader.pieces(region)), [self, *helpers]
                cuts = pairwise(len(pieces) * i // len(crew) for i in range(len(crew) + 1))
                shares = zip(crew, (pieces[start:stop] for start, stop in cuts), strict=True)
                for_each(call, (partial(s._put, out, its, None) for s, its in shares), len(crew))
            yield out

    def _put(
        self, out: Array, pieces: Iterable[_Piece], fetched: Iterator[Array | None] | None
    ) -> None:
        seeks = self._reader.seeks
        for piece in pieces:
            target = out[piece.in_region]
            if seeks:
                found = self._seek(piece, target)
            else:
                data = next(fetched) if fetched else self._stored(piece.chunk)
                found = data is not None and self._decode(piece, data, target)
                del data
            if not found:
                self._allow_absent(piece.chunk)
                target[...] = self._reader.fill_value

    def _place(self, chunk: Shape) -> tuple[str, Shape]:
        """A chunk's key, and its position in that shard if it is in one."""
        index = self._reader.index
        if index is None:
            return self._reader.key_of(chunk), ()
        shard, inner = zip(*map(divmod, chunk, index.counts), strict=True)
        return self._reader.key_of(shard), inner

    def _locate(self, chunk: Shape) -> tuple[str, int, int | None]:
        key, inner = self._place(chunk)
        if not inner:
            return key, 0, None
        with self._lock_of(key):
            start, size = self._table_of(self._reader.index, key)[inner].tolist()
        if start == size == -1:
            raise FileNotFoundError(key)
        if start < 0 or size <= 0:
            raise ValueError("its entry in the shard's index is impossible")
        return key, start, size

    def _stored(self, chunk: Shape) -> Array | None:
        with self._naming(chunk):
            key, start, size = self._locate(chunk)
            data = self._fetch(key, start, size)
            check_size(len(data), size or len(data))
            return data
        return None

    def _raw(self, target: Array, rows: int) -> tuple[Array, bool]:
        """Room for this many decoded rows, and whether that room is the target itself."""
        reader = self._reader
        fits = target.shape == (rows, *reader.chunks[1:]) and target.dtype == reader.dtype
        if fits and reader.codec.in_order and target.flags.c_contiguous:
            return target.reshape(-1).view(np.uint8), True
        return self._spare.take(reader.chunk_bytes // reader.chunks[0] * rows), False

    def _decode(self, piece: _Piece, data: Array, target: Array) -> bool:
        codec, rows = self._reader.codec, self._reader.chunks[0]
        with self._naming(piece.chunk):
            if isinstance(codec, ZarrCodec):
                values = codec.decode(data)
                target[...] = values[piece.in_chunk]
                return self._reader.fills or not codec.has_holes(data, values, self._valid(piece))
            raw, in_place = self._raw(target, rows)
            codec.expand(data, raw)
            if not in_place:
                target[...] = codec.view(raw, rows)[piece.in_chunk]
        return True

    def _valid(self, piece: _Piece) -> Region:
        """The part of a chunk that lies within the array."""
        sizes = zip(self._reader.shape, piece.chunk, self._reader.chunks, strict=True)
        return tuple(slice(total - number * size) for total, number, size in sizes)

    def _seek(self, piece: _Piece, target: Array) -> bool:
        """Read only the rows wanted from an uncompressed file."""
        reader = self._reader
        assert isinstance(reader.codec, PlainCodec)
        with self._naming(piece.chunk):
            key, start, size = self._locate(piece.chunk)
            raw, in_place = self._raw(target, len(target))
            start += piece.in_chunk[0].start * (reader.chunk_bytes // reader.chunks[0])
            data, total = self._files.read(key, start, len(raw), raw)
            check_size(size or total, reader.chunk_bytes)
            check_size(len(data), len(raw))
            if not in_place:
                target[...] = reader.codec.view(raw, len(target))[:, *piece.in_chunk[1:]]
            return True
        return False

    def _describe(self, chunk: Shape) -> str:
        key, inner = self._place(chunk)
        return f"{self._reader.name}: chunk {f'{inner} of shard ' if inner else ''}{key}"

    @contextmanager
    def _naming(self, chunk: Shape) -> Iterator[None]:
        """Leave the block if the chunk is absent, and name the chunk if it is damaged."""
        try:
            yield
        except FileNotFoundError:
            return
        except (BigPCAError, MemoryError):
            raise
        except Exception as error:  # Each codec and store has its own exceptions.
            raise DataError(
                f"{self._describe(chunk)} is corrupt or unreadable: {error}. "
                "Restore it or write it again."
            ) from error

    def _allow_absent(self, chunk: Shape) -> None:
        reader = self._reader
        if not self._store_seen:
            try:
                self._fetch(reader.metadata_key, 0, None)
            except FileNotFoundError:
                raise DataError(
                    f"{reader.name} is gone, or is not visible from this machine. "
                    "Every worker must see it at the same path."
                ) from None
            self._store_seen = True
        if not reader.fills:
            raise DataError(
                f"{self._describe(chunk)} is absent. Either it was lost, or it held only the fill "
                f"value ({reader.fill_value}) and was never stored. In that case, use "
                "--absent-chunks fill."
            )


def _table(fetch: zarr_bytes.Fetch, index: ShardIndex, key: str) -> Array:
    return index.decode(fetch(key, -index.size if index.at_end else 0, index.size))
