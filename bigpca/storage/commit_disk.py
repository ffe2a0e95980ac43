"""The switch to a new result on a disk: by renaming.

A folder cannot be renamed over a full one, so the old result first moves into the run's folder.
It gets there only after the new one is synced: where both lie, the new one is whole.
"""

import os
from collections.abc import Callable

from bigpca.errors import UsageError
from bigpca.storage import disk
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each

# Syncs that wait together share one write of the file system's journal.
SYNCS_AT_ONCE = 8


class DiskCommit:
    """Moves the `result` in the folder `run` to `output`."""

    def __init__(self, run: Location, output: Location, verify_lock: Callable[[], None]) -> None:
        self._new, self._old, self._output = run / "result", run / "old", output
        self._verify_lock = verify_lock

    def seal(self) -> None:
        """Delete the drafts of killed writers, and make the rest survive a power cut."""
        if self._new.is_folder():
            with self._new.guard():
                for name in disk.walk(self._new.url):
                    if name.endswith(disk.DRAFT):
                        (self._new / name).unlink()
                paths = (f"{self._new.url}/{name}" for name in disk.walk(self._new.url))
                for_each(disk.sync, paths, SYNCS_AT_ONCE)
        self._new.sync()
        for folder in (self._new.parent, self._new.parent.parent):
            folder.sync()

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

    def _move(self, source: Location, target: Location) -> None:
        with self._output.guard():
            os.replace(source.url, target.url)
        target.parent.sync()
