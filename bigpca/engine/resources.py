"""The memory and the threads that a job may use."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bigpca.settings import memory_bytes

# Python with NumPy, Dask, Zarr and SciPy loaded. A constant, so that a plan is repeatable.
PROCESS_BYTES = 130 * 10**6

# By default, a Dask worker starts to spill at this share of its memory limit.
UNSPILLED_SHARE = 0.6


@dataclass(frozen=True)
class Resources:
    """What each process of a job has."""

    memory: int
    threads: int
    baseline: int = 0
    """The part of `memory` that the process takes before any work."""
    workers: int = 0
    """Worker processes. With none, the tasks share the driver's memory."""
    shares_scratch: Callable[[], bool] = lambda: True
    """Whether every task can reach a temporary copy. Asking workers takes a round trip."""

    @classmethod
    def local(cls, memory: int | float | str, baseline: int = 0) -> "Resources":
        import dask.system

        threads = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
        return cls(memory_bytes(memory, allowed_memory()), threads, baseline)


@cache
def allowed_memory() -> int:
    """The machine's memory, or the lowest limit of this process's control groups."""
    import psutil

    limits = [psutil.virtual_memory().total]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (Path(path), *Path(path).parents):
                file = Path(f"/sys/fs/cgroup/{controllers}/{group}/{name}")
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return int(min(limits))
