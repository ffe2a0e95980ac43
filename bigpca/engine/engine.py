"""One call, one pass."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import cast

from bigpca.engine.journal import Journal
from bigpca.engine.keeping import Kept, keeps_whole_rows, worth_keeping
from bigpca.engine.plan import Plan, over_budget, plan_pass
from bigpca.engine.progress import Progress
from bigpca.engine.resources import Resources
from bigpca.engine.route import Route, copy_target, find_route, flipped
from bigpca.engine.tasks import Part, Scheduler, Task, located, merge_parts
from bigpca.engine.threads import Threads
from bigpca.engine.write import Collect, Write
from bigpca.errors import BudgetError, DataError
from bigpca.schema import Array
from bigpca.sources.base import Source, row_bytes
from bigpca.sources.views import View, counted
from bigpca.statistics.base import Footprint, Statistic, V
from bigpca.statistics.maps import VALUES, Copy, RowMap
from bigpca.statistics.rowwise import Count
from bigpca.statistics.tiles import CellError, Recipe
from bigpca.storage.scratch import Scratch
from bigpca.storage.target import Target


class Engine:
    """Runs passes over one source, on the active Dask client or else on Dask's threads.

    `baseline` is the part of `memory` that this process takes before any work. With a `journal`,
    passes leave checkpoints and go on from them.
    """

    def __init__(
        self,
        source: Source,
        memory: int | float | str,
        *,
        baseline: int = 0,
        progress: Progress | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.source, self.passes = source, 0
        self.last_row: int | None = None
        """A checksum of the source's last row, once a pass has read it."""
        self.driver = Resources.local(memory, baseline)
        self._scheduler = _scheduler(source, memory, self.driver, journal)
        self._progress, self._journal = progress or Progress(), journal
        self._kept: Kept | None = None
        self._copies: dict[bool, Source] = {}
        self._transposed: tuple[Source, Source | None] | None = None
        self._scratch: Scratch | None = None

    @property
    def resources(self) -> Resources:
        return self._scheduler.resources

    def route(self, footprint: Footprint, *, across: bool = False, held: int = 0) -> Route:
        """What a pass would cost while the driver holds `held` bytes. Reads nothing."""
        if (copy := self._copies.get(across)) is not None:
            return Route(plan_pass(copy.schema, copy.layout, footprint, self.resources, held=held))
        return find_route(
            self.source, self._columns, footprint, self.resources, across=across, held=held
        )

    def afford(self, size: int) -> int:
        """The driver's peak if it holds `size` bytes between passes. Raises `BudgetError`."""
        needed = self.driver.baseline + self.source.layout.library_bytes + size
        if self._kept and needed + self._kept.size > self.driver.memory:
            self.release()
        if needed > self.driver.memory:
            raise over_budget(needed, self.driver)
        return needed

    def keep_size(
        self, recipe: Recipe, footprint: Footprint, held: int, passes: int, across: bool
    ) -> int:
        """The bytes that `keep` would hold in memory, or 0."""
        source = self._oriented(across)
        total = worth_keeping(source, recipe, passes, across) if source else 0
        if self.resources.workers or not total:
            return 0
        try:
            free, full = (
                self.route(footprint, across=across, held=held + more) for more in (0, total)
            )
        except BudgetError:
            return 0
        return total if full.copy is None and full.plan.threads == free.plan.threads else 0

    def keep(
        self, recipe: Recipe, footprint: Footprint, held: int, passes: int, across: bool = False
    ) -> None:
        """Keep this recipe's tiles or slabs from the next pass on, if they fit and it pays."""
        self.release()
        if size := self.keep_size(recipe, footprint, held, passes, across):
            route = self.route(footprint, across=across, held=held + size)
            self._kept = Kept.of(recipe, across, route.plan, size)

    def reduce(
        self,
        statistic: Statistic[V],
        label: str,
        *,
        across: bool = False,
        held: int = 0,
        ids: bool = False,
        chunk_rows: int = 1,
    ) -> V:
        """The statistic of all rows or, if `across`, of all columns.

        Runs start at multiples of `chunk_rows` where the source's bands allow it.
        """
        try:
            source, plan = self._prepared(statistic, across, held, ids, chunk_rows)
            return self._pass(source, statistic, plan, label, ids)
        except CellError as error:
            if self.source.schema.n_rows is not None:
                raise located(error, self.source.name, self.source.schema.features) from None
        # Only with counted rows does the same failure give the right row number.
        self.count()
        return self.reduce(statistic, label, across=across, held=held, ids=ids)

    def count(self) -> int:
        """The number of rows, at the price of a pass if no earlier one has counted them."""
        if self.source.schema.n_rows is None:
            self.reduce(Count(), "Counting rows")
        return self.source.schema.n_rows or 0

    def write(
        self, mapping: RowMap, targets: Mapping[str, Target], label: str, held: int = 0
    ) -> Mapping[str, int]:
        """Write the mapping's arrays to targets that exist, and return its counts."""
        if not self.count():
            return {}
        statistic, rows = Write(mapping, targets), targets[VALUES].chunks[0]
        written = self.reduce(statistic, label, held=held, ids=True, chunk_rows=rows)
        if written.loose:
            raise DataError(f"{self.source.name} changed its number of rows while it was read.")
        return written.counts

    def collect(self, mapping: RowMap, outputs: Mapping[str, Array]) -> None:
        """Fill arrays with the mapping's results. The source must be in memory."""
        if self.source.schema.n_rows:
            self.reduce(Collect(mapping, outputs), "Projecting")

    def close(self) -> None:
        """Give back memory and temporary copies now, without waiting for a collection."""
        self.release()
        self._copies, self._transposed = {}, None
        if self._scratch:
            self._scratch.close()
        self._scratch = None

    def release(self) -> None:
        """Give back the kept data."""
        if self._kept:
            self._kept.release()
        self._kept = None

    def _columns(self) -> Source | None:
        """The source, transposed only once: that may check all of it, or make a copy."""
        if self._transposed is None or self._transposed[0] is not self.source:
            self._transposed = self.source, self.source.transposed()
        return self._transposed[1]

    def _oriented(self, across: bool) -> Source | None:
        return self._copies.get(across) or (self._columns() if across else self.source)

    def _prepared(
        self, statistic: Statistic[V], across: bool, held: int, ids: bool, chunk_rows: int
    ) -> tuple[Source, Plan]:
        source = self._oriented(across)
        schema = source.schema if source else flipped(self.source.schema)
        footprint = statistic.footprint(schema)
        if kept := self._kept:
            usable = not ids or keeps_whole_rows(schema)
            if source and usable and kept.serves(getattr(statistic, "recipe", None), across):
                with suppress(BudgetError):
                    route = self.route(footprint, across=across, held=held + kept.size)
                    return source, kept.cutting(route.plan)
            self.release()
        route = self.route(footprint, across=across, held=held)
        if route.copy or source is None:
            source = self._copies[across] = self._copied(across, held)
        band = source.layout.band_rows
        aligned = source.layout.offsets is None and chunk_rows % band == 0 and not source.lazy
        align = chunk_rows // band if aligned else 1
        if route.copy or align > 1:
            return source, plan_pass(
                source.schema, source.layout, footprint, self.resources, held=held, align=align
            )
        return source, route.plan

    def _copied(self, across: bool, held: int) -> Source:
        """Copy the source's other orientation, and open the copy this way round."""
        from bigpca.sources.formats.zarr import array_source

        self.count()
        other = self.source if across else self._columns()
        assert other is not None
        if self._journal and (self._journal.folder.is_local or self.resources.workers):
            folder = self._journal.folder
        else:
            self._scratch = self._scratch or Scratch()
            folder = self._scratch.folder
        target = copy_target(other, folder / ("columns" if across else "rows"))
        target.create()
        write = Write(Copy(), {VALUES: target})
        footprint = write.footprint(other.schema)
        plan = plan_pass(
            other.schema, other.layout, footprint, self.resources, held=held, lazy=other.lazy
        )
        self._pass(other, write, plan, "Copying", ids=False)
        copy = array_source(target.location).transposed()
        assert copy is not None
        return copy if across else View(copy, replace(self.source.schema, density=None))

    def _pass(
        self, source: Source, statistic: Statistic[V], plan: Plan, label: str, ids: bool
    ) -> V:
        page = self._journal.page(statistic, source.layout) if self._journal else None
        done, total = page.load() if page else (0, None)
        total = total or Part(None)
        cuts = [done, *(cut for run in range(plan.runs) if (cut := plan.cut(run + 1)) > done)]
        ends = [*cuts[plan.wave : -1 : plan.wave], cuts[-1]]
        size = statistic.footprint(source.schema).value_bytes
        self._progress.start(label, source.schema.n_rows, row_bytes(source.schema))
        try:
            self._progress.advance(source.first_row(done))
            waves = self._waves(source, cuts, plan, ids)
            with closing(
                self._scheduler.run(statistic, waves, plan, self._progress.advance)
            ) as parts:
                for i, part in enumerate(parts):
                    total = merge_parts(statistic, total, part)
                    del part
                    if page:
                        page.offer(ends[i], total, size, finished=i + 1 == len(ends))
        finally:
            self._progress.finish()
        self.passes += 1
        if source is self.source:
            self.last_row = self.last_row if total.last_row is None else total.last_row
            if source.schema.n_rows is None:
                self.source = counted(source, total.rows)
        return cast(V, total.value)

    def _waves(
        self, source: Source, cuts: list[int], plan: Plan, ids: bool
    ) -> Iterator[list[Task]]:
        def task(start: int, stop: int) -> Task:
            shelf = self._kept.shelf(source, start, stop) if self._kept else None
            needs = [] if shelf and shelf.rows else source.needs(start, stop)
            run = source.run(start, stop, keeps_whole_rows(source.schema) if shelf else ids)
            return Task(run, source.first_row(start), needs, shelf, plan.helpers)

        for first in range(0, len(cuts) - 1, plan.wave):
            edges = cuts[first : first + plan.wave + 1]
            yield list(map(task, edges, edges[1:]))


def _scheduler(
    source: Source, memory: int | float | str, driver: Resources, journal: Journal | None
) -> Scheduler:
    """Data that is already in this process is not worth sending to workers."""
    if "distributed" in sys.modules and not source.in_memory:
        from bigpca.engine.cluster import Cluster, active_client

        if (client := active_client()) is not None:
            return Cluster(client, source, memory, journal.folder if journal else None)
    return Threads(driver)
