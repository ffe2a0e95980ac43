"""How many threads BLAS uses.

After a call, OpenBLAS's idle threads spin for about 0.1 s, and take cores from the next pass. So a
fit holds BLAS to one thread, and lets it have more only for the steps that repay that.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_SPIN_SECONDS = 0.1

_lock = threading.Lock()
_before: ContextVar[int | None] = ContextVar("blas_threads", default=None)


@cache
def controller() -> Any:
    """Finding the loaded libraries takes milliseconds, so do it once."""
    return ThreadpoolController().select(user_api="blas")


def current() -> int:
    return max((library.num_threads or 1 for library in controller().lib_controllers), default=1)


def allowed() -> int:
    """The number that the caller had set."""
    return _before.get() or current()


@contextmanager
def threads(most: int | None) -> Iterator[None]:
    """At most this many, and never more than is allowed. Blocks may nest."""
    # A limit that another thread sets in between would be taken for the caller's, and stay.
    with _lock:
        token = _before.set(before := allowed())
        count = min(most or before, before)
        limit = nullcontext() if count == current() else controller().limit(limits=count)
    try:
        with limit:
            yield
    finally:
        _before.reset(token)


def step(seconds: float) -> AbstractContextManager[None]:
    """For work between passes that would take about this long on one thread."""
    return threads(None) if seconds > _SPIN_SECONDS else nullcontext()
