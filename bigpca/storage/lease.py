"""One run at a time on an OUTPUT in an object store.

A run writes a claim and then lists the claims. Of two runs, the later to write sees the other, so
a run that sees no live rival is alone. Only the store's clock is used, and no conditional put,
which some stores ignore and which is not safe to retry.

A claim is written once, and kept alive by rewriting a second object, its pulse. Whoever takes
over deletes the claim, so a run that wakes after a long stall can tell that it lost its place.
"""

import threading
import time
from contextlib import suppress
from datetime import datetime
from uuid import uuid4

from bigpca.errors import BigPCAError
from bigpca.storage.location import Location
from bigpca.storage.lock import busy
from bigpca.storage.parallel import both

# How long a dead run blocks the next. A live one can miss five pulses in a row.
LEASE_SECONDS = 30.0
PULSE_SECONDS = 5.0
# When two runs start together, the first waits this long for the second to withdraw.
TIE_SECONDS = 3.0
POLL_SECONDS = 0.1

_PULSE = ".pulse"


class Lease:
    """A claim in `folder`, renewed by a thread."""

    def __init__(self, folder: Location, output: Location) -> None:
        self._output = output
        self._claims = folder / "lock"
        self._name = f"{time.time_ns():020}-{uuid4().hex}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, name="bigpca-lease", daemon=True)

    def acquire(self) -> None:
        (self._claims / self._name).write(b"")
        try:
            rivals = self._rivals()
            if rivals and min(rivals) < self._name:
                raise busy(self._output)
            if rivals:
                self._outlast_rivals(TIE_SECONDS)
        except BaseException:
            self._withdraw()
            raise
        self._renewer.start()

    def verify(self) -> None:
        """Raise unless this run still holds the lease."""
        # A rival withdraws, takes over, or has died, in which case its claim runs out.
        self._outlast_rivals(LEASE_SECONDS + TIE_SECONDS)

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        self._withdraw()

    def _outlast_rivals(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._rivals():
            if time.monotonic() > deadline:
                raise busy(self._output)
            time.sleep(POLL_SECONDS)

    def _rivals(self) -> list[str]:
        """Renew, and name the other live claims. With none, the dead ones are deleted."""
        self._pulse()
        names = self._claims.names()
        if self._name not in names:
            raise busy(self._output)
        others = [name for name in names if not name.startswith(self._name)]
        live = [name for name in others if not name.endswith(_PULSE) and self._is_live(name)]
        if not live:
            for name in others:
                (self._claims / name).unlink()
        return live

    def _is_live(self, claim: str) -> bool:
        now = self._written(self._name + _PULSE)
        if now is None:
            raise busy(self._output)
        last = self._written(claim + _PULSE) or self._written(claim)
        return last is not None and (now - last).total_seconds() < LEASE_SECONDS

    def _written(self, name: str) -> datetime | None:
        file = self._claims / name
        try:
            written: datetime = file.attempt(lambda: file.fs.modified(file.path))
        except (FileNotFoundError, IsADirectoryError):
            return None
        return written

    def _pulse(self) -> None:
        (self._claims / (self._name + _PULSE)).write(b"")

    def _renew(self) -> None:
        while not self._released.wait(PULSE_SECONDS):
            # A missed pulse matters only if another run takes over, which `verify` finds.
            with suppress(BigPCAError):
                self._pulse()

    def _withdraw(self) -> None:
        # A claim that cannot be deleted runs out.
        with suppress(BigPCAError):
            both((self._claims / self._name).unlink, (self._claims / (self._name + _PULSE)).unlink)
