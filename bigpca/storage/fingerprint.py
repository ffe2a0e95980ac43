"""Whether an input is the one that an earlier run read, and whether it stays so during this one."""

import hashlib
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import chain

from bigpca.errors import DataError
from bigpca.storage import remote
from bigpca.storage.failures import DeniedError
from bigpca.storage.location import Location
from bigpca.storage.stamps import SECOND, Stamp, next_tick, stamps, tick

# The head of the listing is taken before the job starts: one page on S3, or milliseconds on a
# disk. It needs no clock. A file after the head that is newer than the start has changed since.
HEAD_FILES = 1000
HEAD_SECONDS = 1.0
# A file from further in the future than this was stamped by a wrong clock, not by a writer now.
FUTURE = 60 * SECOND

_HASH_BYTES = 16

# Each stamp comes with the position of its root in `files`.
_Listing = Iterator[tuple[int, Stamp]]


class Watch:
    """The state of some files and folders from now on. Make it before reading them."""

    def __init__(self, files: Sequence[Location]) -> None:
        self._roots = tuple(files)
        self._listable = bool(files) and all(root.scheme not in remote.HTTP for root in files)
        self._starts: dict[int, int] = {}
        self._changed_early: Location | None = None
        self._sum: Future[int] = Future()
        listing = self._listing()
        self._head: list[tuple[int, Stamp]] = []
        deadline = time.monotonic() + HEAD_SECONDS
        for entry in listing:
            self._head.append(entry)
            if len(self._head) == HEAD_FILES or time.monotonic() > deadline:
                self._mark_start()
                break
        else:
            self._outwait_recent_writes()
        threading.Thread(
            target=self._list, args=[listing], name="bigpca-watch", daemon=True
        ).start()

    def digest(self) -> str | None:
        """The same for the same files, unchanged. None means that there is no way to tell."""
        total = self._sum.result()
        if self._changed_early is not None:
            raise _changed(self._changed_early)
        return f"{total:x}" if self._listable else None

    def check(self) -> None:
        """Raise `DataError` if anything has changed since this watch was made."""
        self.digest()
        unseen = {(root, stamp.name): stamp.version for root, stamp in self._head if stamp.version}
        total, suspect = 0, None
        for root, stamp in self._listing():
            if stamp.version is not None:
                total += _hash(root, stamp)
                before = unseen.pop((root, stamp.name), None)
                if before != stamp.version and (before or self._is_new(root, stamp)):
                    suspect = suspect or self._roots[root] / stamp.name
        if total != self._sum.result():
            gone = (self._roots[root] / name for root, name in unseen)
            raise _changed(suspect or next(gone, self._roots[0]))

    def _listing(self) -> _Listing:
        for index, root in enumerate(self._roots):
            if root.scheme not in remote.HTTP:
                try:
                    yield from ((index, stamp) for stamp in stamps(root))
                except DeniedError:
                    # Reading may be allowed where listing is not.
                    self._listable = False

    def _list(self, rest: Iterable[tuple[int, Stamp]]) -> None:
        try:
            self._sum.set_result(
                sum(_hash(*entry) for entry in chain(self._head, self._noting_changes(rest)))
            )
        except BaseException as error:
            self._sum.set_exception(error)

    def _noting_changes(self, rest: Iterable[tuple[int, Stamp]]) -> _Listing:
        for root, stamp in rest:
            if self._changed_early is None and self._is_new(root, stamp):
                self._changed_early = self._roots[root] / stamp.name
            yield root, stamp

    def _is_new(self, root: int, stamp: Stamp) -> bool:
        """Whether a file that is not in the head of the listing was written since the start."""
        if root not in self._starts:
            return True
        return self._starts[root] <= stamp.changed < time.time_ns() + FUTURE

    def _mark_start(self) -> None:
        sample = self._head[-1][1].changed
        clocks = {root.scheme: root for root in self._roots}
        starts = {scheme: next_tick(root, sample) for scheme, root in clocks.items()}
        self._starts = {index: starts[root.scheme] for index, root in enumerate(self._roots)}

    def _outwait_recent_writes(self) -> None:
        """A second write to a file within one tick of the clock would leave its stamp as it is."""
        times = (stamp.changed for root, stamp in self._head if self._roots[root].is_local)
        newest = max(times, default=0)
        if abs(time.time_ns() - newest) < tick(newest):
            time.sleep(tick(newest) / SECOND)


def _hash(root: int, stamp: Stamp) -> int:
    """Hashes are added up, so that the order of a listing does not matter."""
    if stamp.version is None:
        return 0
    text = ascii((root, stamp.name, stamp.version)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=_HASH_BYTES).digest())


def _changed(place: Location) -> DataError:
    return DataError(
        f"{place} changed while the job was reading it. Run again when nothing writes to the input."
    )
