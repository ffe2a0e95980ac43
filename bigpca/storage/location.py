"""A place on a disk or an object store."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, TypeVar

from bigpca.errors import BigPCAError
from bigpca.storage import disk, remote
from bigpca.storage.failures import retried, translated
from bigpca.storage.parallel import both, for_each

T = TypeVar("T")

# A secret key may hold a slash, which a port number before a path must not be taken for.
_USERINFO = re.compile(r"(?<=://)(?:[^/]*|[^/:@]*:(?!\d+/|:)[^@]*)@")
# In other URLs than the web's, a question mark with no parameter after it is a wildcard.
_QUERY = re.compile(r"^https?://[^?#]*(.*)|(\?[^/]*=.*)")
# s3fs copies a larger object in parts.
_PLAIN_COPY_BYTES = 150 * 2**20


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It can be sent to workers, and prints without credentials.

    Its methods raise `FileNotFoundError` only for a file that is truly absent, and one of
    `bigpca.errors` for any other failure.
    """

    url: str
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, where: "str | os.PathLike[str]", options: Mapping[str, Any] = {}) -> "Location":
        text = os.fspath(where).removeprefix("file://")
        if "://" in text:
            return cls(text, options)._edited(lambda base: base.rstrip("/"))
        path = os.path.expanduser(text)
        # After a link, ".." means the parent of its target, which the text alone does not show.
        return cls(os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path))

    def __truediv__(self, key: str) -> "Location":
        return self._edited(lambda base: f"{base.removesuffix('/')}/{key}") if key else self

    def __str__(self) -> str:
        return self.url if self.is_local else _USERINFO.sub("", self._split()[0])

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def scheme(self) -> str:
        return "file" if self.is_local else self.url.partition("://")[0]

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return self._edited(lambda base: base.rpartition("/")[0] or "/")

    @property
    def fs(self) -> Any:
        """The fsspec file system, in which this place is `path`. Use it under `guard`."""
        return remote.filesystem("file://" if self.is_local else self.url, self.options)

    @property
    def path(self) -> str:
        if self.is_local:
            return self.url
        return str(self.fs._strip_protocol(self.url.partition("::")[0]))

    def guard(self) -> AbstractContextManager[None]:
        """Translate the storage failures of a library call, such as `zarr.open`, on this place."""
        return translated(self, local=self.is_local)

    def attempt(self, request: Callable[[], T]) -> T:
        """Make an idempotent request under `guard`, with bounded retries."""

        def guarded() -> T:
            with self.guard():
                return request()

        return retried(guarded)

    def exists(self) -> bool:
        return self._kind() is not None

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def is_file(self) -> bool:
        """On S3 this takes one request, where `exists` takes two to say no."""
        if self.scheme in remote.S3:
            return self._head() is not None
        return self._kind() not in (None, "directory")

    def is_vacant(self) -> bool:
        """Whether nothing is here, or only an empty folder."""
        if self.scheme not in remote.S3:
            return not self.exists() or (self.is_folder() and not self.names())
        return not any(both(self.is_file, lambda: any(name for name, _ in self._listing())))

    def open(self) -> IO[bytes]:
        """Open for reading."""
        if self.is_local:
            return self.attempt(lambda: open(self.url, "rb"))
        file: IO[bytes] = self.attempt(lambda: self.fs.open(self.path, "rb"))
        return file

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        """The bytes, or a slice of them."""
        if self.is_local:
            return self.attempt(lambda: disk.read(self.url, start, stop))
        data = bytes(self.attempt(lambda: self.fs.cat_file(self.path, start=start, end=stop)))
        asked = (stop or 0) - (start or 0)
        if 0 < asked < len(data):
            raise BigPCAError(f"{self}: the server ignores byte ranges. Copy the data to a disk.")
        return data

    def write(self, *parts: bytes | memoryview, durable: bool = True) -> None:
        """Replace the file in one step. Unless it is temporary, call `sync` for it to last."""
        if self.is_local:
            self.attempt(lambda: disk.write(self.url, parts, durable))
        else:
            self.attempt(lambda: self.fs.pipe_file(self.path, b"".join(parts)))

    def copy_object(self, target: "Location", size: int | None = None) -> None:
        """Copy within one store. Knowing the `size` saves a request on S3."""
        if self.scheme in remote.S3 and size is not None and size <= _PLAIN_COPY_BYTES:
            source, copy = (
                dict(zip(("Bucket", "Key"), place.path.split("/", 1), strict=True))
                for place in (self, target)
            )
            target.attempt(lambda: target.fs.call_s3("copy_object", CopySource=source, **copy))
        else:
            target.attempt(lambda: target.fs.cp_file(self.path, target.path))

    def sync(self) -> None:
        """Wait until this file, or this folder's list of names, is on the disk."""
        if self.is_local:
            # Never retried: after a failed fsync, the next one succeeds with the data lost.
            with self.guard():
                disk.sync(self.url)

    def remove(self, *, folder: bool = False) -> None:
        """Delete the file or the folder, if it is there. `folder` is as for `files`."""
        if self.is_local:
            self.attempt(lambda: disk.remove(self.url))
        else:
            # Not `fs.rm`, which takes brackets and stars in a name for wildcards.
            for_each(lambda name: (self / name).unlink(), self.files(folder=folder))

    def unlink(self) -> None:
        """Delete one file, if it is there."""
        with suppress(FileNotFoundError):
            self.attempt(lambda: (os.unlink if self.is_local else self.fs.rm_file)(self.path))

    def names(self) -> list[str]:
        """What is directly in this folder, sorted; nothing if it is absent."""
        try:
            if self.is_local:
                return sorted(self.attempt(lambda: os.listdir(self.url)))
            paths = self.attempt(lambda: self.fs.ls(self.path, detail=False))
        except FileNotFoundError:
            return []
        children = {path.rstrip("/") for path in paths} - {self.path}
        return sorted(path.rpartition("/")[2] for path in children)

    def files(self, *, folder: bool = False) -> Iterator[str]:
        """Stream the relative names of all files under this folder. A file lists itself, as "".

        `folder` says that this is known to be no file, which saves a request to a store.
        """
        if not self.is_local:
            yield from (name for name, _ in self.objects(folder=folder))
        elif self.is_folder():
            with self.guard():
                yield from (name for name in disk.walk(self.url) if not name.endswith("/"))
        elif self.exists():
            yield ""

    def objects(self, *, folder: bool = False) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """The `files` behind a URL, each with what the store says about it."""
        on_s3 = self.scheme in remote.S3
        info = None if folder else self._head() if on_s3 else self._info()
        if info is not None and info["type"] != "directory":
            yield "", info
        elif info is not None or folder or on_s3:
            for name, details in self._listing():
                # Consoles make empty objects that end in a slash, to stand for folders.
                if name and not name.endswith("/"):
                    yield name, details

    def store(self, *, read_only: bool = True) -> Any:
        """A Zarr store rooted here."""
        from zarr.storage import LocalStore

        from bigpca.storage.zarr_store import RemoteStore

        if self.is_local:
            return LocalStore(self.url, read_only=read_only)
        return RemoteStore(self, read_only=read_only)

    def _split(self) -> tuple[str, str]:
        """The URL, and apart from it its query, which may be a signature."""
        match = None if self.is_local else _QUERY.search(self.url)
        query = (match[1] or match[2] or "") if match else ""
        return self.url.removesuffix(query), query

    def _edited(self, edit: Callable[[str], str]) -> "Location":
        base, query = self._split()
        return Location(edit(base) + query, self.options)

    def _kind(self) -> str | None:
        if self.is_local:
            return self.attempt(lambda: disk.kind(self.url))
        info = self._info()
        return None if info is None else str(info["type"])

    def _info(self) -> Mapping[str, Any] | None:
        # Not `fs.exists`, which answers "no" to a denied or failed request.
        try:
            info: Mapping[str, Any] = self.attempt(lambda: self.fs.info(self.path))
        except FileNotFoundError:
            return None
        return info

    def _head(self) -> Mapping[str, Any] | None:
        """`_info` of an object on S3, which does not go on to look for a folder."""
        bucket, key, version = self.fs.split_path(self.path)
        if not key:
            return None
        named = {"Bucket": bucket, "Key": key} | ({"VersionId": version} if version else {})
        try:
            head = self.attempt(lambda: self.fs.call_s3("head_object", self.fs.kwargs, **named))
        except FileNotFoundError:
            return None
        return {**head, "type": "file", "size": head["ContentLength"]}

    def _listing(self) -> Iterator[tuple[str, Mapping[str, Any]]]:
        """All that is under this prefix, by relative name."""
        if self.scheme not in remote.S3:
            found = self.attempt(lambda: self.fs.find(self.path, detail=True))
            yield from ((path.removeprefix(f"{self.path}/"), found[path]) for path in found)
            return
        # Page by page, because `fs.find` holds the whole listing in memory.
        bucket, _, prefix = f"{self.path}/".partition("/")
        request = partial(self.fs.call_s3, "list_objects_v2", Bucket=bucket, Prefix=prefix)
        while True:
            page = self.attempt(request)
            yield from ((item["Key"][len(prefix) :], item) for item in page.get("Contents", ()))
            if not page.get("IsTruncated"):
                return
            request = partial(request, ContinuationToken=page["NextContinuationToken"])
