"""Run waves on Dask's threads, in this process."""

import os
import threading
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager

from bigpca.engine.plan import Plan
from bigpca.engine.resources import Resources
from bigpca.engine.tasks import Part, Task, Tick, constant, merge_parts, merged, tree
from bigpca.statistics import blas
from bigpca.statistics.base import Statistic, V

# A shorter pass gains nothing from BLAS's threads, and would spend a tenth of its time in Dask.
_SHORT_PASS_SECONDS = 0.02

_spare = threading.local()


@contextmanager
def _pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """The caller's last pool, if it will do. After an error, this waits for the running tasks.

    The allocator keeps what each thread frees, so new threads for each pass would add up.
    """
    key = threads, os.getpid()
    last, pool = vars(_spare).pop("pool", (None, None))
    if last != key:
        if last and last[1] == key[1]:
            pool.shutdown()
        pool = ThreadPoolExecutor(threads, "bigpca")
    try:
        yield pool
    except BaseException:
        pool.shutdown()
        raise
    _spare.pool = key, pool


class Threads:
    """The default scheduler."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    def run(
        self, statistic: Statistic[V], waves: Iterator[Sequence[Task]], plan: Plan, tick: Tick
    ) -> Generator[Part[V]]:
        """Yield each wave's result, in order. No task is still running when this ends."""
        stop = threading.Event()

        def tick_or_stop(rows: int) -> None:
            if stop.is_set():
                raise CancelledError
            tick(rows)

        share = max(1, self.resources.threads // plan.threads - plan.read_threads - plan.helpers)
        short = plan.seconds < _SHORT_PASS_SECONDS
        with blas.threads(1 if short else share), _pool(plan.threads) as pool:
            try:
                for tasks in waves:
                    if (
                        short
                        and len(tasks) <= plan.threads
                        and not any(task.needs for task in tasks)
                    ):
                        first, *rest = (task.bound(tick_or_stop) for task in tasks)
                        others = [pool.submit(call, statistic) for call in rest]
                        parts = [first(statistic), *(other.result() for other in others)]
                        yield merged(parts, plan.fan_in, lambda some: merge_parts(statistic, *some))
                    else:
                        root, _ = tree(constant(statistic), tasks, plan.fan_in, tick_or_stop)
                        yield root.compute(scheduler="threads", pool=pool, optimize_graph=False)
            finally:
                stop.set()
