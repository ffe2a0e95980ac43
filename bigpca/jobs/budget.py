"""A whole job's memory, checked before any of it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.plan import likely_rows, over_budget
from bigpca.engine.route import Route
from bigpca.engine.write import Write, chunk_rows
from bigpca.errors import BudgetError
from bigpca.model.model import Model, score_dtype
from bigpca.model.projection import projection_footprint, tile_rows
from bigpca.settings import Missing, Options
from bigpca.solvers.auto import Candidate, choose
from bigpca.solvers.base import Problem
from bigpca.statistics.maps import ID, VALUES
from bigpca.statistics.tiles import Recipe
from bigpca.storage.location import Location
from bigpca.storage.target import Target

T = TypeVar("T")

# Besides its components, a model has about this many arrays of one float64 per feature.
_FEATURE_ARRAYS = 20

# Saving the components takes a masked copy, and a chunk of that.
_SAVING_COPIES = 2

# Measured: matplotlib, and the sample of scores that it draws. A report also reads the model anew.
_REPORT_BYTES = 150 * 10**6


def within_budget(
    engine: Engine, demand: Callable[[Engine], T], ample: Callable[[Engine], Any] | None = None
) -> T:
    """The result of `demand`, which asks an engine for memory and reads nothing.

    A refusal names only the first need that is not met. This one names a size that meets them all,
    and `ample` too, which is what the job may come to need.
    """
    try:
        return demand(engine)
    except BudgetError as error:
        refusal, needed = error, 0
    while (larger := refusal.needed) > needed:
        needed = larger
        try:
            (ample or demand)(Engine(engine.source, needed, baseline=engine.driver.baseline))
        except BudgetError as error:
            refusal = error
        else:
            short = engine.resources if needed > engine.resources.memory else engine.driver
            raise over_budget(needed, short) from None
    raise refusal


def model_bytes(d: int, k: int, moments: int = 0) -> int:
    """Of a model with this many matrices of moments."""
    return 8 * d * (k + _FEATURE_ARRAYS + moments * d)


def size_of(model: Model) -> int:
    moments = 0 if model.state is None else moment_matrices(model.settings.missing)
    return model_bytes(model.features.size, model.k, moments)


def moment_matrices(missing: Missing) -> int:
    return 3 if missing == "mean" else 1


@dataclass(frozen=True)
class Forecast:
    """How a fit and what follows it would go."""

    first: Candidate
    projection: Route | None
    """None if the scores need no pass."""
    memory: int
    """The peak, per process."""


def forecast(problem: Problem, scores: bool, options: Options, committing: int = 0) -> Forecast:
    """Refuses a job that does not fit. `committing` is what the commit takes."""
    diagnostics = options.diagnostics

    def demand(engine: Engine) -> Forecast:
        d, k, missing = problem.d, problem.k, problem.settings.missing
        first = choose(replace(problem, engine=engine))
        assert first.cost is not None
        by_rows, schema = first.cost.scores, problem.schema
        has_moments = not (first.solver.iterative or by_rows)
        # Its scores will do if no row is weighted and nothing goes beside them.
        free = by_rows and not (schema.weighted or missing == "drop" or schema.ids or diagnostics)
        held = model_bytes(d, k, moment_matrices(missing) * has_moments)
        afterwards = committing + (_REPORT_BYTES + held) * (options.report is not None)
        peaks = [first.cost.memory, engine.afford(held + _SAVING_COPIES * 8 * d * k + afterwards)]
        projection = None
        if scores and not free:
            projection = projection_route(engine, k, missing, diagnostics, held)
        return Forecast(first, projection, max(*peaks, projection.memory if projection else 0))

    def with_second_try(engine: Engine) -> None:
        if (first := demand(engine).first).arithmetic == "float32":
            first.solver.cost(replace(problem, engine=engine), "float64")

    return within_budget(problem.engine, demand, with_second_try)


def projection_route(
    engine: Engine, k: int, missing: Missing, diagnostics: bool, held: int
) -> Route:
    """The projection at its most costly: its arithmetic is known only once there is a model."""
    schema, layout = engine.source.schema, engine.source.layout
    d, n, out = schema.features.size, max(likely_rows(schema, layout), 1), score_dtype(schema.dtype)
    rows = chunk_rows(n, k * out.itemsize, layout)
    main = Target(Location(""), (n, k + 2 * diagnostics), (rows, k + 2 * diagnostics), out, ())
    ids = {
        ID + name: replace(main, shape=(n,), chunks=(rows,), dtype=spec.dtype)
        for name, spec in schema.ids.items()
    }
    forms = (False,) if schema.density is None or diagnostics else (False, True)
    seen, shift = np.ones(d, bool), np.zeros(d)
    footprints = [
        projection_footprint(
            Recipe(dtype, tile_rows(d, dtype), missing, False, seen, shift, sparse),
            schema,
            k,
            diagnostics,
        )
        for dtype, sparse in product(("float32", "float64"), forms)
    ]
    largest = replace(
        max(footprints, key=lambda footprint: footprint.work_bytes),
        row_seconds=min(footprint.row_seconds for footprint in footprints),
    )
    # `Write` asks its mapping for the footprint alone, until it runs.
    mapping: Any = SimpleNamespace(footprint=lambda _: largest)
    return engine.route(Write(mapping, {VALUES: main, **ids}).footprint(schema), held=held)
