"""Jobs that add rows to a model without reading the earlier ones."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec.structs import asdict

from bigpca.engine.engine import Engine
from bigpca.engine.progress import Progress
from bigpca.engine.tasks import row_checksum
from bigpca.errors import DataError, UsageError
from bigpca.jobs import summary
from bigpca.jobs.budget import size_of, within_budget
from bigpca.jobs.drift import Reference
from bigpca.jobs.inputs import Input, Where, loaded, located
from bigpca.jobs.job import Bench, Job, Outcome, execute
from bigpca.jobs.readings import remembering, usual_reading
from bigpca.model.growing import Growth, grow, refuse_other_settings
from bigpca.model.model import Model
from bigpca.settings import DEFAULT_MEMORY, Memory, Options, Reading, Settings, build
from bigpca.solvers.base import Problem
from bigpca.solvers.covariance import Covariance
from bigpca.solvers.tsqr import Tsqr
from bigpca.sources.base import Source
from bigpca.sources.views import aligned, from_row

_log = logging.getLogger(__name__)


def update(
    model: Model | Where,
    data: Any,
    output: Where,
    reading: Reading,
    options: Options,
    memory: Memory = DEFAULT_MEMORY,
    *,
    n_components: int | float | None = None,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Write the model of all of `data`, reading only the rows appended since `model` was fitted."""
    storage = reading.storage_options
    old, places = loaded(model, storage)
    name = str(places[0]) if places else "The model"
    earlier, fitted_rows = Growth.of(old, name), old.record.counts.rows
    settings = _settings(old, n_components, memory)
    reference = Reference.of(options.align_to, output, storage)
    source = Input(data, reading, usual_reading(old.reading, old.features))
    # A model may take its predecessor's place, unless scores would be lost with that.
    if places == [located(output, storage)] and not (places[0] / "scores").exists():
        places = []

    def demand(engine: Engine) -> None:
        problem = Problem(engine, settings)
        Covariance().cost(problem, "float64")
        if earlier.state.root:
            Tsqr().cost(problem, "qr")

    def work(bench: Bench) -> Outcome:
        whole = bench.engine(aligned(bench.open(), old.features))
        aligner, rows = reference.settled(old.features), whole.count()
        engine = bench.engine(from_row(whole.source, min(fitted_rows, rows)))
        if rows > fitted_rows:
            within_budget(engine, demand)
        _refuse_other_input(old, name, whole.source)
        if rows > fitted_rows:
            new = grow(earlier, engine, settings).model(settings, engine.source.name)
        else:
            _log.info("%s has no rows that the model lacks.", engine.source.name)
            new = old if n_components is None else earlier.model(settings, name)
        return _finished(remembering(new, source.reading), aligner, new_rows=rows - fitted_rows)

    terms, places = (old, n_components, reference.terms), places + reference.places
    baseline += size_of(old)
    job = Job("update", output, options, storage, source, terms, places, memory, progress, baseline)
    return execute(job, work)


def _refuse_other_input(model: Model, name: str, source: Source) -> None:
    record, rows = model.record, source.schema.n_rows or 0
    counts, remedy = record.counts, "Fit it again, or fit the new rows apart and merge the models."
    if (
        record.reading.sample_weight or counts.weight != counts.used
    ) and not source.schema.weighted:
        raise DataError(
            f"{name} was fitted with weights, and {source.name} has none. Add --sample-weight."
        )
    if rows < counts.rows:
        problem = f"it has {rows:,} rows, and the model has seen {counts.rows:,}"
    elif record.last_row is None:
        raise UsageError(f"{name} does not record where its input ended. {remedy}")
    elif checksum_of_row(source, counts.rows - 1) != record.last_row:
        problem = f"its row {counts.rows - 1:,} is not the last row that the model has seen"
    else:
        return
    raise DataError(
        f"{source.name} is not the model's input with rows appended: {problem}. {remedy}"
    )


def checksum_of_row(source: Source, row: int) -> int:
    """Reads the one band that holds the row."""
    tail = from_row(source, row)
    if needs := tail.needs(0, 1):
        from dask.base import compute

        needs = compute(*needs)
    block = next(block for block in tail.run(0, 1)(*needs) if block.values.shape[0])
    return row_checksum(block.values[:1])


def merge(
    models: Sequence[Model | Where],
    output: Where,
    options: Options,
    storage_options: Mapping[str, Any] = {},
    *,
    n_components: int | float | None = None,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Write the model of all the models' rows, with as many components as the first by default."""
    if not models:
        raise UsageError("There are no models to merge. Give one or more.")
    reference = Reference.of(options.align_to, output, storage_options)
    first, places = loaded(models[0], storage_options)
    settings = _settings(first, n_components, first.settings.memory)
    total = Growth.of(first, str(places[0]) if places else "Model 1")
    # One at a time, so that memory does not grow with the number of models.
    for number, model in enumerate(models[1:], 2):
        part, place = loaded(model, storage_options)
        name = str(place[0]) if place else f"Model {number}"
        if place and place[0] in places:
            raise UsageError(f"{name} is named twice, which would count its rows twice.")
        refuse_other_settings(settings, part.settings, name)
        total = total.join(Growth.of(part, name), settings, name)
        places += place

    def work(bench: Bench) -> Outcome:
        new = remembering(total.model(settings, "The merged model"), first.record.reading)
        return _finished(new, reference.settled(new.features), models=len(models))

    terms, places = (total, settings, reference.terms), places + reference.places
    job = Job("merge", output, options, storage_options, None, terms, places)
    return execute(replace(job, progress=progress, baseline=baseline), work)


def _settings(model: Model, n_components: int | float | None, memory: Memory) -> Settings:
    asked = model.settings.n_components if n_components is None else n_components
    return build(Settings, asdict(model.settings) | {"n_components": asked, "memory": memory})


def _finished(model: Model, reference: Reference, **facts: int) -> Outcome:
    signs, drift = reference.align(model)
    return Outcome(model.flipped(signs), summary.of_model(model) | facts | drift)
