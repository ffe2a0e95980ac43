"""Run waves on a `distributed` cluster."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from bigpca.engine.plan import Plan
from bigpca.engine.resources import PROCESS_BYTES, Resources, allowed_memory
from bigpca.engine.tasks import Part, Task, Tick, constant, tree
from bigpca.settings import memory_bytes
from bigpca.sources.base import Source
from bigpca.statistics.base import Statistic, V


def active_client() -> Any:
    """The client that Dask would compute on, or None."""
    from dask.base import get_scheduler

    return getattr(get_scheduler(), "__self__", None)


class Cluster:
    """The workers of a Dask client."""

    def __init__(self, client: Any, source: Source, memory: int | float | str) -> None:
        self._client = client
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        limit = min(worker["memory_limit"] or allowed_memory() for worker in workers)
        threads = max(worker["nthreads"] for worker in workers)
        self.resources = Resources(
            memory_bytes(memory, limit), threads, PROCESS_BYTES, len(workers)
        )

    def run(
        self, statistic: Statistic[V], waves: Iterator[Sequence[Task]], plan: Plan, tick: Tick
    ) -> Generator[Part[V]]:
        """Yield each wave's result, in order."""
        shared = self._client.compute(constant(statistic))
        flying: deque[Any] = deque()
        for tasks in waves:
            root, _ = tree(shared, tasks, plan.fan_in)
            flying.append(self._client.compute(root, optimize_graph=False))
            if len(flying) > 1:
                yield flying.popleft().result()
        while flying:
            yield flying.popleft().result()
