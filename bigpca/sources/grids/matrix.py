"""A variable as a matrix: its sample dimensions, labels and weights, for every labelled format."""

from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.errors import DataError, OptionError, UsageError
from bigpca.schema import (
    Array,
    Axis,
    Coordinate,
    Features,
    Id,
    check_feature_weights,
    spread,
    unused_name,
)
from bigpca.settings import Reading
from bigpca.sources.ahead import side_by_side
from bigpca.sources.chunked.reader import Reader, Shape
from bigpca.sources.chunked.slabs import PerRow, SlabSource
from bigpca.sources.grids import conventions
from bigpca.sources.grids.variables import Catalog, Variable
from bigpca.sources.memory import plain_schema

_LATITUDES = ("lat", "latitude", "nav_lat")
_NORTH = ("degrees_north", "degree_north", "degrees_N", "degree_N", "degreesN", "degreeN")

# The names of dimensions, in lower case. The letters also name the rows of plain matrices.
_SPACE = (*_LATITUDES, "lon", "longitude", "rlat", "rlon", "south_north", "west_east")
_LEVELS = ("lev", "level", "plev", "pressure_level", "depth", "height", "altitude", "bottom_top")
_LETTERS = ("x", "y", "z")
_TIMES = ("time", "t", "valid_time", "time_counter", "date", "day", "month", "year")


def open_grid(catalog: Catalog, path: str, variable: Variable, reading: Reading) -> SlabSource:
    """The source of the variable at `path`, with what the catalog holds about it."""
    schema = plain_schema(variable.shape, variable.dtype, variable.name)
    grid = _Grid(catalog, path, variable)
    samples = grid.sample_dims(reading.sample_dims)
    others = tuple(dim for dim in grid.sizes if dim not in samples)
    values, ids = conventions.measurements(variable), grid.ids(samples)
    features = grid.features(others)
    if not grid.is_named and len(others) == 1:
        features = Features.unnamed(features.size)
    if isinstance(units := variable.attrs.get("units"), str):
        features = replace(features, units=units)
    if not features.size:
        raise DataError(f"{variable.name} has no features: its sizes are {grid.sizes}.")
    weights, sample_dim = None, unused_name("sample", {*grid.sizes, *grid.coordinates})
    if reading.sample_weight is not None:
        weights = PerRow(*grid.numbers("sample_weight", reading.sample_weight, samples))
    chosen: dict[str, object] = {"sample_dims": samples} if grid.is_named else {}
    if "bigpca" not in catalog.attrs and catalog.get(path):
        chosen["variable"] = path
    schema = replace(
        schema,
        n_rows=int(np.prod([grid.sizes[dim] for dim in samples])),
        features=features,
        dtype=values.dtype,
        sample_dim=samples[0] if grid.is_named and len(samples) == 1 else sample_dim,
        ids={name: Id(column.reader.dtype, attrs) for name, (column, attrs) in ids.items()},
        weighted=weights is not None,
        feature_weights=grid.feature_weights(reading.feature_weights, others, features),
        maskable=schema.maskable or grid.is_named,
        chosen=chosen,
    )
    return SlabSource(
        variable.name,
        schema,
        values,
        _positions(samples, tuple(grid.sizes)),
        _positions(others, tuple(grid.sizes)),
        weights,
        {name: column for name, (column, _) in ids.items()},
        tuple(dict.fromkeys(file for used in grid.used for file in used.files)),
        in_memory=not variable.files,
    )


def _positions(dims: tuple[str, ...], among: tuple[str, ...]) -> Shape:
    return tuple(among.index(dim) for dim in dims)


class _Positions(Reader):
    """0, 1, 2, ...: the labels of a dimension that has none."""

    dtype = np.dtype(np.int64)

    def __init__(self, size: int) -> None:
        self.shape = (size,)

    def read(self, region: tuple[slice, ...]) -> Array:
        return np.arange(region[0].start, region[0].stop)


class _Grid:
    """One variable's dimensions, and the variables that describe them."""

    def __init__(self, catalog: Catalog, path: str, variable: Variable) -> None:
        self._catalog, self._path, self._name = catalog, path, variable.name
        self.is_named = len(set(variable.dims or ())) == len(variable.shape)
        unnamed = [f"dim_{i}" for i in range(len(variable.shape))]
        dims = variable.dims if variable.dims and self.is_named else unnamed
        self.sizes = dict(zip(dims, variable.shape, strict=True))
        self.used = [variable]
        names = dict.fromkeys([*dims, *catalog.coordinates(variable)] if self.is_named else ())
        found = side_by_side(partial(catalog.near, path), names, variable.files)
        self.coordinates = {name: each for name, each in zip(names, found, strict=True) if each}

    def sample_dims(self, asked: tuple[str, ...] | None) -> tuple[str, ...]:
        dims = tuple(self.sizes)
        if asked is None:
            times = [dim for dim in dims[1:] if self._is_time(dim)]
            # What bigpca writes has its samples first.
            if times and self._is_space(dims[0]) and "bigpca" not in self._catalog.attrs:
                raise UsageError(
                    f"{self._name} has the dimensions {', '.join(dims)}, and the first is not "
                    f"time. Say which holds the samples: --sample-dims {times[0]}, or "
                    f"--sample-dims {dims[0]}."
                )
            return dims[:1]
        if not (asked and set(asked) < set(dims) and len(set(asked)) == len(asked)):
            raise OptionError(
                f"sample_dims is {', '.join(asked) or 'empty'}, and {self._name} has the "
                f"dimensions {', '.join(dims)}. Name some of them, once each, and leave at least "
                "one for the features.",
                "sample_dims",
            )
        return asked

    def _told(self, dim: str, key: str) -> str:
        """An attribute of the dimension's coordinate."""
        return str(self.coordinates[dim].attrs.get(key, "")) if dim in self.coordinates else ""

    def _is_space(self, dim: str) -> bool:
        names = (*_SPACE, *_LEVELS, *(_LETTERS if len(self.sizes) > 2 else ()))
        return (
            dim.lower() in names
            or self._told(dim, "axis").lower() in _LETTERS
            or self._told(dim, "units") in (*_NORTH, "degrees_east")
            or self._told(dim, "positive") in ("up", "down")
        )

    def _is_time(self, dim: str) -> bool:
        is_dated = dim in self.coordinates and self.coordinates[dim].dtype.kind == "M"
        return is_dated or dim.lower() in _TIMES or " since " in self._told(dim, "units")

    def _use(self, variable: Variable, dims: tuple[str, ...]) -> None:
        expected = tuple(self.sizes[dim] for dim in dims)
        if variable.shape[: len(dims)] != expected:
            raise DataError(
                f"{variable.name} has shape {variable.shape}, and {self._name} has {expected} "
                f"along {', '.join(dims)}. If one is still being written, try again afterwards."
            )
        self.used.append(variable)

    def features(self, dims: tuple[str, ...]) -> Features:
        spans = {name: conventions.label_dims(found) for name, found in self.coordinates.items()}
        names = [name for name, span in spans.items() if span and set(span) <= set(dims)]
        for name in names:
            self._use(self.coordinates[name], spans[name])
        found = {c.name: c for c in side_by_side(self._coordinate, names, self.used[0].files)}
        own = {dim: found.pop(dim) for dim in dims if spans.get(dim) == (dim,)}
        axes = (
            Axis(dim, self.sizes[dim], own[dim].labels, own[dim].attrs)
            if dim in own
            else Axis(dim, self.sizes[dim])
            for dim in dims
        )
        return Features(tuple(axes), tuple(c for c in found.values() if c.name not in dims))

    def _coordinate(self, name: str) -> Coordinate:
        found = self.coordinates[name]
        reader, attrs = conventions.labels(found)
        return Coordinate(name, conventions.label_dims(found), reader.read_all().copy(), attrs)

    def ids(self, samples: tuple[str, ...]) -> dict[str, tuple[PerRow, dict[str, object]]]:
        ids: dict[str, tuple[PerRow, dict[str, object]]] = {}
        if len(samples) > 1:
            for axis, dim in enumerate(samples):
                ids[dim] = PerRow(_Positions(self.sizes[dim]), (axis,)), {}
        for name, found in self.coordinates.items():
            dims = conventions.label_dims(found)
            if dims and set(dims) <= set(samples):
                self._use(found, dims)
                reader, attrs = conventions.labels(found)
                ids[name] = PerRow(reader, _positions(dims, samples)), attrs
        return ids

    def numbers(self, option: str, name: str, over: tuple[str, ...]) -> tuple[Reader, Shape]:
        """The variable that an option names, and which of the dimensions `over` it spans."""
        found = self._catalog.near(self._path, name)
        if found is None:
            raise UsageError(f"{option} is {name!r}, and there is none beside {self._name}.")
        # Without names, dimensions are matched from the last, as NumPy broadcasts.
        dims = found.dims if found.dims and self.is_named else over[-len(found.shape) :]
        fits = len(set(dims)) == len(found.shape) and set(dims) <= set(over)
        if not fits or found.dtype.kind not in "fiub":
            raise UsageError(
                f"{option} must be numbers along {', '.join(over)}, and {found.name} holds "
                f"{found.dtype} along {', '.join(map(str, found.dims or found.shape)) or 'nothing'}"
                ". Name another variable."
            )
        self._use(found, dims)
        return conventions.numbers(found), _positions(dims, over)

    def feature_weights(
        self, asked: str | None, over: tuple[str, ...], features: Features
    ) -> Array | None:
        if asked is None:
            return None
        name = self._latitude() if asked == "coslat" else asked
        reader, axes = self.numbers("feature_weights", name, over)
        weights = reader.read_all().astype(np.float64)
        if asked == "coslat":
            if "rad" in str(self.used[-1].attrs.get("units", "")).lower():
                weights = np.rad2deg(weights)
            # Single precision can put a pole a little beyond 90.
            if (np.abs(weights) > 90.001).any():
                raise DataError(
                    f"{self.used[-1].name} is not all between -90 and 90, so it gives no coslat. "
                    "Set feature_weights to a variable that holds the weights."
                )
            weights = np.cos(np.deg2rad(weights)).clip(0)
        weights = spread(weights, axes, features.shape)
        check_feature_weights(weights, features, self.used[-1].name)
        return weights

    def _latitude(self) -> str:
        for name, found in self.coordinates.items():
            told = found.attrs.get("standard_name") == "latitude"
            if told or str(found.attrs.get("units")) in _NORTH or name.lower() in _LATITUDES:
                return name
        raise UsageError(
            f"feature_weights is coslat, and {self._name} has no latitude coordinate. "
            "Set feature_weights to a variable that holds the weights."
        )
