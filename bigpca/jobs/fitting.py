"""Jobs that fit a model to data."""

from dataclasses import replace
from typing import Any

import msgspec

from bigpca.engine.progress import Progress
from bigpca.jobs import summary
from bigpca.jobs.budget import forecast, size_of
from bigpca.jobs.drift import Reference
from bigpca.jobs.growing import checksum_of_row
from bigpca.jobs.inputs import Input, Where
from bigpca.jobs.job import Bench, Job, Outcome, execute
from bigpca.jobs.readings import remembering, resolved
from bigpca.model import fitting
from bigpca.model.projection import Project
from bigpca.output.rows import write_scores
from bigpca.settings import DEFAULT_MEMORY, Options, Reading, Settings
from bigpca.solvers.base import Problem


def run(
    data: Any,
    output: Where,
    settings: Settings,
    reading: Reading,
    options: Options,
    *,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Fit, and write the model with the scores of every row."""
    return _fit("run", data, output, settings, reading, options, progress, baseline)


def fit(
    data: Any,
    output: Where,
    settings: Settings,
    reading: Reading,
    options: Options,
    *,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Fit, and write the model alone."""
    return _fit("fit", data, output, settings, reading, options, progress, baseline)


def _fit(
    command: str,
    data: Any,
    output: Where,
    settings: Settings,
    reading: Reading,
    options: Options,
    progress: Progress | None,
    baseline: int,
) -> Outcome:
    reference = Reference.of(options.align_to, output, reading.storage_options)
    scores = command == "run"

    def work(bench: Bench) -> Outcome:
        engine, destination = bench.engine(bench.open()), bench.destination
        schema = engine.source.schema
        if bench.page:
            bench.page.check(schema.ids)
        destination.check(schema, Problem(engine, settings).k, options.diagnostics)
        aligner = reference.settled(schema.features)
        forecast(Problem(engine, settings), scores, options, destination.memory)
        fitted = fitting.fit(engine, settings)
        signs, drift = aligner.align(fitted.model)
        model = fitted.model.flipped(signs) if drift else fitted.model
        model = remembering(model, resolved(reading, engine.source))
        if model.state and model.record.last_row is None:
            last_row = checksum_of_row(engine.source, engine.count() - 1)
            model = replace(model, record=replace(model.record, last_row=last_row))
        facts = summary.of_data(engine.source.schema) | summary.of_model(model) | drift
        if scores:
            ready = None if fitted.scores is None else fitted.scores * signs
            del fitted
            mapping = Project.of(model, engine.source.schema, diagnostics=options.diagnostics)
            counts = write_scores(engine, destination.group, mapping, ready, size_of(model))
            facts |= summary.of_outliers(mapping.limits, counts, engine.count())
        return Outcome(model, facts)

    terms = msgspec.structs.replace(settings, memory=DEFAULT_MEMORY), reference.terms
    job = Job(
        command,
        output,
        options,
        reading.storage_options,
        Input(data, reading),
        terms,
        reference.places,
        settings.memory,
        progress,
        baseline,
    )
    return execute(job, work)
