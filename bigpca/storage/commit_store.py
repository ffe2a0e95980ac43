"""The switch to a new result in an object store, which cannot rename: by copying.

Zarr opens nothing without its metadata, so that is deleted first and written last. A journal,
written once the new result is whole, lets the next run repeat the switch from its start.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from bigpca.errors import UsageError
from bigpca.storage import ownership
from bigpca.storage.location import Location
from bigpca.storage.ownership import METADATA, is_metadata
from bigpca.storage.parallel import both, for_each


class StoreCommit:
    """Copies the `result` in the folder `run` to `output`. With `file`, it is one object."""

    def __init__(
        self, run: Location, output: Location, verify_lock: Callable[[], None], file: bool
    ) -> None:
        self._new, self._journal, self._output = run / "result", run / "journal", output
        self._verify_lock, self._file = verify_lock, file

    def seal(self) -> None:
        """An object is whole and durable as soon as it exists."""

    def switch(self) -> None:
        self._verify_lock()
        if self._file:
            self._new.copy_object(self._output)
            return
        # The old root metadata says which files are ours to delete, and is the first to go.
        old = ownership.root_metadata(self._output)
        self._journal.write(json.dumps(old).encode())
        self._replace(old)

    def is_interrupted(self) -> bool:
        return self._journal.is_file()

    def finish(self) -> None:
        """Carry out the switch that the journal announces, wherever it stopped."""
        self._replace(json.loads(self._journal.read()))

    def _replace(self, old: dict[str, Any] | None) -> None:
        self._remove_old(old)
        self._verify_lock()
        metadata: dict[str, int | None] = {}

        def chunks() -> Iterator[tuple[str, int | None]]:
            for name, info in self._new.objects(folder=True):
                if is_metadata(name):
                    metadata[name] = info.get("Size")
                else:
                    yield name, info.get("Size")

        for_each(self._copy, chunks())
        self._verify_lock()
        root = METADATA, metadata.pop(METADATA, None)
        for_each(self._copy, metadata.items())
        self._copy(root)
        self._journal.unlink()

    def _remove_old(self, old: dict[str, Any] | None) -> None:
        new, vacant = both(lambda: ownership.root_metadata(self._new), self._output.is_vacant)
        if new is not None and vacant:
            return
        root = self._output / METADATA
        if new is None or (root.exists() and ownership.root_metadata(self._output) is None):
            raise UsageError(
                f"A run was killed while replacing {self._output}, and its files have changed "
                f"since. Delete {self._new.parent} to give its result up."
            )
        own = [ownership.own_files(metadata) for metadata in (old, new) if metadata]
        ownership.refuse_foreign_files(self._output, own)
        root.unlink()
        for wanted in (is_metadata, lambda name: True):
            names = (name for name in self._output.files(folder=True) if wanted(name))
            ours = (name for name in names if any(pattern.fullmatch(name) for pattern in own))
            for_each(Location.unlink, (self._output / name for name in ours))

    def _copy(self, entry: tuple[str, int | None]) -> None:
        name, size = entry
        (self._new / name).copy_object(self._output / name, size)
