"""The switch to a new result in an object store, which cannot rename: by copying.

Zarr opens nothing without its metadata, so that is deleted first and written last. A journal,
written once the new result is whole, lets the next run repeat the switch from its start.
"""

import json
from collections.abc import Callable

from bigpca.errors import UsageError
from bigpca.storage import ownership
from bigpca.storage.location import Location
from bigpca.storage.ownership import METADATA, is_metadata
from bigpca.storage.parallel import for_each


class StoreCommit:
    """Copies the `result` in the folder `run` to `output`."""

    def __init__(self, run: Location, output: Location, verify_lock: Callable[[], None]) -> None:
        self._new, self._journal, self._output = run / "result", run / "journal", output
        self._verify_lock = verify_lock

    def seal(self) -> None:
        """An object is whole and durable as soon as it exists."""

    def switch(self) -> None:
        self._verify_lock()
        if not self._new.is_folder():
            self._copy("")
            return
        # The old root metadata says which files are ours to delete, and is the first to go.
        self._journal.write(json.dumps(ownership.root_metadata(self._output)).encode())
        self.finish()

    def is_interrupted(self) -> bool:
        return self._journal.exists()

    def finish(self) -> None:
        """Carry out the switch that the journal announces, wherever it stopped."""
        self._remove_old()
        self._verify_lock()
        members = []

        def copy_chunk(name: str) -> None:
            if not is_metadata(name):
                self._copy(name)
            elif name != METADATA:
                members.append(name)

        for_each(copy_chunk, self._new.files())
        self._verify_lock()
        for_each(self._copy, members)
        self._copy(METADATA)
        self._journal.unlink()

    def _remove_old(self) -> None:
        old, new = json.loads(self._journal.read()), ownership.root_metadata(self._new)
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
            names = (name for name in self._output.files() if wanted(name))
            ours = (name for name in names if any(pattern.fullmatch(name) for pattern in own))
            for_each(Location.unlink, (self._output / name for name in ours))

    def _copy(self, name: str) -> None:
        source, target = self._new / name, self._output / name
        target.attempt(lambda: target.fs.cp_file(source.path, target.path))
