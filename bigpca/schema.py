"""What a matrix's rows and columns mean: sizes, labels, and how a grid folds into features."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigpca.errors import DataError

Array = NDArray[Any]

# Coordinates saved once as float32 and once as float64 still name the same grid.
_COORDINATE_TOLERANCE = 1e-6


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
            places = {label: place for place, label in enumerate(ours.tolist())}
            found = np.array([places.get(label, -1) for label in theirs.tolist()])
        if (found < 0).any():
            lacking = theirs[found < 0]
            shown = ", ".join(map(str, lacking[:5])) + (", ..." if len(lacking) > 5 else "")
            raise DataError(f"it lacks {len(lacking):,} of the model's {self.name!r}: {shown}")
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
class Features:
    """The columns: one axis for a table, several for a grid, flattened in C order."""

    axes: tuple[Axis, ...]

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

    @property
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

    def positions_of(self, wanted: "Features") -> Array | None:
        """The columns to take to get `wanted`, or None if they are already the same.

        Axes are matched by name and entries by label, so that a reordered table or a flipped or
        transposed grid is aligned. Raises `DataError` where there is no match.
        """
        labelled = all(any(a.labels is not None for a in f.axes) for f in (self, wanted))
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
        return None if np.array_equal(index, np.arange(self.size)) else index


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
    """Shape (d,). Each feature's variance is multiplied by its weight."""
    maskable: bool = False
    """Whether a feature that is missing in every row is a mask, and not a fault."""


def check_real(dtype: np.dtype[Any], name: str) -> None:
    """Refuse data that PCA has no meaning for."""
    if dtype.kind == "c":
        raise DataError(f"{name}: Complex data not supported. Pass the real and imaginary parts.")
    if dtype.kind not in "fiub":
        what = "text" if dtype.kind in "OSUT" else str(dtype)
        raise DataError(f"{name} holds {what}, not numbers. Convert it to a numeric type.")
