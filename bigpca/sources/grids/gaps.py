"""The stored values that stand for a missing one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.chunked.reader import native

Attrs = Mapping[str, Any]

CF_MARKERS = ("_FillValue", "missing_value")
# The attribute under which a format passes on markers that no attribute of the variable states.
IMPLIED = "_ImpliedFill"
# In lower case, and without underscores.
_NAMES = ("fillvalue", "missingvalue", "nodata", "nodatavalue", "impliedfill")

# What NetCDF leaves in cells that were never written. In bytes, it is an ordinary value.
_NETCDF_FILLS = {
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
    "i2": -(2**15) + 1,
    "i4": -(2**31) + 1,
    "i8": -(2**63) + 2,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
_NETCDF_BYTE_FILLS = {"i1": -127, "u1": 255}

# Half precision rounds by less than this. A marker that moves further has left the type's range.
_ROUNDING = 1e-3


def netcdf_fill(attrs: Attrs, dtype: np.dtype[Any]) -> Any:
    """NetCDF's default marker, if it applies. Read as unsigned, it would lie amid the data."""
    applies = attrs.get("_FillValue") is None and "_Unsigned" not in attrs
    return _NETCDF_FILLS.get(dtype.str[1:]) if applies else None


def hdf5_fill(fill: Any, attrs: Attrs, dtype: np.dtype[Any], wanted: bool) -> Any:
    """A dataset's fill value, if it is a marker. One that its writer chose may be `wanted`."""
    code = dtype.str[1:]
    if fill == _NETCDF_BYTE_FILLS.get(code):
        return None
    if fill == _NETCDF_FILLS.get(code):
        return None if "_Unsigned" in attrs else fill
    # A background of 0, 1 or -1 is as likely to be data.
    return None if wanted or -1 <= fill <= 1 else fill


def markers(attrs: Attrs, dtype: np.dtype[Any]) -> Array:
    """The values of this type that the attributes mark as gaps, apart from NaN."""
    dtype = native(dtype)
    found = [np.empty(0, dtype)]
    for key, value in attrs.items() if dtype.kind in "fiu" else ():
        if value is None or str(key).lower().replace("_", "") not in _NAMES:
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
