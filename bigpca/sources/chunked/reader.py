"""The contract of a stored N-d array, and the buffer that its regions are read into."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bigpca.schema import Array

Shape = tuple[int, ...]
Region = tuple[slice, ...]


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


class Buffer:
    """Memory that is used again and again, since fresh pages cost as much as decoding."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)

    def take(self, size: int) -> Array:
        if size > len(self._bytes):
            del self._bytes
            self._bytes = np.empty(size, np.uint8)
        return self._bytes[:size]

    def array(self, dtype: np.dtype[Any], shape: Shape) -> Array:
        if dtype.kind in "OT":
            return np.empty(shape, dtype)
        return self.take(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


class Reader:
    """A picklable N-d array whose regions can be read apart."""

    shape: Shape
    dtype: np.dtype[Any]
    library_bytes = 0

    @property
    def grain(self) -> Shape:
        """Regions on this grid decode no stored byte twice."""
        return (1,) * len(self.shape)

    @property
    def rate(self) -> float:
        """Rough bytes per second."""
        return 1e9

    def held_bytes(self, shape: Shape) -> int:
        """The most memory that a scan of regions of this shape holds, its result included."""
        return math.prod(shape) * self.dtype.itemsize

    def helpers(self, shape: Shape) -> tuple[int, int]:
        """`Layout.helpers`, for a scan of regions of this shape."""
        return 0, 0

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        """The values in each region. Each result may overwrite the one before."""
        raise NotImplementedError

    def read(self, region: Region) -> Array:
        (values,) = self.scan([region])
        return values

    def read_all(self) -> Array:
        return self.read(tuple(slice(0, size) for size in self.shape))
