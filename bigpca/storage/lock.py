"""One run at a time on a local OUTPUT. The system frees a dead run's lock at once."""

import os
from contextlib import suppress
from pathlib import Path

import filelock

from bigpca.errors import BigPCAError, RetryableError
from bigpca.storage.location import Location

# A try fails only if another run ends within it, or if the folder can never be made.
TRIES = 20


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
                if not any(self._try() for _ in range(TRIES)):
                    raise BigPCAError(
                        f"Cannot make a folder beside {self._output}. Check the path."
                    )
                for folder in self._made[1:]:
                    Location(str(folder.parent)).sync()
        except BaseException:
            self.release()
            raise

    def verify(self) -> None:
        """Raise unless this run still holds the lock."""
        with self._output.guard():
            if not self._is_held():
                raise busy(self._output)

    def release(self) -> None:
        with suppress(OSError):
            if self._is_held():
                self._file.unlink()
        self._lock.release()
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()

    def _try(self) -> bool:
        """False if a run that was leaving deleted the file or its folder under us."""
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as before:
                self._identity = os.fstat(before.fileno())
                self._lock.acquire()
                if self._is_held():
                    return True
        except filelock.Timeout:
            raise busy(self._output) from None
        except (FileNotFoundError, FileExistsError):
            pass
        self._lock.release()
        return False

    def _is_held(self) -> bool:
        """A lock on a deleted file excludes nobody: the name must still mean the file we locked."""
        with suppress(FileNotFoundError):
            return self._lock.is_locked and os.path.samestat(self._identity, self._file.stat())
        return False
