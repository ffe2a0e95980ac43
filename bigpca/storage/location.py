"""A place on a disk or an object store."""

import os
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

import fsspec


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It can be sent to workers, and prints without credentials."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, where: "str | os.PathLike[str]", options: Mapping[str, Any] = {}) -> "Location":
        text = os.fspath(where).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"), options)
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, key: str) -> "Location":
        return Location(f"{self.url}/{key}", self.options)

    def __str__(self) -> str:
        if self.is_local:
            return self.url
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/", self.options)

    @property
    def fs(self) -> Any:
        """The fsspec file system, in which this place is `path`."""
        return fsspec.core.url_to_fs(self.url, **self.options)[0]

    @property
    def path(self) -> str:
        return self.url if self.is_local else str(self.fs._strip_protocol(self.url))

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def open(self) -> IO[bytes]:
        """Open for reading."""
        file: IO[bytes] = self.fs.open(self.path, "rb")
        return file

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The bytes, or a range of them. Raises `FileNotFoundError` only if there is no file."""
        return bytes(self.fs.cat_file(self.path, start, stop))

    def write(self, *parts: bytes | memoryview) -> None:
        """Replace the file in one step. `sync` makes it survive a power cut."""
        if not self.is_local:
            self.fs.pipe_file(self.path, b"".join(parts))
            return
        draft = Path(f"{self.url}.{uuid.uuid4().hex}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.writelines(parts)
        draft.replace(self.url)

    def sync(self) -> None:
        """Wait until this file, or this folder's list of names, is on the disk."""
        if self.is_local:
            descriptor = os.open(self.url, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove(self) -> None:
        """Delete the file or the folder, if it is there."""
        if self.exists():
            self.fs.rm(self.path, recursive=True)

    def store(self, *, read_only: bool = True) -> Any:
        """A Zarr store rooted here."""
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        return FsspecStore.from_url(self.url, dict(self.options), read_only=read_only)
