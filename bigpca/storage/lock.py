"""One run at a time on a local OUTPUT. The system frees a dead run's lock at once."""

import os
from contextlib import suppress
from pathlib import Path

import filelock

from bigpca.errors import RetryableError
from bigpca.storage.location import Location


def busy(output: Location) -> RetryableError:
    return RetryableError(f"Another run is writing {output}. Try again when it has ended.")


class DiskLock:
    """A locked file in `folder`. Releasing deletes it, and the empty folders made for it."""

    def __init__(self, folder: Location, output: Location) -> None:
        self._output = output
        self._file = Path(folder.url, "lock")
        self._lock = filelock.FileLock(self._file, blocking=False, thread_local=False)
        home, *above = self._file.parents
        self._made = [home, *(parent for parent in above if not os.path.lexists(parent))]

    def acquire(self) -> None:
        try:
            with self._output.guard():
                self._file.parent.mkdir(parents=True, exist_ok=True)
                # A holder deletes the file as it leaves, and a lock on a deleted file excludes
                # nobody. So the name must mean the same file before and after locking.
                with self._file.open("ab") as before:
                    self._lock.acquire()
                    self._identity = os.fstat(before.fileno())
                    self.verify()
                for folder in self._made[1:]:
                    Location(str(folder.parent)).sync()
        except BaseException as error:
            self._lock.release()
            self._remove_folders()
            if isinstance(error, filelock.Timeout | FileNotFoundError):
                raise busy(self._output) from None
            raise

    def verify(self) -> None:
        """Raise unless this run still holds the lock."""
        with self._output.guard(), suppress(FileNotFoundError):
            if os.path.samestat(self._identity, self._file.stat()):
                return
        raise busy(self._output)

    def release(self) -> None:
        with suppress(RetryableError, OSError):
            self.verify()
            self._file.unlink()
        self._lock.release()
        self._remove_folders()

    def _remove_folders(self) -> None:
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()
