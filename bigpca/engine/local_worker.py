"""The process of one local worker: `python -m bigpca.engine.local_worker FOLDER LIMIT`.

It gets the scheduler's address on its standard input, so that it can load its libraries while the
scheduler starts. The end of that input means that the parent is gone, however it died.
"""

import asyncio
import logging
import os
import shutil
import sys
import threading
from importlib import import_module
from queue import SimpleQueue

# What the first task would otherwise stop to import.
_PRELOADED = ("bigpca.engine.visit", "bigpca.model.projection", "bigpca.sources.formats.zarr")

_CLEANING_SECONDS = 2


def _follow_parent(folder: str, lines: SimpleQueue[str]) -> None:
    for line in sys.stdin:
        lines.put(line.strip())
    # Workers that are closing may still be making lock files in it.
    for _ in range(3):
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


async def _serve(address: str, folder: str, limit: int) -> None:
    import dask
    from distributed import Worker

    # The plan bounds the memory, so spilling or pausing could only stall the job.
    memory = dict.fromkeys(("target", "spill", "pause"), False)
    dask.config.set({f"distributed.worker.memory.{key}": off for key, off in memory.items()})
    worker = await Worker(
        address,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        nthreads=1,
        memory_limit=limit,
        local_directory=folder,
    )
    await worker.finished()


def main(folder: str, limit: str) -> None:
    lines: SimpleQueue[str] = SimpleQueue()
    follower = threading.Thread(target=_follow_parent, args=(folder, lines))
    follower.start()
    # Errors reach the driver, which reports them once.
    logging.disable()
    try:
        for module in _PRELOADED:
            import_module(module)
        asyncio.run(_serve(lines.get(), folder, int(limit)))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    # If the worker ended because the parent died, the folder is still being deleted.
    follower.join(_CLEANING_SECONDS)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
