"""A model as arrays and attributes of a group."""

import json
from dataclasses import asdict, dataclass, fields
from typing import Any

import msgspec
import numpy as np

from bigpca.errors import DataError
from bigpca.model.limits import ALPHA, Limits
from bigpca.model.model import Model, Record
from bigpca.output.group import Group
from bigpca.schema import Array, Axis, Coordinate, Features
from bigpca.settings import Settings
from bigpca.solvers.spectrum import State
from bigpca.sources.ahead import side_by_side
from bigpca.statistics.centred import Summary
from bigpca.statistics.columns import Columns
from bigpca.statistics.scaling import Scaling
from bigpca.storage.location import Location
from bigpca.version import __version__

FORMAT_VERSION = 1

# What reading raises when a file is lost, or holds other metadata than was written.
_DAMAGE = (FileNotFoundError, ValueError, KeyError, TypeError)

# Moments are saved for up to 2,896 features, which is 64 MiB a matrix.
_MOST_MOMENT_FEATURES = 2896

_COLUMN_ARRAYS = tuple(field.name for field in fields(Columns) if field.type is Array)
_SCALING_ARRAYS = ("mean", "factor", "variance", "noise", "live")


@dataclass(frozen=True)
class _AxisEntry:
    name: str
    size: int
    key: str
    labels: str | None
    """The dtype of the labels in the array `key`, if there are any."""
    attrs: dict[str, Any]


@dataclass(frozen=True)
class _CoordinateEntry:
    name: str
    dims: tuple[str, ...]
    key: str
    labels: str
    attrs: dict[str, Any]


@dataclass(frozen=True)
class _MomentsEntry:
    root: bool
    gaps: bool
    totals: dict[str, int | float]

    @property
    def matrices(self) -> list[str]:
        names = ("matrix", "cross", "overlap") if self.gaps else ("matrix",)
        return [f"moments_{name}" for name in names]


@dataclass(frozen=True)
class _Entry:
    """The `model` part of the `bigpca` attribute."""

    settings: Settings
    record: Record
    axes: tuple[_AxisEntry, ...]
    coordinates: tuple[_CoordinateEntry, ...]
    total_variance: float
    rest_squares: float
    feature_weights: bool
    moments: _MomentsEntry | None
    limits: dict[str, float]
    units: str | None = None


def describe(kind: str, **more: Any) -> dict[str, Any]:
    """The start of any result's `bigpca` attribute."""
    return {"format_version": FORMAT_VERSION, "version": __version__, "kind": kind, **more}


def write_model(group: Group, model: Model) -> dict[str, Any]:
    """Write the arrays, and return what belongs in the attribute under `model`."""
    scaling, features = model.scaling, model.features
    dims = group.add_axes(features)

    def add_maps(name: str, values: Array, *leading: str) -> None:
        maps = np.where(scaling.seen, values, np.nan).reshape(*values.shape[:-1], *features.shape)
        group.add(name, maps, (*leading, *dims))

    add_maps("components", model.components, "component")
    add_maps("mean", scaling.centre)
    add_maps("scale", scaling.scale)
    add_maps("deviation", scaling.deviation)
    if model.feature_weights is not None:
        group.add("feature_weights", model.feature_weights.reshape(features.shape), dims)
    group.add("explained_variance", model.variance, ("component",))
    group.add("explained_variance_ratio", model.ratio, ("component",))
    group.add("error", model.error, ("component",))
    group.add("spectrum", model.spectrum, ("eigenvalue",))
    _add_rows(group, "column_scaling", scaling, _SCALING_ARRAYS)
    axes = tuple(
        _AxisEntry(
            a.name, a.size, key, None if a.labels is None else a.labels.dtype.str, dict(a.attrs)
        )
        for key, a in zip(dims, features.axes, strict=True)
    )
    coordinates = tuple(
        _CoordinateEntry(
            c.name, c.dims, group.key(c.name, "axis"), c.labels.dtype.str, dict(c.attrs)
        )
        for c in features.coordinates
    )
    entry = _Entry(
        model.settings,
        model.record,
        axes,
        coordinates,
        model.total_variance,
        model.rest_squares,
        model.feature_weights is not None,
        _write_state(group, model.state) if features.size <= _MOST_MOMENT_FEATURES else None,
        {"alpha": ALPHA, **asdict(Limits.of(model))},
        features.units,
    )
    described: dict[str, Any] = json.loads(msgspec.json.encode(entry))
    return described


def _add_rows(group: Group, name: str, holder: Any, names: tuple[str, ...]) -> None:
    rows = np.array([getattr(holder, part) for part in names], np.float64)
    group.add(name, rows, (f"{name}_row", "column"), attrs={"rows": names})


def _write_state(group: Group, state: State | None) -> _MomentsEntry | None:
    if state is None:
        return None
    summary = state.summary
    _add_rows(group, "moments_columns", summary.columns, _COLUMN_ARRAYS)
    for name in ("matrix", "cross", "overlap"):
        if (matrix := getattr(summary, name)) is not None:
            group.add(f"moments_{name}", matrix, ("moments_row", "column"))
    totals = {k: v for k, v in vars(summary.columns).items() if k not in _COLUMN_ARRAYS}
    return _MomentsEntry(state.root, summary.cross is not None, totals)


def read_description(location: Location) -> dict[str, Any]:
    """A result's `bigpca` attribute."""
    try:
        if location.is_local and not location.is_folder():
            raise FileNotFoundError
        description = json.loads((location / "zarr.json").read())["attributes"]["bigpca"]
        version = int(description["format_version"])
    except _DAMAGE:
        problem = "is not a bigpca result" if location.exists() else "does not exist"
        raise DataError(f"{location} {problem}. Give the output of bigpca fit or run.") from None
    if version > FORMAT_VERSION:
        raise DataError(
            f"{location} has format version {version}, and this bigpca ({__version__}) reads up "
            f"to {FORMAT_VERSION}. Upgrade bigpca."
        )
    return dict(description)


def read_model(location: Location) -> Model:
    """Load all of a model, which then has no tie to the place."""
    if "model" not in (description := read_description(location)):
        raise DataError(f"{location} holds no model. Give the output of bigpca fit or run.")
    try:
        return _model(location, msgspec.convert(description["model"], _Entry))
    except DataError:
        raise
    except _DAMAGE as error:
        raise _damaged(location, error) from None


def _model(location: Location, entry: _Entry) -> Model:
    names = _array_names(entry)
    read = side_by_side(lambda name: _read(location, name), names, [location])
    arrays = dict(zip(names, read, strict=True))

    def labels(axis: _AxisEntry) -> Array | None:
        return None if axis.labels is None else arrays[axis.key].astype(axis.labels)

    features = Features(
        tuple(Axis(a.name, a.size, labels(a), a.attrs) for a in entry.axes),
        tuple(
            Coordinate(c.name, c.dims, arrays[c.key].astype(c.labels), c.attrs)
            for c in entry.coordinates
        ),
        entry.units,
    )
    d = features.size
    centre, scale, deviation = (arrays[name].reshape(d) for name in ("mean", "scale", "deviation"))
    seen = ~np.isnan(centre)
    scaling = Scaling(
        seen=seen,
        centre=np.where(seen, centre, 0),
        scale=np.where(seen, scale, 1),
        deviation=np.where(seen, deviation, 0),
        **_named_rows(arrays["column_scaling"], _SCALING_ARRAYS, "live"),
    )
    return Model(
        entry.settings,
        features,
        scaling,
        arrays["feature_weights"].reshape(d) if entry.feature_weights else None,
        np.where(seen, arrays["components"].reshape(len(arrays["error"]), d), 0),
        arrays["spectrum"],
        entry.rest_squares,
        arrays["error"],
        entry.record,
        None if entry.moments is None else _state(arrays, entry.moments),
    )


def _array_names(entry: _Entry) -> list[str]:
    """The arrays that a model is made from, so that a store can be asked for all at once."""
    names = ["components", "mean", "scale", "deviation", "error", "spectrum", "column_scaling"]
    names += [axis.key for axis in entry.axes if axis.labels is not None]
    names += [coordinate.key for coordinate in entry.coordinates]
    names += ["feature_weights"] if entry.feature_weights else []
    return names + (["moments_columns", *entry.moments.matrices] if entry.moments else [])


def _state(arrays: dict[str, Array], entry: _MomentsEntry) -> State:
    columns = _named_rows(arrays["moments_columns"], _COLUMN_ARRAYS, "seen")
    matrices = (arrays[name] for name in entry.matrices)
    return State(Summary(Columns(**entry.totals, **columns), *matrices), entry.root)  # type: ignore[arg-type]


def _named_rows(rows: Array, names: tuple[str, ...], flags: str) -> dict[str, Array]:
    arrays = dict(zip(names, rows, strict=True))
    return arrays | {flags: arrays[flags].astype(bool)}


def _read(model: Location, name: str) -> Array:
    try:
        reader = array_reader(model / name)
    except DataError:
        raise
    except _DAMAGE:
        raise _damaged(model, f"its array {name!r} has no valid zarr.json") from None
    values: Array = reader.read(tuple(slice(0, size) for size in reader.shape))
    return values


def _damaged(model: Location, problem: object) -> DataError:
    return DataError(f"{model} is a damaged model ({problem}). Restore it, or fit again.")


def array_reader(location: Location) -> Any:
    """A `ChunkReader` of one of a result's arrays."""
    import zarr
    from zarr.storage import StorePath

    from bigpca.sources.chunked.zarr_chunks import ChunkReader

    # Not `zarr.open_array`, which goes through Zarr's event loop and a pool of threads.
    metadata = json.loads((location / "zarr.json").read())
    array = zarr.Array.from_dict(StorePath(location.store()), metadata)
    return ChunkReader.open(array, location, str(location), "error")
