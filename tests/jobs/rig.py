"""Small stores, and ways to watch, slow down and interrupt a job."""

import os
import signal
from functools import cached_property
from pathlib import Path

import dask.system
import numpy as np
import zarr

from bigpca import jobs
from bigpca.engine import journal
from bigpca.engine.progress import Progress
from bigpca.jobs import destination, readings
from bigpca.settings import Options, Reading, Settings, build
from bigpca.sources import open_source
from bigpca.sources.base import Layout, Source
from bigpca.sources.views import rows_of
from bigpca.storage.commit_disk import DiskCommit
from bigpca.storage.location import Location
from tests.oracle import decaying, truth

ROWS, CHUNK_ROWS = 1200, 50


def matrix(n=ROWS, d=8, seed=0):
    return decaying(n, d, power=0.7, seed=seed) + 3


def stored(place, values, chunks=None, **options):
    place = place if isinstance(place, Location) else Location.of(place)
    chunks = chunks or (CHUNK_ROWS, values.shape[1])
    return zarr.create_array(place.store(read_only=False), data=values, chunks=chunks, **options)


def parts(**values):
    """The settings, reading and options among these keywords."""
    return [
        build(kind, {key: v for key, v in values.items() if key in kind.__struct_fields__})
        for kind in (Settings, Reading, Options)
    ]


def run(data, output, k=3, job=jobs.run, progress=None, **values):
    return job(data, output, *parts(n_components=k, **values), progress=progress)


def fit(data, output, k=3, **values):
    return run(data, output, k, jobs.fit, **values)


def apply(job, model, data, output, more=None, **values):
    """`transform`, `inverse` or `update`."""
    return job(model, data, output, *parts(**values)[1:], **(more or {}))


def array(result, name="scores"):
    result = result if isinstance(result, Location) else Location.of(result)
    return zarr.open_group(result.store(), mode="r")[name][:]


def expected_scores(x, k):
    answer = truth(x)
    return answer.z @ answer.vectors[:k].T


def snapshot(folder):
    """Every name under a folder, with the bytes of the files."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def slow_and_counted(patch, pause=lambda: None):
    """Make inputs look so slow that a pass has many waves, each of which leaves a checkpoint.

    Returns a list that gets the row count of each block that is read.
    """
    read = []

    class Slow(Source):
        def __init__(self, data, reading):
            self.inner = inner = open_source(data, reading)
            self.name, self.schema, self.files = inner.name, inner.schema, inner.files
            rows, room = self.schema.n_rows, inner.layout.read_bytes
            self.layout = Layout.regular(rows, CHUNK_ROWS, room, read_rate=1e3)

        @cached_property
        def whole(self):
            (block,) = self.inner.run(0, self.inner.layout.n_bands, ids=True)()
            return block

        def read(self, start, stop, ids):
            for band in range(start, stop):
                block = rows_of(self.whole, self.first_row(band), self.first_row(band + 1))
                read.append(len(block.values))
                pause()
                yield block

    patch(readings, "open_source", Slow)
    patch(dask.system, "CPU_COUNT", 2)
    for name in ("INTERVAL_SECONDS", "PASS_SECONDS", "_WORK_PER_SAVE"):
        patch(journal, name, 0)
    return read


class At(Progress):
    """Calls `action` once, when the pass with this label has nearly ended."""

    def __init__(self, label, action):
        self.label, self.action, self.left = label, action, np.inf

    def start(self, label, rows, row_bytes):
        self.left = 0.9 * rows if label == self.label else np.inf

    def advance(self, rows):
        self.left -= rows
        if self.left < 0:
            self.left, self.label = np.inf, None
            self.action()


def interrupt():
    raise KeyboardInterrupt


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(data, output, stage):
    """In a process of its own. `stage` is a pass's label, or a step that follows the passes."""
    slow_and_counted(setattr)
    if stage == "model":
        destination.write_model = lambda group, model: die(group.add("error", model.error, ("c",)))
    elif stage == "seal":
        DiskCommit.seal = die
    elif stage == "switch":
        move = DiskCommit._move
        DiskCommit._move = lambda *places: die(move(*places))
    run(data, output, progress=At(stage, die), overwrite=True)
