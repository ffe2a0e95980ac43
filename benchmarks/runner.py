"""The process that one contender runs in: `python -m benchmarks.runner TRIAL RESULT`.

It loads only the standard library and the contender, so that the memory is the contender's own.
"""

import gc
import json
import os
import pickle
import pkgutil
import re
import shutil
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.contenders import THREADS, Contender
from benchmarks.specs import Job


@dataclass(frozen=True)
class Trial:
    contender: Contender
    job: Job
    warm_up: Job
    variants: list[str]
    repeat: int
    cold: bool
    cached: bool
    """Whether the input is to be in the page cache, from which idle files are dropped."""
    worker_pids: list[int]


def best_run(trial: Trial) -> dict:
    function = pkgutil.resolve_name(f"benchmarks.{trial.contender.function}")
    runs: list[dict] = []

    def run(variant: str) -> None:
        if runs:
            shutil.rmtree(runs[-1]["output"], ignore_errors=True)
        job = replace(trial.job, variant=variant, output=f"{trial.job.output}-{len(runs)}.zarr")
        runs.append(_measured(function, job, trial))

    with ExitStack() as stack:
        if trial.job.scheduler and not trial.contender.whole_process:
            from distributed import Client

            stack.enter_context(Client(trial.job.scheduler))
        if trial.worker_pids or not trial.contender.whole_process:
            function(replace(trial.warm_up, variant=trial.variants[0]))
        # The first run pays for memory that was never touched, so it must not decide alone.
        for variant in trial.variants[:1] * min(2, trial.repeat) + trial.variants[1:]:
            run(variant)
        winner = min(runs, key=lambda run: run["seconds"])["variant"]
        while len(won := [run for run in runs if run["variant"] == winner]) < trial.repeat:
            run(winner)

    # Later runs in one process inherit what the allocator kept. Whole processes inherit nothing.
    worst = max(won, key=lambda run: run["peak"]) if trial.contender.whole_process else won[0]
    times = [run["seconds"] for run in won]
    figures = {"seconds": min(times), "times": times, "first": runs[0]["seconds"]}
    return worst | figures | {"output": runs[-1]["output"]}


def _measured(function, job: Job, trial: Trial) -> dict:
    with ExitStack() as stack:
        if job.variant in THREADS:
            import dask
            from threadpoolctl import threadpool_limits

            tasks, blas = THREADS[job.variant]
            stack.enter_context(dask.config.set(num_workers=tasks))
            stack.enter_context(threadpool_limits(blas))
        gc.collect()
        if trial.cold:
            evict(Path(job.input))
        elif trial.cached:
            preload(Path(job.input))
        for pid in (os.getpid(), *trial.worker_pids):
            # This resets the process's high-water mark.
            Path(f"/proc/{pid}/clear_refs").write_text("5")
        start = time.perf_counter()
        own = function(job) or {}
        seconds = time.perf_counter() - start
    return {
        "variant": job.variant,
        "output": job.output,
        "seconds": seconds,
        "peak": _peak(os.getpid()),
        "worker_peak": max(map(_peak, trial.worker_pids), default=None),
    } | own


def preload(store: Path) -> None:
    buffer = bytearray(2**20)
    for file in filter(Path.is_file, (store, *store.rglob("*"))):
        with file.open("rb", buffering=0) as stream:
            while stream.readinto(buffer):
                pass


def evict(store: Path) -> None:
    """Drop a store's files from the page cache."""
    for file in filter(Path.is_file, store.rglob("*")):
        with file.open("rb") as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _peak(pid: int) -> int:
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


if __name__ == "__main__":
    request, result = map(Path, sys.argv[1:])
    result.write_text(json.dumps(best_run(pickle.loads(request.read_bytes()))))
