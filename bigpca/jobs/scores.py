"""Scores as an input, to be turned back into rows."""

import os
import re
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.jobs.destination import is_parquet, parquet_module
from bigpca.jobs.inputs import located
from bigpca.model.projection import ERROR, T2
from bigpca.schema import Features, shown
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.views import with_columns
from bigpca.storage.location import Location
from bigpca.storage.ownership import root_metadata

_NUMBERED = re.compile(r"((?i:pca?)[ _]?)?([0-9]+)(?:\.0)?")


def scores_reading(data: Any, reading: Reading) -> Reading:
    """How to find the scores and their ids, if bigpca wrote them."""
    if isinstance(data, str | os.PathLike | Location):
        place = located(data, reading.storage_options)
        if place.is_folder() and root_metadata(place):
            return Reading(variable="scores")
        if is_parquet(place) and place.exists() and not place.is_folder():
            ids = (parquet_module().describe_parquet(place) or {}).get("ids", ())
            return Reading(exclude=(T2, ERROR), id_columns=tuple(ids))
    return Reading(exclude=(T2, ERROR))


def as_scores(source: Source, k: int) -> Source:
    """The source with the components in the model's order."""
    features = source.schema.features
    if features.size != k:
        remedy = f"Add -k {features.size}, if they are its first." if features.size < k else ""
        raise DataError(
            f"{source.name} has {features.size:,} columns of scores, and the model has {k:,} "
            f"components. {remedy or 'Give the model that made them.'}"
        )
    if (components := _components(features)) is None or components == list(range(k)):
        return source
    if sorted(components) != list(range(k)):
        raise DataError(
            f"{source.name} has scores for the components {shown(_labels(features), 8)}, and the "
            f"model needs each of its {k:,} once. Give them all, with 0 for those to leave out."
        )
    return with_columns(source, np.argsort(components), Features.unnamed(k))


def _labels(features: Features) -> list[str]:
    labels = features.axes[0].labels
    return [] if labels is None or len(features.axes) > 1 else list(map(str, labels))


def _components(features: Features) -> list[int] | None:
    """Each column's component, from 0, if labels tell: `pca0`, `PC1`, or a `component` number."""
    matches = [match for label in _labels(features) if (match := _NUMBERED.fullmatch(label))]
    prefixes = {match[1] for match in matches}
    if len(matches) < features.size or (None in prefixes and features.dims != ("component",)):
        return None
    numbers = [int(match[2]) for match in matches]
    first = 0 if prefixes == {"pca"} or 0 in numbers else 1
    return [number - first for number in numbers]
