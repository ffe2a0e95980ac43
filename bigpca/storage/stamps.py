"""What a disk or a store says about each file's version, and about its own clock."""

import os
import stat
import time
from collections.abc import Iterator
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from bigpca.storage import remote
from bigpca.storage.location import Location

SECOND = 1_000_000_000
# The kernel stamps files from a clock that moves every 10 ms at worst.
FINE_TICK = 15_000_000
# Lustre and ext3 keep whole seconds, and FAT even ones.
COARSE_TICK = 2 * SECOND

# What the various fsspec back ends call the things that a write changes.
_VERSIONS = ("ETag", "etag", "generation", "size", "Size")
_TIMES = ("LastModified", "last_modified", "mtime", "updated", "created")


class Stamp(NamedTuple):
    name: str
    # None for a folder, whose time only shows that a file came or went.
    version: str | None
    # Nanoseconds by the store's clock; 0 if unknown.
    changed: int


def stamps(root: Location) -> Iterator[Stamp]:
    """Stream the stamps of a file, or of all that a reader of a folder can reach."""
    if root.is_local:
        with root.guard():
            yield from _local_stamps(root.url, "", ())
        return
    for name, info in root.objects():
        written = next((info[key] for key in _TIMES if key in info), None)
        changed = int(written.timestamp() * SECOND) if isinstance(written, datetime) else 0
        yield Stamp(name, f"{[info.get(key) for key in _VERSIONS]} {written}", changed)


def tick(changed: int) -> int:
    """The longest that a clock which gave this time may stand still."""
    return FINE_TICK if changed % SECOND else COARSE_TICK


def next_tick(root: Location, sample: int) -> int:
    """Wait for a time that all earlier writes under `root` precede, and no later one does.

    `sample` is any time that the store has given.
    """
    if root.scheme in remote.S3:
        bucket, _, prefix = f"{root.path}/".partition("/")
        page = root.attempt(
            lambda: root.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        )
        # The store's own clock, cut to whole seconds as its objects' times may be.
        date = parsedate_to_datetime(page["ResponseMetadata"]["HTTPHeaders"]["date"])
        now, wait = int(date.timestamp()) * SECOND + SECOND, SECOND
    else:
        now, wait = time.time_ns(), tick(sample)
    time.sleep(wait / SECOND)
    return now


def _local_stamps(path: str, name: str, above: tuple[tuple[int, int], ...]) -> Iterator[Stamp]:
    try:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            # No program can set ctime, so restoring mtime hides nothing.
            version = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
            yield Stamp(name, version, status.st_ctime_ns)
        elif (identity := (status.st_dev, status.st_ino)) not in above:
            above = (*above, identity)
            with os.scandir(path) as entries:
                for entry in entries:
                    yield from _local_stamps(entry.path, f"{name}/{entry.name}".lstrip("/"), above)
            # Taken last, to show a file that was deleted before the listing reached it.
            yield Stamp(name, None, os.stat(path).st_ctime_ns)
    except (FileNotFoundError, NotADirectoryError):
        return
