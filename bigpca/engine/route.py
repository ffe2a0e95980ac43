"""How a pass gets its rows, or its columns: from the source, or from a temporary copy.

A store that is chunked across the way that a solver reads would be decoded over and over. It is
instead decoded once into a copy whose chunks can be read either way.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from bigpca.engine.plan import Plan, likely_rows, plan_pass
from bigpca.engine.resources import Resources
from bigpca.engine.write import Write
from bigpca.errors import BudgetError
from bigpca.schema import Features, Schema
from bigpca.sources.base import Layout, Source
from bigpca.statistics.base import Footprint
from bigpca.statistics.maps import VALUES, Copy
from bigpca.storage.location import Location
from bigpca.storage.target import Target

_BAND_BYTES = 16 * 2**20
_COPY_READ_RATE = 3e9

# Below this size, reading the whole store as one slab is better than copying it.
_WHOLE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Route:
    plan: Plan
    copy: Plan | None = None
    """The pass that must first copy the source's other orientation."""

    @property
    def memory(self) -> int:
        return max(self.plan.memory, self.copy.memory if self.copy else 0)


def find_route(
    source: Source,
    columns: Callable[[], Source | None],
    footprint: Footprint,
    resources: Resources,
    *,
    across: bool,
    held: int,
) -> Route:
    """Plan a pass over the rows or, if `across`, the columns."""
    direct, refusal = columns() if across else source, None
    if direct is not None:
        try:
            route = Route(_plan(direct, footprint, resources, held))
        except BudgetError as error:
            refusal = error
        else:
            if not across or source.in_memory or direct.layout.read_bytes <= _WHOLE_BYTES:
                return route
    other = source if across else columns()
    plain = across or not (source.schema.weighted or source.schema.ids)
    if other is not None and plain and not source.in_memory and resources.shares_scratch():
        with suppress(BudgetError if direct is not None else ()):  # type: ignore[arg-type]
            return _through_copy(other, footprint, resources, held)
    if direct is None:
        raise BudgetError(
            f"The columns of {source.name} can be read only from a temporary copy. "
            "Set DASK_TEMPORARY_DIRECTORY to a folder that every worker can reach."
        )
    if refusal:
        raise refusal
    return route


def _plan(source: Source, footprint: Footprint, resources: Resources, held: int) -> Plan:
    return plan_pass(
        source.schema, source.layout, footprint, resources, held=held, lazy=source.lazy
    )


def _through_copy(other: Source, footprint: Footprint, resources: Resources, held: int) -> Route:
    target = copy_target(other, Location(""))
    n, d = target.shape
    copy = _plan(other, Write(Copy(), {VALUES: target}).footprint(other.schema), resources, held)
    band = target.chunks[1] * n * target.dtype.itemsize
    layout = Layout.regular(d, target.chunks[1], 2 * band, read_rate=_COPY_READ_RATE)
    layout = replace(layout, library_bytes=other.layout.library_bytes)
    schema = flipped(replace(other.schema, n_rows=n))
    return Route(plan_pass(schema, layout, footprint, resources, held=held), copy)


def flipped(schema: Schema) -> Schema:
    """The schema of a dense copy whose rows are the features."""
    return Schema(schema.features.size, Features.unnamed(schema.n_rows or 1), schema.dtype)


def copy_target(source: Source, folder: Location) -> Target:
    """An uncompressed copy in which a band of rows and a slab of columns are both whole chunks."""
    schema, layout = source.schema, source.layout
    n, d, size = max(likely_rows(schema, layout), 1), schema.features.size, schema.dtype.itemsize
    parts = math.ceil(layout.band_rows * d * size / _BAND_BYTES)
    chunks = min(-(-layout.band_rows // parts), n), max(1, min(_BAND_BYTES // (n * size), d))
    return Target(folder, (n, d), chunks, schema.dtype, ("row", "column"), durable=False)
