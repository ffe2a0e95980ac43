"""Run waves on a `distributed` cluster."""

import math
import threading
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import count, islice
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

import dask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task as Node
from dask.task_spec import TaskRef
from dask.utils import parse_bytes
from distributed import Client, get_worker

from bigpca.engine import visit
from bigpca.engine.link import POLL_SECONDS, Link
from bigpca.engine.parcel import Parcel, pack, unpack
from bigpca.engine.plan import Plan
from bigpca.engine.resources import PROCESS_BYTES, Resources, allowed_memory
from bigpca.engine.tasks import Part, Task, Tick, merged
from bigpca.errors import RetryableError, UsageError
from bigpca.sources.base import Source
from bigpca.statistics.base import Statistic, V
from bigpca.storage.failures import DeniedError
from bigpca.storage.location import Location
from bigpca.storage.scratch import Scratch
from bigpca.version import __version__

# A task stops at the end of its block. One that takes longer is left to stop by itself.
_STOP_SECONDS = 3.0
_PROBE_SECONDS = 30.0

# Only Zarr reads a missing file as values, and a source has few Zarr arrays.
_LANDMARKS = 4

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"
_config_lock = threading.Lock()


def active_client() -> Any:
    """The client that Dask would compute on, or None.

    A task gets None: it holds a worker's thread, which the tasks that it waited for might need.
    """
    from dask.base import get_scheduler

    with suppress(ValueError):
        get_worker()
        return None
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, Client) else None


class Cluster:
    """The workers of a Dask client. Temporary copies would go to `copies`, or else to scratch.

    The workers of the moment fix the plans, and so the bits. Later ones only add speed.
    """

    def __init__(
        self, client: Any, source: Source, memory: int | float | str, copies: Location | None = None
    ) -> None:
        self._link, self._source, self._memory = Link(client), source, memory
        self._landmarks = tuple(filter(None, map(_landmark, source.files[:_LANDMARKS])))
        self.resources = replace(
            tightest(self._link.workers(), memory),
            shares_scratch=cache(partial(_shared, self._link, copies)),
        )

    def run(
        self, statistic: Statistic[V], waves: Iterator[Sequence[Task]], plan: Plan, tick: Tick
    ) -> Generator[Part[V]]:
        """Yield each wave's result, in order. Closing the generator stops the remaining tasks."""
        thread_bytes = max(1, (plan.memory - PROCESS_BYTES) // plan.threads)
        brief = visit.Brief(statistic, self._landmarks, self._memory, thread_bytes)
        planned = self.resources.threads * self.resources.workers
        with (
            closing(_Pass(self._link, self._source.name, brief, plan.fan_in, tick)) as work,
            self._link.listening(work.key, work.news.put),
        ):
            part = None
            while True:
                # A wave fills the planned threads. One more covers its tail and its merge.
                wanted = 1 + max(1, math.ceil(self._link.threads / planned))
                for tasks in islice(waves, max(0, wanted - len(work.roots))):
                    work.submit(tasks)
                if part is not None:
                    yield part
                    part = None
                if not work.roots:
                    return
                part = work.poll()


class _Pass:
    """The waves of one pass that are on the cluster."""

    def __init__(self, link: Link, name: str, brief: visit.Brief, fan_in: int, tick: Tick) -> None:
        self._link, self._name, self._fan_in, self._tick = link, name, fan_in, tick
        self._token, self._indices, self._gate = uuid4().hex, count(), visit.make_gate()
        self.key = f"bigpca-brief-{self._token}"
        self.roots: deque[Any] = deque()
        self.news: SimpleQueue[tuple[int, int] | None] = SimpleQueue()
        self._brief, self._merge = pack(brief), pack(visit.merge)
        self._held: list[Any] = []
        self._fetch: Any = None
        self._unreported: set[int] = set()

    def submit(self, tasks: Sequence[Task]) -> None:
        try:
            graph, root = self._graph(tasks)
            *held, future = self._send(graph, [root] if self._held else [self.key, root])
        except TypeError as error:
            raise UsageError(
                f"{self._name} cannot be sent to the workers, as when it holds an open file. "
                'Give its path, or fit within dask.config.set(scheduler="threads").'
            ) from error
        self._held += held
        self.roots.append(future)

    def poll(self) -> Part[Any] | None:
        """Wait a moment, and return the oldest wave's result if it has come."""
        link, root, news = self._link, self.roots[0], None
        if self._fetch is None:
            self._fetch = link.start(lambda: link.client.gather(root))
            self._fetch.add_done_callback(lambda _: self.news.put(None))
        with suppress(Empty):
            news = self.news.get(timeout=POLL_SECONDS)
        # A task that runs again, after a worker's death, reports again.
        if news and news[0] in self._unreported:
            self._unreported.remove(news[0])
            self._tick(news[1])
        if news or not self._fetch.done():
            link.watch(progressed=bool(news))
            return None
        part: Part[Any] = unpack(link.result(self._fetch))
        self._fetch = None
        self.roots.popleft().release()
        return part

    def close(self) -> None:
        """The scheduler cancels what nobody wants.

        That ends the fetch too. Cancelled from here, it would leave a task that logs a traceback.
        """
        for future in (*self.roots, *self._held):
            with suppress(RuntimeError):  # The client's event loop has ended.
                future.release()
        if self.roots:
            with suppress(RetryableError):
                self._link.on_workers(_STOP_SECONDS, visit.ended, self.key)

    def _graph(self, tasks: Sequence[Task]) -> tuple[Any, Any]:
        nodes: dict[Any, Any] = {}

        def add(kind: str, index: int, call: Parcel, inputs: Sequence[Any], reads: bool) -> Any:
            key, refs = (f"bigpca-{kind}-{self._token}", index), map(TaskRef, (self.key, *inputs))
            # The scheduler gives a producer to the next free thread anywhere. Any other task goes
            # where its inputs are, which would be the one worker that first has the brief.
            nodes[key] = Node(
                key, self._gate, __version__, call, self.key, *refs, _data_producer=reads
            )
            return key

        def fold(task: Task) -> Any:
            self._unreported.add(index := next(self._indices))
            call = pack(partial(visit.fold, replace(task, needs=[]), index))
            return add("fold", index, call, [need.key for need in task.needs], not task.needs)

        def merge(group: Sequence[Any]) -> Any:
            return add("merge", next(self._indices), self._merge, group, False)

        root = merged(list(map(fold, tasks)), self._fan_in, merge)
        if not self._held:
            # A task, unlike scattered data, is computed again when its workers are lost.
            nodes[self.key] = Node(self.key, tuple, self._brief)
        needs = [need for task in tasks for need in task.needs]
        if not needs:
            return nodes, root
        return HighLevelGraph.from_collections(self.key, nodes, needs), root

    def _send(self, graph: Any, keys: list[Any]) -> Any:
        """Dask warns of a large graph, and rightly so for all but the brief."""
        size = sum(data.nbytes for data in self._brief)
        with (
            _config_lock,
            dask.config.set({_LARGE_GRAPH: parse_bytes(dask.config.get(_LARGE_GRAPH)) + size}),
        ):
            self._link.check()
            return self._link.client.get(graph, keys, sync=False, fifo_timeout=0)


def tightest(workers: Sequence[dict[str, Any]], memory: int | float | str) -> Resources:
    """The cluster as so many copies of its worker with the least memory for each thread."""
    neighbours = Counter(worker["host"] for worker in workers)

    def shape(worker: dict[str, Any]) -> tuple[int, int]:
        limit = worker["memory_limit"] or allowed_memory() // neighbours[worker["host"]]
        return visit.budget(memory, limit), worker["nthreads"]

    size, threads = min(map(shape, workers), key=lambda s: ((s[0] - PROCESS_BYTES) / s[1], s[1]))
    total = sum(worker["nthreads"] for worker in workers)
    return Resources(size, threads, PROCESS_BYTES, math.ceil(total / threads))


def _landmark(place: Location) -> Location | None:
    """A store's metadata, since its folder may be an empty mount point on a worker."""
    for file in (*(place / name for name in ("zarr.json", ".zarray", ".zgroup")), place):
        # A store that forbids listing answers so for what it does not have.
        with suppress(DeniedError):
            if file.exists():
                return file
    return None


def _shared(link: Link, folder: Location | None) -> bool:
    """Whether the workers see a file that this process writes where a temporary copy would go."""
    if folder is None:
        with closing(Scratch()) as scratch:
            return _shared(link, scratch.folder)
    probe = folder / f"probe-{uuid4().hex}"
    probe.write(b"", durable=False)
    try:
        answers = link.on_workers(_PROBE_SECONDS, probe.exists)
    finally:
        probe.unlink()
    return answers is not None and all(answers)
