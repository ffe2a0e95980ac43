"""How one pass divides into tasks, and what it costs. Pure arithmetic: nothing is read."""

import math
from dataclasses import dataclass

from bigpca.engine.resources import Resources
from bigpca.errors import BudgetError
from bigpca.schema import Schema
from bigpca.sources.base import Layout, row_bytes
from bigpca.statistics.base import Footprint
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND

# A wave is a few tasks per thread, merged by a fixed tree. Checkpoints fall between waves.
_TASKS_PER_THREAD = 4
_TASK_SECONDS = 2.0

# One scheduler handles about this many tasks a second, so large clusters get longer tasks.
_SCHEDULER_TASKS_PER_SECOND = 300

# Shorter tasks lose more to scheduling than they gain from another thread.
_SHORTEST_TASK_SECONDS = 0.01

# A short pass in this process needs no graph. A task then costs only its turns at running Python.
_TURN_SECONDS = 1e-3

# A task works at least this many times as long as it takes to start and to merge its value.
_WORK_PER_MERGE = 20

# Clearing, finishing and merging a value, in fresh memory, take about this many sweeps over it.
_VALUE_SWEEPS = 10

# A run of Dask blocks is in memory all at once.
_LAZY_RUN_BYTES = 32 * 2**20

# The allocator's slack and BLAS's packing buffers.
_THREAD_BYTES = 12 * 2**20


@dataclass(frozen=True)
class Plan:
    """Run i reads bands `cut(i)` to `cut(i + 1)`."""

    bands: int
    runs: int
    align: int
    """Every cut is a multiple of this many bands."""
    wave: int
    """Runs in a wave."""
    threads: int
    """Tasks at once, per process."""
    fan_in: int
    memory: int
    """The peak, per process."""
    seconds: float
    reading: float
    """The part of `seconds` that kept data would save."""
    read_threads: int = 0
    helpers: int = 0
    """Idle threads that help each task to decode."""

    def cut(self, run: int) -> int:
        return min(run * -(-self.bands // self.align) // self.runs * self.align, self.bands)


def blas_gain(threads: int) -> float:
    """BLAS and LAPACK gain from more threads, but less than in proportion."""
    return float(threads**0.6)


def likely_rows(schema: Schema, layout: Layout) -> int:
    return layout.n_bands * layout.band_rows if schema.n_rows is None else schema.n_rows


def plan_pass(
    schema: Schema,
    layout: Layout,
    footprint: Footprint,
    resources: Resources,
    *,
    held: int = 0,
    lazy: bool = False,
    align: int = 1,
) -> Plan:
    """Plan with as many threads as fit, or raise `BudgetError`. The driver holds `held` bytes."""
    rows = likely_rows(schema, layout)
    reading, arithmetic = rows * row_bytes(schema) / layout.read_rate, rows * footprint.row_seconds
    seconds = reading + arithmetic
    units, value = max(1, -(-layout.n_bands // align)), footprint.value_bytes
    overhead = layout.start_seconds + _VALUE_SWEEPS * value / MEMORY_BYTES_PER_SECOND
    shortest = max(_SHORTEST_TASK_SECONDS, _WORK_PER_MERGE * overhead)
    worthwhile = min(units, max(1, int(seconds / _SHORTEST_TASK_SECONDS)))
    if not (lazy or resources.workers):
        worthwhile = max(worthwhile, min(units, int((seconds / (_TURN_SECONDS + overhead)) ** 0.5)))
    fixed = resources.baseline + layout.library_bytes + (0 if resources.workers else held)
    task = layout.read_bytes + footprint.work_bytes + value + _THREAD_BYTES
    if lazy:
        task += min(3 * _LAZY_RUN_BYTES, rows * row_bytes(schema))

    # A worker's threads are fixed when it starts; local ones can be left idle.
    most = min(resources.threads, worthwhile)
    for threads in range(most, most - 1 if resources.workers else 0, -1):
        slots = threads * max(1, resources.workers)
        longest = max(_TASK_SECONDS, shortest, slots / _SCHEDULER_TASKS_PER_SECOND)
        wanted = max(1, min(_TASKS_PER_THREAD, int(seconds / slots / shortest)))
        for each in range(wanted, 0, -1):
            waves = max(1, math.ceil(seconds / (slots * each * longest)))
            runs = min(worthwhile, slots * each * waves) if slots > 1 or waves > 1 else 1
            runs = _lazy_runs(schema, layout, units) if lazy else runs
            wave = runs if lazy else slots * each
            waiting = threads * (each - 1) + (runs > 1) + (runs > wave)
            if lazy:
                waiting = threads + math.ceil(math.log2(runs))
            memory = fixed + threads * task + value * waiting * (2 if resources.workers else 1)
            if memory <= resources.memory:
                fan_in = 2 if value > 2**20 else 8
                share = math.ceil(runs / slots) / runs
                helpers, more = _helpers(layout, resources, threads, resources.memory - memory)
                # BLAS's threads spin when idle, so they and the helpers cannot share a core.
                spare = 1 if resources.workers else resources.threads // threads - helpers
                cuts, reading = (layout.n_bands, runs, align, wave), reading / (1 + helpers)
                times = share * (reading + arithmetic / blas_gain(spare)), share * reading
                return Plan(
                    *cuts, threads, fan_in, memory + more, *times, layout.read_threads, helpers
                )
    raise over_budget(memory, resources)


def _helpers(layout: Layout, resources: Resources, tasks: int, room: int) -> tuple[int, int]:
    """How many idle threads each task gets within this much memory, and what they all hold."""
    most, size = layout.helpers
    count = min(most, resources.threads // tasks - 1, room // max(tasks * size, 1))
    return (0, 0) if resources.workers else (count, count * tasks * size)


def _lazy_runs(schema: Schema, layout: Layout, units: int) -> int:
    if schema.n_rows is None:
        return units
    return -(-units // max(1, int(_LAZY_RUN_BYTES // max(layout.band_rows * row_bytes(schema), 1))))


def over_budget(needed: int, resources: Resources) -> BudgetError:
    place, remedy = "", "Raise --memory, or store the data in smaller chunks."
    if resources.workers:
        place, remedy = " on each worker", "Raise --memory, or give workers more memory per thread."
    return BudgetError(
        f"This job needs {format_bytes(needed)} of memory{place}, "
        f"and the budget is {format_bytes(resources.memory)}. {remedy}",
        needed,
    )


def format_bytes(size: float) -> str:
    """A size as `--memory` takes it, rounded up."""
    for unit, name in ((1e12, "TB"), (1e9, "GB")):
        if size >= unit:
            return f"{math.ceil(size / unit * 10) / 10:g}{name}"
    return f"{math.ceil(size / 1e6)}MB" if size >= 1e6 else f"{math.ceil(size / 1e3)}kB"
