"""A worker's side of a pass.

A visit begins with the first task of the pass that reaches a worker, so late and restarted workers
need no notice. It ends when the scheduler takes the pass's brief away, even if the driver is dead.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Reschedule, get_worker
from distributed.core import Status

from bigpca.engine.parcel import Parcel, pack, unpack
from bigpca.engine.plan import format_bytes
from bigpca.engine.resources import PROCESS_BYTES, UNSPILLED_SHARE, allowed_memory
from bigpca.engine.tasks import Task, merge_parts
from bigpca.errors import BudgetError, DataError
from bigpca.settings import memory_bytes
from bigpca.statistics import blas
from bigpca.statistics.base import Statistic
from bigpca.storage.location import Location

TOPIC = "bigpca"
"""Where workers report their finished tasks."""

_POLL_SECONDS = 0.02


def budget(memory: int | float | str, limit: int) -> int:
    """What the `memory` setting allows on a worker with this limit."""
    return min(memory_bytes(memory, limit), int(limit * UNSPILLED_SHARE))


@dataclass(frozen=True)
class Brief:
    """What every worker gets once per pass."""

    statistic: Statistic[Any]
    landmarks: tuple[Location, ...]
    """Files of the input. A worker that cannot see them could take every chunk for absent."""
    memory: int | float | str
    thread_bytes: int


class _Visit:
    def __init__(self, worker: Any, brief: Brief) -> None:
        for file in brief.landmarks:
            if not file.exists():
                raise DataError(
                    f"Worker {worker.address} cannot see {file}. Put the input in a place that "
                    "every worker can reach, such as a shared disk or S3."
                )
        # A worker that joined after the plan was made may have less memory for each thread.
        allowed = budget(brief.memory, worker.memory_manager.memory_limit or allowed_memory())
        if (needed := PROCESS_BYTES + brief.thread_bytes) > allowed:
            raise BudgetError(
                f"This job needs {format_bytes(needed)} of memory on worker {worker.address}, "
                f"whose budget is {format_bytes(allowed)}. Give that worker more, or remove it.",
                needed,
            )
        self.room = threading.Semaphore((allowed - PROCESS_BYTES) // brief.thread_bytes)
        self.statistic, self.tasks = brief.statistic, 0


_lock = threading.Lock()
_visits: dict[tuple[str, str], _Visit] = {}
_blas_limit = ExitStack()
# Only the thread that limited a process's BLAS can lift the limit.
_keeper = ThreadPoolExecutor(1, "bigpca-blas")


def _one_thread() -> Any:
    """The same on every worker, because the number of threads changes the rounding."""
    return blas.controller().limit(limits=1)


@contextmanager
def _visiting(worker: Any, key: str, brief: Parcel) -> Iterator[_Visit]:
    with _lock:
        if (visit := _visits.get((worker.id, key))) is None:
            visit = _Visit(worker, unpack(brief))
            if not _visits:
                _keeper.submit(lambda: _blas_limit.enter_context(_one_thread())).result()
            _visits[worker.id, key] = visit
            threading.Thread(target=_see_out, args=(worker, key), daemon=True).start()
        visit.tasks += 1
    try:
        # With MKL or OpenMP a limit binds one thread alone. Elsewhere this one changes nothing.
        with visit.room, _one_thread():
            yield visit
    finally:
        with _lock:
            visit.tasks -= 1


def _see_out(worker: Any, key: str) -> None:
    while True:
        time.sleep(_POLL_SECONDS)
        with _lock:
            if not _visits[worker.id, key].tasks and (key not in worker.data or _closing(worker)):
                del _visits[worker.id, key]
                if not _visits:
                    _keeper.submit(_blas_limit.close).result()
                return


def _closing(worker: Any) -> bool:
    return worker.status in (Status.closing, Status.closed, Status.failed)


async def ended(key: str) -> None:
    """Return once no task of the pass runs in this process."""
    while any(key in visit for visit in list(_visits)):
        await asyncio.sleep(_POLL_SECONDS)


def fold(task: Task, index: int, key: str, brief: Parcel, *needs: Any) -> Parcel:
    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]

    def stop_if_unwanted(rows: int) -> None:
        # Dask cannot interrupt a task. This exception is harmless if the task is wanted again.
        if state.state == "cancelled" or _closing(worker):
            raise Reschedule

    with _visiting(worker, key, brief) as visit:
        stop_if_unwanted(0)
        try:
            part = task.bound(stop_if_unwanted)(visit.statistic, *needs)
        except DataError as error:
            if isinstance(error.__context__, FileNotFoundError):
                error.args = (
                    f"{error} If it is there, worker {worker.address} cannot see it: keep the "
                    "input and DASK_TEMPORARY_DIRECTORY in a place that every worker can reach.",
                )
            raise
    worker.log_event(TOPIC, (key, index, sum(part.rows)))
    return pack(part)


def merge(key: str, brief: Parcel, *parts: Parcel) -> Parcel:
    with _visiting(get_worker(), key, brief) as visit:
        return pack(merge_parts(visit.statistic, *map(unpack, parts)))


def make_gate() -> Callable[..., Parcel]:
    """The function of every task. It is local so that it travels as code, and needs no bigpca."""

    def gate(version: str, call: Any, *inputs: Any) -> Any:
        from distributed import get_worker

        try:
            from bigpca.version import __version__ as found
        except ImportError:
            found = ""
        if found != version:
            has = f"bigpca {found}" if found else "no bigpca"
            raise ImportError(f"{get_worker().address} has {has}, and this job uses {version}")
        from bigpca.engine.parcel import unpack

        return unpack(call)(*inputs)

    return gate
