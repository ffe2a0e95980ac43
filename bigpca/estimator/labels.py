"""Results as xarray objects, with the coordinates of the rows and of the features."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.errors import DataError, require
from bigpca.model.model import Model
from bigpca.schema import Array, Features, Schema, shown
from bigpca.sources.base import Source
from bigpca.sources.tables.columns import SPELLED_OUT, labelled_by

_WEIGHT_CHUNK = "8MiB"


@dataclass(frozen=True, eq=False)
class Samples:
    """The dimensions that the rows run over, in order, and the coordinates along them."""

    sizes: Mapping[str, int]
    coords: Any = None

    def label(self, values: Any, features: Features, name: str | None) -> Any:
        """`values` of shape (rows, features) as a DataArray."""
        xarray = require("xarray", "grids")
        if clash := set(self.sizes) & set(features.dims):
            raise DataError(f"The rows and the result both have a dimension {clash.pop()!r}.")
        if (shape := (*self.sizes.values(), *features.shape)) != values.shape:
            values = values.reshape(shape)
        dims = (*self.sizes, *features.dims)
        axes = {a.name: (a.name, a.labels, a.attrs) for a in features.axes if a.labels is not None}
        others = {c.name: (c.dims, c.labels, c.attrs) for c in features.coordinates}
        labelled = xarray.DataArray(values, dims=dims, name=name)
        return labelled.assign_coords(self.coords).assign_coords(axes | others)


def is_a(data: Any, library: str, kind: str) -> bool:
    """`isinstance`, without importing an optional library."""
    return isinstance(data, getattr(sys.modules.get(library), kind, ()))


def string_names(features: Features) -> Array | None:
    """The names, if they were given as strings. scikit-learn knows no others."""
    return None if features.axes[0].attrs == SPELLED_OUT else features.names


def refuse_other_order(weights: Any, index: Any) -> None:
    """pandas would match such a Series to the rows by label, and scikit-learn by position."""
    if index is None or not is_a(weights, "pandas", "Series") or weights.index.equals(index):
        return
    if len(weights) == len(index) and index.is_unique and set(weights.index) == set(index):
        raise DataError(
            "sample_weight has the index of X in another order. Pass sample_weight.loc[X.index] "
            "to match the rows by label, or sample_weight.to_numpy() to match them by position."
        )


def samples_of(data: Any, source: Source, dims: tuple[str, ...] | None) -> Samples | None:
    """Of `data`, which was opened as `source` with these sample dimensions, if it is xarray's."""
    if not (is_a(data, "xarray", "DataArray") or is_a(data, "xarray", "Dataset")):
        return None
    dims = dims or (source.schema.sample_dim,)
    others = [name for name, values in data.coords.items() if not set(values.dims) <= set(dims)]
    coords = data.coords.to_dataset().drop_vars(others).coords
    return Samples({dim: data.sizes[dim] for dim in dims}, coords)


def on_rows(weights: Any, samples: Samples | None) -> Any:
    """A DataArray spread over the rows of another, by its labels. Dask values stay lazy."""
    if samples is None or not is_a(weights, "xarray", "DataArray"):
        return weights
    if not set(weights.dims) <= set(samples.sizes):
        raise DataError(
            f"sample_weight runs along {shown(weights.dims)}, and the rows along "
            f"{shown(samples.sizes)}. Give weights along those."
        )
    zeros = np.broadcast_to(0.0, tuple(samples.sizes.values()))
    placed = _placed(weights, samples.label(zeros, Features(()), None), "sample_weight")
    if placed.chunks and placed.ndim > 1:
        # Dask spreads them over a dimension in one chunk, which flattening would fill.
        placed = placed.chunk(dict.fromkeys(placed.dims, -1) | {placed.dims[0]: _WEIGHT_CHUNK})
    return placed.data.ravel()


def _placed(weights: Any, like: Any, name: str) -> Any:
    """With NaN where a label has no weight."""
    try:
        return weights.reindex_like(like).broadcast_like(like).transpose(*like.dims, ...)
    except ValueError as error:
        raise DataError(f"{name} does not match the data: {error}") from None


def on_grid(weights: Any, schema: Schema) -> Any:
    """A DataArray, or a Series, spread over the features by its labels."""
    if is_a(weights, "pandas", "Series"):
        try:
            order = labelled_by(weights.index).positions_of(schema.features)
        except DataError as reason:
            raise DataError(
                f"feature_weights does not match the features: {reason}. Label the weights like "
                "them, or pass feature_weights.to_numpy() to match by position."
            ) from None
        return weights if order is None else weights.iloc[order]
    if not is_a(weights, "xarray", "DataArray"):
        return weights
    grid = Samples({}).label(np.zeros(schema.features.size), schema.features, None)
    placed = _placed(weights, grid, "feature_weights")
    features = schema.features
    shared = [c for c in features.coordinates if c.name in weights.coords]
    theirs = tuple(replace(c, labels=placed[c.name].transpose(*c.dims).values) for c in shared)
    order = Features(features.axes, theirs).positions_of(features)
    return placed.values if order is None else placed.values.ravel()[order]


def as_maps(model: Model, values: Any, dim: str, name: str | None = None) -> Any:
    """Shape (d,), or (m, d) along `dim`, as maps that are NaN where the model is masked."""
    d = model.features.size
    if values.ndim not in (1, 2) or values.shape[-1] != d:
        raise DataError(f"The values have shape {values.shape}. Give ({d},) or (rows, {d}).")
    samples = Samples(dict(zip([dim], values.shape[:-1], strict=False)))
    return samples.label(np.where(model.scaling.seen, values, np.nan), model.features, name)


def dataset(model: Model) -> Any:
    scaling = model.scaling
    maps = {
        "components": model.components,
        "loadings": model.loadings,
        "mean": scaling.centre,
        "scale": scaling.scale,
    }
    variables = {name: as_maps(model, values, "component") for name, values in maps.items()}
    variables["explained_variance"] = ("component", model.variance)
    variables["explained_variance_ratio"] = ("component", model.ratio)
    return require("xarray", "grids").Dataset(variables).copy(deep=True)
