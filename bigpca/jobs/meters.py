"""A pass's progress: a bar on a terminal, and log lines elsewhere."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from bigpca.engine.plan import format_bytes
from bigpca.engine.progress import Progress

# Often enough to show in a scheduler's log that a long job lives; a short job stays silent.
LINE_SECONDS = 30.0

_log = logging.getLogger(__name__)


@contextmanager
def shown(quiet: bool, every_pass: bool = False) -> Iterator[Progress]:
    """With `every_pass`, each pass logs a line, and there are no bars."""
    if quiet or every_pass or not (sys.stderr and sys.stderr.isatty()):
        yield _Lines(every_pass)
        return
    bars = _Bars()
    with bars.display:
        yield bars


class _Meter(Progress):
    """Counts a pass's rows."""

    def __init__(self) -> None:
        self._lock, self._passes = threading.Lock(), 0

    def start(self, label: str, rows: int | None, row_bytes: float) -> None:
        self._passes += 1
        self._label, self._rows, self._row_bytes = label, rows, row_bytes
        self._start, self._done = time.monotonic(), 0
        self._resumed: int | None = None

    def advance(self, rows: int) -> None:
        with self._lock:
            self._done += rows
            if self._resumed is None:
                # A pass first reports the rows that its checkpoint covers, which took no time.
                self._resumed = rows
            self._show()

    def _show(self) -> None:
        raise NotImplementedError

    def _pace(self) -> str:
        """The rate, with the time left or else the time taken."""
        seconds, read = time.monotonic() - self._start, self._done - (self._resumed or 0)
        if not read:
            return "from a checkpoint" if self._done else "starting"
        rate = f"{format_bytes(read * self._row_bytes / max(seconds, 1e-6))}/s"
        if self._rows is None or self._done >= self._rows:
            return f"{rate}, {seconds:,.1f} s"
        return (
            f"{rate}, {timedelta(seconds=round((self._rows - self._done) / read * seconds))} left"
        )


class _Lines(_Meter):
    def __init__(self, every_pass: bool) -> None:
        super().__init__()
        self._every_pass, self._logged = every_pass, time.monotonic()

    def finish(self) -> None:
        if self._every_pass and self._done:
            self._report()

    def _show(self) -> None:
        if time.monotonic() - self._logged >= LINE_SECONDS:
            self._report()

    def _report(self) -> None:
        self._logged = time.monotonic()
        total = "" if self._rows is None else f" of {self._rows:,}"
        facts = {"pass": self._passes, "step": self._label, "done": self._done, "total": self._rows}
        message = f"Pass {self._passes}, {self._label}: {self._done:,}{total} done, {self._pace()}"
        _log.info("%s", message, extra={"facts": facts})


class _Bars(_Meter):
    """One bar for each kind of pass, so that an iterative solver does not fill the screen."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, TaskProgressColumn, TextColumn
        from rich.progress import Progress as Display

        super().__init__()
        self.display = Display(
            TextColumn("{task.description}", markup=False),
            BarColumn(30),
            TaskProgressColumn(),
            TextColumn("{task.fields[pace]}", markup=False),
            console=Console(stderr=True, soft_wrap=True),
            refresh_per_second=5,
            redirect_stdout=False,
            transient=True,
        )
        self._bars: dict[str, Any] = {}

    def start(self, label: str, rows: int | None, row_bytes: float) -> None:
        super().start(label, rows, row_bytes)
        if label in self._bars:
            self.display.remove_task(self._bars[label])
        description = f"Pass {self._passes}: {label}"
        self._bars[label] = self.display.add_task(description, total=rows, pace="")

    def finish(self) -> None:
        self.display.update(self._bars[self._label], total=self._rows or self._done)

    def _show(self) -> None:
        self.display.update(self._bars[self._label], completed=self._done, pace=self._pace())
