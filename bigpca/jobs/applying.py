"""Jobs that turn each row into another: scores, reconstructions and copies."""

from dataclasses import replace
from typing import Any

from bigpca.engine.progress import Progress
from bigpca.jobs import summary
from bigpca.jobs.budget import projection_route, size_of, within_budget
from bigpca.jobs.inputs import Input, Where, loaded
from bigpca.jobs.job import Bench, Job, Outcome, execute
from bigpca.jobs.readings import usual_reading, without_weights
from bigpca.jobs.scores import as_scores, scores_reading
from bigpca.model.model import Model
from bigpca.model.projection import Project
from bigpca.output.rows import write_copy, write_reconstruction, write_scores
from bigpca.settings import DEFAULT_MEMORY, Memory, Missing, Options, Reading
from bigpca.sources.views import aligned


def transform(
    model: Model | Where,
    data: Any,
    output: Where,
    reading: Reading,
    options: Options,
    memory: Memory = DEFAULT_MEMORY,
    *,
    missing: Missing | None = None,
    n_components: int | float | None = None,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Write the scores of `data`. Gaps are treated as in the fit, unless `missing` is given."""
    whole, places = loaded(model, reading.storage_options)
    whole = whole if n_components is None else whole.truncated(n_components)
    used, missing = replace(whole, state=None), missing or whole.settings.missing

    def work(bench: Bench) -> Outcome:
        engine, destination = bench.engine(aligned(bench.open(), used.features)), bench.destination
        destination.check(engine.source.schema, used.k, options.diagnostics)
        held = size_of(whole)
        within_budget(
            engine,
            lambda engine: (
                projection_route(engine, used.k, missing, options.diagnostics, held),
                engine.afford(held + destination.memory),
            ),
        )
        mapping = Project.of(used, engine.source.schema, missing, options.diagnostics)
        counts = write_scores(engine, destination.group, mapping, held=held)
        facts = summary.of_data(engine.source.schema) | {"n_components": used.k}
        facts |= {name: counts.get(name, 0) for name in ("dropped", "filled")}
        return Outcome(None, facts | summary.of_outliers(mapping.limits, counts, engine.count()))

    source = Input(data, reading, without_weights(usual_reading(used.reading, used.features)))
    terms, storage = (used, missing), reading.storage_options
    job = Job(
        "transform", output, options, storage, source, terms, places, memory, progress, baseline
    )
    return Outcome(whole, execute(job, work).summary)


def inverse(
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
    """Write the rows that the scores in `data` stand for."""
    whole, places = loaded(model, reading.storage_options)
    fitted = whole.k
    whole = whole if n_components is None else whole.truncated(n_components)
    used = replace(whole, state=None)

    def work(bench: Bench) -> Outcome:
        engine = bench.engine(as_scores(bench.open(), used.k, fitted))
        write_reconstruction(engine, bench.destination.group, used)
        facts = {"features": used.features.size, "n_components": used.k}
        return Outcome(None, summary.of_data(engine.source.schema) | facts)

    source, storage = Input(data, reading, scores_reading(data, reading)), reading.storage_options
    job = Job("inverse", output, options, storage, source, used, places, memory, progress, baseline)
    return Outcome(whole, execute(job, work).summary)


def convert(
    data: Any,
    output: Where,
    reading: Reading,
    options: Options,
    memory: Memory = DEFAULT_MEMORY,
    *,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Write any input as well-chunked Zarr."""

    def work(bench: Bench) -> Outcome:
        engine = bench.engine(bench.open())
        write_copy(engine, bench.destination.group)
        return Outcome(None, summary.of_data(engine.source.schema))

    source, storage = Input(data, reading), reading.storage_options
    job = Job("convert", output, options, storage, source, (), (), memory, progress, baseline)
    return execute(job, work)
