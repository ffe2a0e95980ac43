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
    order = _order(source, k, most)
    if order == list(range(k)):
        return source
    return with_columns(source, np.array(order[:k]), Features.unnamed(k))


def _order(source: Source, k: int, most: int) -> list[int]:
    """Each component's column: by position, or by labels that count to the `k`th from 0 or 1."""
    features = source.schema.features
    places = list(range(features.size))
    if (matches := _numbered(features)) is None:
        return places
    numbers = [int(match[2]) for match in matches]
    prefix = matches[0][1] or ""
    # bigpca's own names count from 0, so a selection of them that starts at 1 lacks the first.
    starts = (0,) if prefix == "pca" and len(places) < most else (0, 1)
    wanted = [list(range(start, start + k)) for start in starts]
    if sorted(numbers)[:k] in wanted and len(set(numbers)) == len(numbers):
        return sorted(places, key=numbers.__getitem__)
    spans = ", or ".join(f"{prefix}{span[0]} to {prefix}{span[-1]}" for span in wanted)
    raise DataError(
        f"{source.name} has scores labelled {shown([match[0] for match in matches], 8)}, which "
        f"skip or repeat a component. Give {spans}, each once, with zeros for one to leave out."
    )


def _numbered(features: Features) -> list[re.Match[str]] | None:
    """Each label's prefix and number, if all are like `pca0`, `PC1` or a `component` number."""
    if len(features.axes) > 1 or (labels := features.axes[0].labels) is None:
        return None
    matches = [match for label in labels if (match := _NUMBERED.fullmatch(str(label)))]
    told = features.dims == ("component",) or all(match[1] for match in matches)
    return matches if told and len(matches) == features.size else None
