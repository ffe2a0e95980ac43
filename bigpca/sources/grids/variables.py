"""Named arrays as Zarr groups, NetCDF, HDF5 and xarray hold them, and the choice of one."""

import posixpath
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bigpca.errors import DataError, OptionError, UsageError
from bigpca.schema import shown
from bigpca.settings import Reading
from bigpca.sources.chunked.reader import Reader, Shape
from bigpca.storage.location import Location


@dataclass(frozen=True, eq=False)
class Variable:
    """An array as it is stored: its values may still be packed, as `attrs` describe."""

    name: str
    """How messages refer to it."""
    dims: tuple[str, ...] | None
    shape: Shape
    dtype: np.dtype[Any]
    attrs: Mapping[str, Any]
    reader: Callable[[], Reader]
    files: tuple[Location, ...] = ()


@dataclass(frozen=True, eq=False)
class Catalog:
    """Variables by their path. Only choosing among them needs the whole list."""

    name: str
    get: Callable[[str], Variable | None]
    paths: Callable[[], Iterable[str]]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def near(self, path: str, name: str) -> Variable | None:
        """The variable of this name in the group that holds `path`, or in one around it."""
        while path:
            path = posixpath.dirname(path.strip("/"))
            if found := self.get(posixpath.join(path, name)):
                return found
        return None

    def coordinates(self, variable: Variable) -> list[str]:
        """The names listed as coordinates, beside those of its dimensions."""
        return [*listed(variable.attrs, "coordinates"), *listed(self.attrs, "coordinates")]

    def choose(self, reading: Reading) -> tuple[str, Variable]:
        """The variable asked for, or else the only one that could be a matrix."""
        if reading.variable is not None and (found := self.get(reading.variable)):
            return reading.variable, found
        candidates = self._candidates(reading)
        names = shown([f"{p} ({' x '.join(map(str, v.shape))})" for p, v in candidates.items()])
        if reading.variable is not None and "bigpca" in self.attrs and len(candidates) == 1:
            raise OptionError(
                f"variable does not apply to {self.name}, which holds only {names}. Leave it out.",
                "variable",
            )
        if reading.variable is not None:
            raise UsageError(
                f"{self.name} has no variable {reading.variable!r}. "
                + (f"Give --variable one of: {names}." if names else "Check the path.")
            )
        if not candidates:
            raise DataError(
                f"{self.name} holds no array of numbers with two or more dimensions. "
                "Check the path, or name the array with --variable."
            )
        if len(candidates) > 1:
            raise UsageError(
                f"{self.name} holds several arrays: {names}. Choose one with --variable."
            )
        return next(iter(candidates.items()))

    def _candidates(self, reading: Reading) -> dict[str, Variable]:
        variables = {path: found for path in sorted(self.paths()) if (found := self.get(path))}
        helpers = {reading.sample_weight, reading.feature_weights}
        for attrs in (self.attrs, *(variable.attrs for variable in variables.values())):
            for role in ("coordinates", "bounds", "climatology", "cell_measures"):
                helpers.update(listed(attrs, role))
        return {
            path: variable
            for path, variable in variables.items()
            if len(variable.shape) > 1
            and variable.dtype.kind in "fiubc"
            and posixpath.basename(path) not in helpers
            and not path.endswith(("_bnds", "_bounds"))
        }


def listed(attrs: Mapping[str, Any], role: str) -> list[str]:
    """The variables that an attribute names."""
    names = attrs.get(role)
    if isinstance(names, list):
        return [name for name in names if isinstance(name, str)]
    return names.split() if isinstance(names, str) else []
