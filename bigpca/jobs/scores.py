"""Scores as an input, to be turned back into rows."""

import os
import re
from itertools import pairwise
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


def as_scores(source: Source, k: int, whole: int | None = None) -> Source:
    """The scores of `k` components, in the model's order.

    If the model was cut from one with `whole` components, the source may hold up to that many.
    """
    size, most = source.schema.features.size, whole or k
    if not k <= size <= most:
        remedy = f"Add -k {size}, if they are its first." if size < k else ""
        raise DataError(
            f"{source.name} has {size:,} columns of scores, and the model has {most:,} "
            f"components. {remedy or 'Give the model that made them.'}"
        )
    order = _order(source)
    if order == list(range(k)):
        return source
    return with_columns(source, np.array(order[:k]), Features.unnamed(k))


def _order(source: Source) -> list[int]:
    """Each component's column: by label if they count from 0 or 1, and else by position."""
    features = source.schema.features
    places = list(range(features.size))
    if (matches := _numbered(features)) is None:
        return places
    numbers = [int(match[2]) for match in matches]
    if all(a < b for a, b in pairwise(numbers)):
        return places
    if sorted(numbers) in (places, [place + 1 for place in places]):
        return sorted(places, key=numbers.__getitem__)
    prefix, size = matches[0][1] or "", features.size
    raise DataError(
        f"{source.name} has scores labelled {shown([match[0] for match in matches], 8)}, so their "
        f"order is unclear. Label them {prefix}0 to {prefix}{size - 1}, or {prefix}1 to "
        f"{prefix}{size}, each once."
    )


def _numbered(features: Features) -> list[re.Match[str]] | None:
    """Each label's prefix and number, if all are like `pca0`, `PC1` or a `component` number."""
    if len(features.axes) > 1 or (labels := features.axes[0].labels) is None:
        return None
    matches = [match for label in labels if (match := _NUMBERED.fullmatch(str(label)))]
    told = features.dims == ("component",) or all(match[1] for match in matches)
    return matches if told and len(matches) == features.size else None
