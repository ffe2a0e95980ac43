"""Spread work over all cores, one BLAS thread each."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CORES = len(os.sched_getaffinity(0))


def on_each_core(work: Callable[[Iterable[Any]], Any], items: Iterable[Any]) -> list[Any]:
    """Call `work` once per core, on one iterator of `items` that the cores share."""
    from threadpoolctl import threadpool_limits

    shared = iter(list(items))
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return list(pool.map(work, [shared] * CORES))
