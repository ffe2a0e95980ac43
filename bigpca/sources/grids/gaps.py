"""The stored values that stand for a missing one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.chunked.reader import native

Attrs = Mapping[str, Any]

CF_MARKERS = ("_FillValue", "missing_value")
# The attribute under which a format passes on markers that no attribute of the variable states.
IMPLIED = "_ImpliedFill"
# Likewise for a value that may be either a marker or data, and words for where it comes from.
DOUBTFUL = "_DoubtfulFill"
# In lower case, and without underscores.
_NAMES = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "impliedfill")

# What NetCDF leaves in cells that were never written.
_NETCDF_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
# Saturated sensors and packed extremes reach these too.
_NETCDF_SHORT_FILLS = {"i2": -(2**15) + 1, "u2": 2**16 - 1}
# These are ordinary values.
_NETCDF_BYTE_FILLS = {"i1": -127, "u1": 255}

# Half precision rounds by less than this. A marker that moves further has left the type's range.
_ROUNDING = 1e-3


def netcdf_fill(attrs: Attrs, dtype: np.dtype[Any]) -> Any:
    """NetCDF's default marker, if it is certain. Read as unsigned, it would lie amid the data."""
    applies = attrs.get("_FillValue") is None and "_Unsigned" not in attrs
    return _NETCDF_FILLS.get(dtype.str[1:]) if applies else None


def netcdf_implied(attrs: Attrs, dtype: np.dtype[Any]) -> dict[str, Any]:
    """What NetCDF's default fill adds to the attributes of a variable in a file."""
    fill = _NETCDF_SHORT_FILLS.get(dtype.str[1:])
    if fill is None or "_Unsigned" in attrs:
        return {IMPLIED: netcdf_fill(attrs, dtype)}
    return _doubtful(fill, f"NetCDF's default fill for {dtype}", attrs)


def hdf5_implied(fill: Any, attrs: Attrs, dtype: np.dtype[Any]) -> dict[str, Any]:
    """What a dataset's fill value adds to its attributes."""
    code = dtype.str[1:]
    if fill == _NETCDF_FILLS.get(code):
        return {} if "_Unsigned" in attrs else {IMPLIED: fill}
    if fill == _NETCDF_SHORT_FILLS.get(code):
        return netcdf_implied(attrs, dtype)
    # A background of 0, 1 or -1 is taken for data.
    if fill == _NETCDF_BYTE_FILLS.get(code) or np.isnan(fill) or -1 <= fill <= 1:
        return {}
    return _doubtful(fill, "the dataset's HDF5 fill value", attrs)


def _doubtful(fill: Any, origin: str, attrs: Attrs) -> dict[str, Any]:
    declared = any(attrs.get(key) is not None for key in CF_MARKERS)
    return {} if declared else {DOUBTFUL: (fill, origin)}


def without_small_markers(attrs: Attrs) -> dict[str, Any]:
    """The attributes, less markers from -1 to 1 under names that CF does not define.

    xarray keeps them through arithmetic, whose results often lie there.
    """
    kept = dict(attrs)
    for key in filter(_names_marker, attrs.keys() - CF_MARKERS):
        with suppress(ValueError):  # No number.
            given = np.ravel(attrs[key])
            small = np.abs(given.astype(str).astype(float)) <= 1
            if small.all():
                del kept[key]
            elif small.any():
                kept[key] = given[~small]
    return kept


def _names_marker(key: Any) -> bool:
    return str(key).lower().replace("_", "") in _NAMES


def markers(attrs: Attrs, dtype: np.dtype[Any]) -> Array:
    """The values of this type that the attributes mark as gaps, apart from NaN."""
    dtype = native(dtype)
    found = [np.empty(0, dtype)]
    for key, value in attrs.items() if dtype.kind in "fiu" else ():
        if value is None or not _names_marker(key):
            continue
        try:
            stored = _as_stored(np.ravel(value), dtype, "_Unsigned" in attrs)
        except ValueError:
            if key in CF_MARKERS:
                raise
            continue
        # Zarr's own word for a background of zeros.
        found.append(stored[stored != 0] if key == "fill_value" else stored)
    return np.unique(np.concatenate(found))


def _as_stored(given: Array, dtype: np.dtype[Any], either_sign: bool) -> Array:
    given = given if given.dtype.kind in "fiu" else given.astype(str).astype(float)
    with np.errstate(all="ignore"):
        if dtype.kind == "f":
            # Either the marker or the data may have been through single precision.
            forms = np.array([given, given.astype("f4"), given.astype(str).astype(float)], dtype)
            return np.extract(np.isclose(forms.astype(float), given, _ROUNDING, 0), forms)
        stored = given.astype(dtype)
    kinds = "iu" if either_sign else dtype.kind
    exact = [stored.view(f"{kind}{dtype.itemsize}") == given for kind in kinds]
    return np.extract(np.any(exact, axis=0), stored)


def marks_gap(value: Any, attrs: Attrs, dtype: np.dtype[Any]) -> bool:
    """Whether this stored value stands for a missing one."""
    if dtype.kind not in "fiu":
        return "_FillValue" in attrs and bool(np.any(attrs["_FillValue"] == value))
    try:
        return bool(np.any(markers(attrs, dtype) == value))
    except ValueError:  # Unpacking reports it.
        return False


def blanked(values: Array, stored: Array, gaps: Array) -> Array:
    """`values` as floats, with NaN where `stored` holds one of `gaps`."""
    result = values.astype(np.result_type(values.dtype, np.float32), copy=False)
    for marker in gaps:
        if (found := stored == marker).any():
            result = result.copy() if np.may_share_memory(result, stored) else result
            result[found] = np.nan
    return result
