"""Many small requests to a disk or a store, overlapped."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from bigpca.storage.remote import CONNECTIONS

T = TypeVar("T")
U = TypeVar("U")


def for_each(action: Callable[[T], object], items: Iterable[T], width: int = CONNECTIONS) -> None:
    """Apply `action` to a stream of any length. None is still running when this ends or raises."""
    if width == 1:
        deque(map(action, items), 0)
        return
    running: deque[Future[object]] = deque()
    with ThreadPoolExecutor(width) as pool:
        for item in items:
            if len(running) == width:
                running.popleft().result()
            running.append(pool.submit(action, item))
        for future in running:
            future.result()


def both(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Two requests to a store, in the time of one. Neither is still running when this ends."""
    with ThreadPoolExecutor(1) as pool:
        later = pool.submit(second)
        return first(), later.result()
