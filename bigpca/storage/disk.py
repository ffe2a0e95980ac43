"""Local files, by plain system calls."""

import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from uuid import uuid4

from bigpca.errors import DataError

# The ending of a file that is still being written, here and in Zarr's own local store.
DRAFT = ".partial"


def kind(path: str) -> str | None:
    try:
        return "directory" if stat.S_ISDIR(os.stat(path).st_mode) else "file"
    except (FileNotFoundError, NotADirectoryError):
        return None


def read(path: str, start: int | None, stop: int | None) -> bytes:
    try:
        with open(path, "rb") as file:
            if start is None and stop is None:
                return file.read()
            first, last, _ = slice(start, stop).indices(os.fstat(file.fileno()).st_size)
            file.seek(first)
            return file.read(max(last - first, 0))
    except FileNotFoundError:
        if os.path.islink(path):
            raise DataError(f"{path} is a link to a missing file. Restore that file.") from None
        raise


def write(path: str, parts: Sequence[bytes | memoryview], durable: bool) -> None:
    draft = f"{path}.{uuid4().hex}{DRAFT}"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with open(draft, "xb") as file:
            file.writelines(parts)
            file.flush()
            if durable and hasattr(os, "posix_fadvise"):
                # Starts write-back without waiting for it, which leaves `sync` little to do.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.replace(draft, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft)
        raise


def sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: str) -> None:
    """Delete a file, a folder or a link, but never what a link points to."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path)
        else:
            os.unlink(path)


def walk(folder: str, prefix: str = "") -> Iterator[str]:
    """Relative names of all that is in a folder. Folders end in "/", and links are not followed."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from walk(entry.path, f"{prefix}{entry.name}/")
                yield f"{prefix}{entry.name}/"
            else:
                yield prefix + entry.name
