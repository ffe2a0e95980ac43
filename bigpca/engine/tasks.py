"""The tasks of a pass, and the fixed tree that merges their results."""

import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Generic, Protocol
from uuid import uuid4

import numpy as np

from bigpca.engine.plan import Plan
from bigpca.engine.resources import Resources
from bigpca.errors import DataError
from bigpca.schema import Features
from bigpca.sources.base import Block, Run, helping
from bigpca.statistics.base import Rows, Statistic, V
from bigpca.statistics.shelf import Pile, Shelf
from bigpca.statistics.tiles import CellError

Tick = Callable[[int], None]
"""Reports that some more rows are done. It raises to stop a local task early."""


@dataclass(frozen=True)
class Part(Generic[V]):
    """The value of some consecutive runs, and how many rows each had."""

    value: V | None
    rows: tuple[int, ...] = ()
    last_row: int | None = None
    """A checksum of the last row that was read."""


@dataclass(frozen=True)
class Task:
    """One run of bands."""

    run: Run
    first_row: int
    needs: list[Any] = field(default_factory=list)
    shelf: Shelf | Pile | None = None
    helpers: int = 0

    def bound(self, tick: Tick | None = None) -> Callable[..., Part[Any]]:
        """A function of the statistic and the values of `needs`."""
        return partial(_fold, self.run, self.first_row, self.shelf, self.helpers, tick)


class Scheduler(Protocol):
    """Where tasks run."""

    resources: Resources

    def run(
        self, statistic: Statistic[V], waves: Iterator[Sequence[Task]], plan: Plan, tick: Tick
    ) -> Generator[Part[V]]:
        """Yield each wave's result, in order. Closing the generator stops the remaining tasks."""


def _fold(
    run: Run,
    first_row: int,
    shelf: Shelf | Pile | None,
    helpers: int,
    tick: Tick | None,
    statistic: Statistic[V],
    *needs: Any,
) -> Part[V]:
    count, last = 0, None

    def blocks() -> Iterator[Block]:
        nonlocal count, last
        for block in run(*needs):
            if block.values.shape[0]:
                last = block.values[-1:].copy()
            yield block
            count += block.values.shape[0]
            if tick:
                tick(block.values.shape[0])

    if isinstance(shelf, Pile):
        rows = Rows(first_row, shelf.blocks(blocks()), notes=shelf.notes)
    else:
        rows = Rows(first_row, blocks(), shelf)
    # Overflow and NaN are found in the results, and reported with their place.
    with np.errstate(all="ignore"):
        context = copy_context()
        context.run(helping.set, helpers)
        value = context.run(statistic.of, rows)
    if tick and shelf and not count:
        tick(shelf.rows)
    return Part(value, (count,), None if last is None else row_checksum(last))


def row_checksum(row: Any) -> int:
    """Of a (1, d) block, whatever its dtype and whether or not it is sparse."""
    dense = row if isinstance(row, np.ndarray) else row.toarray()
    return zlib.crc32(np.ascontiguousarray(dense, np.float64).data)


def located(error: CellError, name: str, features: Features) -> DataError:
    column = "" if error.column is None else f", column {features.describe(error.column)}"
    return DataError(f"{name}: row {error.row:,}{column} {error.problem}")


def merge_parts(statistic: Statistic[V], *parts: Part[V]) -> Part[V]:
    values = [part.value for part in parts if part.value is not None]
    with np.errstate(all="ignore"):
        value = reduce(statistic.merge, values) if values else None
    last = next((part.last_row for part in reversed(parts) if part.last_row is not None), None)
    return Part(value, sum((part.rows for part in parts), ()), last)


def constant(value: Any) -> Any:
    """A graph node that holds `value`, which Dask does not look into."""
    from dask.delayed import delayed

    return delayed(partial(_identity, value), name="statistic")(dask_key_name=_key("statistic"))


def tree(
    statistic: Any, tasks: Sequence[Task], fan_in: int, tick: Tick | None = None
) -> tuple[Any, list[Any]]:
    """The root and the leaves of a wave's graph. `statistic` is a `constant` or a future."""
    from dask.delayed import delayed

    def node(name: str, function: Callable[..., Any], *inputs: Any) -> Any:
        return delayed(function, name=name)(statistic, *inputs, dask_key_name=_key(name))

    leaves = [node("fold", task.bound(tick), *task.needs) for task in tasks]
    return merged(leaves, fan_in, lambda group: node("merge", merge_parts, *group)), leaves


def merged(level: list[Any], fan_in: int, merge: Callable[[list[Any]], Any]) -> Any:
    """The root of the tree over these leaves."""
    while len(level) > 1:
        groups = (level[i : i + fan_in] for i in range(0, len(level), fan_in))
        level = [merge(group) if len(group) > 1 else group[0] for group in groups]
    return level[0]


def _identity(value: Any) -> Any:
    return value


def _key(name: str) -> str:
    """A new key each time, so that a cluster never serves a result from changed data."""
    return f"{name}-{uuid4().hex}"
