"""Arrays with one entry per input row: scores, reconstructions and copies, each with its ids."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.engine.write import chunk_rows
from bigpca.model.model import Model, score_dtype
from bigpca.model.projection import ERROR, T2, Project, Reconstruct
from bigpca.output.group import Group
from bigpca.schema import Array, Schema
from bigpca.statistics.maps import ID, VALUES, WEIGHTS, Copy
from bigpca.storage.target import Target

# An allowance for each id of a row, when sizing chunks.
_ID_BYTES = 64

# A copy's chunks are at least this tall, and narrow enough to stay near this size, so that it can
# be read by rows or by columns.
_COPY_ROWS = 64
_COPY_CHUNK_BYTES = 4 * 2**20


def write_scores(
    engine: Engine, group: Group, mapping: Project, ready: Array | None = None, held: int = 0
) -> Mapping[str, int]:
    """Write `scores`, and return the pass's counts. `ready` scores save the pass where they can."""
    schema, k = engine.source.schema, len(mapping.variance)
    if ready is not None and not mapping.limits and (labels := engine.source.labels()):
        sample, keys = group.key(schema.sample_dim, "id"), _id_keys(group, schema)
        options = {"gaps": True, "attrs": _coordinates(keys.values(), sample)}
        group.add("scores", ready.astype(mapping.dtype), (sample, "component"), **options)
        for name, key in keys.items():
            attrs = schema.ids[name].attrs
            group.add(key, labels.ids[name], (sample,), attrs=attrs, compressed=True)
        return {}
    extras = {T2: T2, ERROR: ERROR} if mapping.limits else {}
    targets = _targets(engine, group, "scores", (k,), ("component",), mapping.dtype)
    targets |= _beside(group, targets[VALUES], extras, mapping.dtype)
    return engine.write(mapping, targets, "Projecting", held)


def write_reconstruction(engine: Engine, group: Group, model: Model) -> None:
    """Write `reconstruction`, in the shape of the model's features, from the engine's scores."""
    schema, dims = engine.source.schema, group.add_axes(model.features)
    dtype = score_dtype(schema.dtype)
    targets = _targets(engine, group, "reconstruction", model.features.shape, dims, dtype)
    engine.write(Reconstruct.of(model, schema), targets, "Reconstructing")


def write_copy(engine: Engine, group: Group) -> None:
    """Write the source as `data`, with its weights as coordinates."""
    schema = engine.source.schema
    shape, dims, size = (
        schema.features.shape,
        group.add_axes(schema.features),
        schema.dtype.itemsize,
    )
    coordinates = ["sample_weight"] * schema.weighted
    if schema.feature_weights is not None:
        group.add("feature_weights", schema.feature_weights.reshape(shape), dims)
        coordinates.append("feature_weights")
    options: dict[str, Any] = {"compressed": True, "gaps": False}
    if schema.features.units is not None:
        options["attrs"] = {"units": schema.features.units}
    if (row := schema.features.size * size) * _COPY_ROWS > _COPY_CHUNK_BYTES:
        rows = max(1, min(_COPY_ROWS, 8 * _COPY_CHUNK_BYTES // row, engine.count()))
        options["chunks"] = (rows, max(1, _COPY_CHUNK_BYTES * shape[0] // (rows * row)), *shape[1:])
    targets = _targets(engine, group, "data", shape, dims, schema.dtype, coordinates, **options)
    if schema.weighted:
        targets |= _beside(group, targets[VALUES], {WEIGHTS: "sample_weight"}, np.dtype(np.float64))
    engine.write(Copy(), targets, "Converting")


def _targets(
    engine: Engine,
    group: Group,
    name: str,
    shape: tuple[int, ...],
    dims: tuple[str, ...],
    dtype: np.dtype[Any],
    coordinates: list[str] | None = None,
    **options: Any,
) -> dict[str, Target]:
    """The main array, and one for each id."""
    n, schema = engine.count(), engine.source.schema
    row_bytes = int(np.prod(shape)) * dtype.itemsize + _ID_BYTES * len(schema.ids)
    rows = options.get("chunks", [chunk_rows(n, row_bytes, engine.source.layout)])[0]
    sample, keys = group.key(schema.sample_dim, "id"), _id_keys(group, schema)
    attrs = _coordinates([*keys.values(), *(coordinates or ())], sample)
    options = {"gaps": True} | options | {"attrs": attrs | options.get("attrs", {})}
    targets = {VALUES: group.target(name, (n, *shape), rows, dtype, (sample, *dims), **options)}
    for original, key in keys.items():
        spec = schema.ids[original]
        options = {"attrs": spec.attrs, "compressed": True}
        targets[ID + original] = group.target(key, (n,), rows, spec.dtype, (sample,), **options)
    return targets


def _coordinates(keys: Iterable[str], sample: str) -> dict[str, str]:
    """The attribute that ties these arrays to another as its coordinates."""
    listed = " ".join(key for key in keys if key != sample)
    return {"coordinates": listed} if listed else {}


def _id_keys(group: Group, schema: Schema) -> dict[str, str]:
    return {name: group.key(name, "id") for name in schema.ids}


def _beside(
    group: Group, main: Target, names: Mapping[str, str], dtype: np.dtype[Any]
) -> dict[str, Target]:
    """Arrays of one number per row of `main`."""
    return {
        key: group.target(name, main.shape[:1], main.chunks[0], dtype, main.dims[:1], gaps=True)
        for key, name in names.items()
    }
