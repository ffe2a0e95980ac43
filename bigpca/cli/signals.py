"""Ctrl-C and SIGTERM stop a job soon, and leave its progress in place."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Python's handlers wait for a library call to return, which may take minutes. A job is safe to kill
# at any moment, so after this long the process just ends, unless that call holds the GIL.
GRACE_SECONDS = 8.0

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(SystemExit):
    """Like any `SystemExit`, it keeps what is staged, and no `except Exception` swallows it."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.number = number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    over = threading.Event()
    threading.Thread(target=_end_late, args=(reader, over), daemon=True).start()
    with ExitStack() as undo:
        undo.callback(os.close, writer)
        undo.callback(over.set)
        undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer))
        for number in _SIGNALS:
            # A shell starts its background jobs deaf to Ctrl-C, and they should stay so.
            if signal.getsignal(number) is not signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _end_late(reader: int, over: threading.Event) -> None:
    with open(reader, "rb", buffering=0) as signals:
        while received := signals.read(1):
            if received[0] in _SIGNALS and not over.wait(GRACE_SECONDS):
                os._exit(128 + received[0])
