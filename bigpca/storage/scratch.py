"""Temporary copies: a parsed CSV file, or an array laid out the other way."""

import platform
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from uuid import uuid4

import filelock

from bigpca.errors import BigPCAError
from bigpca.storage.location import Location

_PREFIX = "bigpca-scratch-"
# Made once a folder is locked. It names the machine, as locks on a shared disk may be local.
_CLAIM = f"claimed-on-{platform.node()}"

_root: ContextVar[Location | None] = ContextVar("scratch", default=None)


@contextmanager
def scratch_in(root: Location) -> Iterator[None]:
    """Put the temporary copies made in this block under `root`."""
    token = _root.set(root)
    try:
        yield
    finally:
        _root.reset(token)


class Scratch:
    """A private folder that is deleted with this object. A worker's copy deletes nothing."""

    def __init__(self) -> None:
        root = _root.get()
        with ExitStack() as cleanup:
            if root is None:
                self.folder = cleanup.enter_context(_temporary_folder())
            else:
                self.folder = root / uuid4().hex
                cleanup.callback(self.folder.remove)
            self.close = weakref.finalize(self, cleanup.pop_all().close)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder}


@contextmanager
def _temporary_folder() -> Iterator[Location]:
    """A folder that stays locked while this process lives, so that others can tell when it died."""
    import dask

    parent = Location.of(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    home = Path(parent.url, _PREFIX + uuid4().hex)
    with ExitStack() as cleanup:
        with parent.guard():
            home.mkdir(mode=0o700, parents=True)
            cleanup.callback(_remove, home)
            cleanup.enter_context(_lock(home))
            (home / _CLAIM).touch()
            (home / "files").mkdir()
            _remove_abandoned(home)
        yield Location(str(home / "files"))


def _lock(home: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(home / "lock", blocking=False, thread_local=False)


def _remove_abandoned(own: Path) -> None:
    """Delete this user's folders beside `own` whose processes were killed."""
    user = own.stat().st_uid
    for home in own.parent.glob(f"{_PREFIX}*"):
        # A live folder's lock times out, and `filelock.Timeout` is an `OSError`.
        with suppress(OSError, BigPCAError):
            if not home.is_symlink() and home.stat().st_uid == user and (home / _CLAIM).exists():
                with _lock(home):
                    _remove(home)


def _remove(home: Path) -> None:
    # The claim goes last, so that a later process finishes a deletion that is cut short.
    Location(str(home / "files")).remove()
    Location(str(home)).remove()
