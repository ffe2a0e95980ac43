"""Row-by-row results, in the kind of container that the rows came in."""

from typing import Any

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.lazy import lazy_map
from bigpca.estimator.inputs import Opened
from bigpca.model.model import score_dtype
from bigpca.schema import Features
from bigpca.sources.base import Source
from bigpca.statistics.maps import VALUES, RowMap


def mapped(source: Source, mapping: RowMap, width: int, memory: int | float | str) -> Any:
    """Shape (rows, width): a NumPy array if the source is in memory, and else a Dask array."""
    dtype = score_dtype(source.schema.dtype)
    if not source.in_memory:
        return lazy_map(source, mapping, width, dtype)
    values = np.empty((source.schema.n_rows or 0, width), dtype)
    Engine(source, memory).collect(mapping, {VALUES: values})
    return values


def like(given: Opened, values: Any, name: str, features: Features | None = None) -> Any:
    """As a DataArray, if the rows that were given came from xarray."""
    if given.samples is None:
        return values
    return given.samples.label(values, features or Features(()), name)
