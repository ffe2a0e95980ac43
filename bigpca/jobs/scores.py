"""Scores as an input, to be turned back into rows."""

import os
from typing import Any

from bigpca.errors import DataError
from bigpca.jobs.destination import is_parquet, parquet_module
from bigpca.jobs.inputs import located
from bigpca.model.projection import ERROR, T2
from bigpca.schema import Features
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.views import aligned
from bigpca.storage.location import Location
from bigpca.storage.ownership import root_metadata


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
    features, names = source.schema.features, [f"pca{i}" for i in range(k)]
    if features.size != k:
        remedy = f"Add -k {features.size}, if they are its first." if features.size < k else ""
        raise DataError(
            f"{source.name} has {features.size:,} columns of scores, and the model has {k:,} "
            f"components. {remedy or 'Give the model that made them.'}"
        )
    if features.names is not None and set(features.names) == set(names):
        return aligned(source, Features.named(names))
    return source
