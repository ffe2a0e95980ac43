"""Jobs on a saved model alone."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import msgspec

from bigpca.engine.journal import digest
from bigpca.errors import DataError
from bigpca.jobs import summary
from bigpca.jobs.destination import is_parquet, parquet_module
from bigpca.jobs.inputs import Where, loaded, located, model_place
from bigpca.jobs.job import Job, Outcome, execute
from bigpca.jobs.page import Page
from bigpca.model.limits import ALPHA, Limits
from bigpca.model.model import Model
from bigpca.output.model_file import read_description, read_model
from bigpca.settings import Options
from bigpca.version import __version__


def save(
    model: Model, output: Where, overwrite: bool = False, storage_options: Mapping[str, Any] = {}
) -> Outcome:
    job = Job("save", output, Options(overwrite=overwrite), storage_options, None, None)
    return execute(job, lambda _: Outcome(model, summary.of_model(model)))


def cut(
    model: Model | Where,
    output: Where,
    n_components: int | float,
    options: Options,
    storage_options: Mapping[str, Any] = {},
) -> Outcome:
    """Write the model with only its first components."""
    whole, places = loaded(model, storage_options)
    smaller = whole.truncated(n_components)
    job = Job("cut", output, options, storage_options, None, smaller, places)
    return execute(job, lambda _: Outcome(smaller, summary.of_model(smaller)))


def info(result: Where, storage_options: Mapping[str, Any] = {}) -> Outcome:
    """The summary of the job that wrote any result, and what its model says, if it has one."""
    place = located(result, storage_options)
    if is_parquet(place) and place.exists() and not place.is_folder():
        if (description := parquet_module().describe_parquet(place)) is None:
            raise DataError(f"{place} is not a bigpca result. Give the output of a bigpca command.")
    else:
        description = read_description(place)
    model = read_model(place) if "model" in description else None
    facts = description.get("summary", {}) | {
        "output": str(place),
        "version": description["version"],
        "provenance": description.get("provenance", {}),
    }
    if model:
        facts |= summary.of_model(model) | {
            "settings": msgspec.to_builtins(model.settings),
            "shape": dict(zip(model.features.dims, model.features.shape, strict=True)),
            "limits": {"alpha": ALPHA, **asdict(Limits.of(model))},
            "updatable": model.state is not None,
        }
    return Outcome(model, facts)


def report(
    result: Where,
    output: Where,
    color_by: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] = {},
) -> Outcome:
    """Write the HTML page of a model, or of the output of `run`."""
    place, file = model_place(result, storage_options), located(output, storage_options)
    model, description = read_model(place), read_description(place)
    subject = digest([description, color_by, __version__])
    with ExitStack() as stack:
        page = Page(stack, file, color_by, overwrite, [place])
        if not (unchanged := page.shows(subject)):
            page.prepare()
            page.write(place, description.get("summary"), subject)
    facts = {"command": "report", "input": str(place), "report": str(file), "unchanged": unchanged}
    return Outcome(model, facts)
