"""The CF conventions: packed numbers, encoded times and text, as what they stand for.

xarray interprets them. It takes half a second to import, so values that need no unpacking and
the simplest times are read without it.
"""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bigpca.errors import BigPCAError, DataError, require
from bigpca.schema import Array
from bigpca.sources.chunked.reader import Reader, Region, Shape
from bigpca.sources.grids.gaps import (
    CF_MARKERS,
    DOUBTFUL,
    IMPLIED,
    Attrs,
    blanked,
    markers,
    netcdf_fill,
)
from bigpca.sources.grids.variables import Variable

_SCALING = ("scale_factor", "add_offset")
_PACKING = (*CF_MARKERS, *_SCALING, "_Unsigned")
_TIMING = ("units", "calendar")
# These describe the stored numbers, or name variables that do not travel with the labels.
_NOT_CARRIED = (*_PACKING, IMPLIED, DOUBTFUL, "_Encoding", "coordinates", "bounds", "climatology")

VALID = ("valid_range", "valid_min", "valid_max")
# Packing rounds a value, perhaps to just beyond the range.
_VALID_SLACK = 0.01

XARRAY_BYTES = 90 * 2**20
_UNPACKING_RATE = 6e8
# Masking and scaling each make a copy, while the last block is still in use.
_UNPACKING_COPIES = 4

_TIME = np.dtype("datetime64[ns]")
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian")
_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
_SIMPLE_TIME = re.compile(
    rf"({'|'.join(_SECONDS)}) since ((?:1[7-9]|2[01])\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d:\d\d)?)"
)
_LAST_SECOND = np.iinfo(np.int64).max // 10**9


@dataclass(frozen=True, eq=False)
class Decoded(Reader):
    """Another reader's values, passed through a function."""

    stored: Reader
    decode: Callable[[Array], Array]
    shape: Shape
    dtype: np.dtype[Any]
    library_bytes: int = 0

    @property
    def grain(self) -> Shape:
        return self.stored.grain[: len(self.shape)]

    @property
    def rate(self) -> float:
        return 1 / (1 / self.stored.rate + 1 / _UNPACKING_RATE)

    def held_bytes(self, shape: Shape) -> int:
        copies = _UNPACKING_COPIES * math.prod(shape) * self.dtype.itemsize
        return self.stored.held_bytes(shape + self.stored.shape[len(shape) :]) + copies

    def helpers(self, shape: Shape) -> tuple[int, int]:
        return self.stored.helpers(shape + self.stored.shape[len(shape) :])

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        letters = tuple(slice(0, size) for size in self.stored.shape[len(self.shape) :])
        return map(self.decode, self.stored.scan(region + letters for region in regions))


class Checked(Decoded):
    """The function only looks at the values, with at most a flag for each."""

    @property
    def rate(self) -> float:
        return self.stored.rate

    def held_bytes(self, shape: Shape) -> int:
        return self.stored.held_bytes(shape) + math.prod(shape)


def netcdf_attrs(stored: Attrs) -> dict[str, Any]:
    """Attributes as NetCDF and HDF5 libraries give them, with text and scalars unwrapped."""
    attrs = {}
    for key, value in stored.items():
        value = value.ravel()[0] if isinstance(value, np.ndarray) and value.size == 1 else value
        attrs[key] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return attrs


def left_by_xarray(attrs: Attrs, encoding: Attrs) -> Array | None:
    """The markers that xarray's decoding left among the values, as those values now are."""
    dtype = np.dtype(encoding.get("dtype", object))
    if dtype.kind not in "fiu":
        return None
    stored = {key: encoding[key] for key in _PACKING if key in encoding} | dict(attrs)
    if "compressors" not in encoding:  # Which Zarr has.
        stored[IMPLIED] = netcdf_fill(stored, dtype)
    gaps = markers(stored, dtype)
    for key in encoding.keys() & CF_MARKERS:
        gaps = gaps[~np.isin(gaps, encoding[key])]
    return _unpack(_packing(encoding), gaps[:0], gaps)


def numbers(variable: Variable) -> Reader:
    """The variable's real values, with NaN in its gaps."""
    stored = variable.reader()
    try:
        packing, gaps = _packing(variable.attrs), markers(variable.attrs, stored.dtype)
        fill, origin = variable.attrs.get(DOUBTFUL, (None, None))
        if fill is not None and fill not in gaps:
            check = partial(_free_of, variable.name, fill, origin)
            stored = Checked(stored, check, stored.shape, stored.dtype, stored.library_bytes)
        if not (packing or gaps.size):
            return stored
        unpack = partial(_unpack, packing, gaps)
        dtype = unpack(np.zeros(1, stored.dtype)).dtype
    except BigPCAError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        found = {key: variable.attrs[key] for key in _PACKING if key in variable.attrs}
        raise DataError(
            f"{variable.name} cannot be unpacked with {found}: {error}. Correct its attributes."
        ) from None
    libraries = stored.library_bytes + (XARRAY_BYTES if packing else 0)
    return Decoded(stored, unpack, stored.shape, dtype, libraries)


def _free_of(name: str, fill: Any, origin: str, stored: Array) -> Array:
    if fill in stored:
        raise DataError(
            f"{name} holds {fill!s}, which is {origin} and may be a gap or data. Declare it as "
            "_FillValue if it marks gaps, or use --absent-chunks fill to read it as data."
        )
    return stored


def measurements(variable: Variable) -> Reader:
    """`numbers`, which must lie in the valid range that the variable declares.

    A value outside may be a gap, or the range may be left over from before some arithmetic.
    """
    values, attrs = numbers(variable), variable.attrs
    declared = {key: attrs[key] for key in VALID if key in attrs}
    ends = np.asarray(attrs.get("valid_range", [attrs.get(key, np.nan) for key in VALID[1:]]))
    if not declared or ends.shape != (2,) or ends.dtype.kind not in "fiu":
        return values
    low, high = ends.astype(np.float64)
    # A range in whole numbers is packed like the values.
    whole = all(np.asarray(end).dtype.kind in "iu" for end in declared.values())
    if isinstance(values, Decoded) and _packing(attrs) and (whole or variable.dtype.kind == "f"):
        stored = np.nan_to_num(ends).astype(np.int64 if whole else np.float64)
        low, high = np.where(np.isnan(ends), np.nan, values.decode(stored.astype(variable.dtype)))
        low, high = (high, low) if attrs.get("scale_factor", 1) < 0 else (low, high)
    check = partial(_within, variable.name, ", ".join(declared), float(low), float(high))
    return Checked(values, check, values.shape, values.dtype, values.library_bytes)


def _within(name: str, source: str, low: float, high: float, values: Array) -> Array:
    if not values.size:
        return values
    slack = _VALID_SLACK * np.nan_to_num(np.fmax(abs(low), abs(high)))
    for found in (np.fmin.reduce(values, None), np.fmax.reduce(values, None)):
        if found < low - slack or found > high + slack:
            raise DataError(
                f"{name} holds {found:g}, outside its {source}. Mark gaps with _FillValue, or "
                "correct the range; or open it with xarray, and pass it as you want it read."
            )
    return values


def _packing(attrs: Attrs) -> dict[str, Any]:
    packing = {key: attrs[key] for key in (*_SCALING, "_Unsigned") if attrs.get(key) is not None}
    for key in packing.keys() & _SCALING:
        # xarray unpacks to the type of these, and whole numbers cannot hold a gap.
        if not isinstance(packing[key], np.floating):
            packing[key] = float(np.asarray(packing[key]).item())
    return packing


def _decoded_by_xarray(values: Array, attrs: Attrs, times: Any = False) -> Array:
    xarray = require("xarray", "grids")
    stored = xarray.Variable([f"dim_{i}" for i in range(values.ndim)], values, dict(attrs))
    return np.asarray(
        xarray.conventions.decode_cf_variable(
            "values", stored, decode_times=times, decode_timedelta=False
        )
    )


def _unpack(packing: Attrs, gaps: Array, stored: Array) -> Array:
    with np.errstate(over="ignore"):  # A marker may be too large to scale.
        values = _decoded_by_xarray(stored, packing) if packing else stored
    return blanked(values, stored, gaps) if gaps.size else values


def label_dims(variable: Variable) -> tuple[str, ...]:
    """A coordinate's dimensions, less the one along which NetCDF spells out text."""
    dims = variable.dims or ()
    return dims[:-1] if variable.dtype == "S1" and len(dims) > 1 else dims


def labels(variable: Variable) -> tuple[Reader, dict[str, Any]]:
    """A coordinate as numbers, times or text, and the attributes that still describe it."""
    attrs = {key: value for key, value in variable.attrs.items() if key not in _NOT_CARRIED}
    if variable.dtype.kind == "M":
        return variable.reader(), _as_json(attrs)
    if variable.dtype.kind not in "fiub":
        shape = variable.shape[: len(label_dims(variable))]
        decode = partial(_text, variable.name, shape != variable.shape)
        return Decoded(variable.reader(), decode, shape, np.dtype(object)), _as_json(attrs)
    if variable.dtype.kind != "f":
        # A marker turns whole numbers into floats, so only a plainly declared one counts.
        packing = {key: value for key, value in variable.attrs.items() if key in _PACKING}
        variable = replace(variable, attrs=packing)
    counts = numbers(variable)
    timing = {key: str(attrs[key]) for key in _TIMING if key in attrs}
    decode = partial(_times, variable.name, timing)
    if _are_real_times(counts, timing, decode):
        attrs = {key: value for key, value in attrs.items() if key not in _TIMING}
        is_simple = counts.dtype.kind in "iu" and _SIMPLE_TIME.fullmatch(timing["units"])
        libraries = counts.library_bytes if is_simple else XARRAY_BYTES
        return Decoded(counts, decode, counts.shape, _TIME, libraries), _as_json(attrs)
    return counts, _as_json(attrs)


def _text(name: str, spelled: bool, values: Array) -> Array:
    if spelled:
        values = np.array(values, "S1", order="C").view(f"S{values.shape[-1]}")[..., 0]
    try:
        words = [w.decode() if isinstance(w, bytes) else str(w) for w in values.ravel().tolist()]
    except UnicodeDecodeError:
        raise DataError(f"{name} holds text that is not UTF-8. Write it again as UTF-8.") from None
    return np.array(words, object).reshape(values.shape)


def _are_real_times(counts: Reader, timing: Attrs, decode: Callable[[Array], Array]) -> bool:
    """Whether datetime64 can hold these, judged by the first and the last."""
    calendar = timing.get("calendar", "standard").lower()
    if " since " not in timing.get("units", "") or calendar not in _REAL_CALENDARS:
        return False
    corners = [(slice(0, 1),) * len(counts.shape), tuple(slice(n - 1, n) for n in counts.shape)]
    ends = [counts.read(corner) for corner in corners if 0 not in counts.shape]
    try:
        # xarray warns where it cannot, and here that is only a question.
        with warnings.catch_warnings(action="ignore"):
            for end in ends:
                decode(end)
    except DataError:
        return False
    return True


def _times(name: str, timing: Attrs, counts: Array) -> Array:
    simple = _SIMPLE_TIME.fullmatch(timing["units"])
    if simple and (counts == np.round(counts)).all():
        with suppress(ValueError):  # No such date.
            origin = np.datetime64(simple[2], "s").astype(np.int64)
            seconds = origin + counts.astype(np.float64) * _SECONDS[simple[1]]
            if (np.abs(seconds) < _LAST_SECOND).all():
                return (seconds.astype(np.int64) * 10**9).view(_TIME)
    coder = require("xarray", "grids").coders.CFDatetimeCoder()
    try:
        times = _decoded_by_xarray(counts, timing, coder)
    except (ValueError, OverflowError):
        times = counts
    if times.dtype != _TIME:
        raise DataError(
            f"{name} holds a time outside the years 1678 to 2262, unlike its first and last. "
            "Correct it, or mark it with _FillValue."
        )
    return times


def _as_json(attrs: Attrs) -> dict[str, Any]:
    """Attributes as plain JSON. What that has no type for, NaN included, becomes text."""

    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    result: dict[str, Any] = json.loads(
        json.dumps(dict(attrs), default=plain, skipkeys=True), parse_constant=str
    )
    return result
