"""What a matrix's rows and columns mean: sizes, labels, and how a grid folds into features."""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigpca.errors import DataError

Array = NDArray[Any]

# Coordinates saved once as float32 and once as float64 still name the same grid.
_COORDINATE_TOLERANCE = 1e-6

# Each unit's spellings. Only these are compared, since any other two may mean the same.
_UNITS = (
    "k|kelvins?",
    "c|celsius",
    "f|fahrenheit",
    "pa|pascals?",
    "hpa|hectopascals?|mb|mbar|millibars?",
    "kpa|kilopascals?",
    "m|met(er|re)s?",
    "cm|centimet(er|re)s?",
    "mm|millimet(er|re)s?",
)


@dataclass(frozen=True, eq=False)
class Axis:
    """One dimension of the features. `labels` are numbers, times or text; `attrs` are JSON."""

    name: str
    size: int
    labels: Array | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def positions_of(self, wanted: "Axis") -> Array:
        """Where each of `wanted`'s entries lies on this axis, by label if both have labels."""
        ours, theirs = self.labels, wanted.labels
        if ours is None or theirs is None or np.array_equal(ours, theirs):
            if self.size != wanted.size:
                raise DataError(
                    f"it has {self.size:,} entries along {self.name!r}, "
                    f"and the model has {wanted.size:,}"
                )
            return np.arange(self.size)
        if len(set(theirs.tolist())) < len(theirs) or len(set(ours.tolist())) < len(ours):
            raise DataError(
                f"its {self.name!r} labels differ, and repeated labels cannot be matched"
            )
        if ours.dtype.kind in "fiu" and theirs.dtype.kind in "fiu":
            found = _nearest(ours, theirs)
        else:
            places = {label: place for place, label in enumerate(_read_like(ours, theirs))}
            found = np.array([places.get(label, -1) for label in _read_like(theirs, ours)])
        if (found < 0).any():
            lacking = theirs[found < 0]
            raise DataError(
                f"it lacks {len(lacking):,} of the model's {self.name!r}: {shown(lacking, 5)}"
            )
        return found


def _read_like(labels: Array, others: Array) -> list[Any]:
    """The labels, with text as the others' numbers or times, since a file's names are all text."""
    found: list[Any] = labels.tolist()
    if labels.dtype.kind in "OUT" and others.dtype.kind in "fiuM":
        for place, text in enumerate(found):
            with suppress(ValueError, OverflowError):
                found[place] = np.array(str(text)).astype(others.dtype).item()
    return found


def _nearest(ours: Array, theirs: Array) -> Array:
    """The position in `ours` of each number in `theirs`, or -1."""
    order = np.argsort(ours)
    ranked = ours[order].astype(np.float64)
    found: Array = order[np.searchsorted((ranked[1:] + ranked[:-1]) / 2, theirs)]
    spacing = np.diff(ranked).min(initial=np.inf)
    slack = min(_COORDINATE_TOLERANCE * np.abs(ranked).max(), spacing / 100)
    found[~(np.abs(ours[found].astype(np.float64) - theirs) <= slack)] = -1
    return found


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Labels beside the axes' own, such as the two-dimensional latitudes of a curvilinear grid."""

    name: str
    dims: tuple[str, ...]
    labels: Array
    attrs: Mapping[str, Any] = field(default_factory=dict)


def spread(values: Array, axes: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """Flat values for a grid of this shape, from an array that spans these of its axes."""
    lacking = tuple(axis for axis in range(len(shape)) if axis not in axes)
    aligned = np.expand_dims(values.transpose(np.argsort(axes)), lacking)
    return np.broadcast_to(aligned, shape).flatten()


def _agree(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind == theirs.dtype.kind == "f":
        slack = _COORDINATE_TOLERANCE * np.abs(ours[np.isfinite(ours)]).max(initial=0)
        return np.allclose(ours, theirs, rtol=0, atol=slack, equal_nan=True)
    return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == theirs.dtype.kind == "M")


def _units_differ(*stated: str | None) -> bool:
    words = [re.sub(r"^(degrees?|deg|°)|[\s_.]", "", (units or "").lower()) for units in stated]
    return sum(any(re.fullmatch(unit, w) for w in words) for unit in _UNITS) > 1


def _ranks(keys: list[Array]) -> Array:
    """Each place's rank by all the keys. Places that no key tells apart have the same."""
    plain = (key.astype({"f": "f4", "O": "U"}.get(key.dtype.kind, key.dtype)) for key in keys)
    codes = [np.unique(key, return_inverse=True)[1] for key in plain]
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


@dataclass(frozen=True, eq=False)
class Features:
    """The columns: one axis for a table, several for a grid, flattened in C order."""

    axes: tuple[Axis, ...]
    coordinates: tuple[Coordinate, ...] = ()
    units: str | None = None
    """Of the values, if the input states them."""

    @classmethod
    def unnamed(cls, size: int) -> "Features":
        return cls((Axis("feature", size),))

    @classmethod
    def named(cls, names: Any) -> "Features":
        return cls((Axis("feature", len(names), np.asarray(names, dtype=object)),))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> Array | None:
        """The column names, if this is one axis labelled with text."""
        labels = self.axes[0].labels
        is_text = len(self.axes) == 1 and labels is not None and labels.dtype.kind in "OUT"
        return labels if is_text else None

    def describe(self, column: int) -> str:
        """A column as a message should name it: `17`, `'age'` or `(lat=4.5, lon=12.0)`."""
        if self.names is not None:
            return repr(str(self.names[column]))
        if len(self.axes) == 1 and self.axes[0].labels is None:
            return str(column)
        places = zip(self.axes, np.unravel_index(column, self.shape), strict=True)
        parts = (f"{a.name}={i if a.labels is None else a.labels[i]}" for a, i in places)
        return f"({', '.join(parts)})"

    def positions_of(self, wanted: "Features", *, any_units: bool = False) -> Array | None:
        """The columns to take to get `wanted`, or None if they are already the same.

        Axes are matched by name and entries by label, so that a reordered table or a flipped or
        transposed grid is aligned. Raises `DataError` where there is no match.
        """
        if not any_units and _units_differ(self.units, wanted.units):
            raise DataError(
                f"its units are {self.units!r}, and the model's are {wanted.units!r}. "
                "Convert the values and set `units` to match"
            )
        labelled = all(
            f.coordinates or any(a.labels is not None for a in f.axes) for f in (self, wanted)
        )
        if sorted(self.dims) == sorted(wanted.dims) and (labelled or len(self.axes) > 1):
            order = [self.dims.index(name) for name in wanted.dims]
        elif len(self.axes) == len(wanted.axes) == 1 and labelled:
            order = [0]
        elif labelled:
            raise DataError(f"its dimensions are {self.dims}, and the model's are {wanted.dims}")
        elif self.shape == wanted.shape or (
            self.size == wanted.size and 1 in (len(self.axes), len(wanted.axes))
        ):
            return None
        else:
            ours, theirs = (" x ".join(map(str, f.shape)) for f in (self, wanted))
            raise DataError(f"it has {ours} features, and the model has {theirs}")
        picks = [self.axes[i].positions_of(a) for i, a in zip(order, wanted.axes, strict=True)]
        index = np.arange(self.size).reshape(self.shape).transpose(order)[np.ix_(*picks)].ravel()
        free = {
            theirs.name
            for i, theirs in zip(order, wanted.axes, strict=True)
            if self.axes[i].labels is None or theirs.labels is None
        }
        index = self._by_coordinates(index, wanted, free)
        return None if np.array_equal(index, np.arange(self.size)) else index

    def _by_coordinates(self, index: Array, wanted: "Features", free: set[str]) -> Array:
        """`index`, reordered along the `free` axes until the coordinates are those wanted."""
        ours = {c.name: self._flat(c)[index] for c in self.coordinates}
        shared = [c for c in wanted.coordinates if c.name in ours]
        if free and ours and wanted.coordinates and not shared:
            names = shown([c.name for c in wanted.coordinates])
            raise DataError(f"its coordinates are {shown(ours)}, and the model's are {names}")
        pairs = {c.name: (ours[c.name], wanted._flat(c)) for c in shared}
        if not (differing := [name for name, pair in pairs.items() if not _agree(*pair)]):
            return index
        free = free & {dim for c in shared for dim in c.dims}
        places = zip(wanted.dims, np.indices(wanted.shape), strict=True)
        fixed = [place.ravel() for dim, place in places if dim not in free]
        found, asked = (_ranks([*side, *fixed]) for side in zip(*pairs.values(), strict=True))
        if found.max() == asked.max() == wanted.size - 1:
            moved = np.argsort(found)[asked]
            if all(_agree(a[moved], b) for a, b in [*pairs.values(), *((f, f) for f in fixed)]):
                return index.take(moved)
        raise DataError(f"its grid differs from the model's in {shown(differing)}")

    def _flat(self, coordinate: Coordinate) -> Array:
        return spread(coordinate.labels, tuple(map(self.dims.index, coordinate.dims)), self.shape)


@dataclass(frozen=True, eq=False)
class Id:
    """A per-row value that is carried to the output: an id, a name, a time. Text is `object`."""

    dtype: np.dtype[Any]
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Schema:
    """A matrix as the solvers see it, known without reading its values."""

    n_rows: int | None
    """None until a pass has counted them."""
    features: Features
    dtype: np.dtype[Any]
    """Of the blocks, after any unpacking."""
    density: float | None = None
    """The share of entries that are stored, if blocks are sparse."""
    sample_dim: str = "sample"
    ids: Mapping[str, Id] = field(default_factory=dict)
    """An id that has the name of `sample_dim` is that dimension's coordinate."""
    weighted: bool = False
    """Whether blocks carry row weights."""
    feature_weights: Array | None = None
    """Shape (d,). Each feature's variance is multiplied by its weight; NaN where it is masked."""
    maskable: bool = False
    """Whether a feature that is missing in every row is a mask, and not a fault."""
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """The reading options that pick these values, whether or not they were given."""


def check_real(dtype: np.dtype[Any], name: str) -> None:
    """Refuse data that PCA has no meaning for."""
    if dtype.kind == "c":
        raise DataError(f"{name}: Complex data not supported. Pass the real and imaginary parts.")
    if dtype.kind not in "fiub":
        what = "text" if dtype.kind in "OSUT" else str(dtype)
        raise DataError(f"{name} holds {what}, not numbers. Convert it to a numeric type.")


def check_feature_weights(weights: Array, features: Features, name: str) -> None:
    """NaN passes, since only a fit can tell whether the data is masked there too."""
    if (bad := np.flatnonzero(np.isinf(weights) | (weights < 0))).size:
        raise DataError(
            f"{name} is {weights[bad[0]]} for feature {features.describe(int(bad[0]))}. "
            "Give finite weights of 0 or more."
        )
    if not (weights > 0).any():
        raise DataError(f"{name} leaves no feature. Give some a finite weight above 0.")


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def shown(names: Collection[Any], most: int = 20) -> str:
    """Names as a message lists them."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, list(names)[:most])) + rest
