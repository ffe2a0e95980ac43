"""Reading ahead on other threads, so that waiting and decoding overlap the arithmetic."""

from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from bigpca.storage.location import Location

T = TypeVar("T")
R = TypeVar("R")

# Metadata at a URL costs a round trip for each piece, and little else.
_METADATA_THREADS = 16


def prefetch(work: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map(work, items)`, with up to `depth` further items under way."""
    pool = ThreadPoolExecutor(depth, "bigpca-prefetch")
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(
    work: Callable[[T], R], items: Collection[T], files: Sequence[Location]
) -> list[R]:
    """`work` for each item: all at once, if it waits for a store that holds `files`."""
    if all(file.is_local for file in files):
        return list(map(work, items))
    return list(prefetch(work, items, _METADATA_THREADS))


def one_ahead(items: Iterator[T]) -> Generator[T]:
    """The same items, each made while the one before is in use."""
    with ThreadPoolExecutor(1, "bigpca-ahead") as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
