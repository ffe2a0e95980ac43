"""What one covariance pass costs on a cluster: `python -m benchmarks.cost_model`.

Prints the model for 100 TB on 1,000 workers, the same model beside runs that fit on this machine,
and the time to plan and submit a store of a million chunks.
"""

import math
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import zarr

from bigpca.engine import cluster
from bigpca.engine.connect import connected
from bigpca.engine.engine import Engine
from bigpca.engine.parcel import pack
from bigpca.engine.plan import Plan, format_bytes, plan_pass
from bigpca.engine.resources import PROCESS_BYTES, Resources
from bigpca.engine.tasks import merged
from bigpca.settings import Reading
from bigpca.sources import open_source
from bigpca.statistics.moments import Moments, scatter_rows
from bigpca.statistics.tiles import Recipe

LARGE = Resources(memory=4 * 10**9, threads=4, baseline=PROCESS_BYTES, workers=1000)
CHUNK_BYTES = 16 * 2**20

# What the scheduler holds for a task beside its parcel, as measured for plain Dask tasks.
TASK_BYTES = 4000


@dataclass(frozen=True)
class Cost:
    plan: Plan
    waves: int
    merges: int
    value: int

    @property
    def moved(self):
        """At most: each task's value goes once, to its merge or to the driver."""
        return (self.plan.runs + self.merges) * self.value


def moments(source):
    return Moments(Recipe("float32", scatter_rows(source.schema.features.size, "float32")))


def cost(source, resources):
    footprint = moments(source).footprint(source.schema)
    plan = plan_pass(source.schema, source.layout, footprint, resources)
    waves = [min(plan.wave, plan.runs - first) for first in range(0, plan.runs, plan.wave)]
    merges = sum(merged([0] * size, plan.fan_in, lambda group: 1 + sum(group)) for size in waves)
    return Cost(plan, len(waves), merges, footprint.value_bytes)


def unwritten(path, n, d, rows):
    """A store whose chunks all read as ones, so that it takes no room."""
    zarr.create_array(path, shape=(n, d), chunks=(rows, d), dtype="f4", fill_value=1)
    return open_source(path, Reading(absent_chunks="fill"))


def table(*rows):
    for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]):
        print("|", " | ".join(f"{c:,}" if isinstance(c, int) else c for c in row), "|")
    print()


def model(folder):
    columns = []
    for d in (128, 768, 4096):
        source = unwritten(folder / f"{d}.zarr", 10**14 // (4 * d), d, CHUNK_BYTES // (4 * d))
        c = cost(source, LARGE)
        task = TASK_BYTES + sum(data.nbytes for data in pack(source.run(0, 1)))
        at_once = math.ceil((c.plan.runs + c.merges) / c.waves) * min(c.waves, 2)
        columns.append(
            {
                "Columns": d,
                "Chunks": source.layout.n_bands,
                "Tasks that read": c.plan.runs,
                "Tasks that merge": c.merges,
                "Waves": c.waves,
                "One task's result": format_bytes(c.value),
                "Moved in all, at most": format_bytes(c.moved),
                "Of that, to the driver": format_bytes(c.waves * c.value),
                # The total, the wave's result and their sum.
                "Driver memory": format_bytes(PROCESS_BYTES + 3 * c.value),
                "Scheduler memory for tasks": format_bytes(at_once * task),
                "Worker memory": format_bytes(c.plan.memory),
                "Seconds, if the store keeps up": round(c.plan.seconds),
            }
        )
    table(*([name, *(column[name] for column in columns)] for name in columns[0]))


def reported(client):
    """Folds and merges finished, the bytes of their results, and the bytes that workers sent."""

    def tasks(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        groups = [group for span in spans for group in span.groups]
        folds, merges = (
            [group for group in groups if group.name.startswith(f"bigpca-{kind}-")]
            for kind in ("fold", "merge")
        )
        size = sum(group.nbytes_total for group in folds + merges)
        return sum(map(len, folds)), sum(map(len, merges)), size

    sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    return np.array([*client.run_on_scheduler(tasks), sum(sent.values())])


def check(folder, client):
    rows = [["Store", "Reads: model, run", "Merges", "Results", "Moved: at most, run"]]
    for n, d in ((4_000_000, 128), (1_000_000, 768), (150_000, 2048)):
        source = unwritten(folder / f"run-{d}.zarr", n, d, CHUNK_BYTES // (4 * d))
        engine, before = Engine(source, 0.5), reported(client)
        engine.reduce(moments(source), "")
        folds, merges, size, sent = (reported(client) - before).tolist()
        c = cost(source, engine.resources)
        if (folds, merges) != (c.plan.runs, c.merges) or max(size, sent) > 1.05 * c.moved:
            raise SystemExit(f"The model is wrong: {c}, against {folds, merges, size, sent}")
        sizes = (f"{format_bytes(c.moved)}, {format_bytes(b)}" for b in (size, sent))
        rows.append([f"{n:,} × {d:,}", f"{c.plan.runs}, {folds}", f"{c.merges}, {merges}", *sizes])
    table(*rows)


class SubmittedError(Exception):
    """Ends a pass at the point where the driver would begin to wait."""


def submission(folder, client):
    """From opening the store until the scheduler knows every task of the waves in flight."""
    path, rows = folder / "million.zarr", [["Planned for", "Tasks submitted", "Seconds"]]
    unwritten(path, 8192 * 10**6, 128, 8192)

    def known():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    def poll(work):
        keys = [root.key for root in work.roots]
        while not client.run_on_scheduler(lambda dask_scheduler: keys[-1] in dask_scheduler.tasks):
            time.sleep(0.005)
        rows.append([f"{workers:,} workers", known(), f"{time.perf_counter() - start:.2f}"])
        raise SubmittedError

    for workers in (2, 1000):
        resources = replace(LARGE, threads=1, workers=workers)
        with (
            patch.object(cluster, "tightest", return_value=resources),
            patch.object(cluster._Pass, "poll", poll),
            suppress(SubmittedError),
        ):
            start = time.perf_counter()
            source = open_source(path, Reading(absent_chunks="fill"))
            Engine(source, 0.5).reduce(moments(source), "")
    table(*rows)


def main():
    with tempfile.TemporaryDirectory() as folder:
        model(Path(folder))
        with connected(None, 2, 0.5):
            check(Path(folder), cluster.active_client())
            submission(Path(folder), cluster.active_client())


if __name__ == "__main__":
    main()
