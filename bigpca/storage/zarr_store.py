"""Zarr behind a URL, with the retries and the errors of a `Location`."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from bigpca.storage.location import Location
from bigpca.storage.remote import CONNECTIONS

T = TypeVar("T")

# Not the event loop's own pool, which is as small as the machine and also decodes chunks.
_requests = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="bigpca-store")


class RemoteStore(Store):
    """A store that never takes a failed read for an absent key, and prints without credentials."""

    supports_writes = True
    supports_deletes = True
    supports_listing = True

    def __init__(self, root: Location, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self.root = root

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and self.root == other.root

    def __repr__(self) -> str:
        return str(self.root)

    def with_read_only(self, read_only: bool = False) -> "RemoteStore":
        return RemoteStore(self.root, read_only=read_only)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            data = await _request((self.root / key).read, *_bounds(byte_range))
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await _request((self.root / key).exists)

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        await _request((self.root / key).write, value.to_bytes())

    async def delete(self, key: str) -> None:
        self._check_writable()
        await _request((self.root / key).unlink)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        folder = prefix.rstrip("/")
        for name in await _request(sorted, (self.root / folder).files()):
            yield f"{folder}/{name}".strip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await _request((self.root / prefix.rstrip("/")).names):
            yield name


async def _request(function: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.wrap_future(_requests.submit(function, *arguments))


def _bounds(part: ByteRequest | None) -> tuple[int | None, int | None]:
    if part is None:
        return None, None
    if isinstance(part, RangeByteRequest):
        return part.start, part.end
    return (part.offset if isinstance(part, OffsetByteRequest) else -part.suffix), None
