"""Later inputs are read as the fitted one was, with the options that the model remembers."""

from dataclasses import replace
from typing import Any

import msgspec

from bigpca.errors import OptionError
from bigpca.model.model import Model
from bigpca.schema import Features
from bigpca.settings import Reading
from bigpca.sources import open_source
from bigpca.sources.base import Source

_COLUMN_OPTIONS = ("columns", "exclude", "id_columns")

# These say what the parts of an input are. The other options are about one file's encoding.
_REMEMBERED = (*_COLUMN_OPTIONS, "sample_weight", "variable", "sample_dims", "layer")


def remembering(model: Model, reading: Reading) -> Model:
    kept = {option: getattr(reading, option) for option in _REMEMBERED}
    if model.features.names is not None:
        del kept["columns"]
    return replace(model, record=replace(model.record, reading=Reading(**kept)))


def resolved(reading: Reading, source: Source) -> Reading:
    """The options that `source` was opened with, and what their defaults came to."""
    return msgspec.structs.replace(reading, **source.schema.chosen)


def usual_reading(remembered: Reading, features: Features) -> Reading:
    """For later inputs. Named features are a table's columns, whatever else it holds."""
    if features.names is None:
        return remembered
    return msgspec.structs.replace(remembered, columns=tuple(features.names))


def without_weights(reading: Reading) -> Reading:
    """Weights do not change a row's scores, so their column need not be there, or be valid."""
    if reading.sample_weight is None:
        return reading
    exclude = (*reading.exclude, reading.sample_weight)
    return msgspec.structs.replace(reading, sample_weight=None, exclude=exclude)


def open_as_usual(data: Any, given: Reading, usual: Reading) -> tuple[Source, Reading]:
    """Open with the options given, and with each usual one that the data does not refuse."""
    blank, added = Reading(), dict[str, Any]()
    named = {name for option in _COLUMN_OPTIONS for name in getattr(given, option) or ()}
    for option in _REMEMBERED:
        value = getattr(usual, option)
        if value and getattr(given, option) == getattr(blank, option):
            listed = option in _COLUMN_OPTIONS
            added[option] = tuple(n for n in value if n not in named) if listed else value
    lacking = None
    while True:
        reading = msgspec.structs.replace(given, **{k: v for k, v in added.items() if v})
        try:
            source = open_source(data, reading)
        except OptionError as refusal:
            lacking = (
                refusal if refusal.option == "columns" and refusal.column is not None else lacking
            )
            if (fewer := _without_refused(added, refusal)) == added:
                raise
            added = fewer
            continue
        # Named columns can still be matched to the model's, and refused. A list cannot.
        if lacking and "columns" in source.schema.chosen:
            raise lacking
        return source, resolved(reading, source)


def _without_refused(options: dict[str, Any], refusal: OptionError) -> dict[str, Any]:
    """Give up an option that the format lacks, or a column or dimension that the data lacks.

    A missing layer, variable or weight stays an error, since another would give wrong scores.
    """
    option, column = refusal.option, refusal.column
    if column is None or option == "columns":
        return {name: value for name, value in options.items() if name != option}
    if option == "sample_weight" or option not in options:
        return options
    return options | {option: tuple(name for name in options[option] if name != column)}
