"""NetCDF files. The classic formats are read here; NetCDF-4 is HDF5."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.errors import DataError, require
from bigpca.schema import Array
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.chunked.reader import Buffer, Reader, Region, Shape, extent, native
from bigpca.sources.files import reaching
from bigpca.sources.grids.conventions import netcdf_attrs
from bigpca.sources.grids.gaps import DOUBTFUL, netcdf_implied
from bigpca.sources.grids.matrix import open_grid
from bigpca.sources.grids.variables import Catalog, Variable
from bigpca.storage.location import Location

# Mapped pages count as memory, so only about this much of the file is touched in one map.
_MAPPED_BYTES = 8 * 2**20


@dataclass(frozen=True, eq=False)
class _Strided(Reader):
    """An uncompressed array at an offset in a file. Records of other arrays may lie between."""

    location: Location
    offset: int
    strides: Shape
    stored: np.dtype[Any]
    shape: Shape
    dtype: np.dtype[Any]

    def held_bytes(self, shape: Shape) -> int:
        return super().held_bytes(shape) + 2 * max(_MAPPED_BYTES, self.strides[0])

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        buffer, step = Buffer(), max(1, _MAPPED_BYTES // max(self.strides[0], 1))
        for region in regions:
            out = buffer.array(self.dtype, extent(region))
            for first in range(0, len(out), step):
                out[first : first + step] = self._mapped()[region][first : first + step]
            yield out

    def _mapped(self) -> Array:
        try:
            file = np.memmap(self.location.url, mode="r")
            return np.ndarray(self.shape, self.stored, file, self.offset, self.strides)
        except (OSError, TypeError, ValueError) as error:
            raise DataError(
                f"{self.location} cannot be read any more: {error}. Check that it is whole, "
                "and that every worker sees it."
            ) from error


def _variable(location: Location, name: str, stored: Any, reading: Reading) -> Variable:
    """What SciPy found in the header, without keeping its map of the file."""
    data = whole = stored.data
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    offset, dtype = data.ctypes.data - whole.ctypes.data, native(data.dtype)
    reader = _Strided(location, offset, data.strides, data.dtype, data.shape, dtype)
    attrs = netcdf_attrs(stored._attributes)
    attrs |= netcdf_implied(attrs, dtype)
    if reading.absent_chunks == "fill":
        attrs.pop(DOUBTFUL, None)
    return Variable(
        f"{location}: {name}",
        stored.dimensions,
        data.shape,
        dtype,
        attrs,
        lambda: reader,
        (location,),
    )


def _classic(location: Location, reading: Reading) -> Catalog:
    from scipy.io import netcdf_file

    try:
        with netcdf_file(location.url, mmap=True) as file:
            found = {
                name: _variable(location, name, file.variables[name], reading)
                for name in file.variables
            }
            return Catalog(str(location), found.get, found.keys, netcdf_attrs(file._attributes))
    except (ValueError, TypeError, IndexError, KeyError) as error:
        raise DataError(
            f"{location} is a damaged or truncated NetCDF file: {error}. Restore it."
        ) from None


def load(data: Location, reading: Reading) -> Source:
    with reaching(data):
        signature = data.read(0, 4)
    if not signature.startswith(b"CDF"):
        source: Source = require("bigpca.sources.formats.hdf5", "grids").load(data, reading)
        return source
    if signature == b"CDF\x05" or not data.is_local:
        raise DataError(
            f"{data} is classic NetCDF, which is read only from a disk and in versions 1 and 2. "
            "Download it, or convert it with: nccopy -k nc4"
        )
    catalog = _classic(data, reading)
    return open_grid(catalog, *catalog.choose(reading), reading)
