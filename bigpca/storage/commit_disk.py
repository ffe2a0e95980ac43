"""The switch to a new result on a disk: by renaming.

A folder cannot be renamed over a full one, so the old result first moves into the run's folder.
It gets there only after the new one is synced: where both lie, the new one is whole.
"""

import os
from collections.abc import Callable, Iterator
from itertools import islice

from bigpca.errors import UsageError
from bigpca.storage import disk
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each

# Syncs that wait together share one write of the file system's journal.
SYNCS_AT_ONCE = 8
# Handing a path to a thread takes longer than syncing a clean file, so paths go in batches.
_BATCH = 64


class DiskCommit:
    """Moves the `result` in the folder `run` to `output`."""

    def __init__(self, run: Location, output: Location, verify_lock: Callable[[], None]) -> None:
        self._new, self._old, self._output = run / "result", run / "old", output
        self._verify_lock = verify_lock

    def seal(self) -> None:
        """Delete the drafts of killed writers, and make the rest survive a power cut."""
        with self._new.guard():
            for_each(_sync_all, _dealt(self._kept_paths()), SYNCS_AT_ONCE)

    def switch(self) -> None:
        self._verify_lock()
        try:
            if self._output.is_folder() and self._output.names():
                self._move(self._output, self._old)
            self._move(self._new, self._output)
        except BaseException:
            if self.is_interrupted():
                self._move(self._old, self._output)
            raise

    def is_interrupted(self) -> bool:
        return self._old.exists() and self._new.exists()

    def finish(self) -> None:
        """Complete an interrupted switch."""
        if next(self._output.files(), None) is not None:
            raise UsageError(
                f"{self._output} appeared after a run was killed while replacing it. Move it away "
                f"to get that run's result, or delete {self._new.parent} to give that result up."
            )
        self._move(self._new, self._output)

    def _kept_paths(self) -> Iterator[str]:
        """Deletes the drafts that it meets, so that a folder comes after its last change."""
        for name in disk.walk(self._new.url) if self._new.is_folder() else ():
            if name.endswith(disk.DRAFT):
                (self._new / name).unlink()
            else:
                yield f"{self._new.url}/{name}"
        yield from (place.url for place in (self._new, self._new.parent, self._new.parent.parent))

    def _move(self, source: Location, target: Location) -> None:
        with self._output.guard():
            os.replace(source.url, target.url)
        target.parent.sync()


def _dealt(paths: Iterator[str]) -> Iterator[list[str]]:
    """Batches of even size, so that a few paths are still synced side by side."""
    while deck := list(islice(paths, _BATCH * SYNCS_AT_ONCE)):
        yield from (deck[first::SYNCS_AT_ONCE] for first in range(min(SYNCS_AT_ONCE, len(deck))))


def _sync_all(paths: list[str]) -> None:
    for path in paths:
        disk.sync(path)
