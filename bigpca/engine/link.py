"""The driver's line to a scheduler. No wait on it is endless, and each failure has a message."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures
from contextlib import contextmanager
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import KilledWorker

from bigpca.engine.visit import TOPIC
from bigpca.errors import BigPCAError, RetryableError

# How often the driver asks the scheduler about its workers.
POLL_SECONDS = 0.25

# Long enough for a worker to be restarted or replaced.
_NO_WORKERS_TIMEOUT = "60s"
_SILENCE_TIMEOUT = "30s"

_lock = threading.Lock()
_listeners: dict[str, tuple[Any, Callable[[tuple[int, int]], None]]] = {}


def _seconds(setting: str, default: str) -> float:
    return parse_timedelta(str(dask.config.get(f"distributed.{setting}", None) or default))


class Link:
    """Dask's blocking calls wait for ever on a silent scheduler, so this uses its coroutines."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self.threads = 0
        """Of all workers, when last counted."""
        self._address = getattr(client.scheduler, "address", "the cluster")
        self._counted = self._alive = -math.inf
        self._silent = False

    def check(self) -> None:
        if self._silent or self.client.status != "running":
            raise self._lost()

    def start(self, call: Callable[[], Awaitable[Any]]) -> futures.Future[Any]:
        """Begin a call on the client's event loop."""

        async def run() -> Any:
            return await call()

        self.check()
        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def on_workers(self, seconds: float, function: Any, *arguments: Any) -> list[Any] | None:
        """The answers of the workers that can run the function, or None if one takes too long."""
        call = self.start(lambda: self.client.run(function, *arguments, on_error="ignore"))
        try:
            return list(call.result(seconds).values())
        except (OSError, futures.CancelledError):
            call.cancel()
            return None

    def workers(self) -> list[dict[str, Any]]:
        """The workers that are not paused or leaving, once there are any."""
        seconds = _seconds("scheduler.no-workers-timeout", _NO_WORKERS_TIMEOUT)
        deadline = time.monotonic() + seconds
        while True:
            known = self._identity(-1)["workers"].values()
            if running := [worker for worker in known if worker["status"] == "running"]:
                self._alive = time.monotonic()
                return running
            if time.monotonic() > deadline:
                problem = "only workers that are paused or leaving" if known else "no workers"
                remedy = "Free their memory, or start others" if known else "Start some"
                raise RetryableError(
                    f"The scheduler at {self._address} has had {problem} for {seconds:g} seconds. "
                    f"{remedy}, and try again."
                )
            time.sleep(POLL_SECONDS)

    def watch(self, *, progressed: bool) -> None:
        """Keep `threads` up to date, and raise if the cluster cannot go on."""
        now = time.monotonic()
        if progressed:
            self._alive = now
        if now - self._counted >= POLL_SECONDS:
            # The list of workers is long on a large cluster, which is seldom without progress.
            if now - self._alive >= 4 * POLL_SECONDS:
                self.workers()
            else:
                self._identity(0)

    @contextmanager
    def listening(self, key: str, report: Callable[[tuple[int, int]], None]) -> Iterator[None]:
        """Report the index and the rows of each task of a pass, as it finishes.

        All passes share a topic, because a scheduler never forgets one.
        """
        self.check()
        with _lock:
            self.client.subscribe_topic(TOPIC, _dispatch)
            _listeners[key] = self.client, report
        try:
            yield
        finally:
            with _lock:
                del _listeners[key]
                shared = any(client is self.client for client, _ in _listeners.values())
                if not shared and self.client.status == "running":
                    self.client.unsubscribe_topic(TOPIC)

    def result(self, call: futures.Future[Any]) -> Any:
        """The result of a task. The task's own errors pass unchanged."""
        try:
            return call.result()
        except KilledWorker as error:
            raise BigPCAError(
                f"Every worker that took one of the tasks died, last {error.last_worker.address}. "
                "Look in its log, and give the workers more memory or lower --memory."
            ) from None
        except ImportError as error:
            raise BigPCAError(
                f"A worker cannot run this job: {error}. "
                "Install the same bigpca, with the same extras, on every worker."
            ) from None
        except futures.CancelledError as error:
            self._identity(0)
            raise RetryableError(
                f"The scheduler at {self._address} dropped this job's tasks, as it does when it "
                "restarts or loses data that they need. Try again."
            ) from error
        except OSError:
            self._identity(0)
            raise

    def _identity(self, workers: int) -> Any:
        call = self.start(lambda: self.client.scheduler.identity(n_workers=workers))
        deadline = time.monotonic() + _seconds("comm.timeouts.connect", _SILENCE_TIMEOUT)
        while self.client.status == "running" and time.monotonic() < deadline:
            if futures.wait([call], POLL_SECONDS).done:
                break
        if call.cancel() or call.exception():
            self._silent = True
            raise self._lost()
        self.threads, self._counted = call.result()["total_threads"], time.monotonic()
        return call.result()

    def _lost(self) -> RetryableError:
        return RetryableError(
            f"The connection to the scheduler at {self._address} is lost. "
            "Check that it is running, and try again."
        )


def _dispatch(event: tuple[float, tuple[str, int, int]]) -> None:
    _, (key, index, rows) = event
    if listener := _listeners.get(key):
        listener[1]((index, rows))
