"""Temporary copies: a parsed CSV file, or an array laid out the other way."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from bigpca.storage.location import Location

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
        import dask

        root = _root.get()
        if root is None:
            parent = dask.config.get("temporary-directory", None)
            self.folder = Location.of(tempfile.mkdtemp(prefix="bigpca-", dir=parent))
        else:
            self.folder = root / uuid4().hex
        self.close = weakref.finalize(self, self.folder.remove)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder}
