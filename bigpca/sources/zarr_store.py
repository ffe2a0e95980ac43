"""Zarr arrays and groups, versions 2 and 3."""

from typing import Any

import zarr

from bigpca.errors import DataError
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.memory import plain_schema
from bigpca.sources.slabs import SlabSource
from bigpca.sources.zarr_chunks import ChunkReader
from bigpca.storage.location import Location


def _source(array: Any, location: Location | None, absent_chunks: str) -> Source:
    name = str(location or "X")
    schema = plain_schema(array.shape, array.dtype.newbyteorder("="), name)
    reader = ChunkReader.open(array, location, name, absent_chunks)
    files = (location,) if location else ()
    return SlabSource(
        name, schema, reader, (0,), tuple(range(1, array.ndim)), files=files, in_memory=not files
    )


def array_source(location: Location) -> Source:
    """A plain array, such as a scratch copy."""
    return _source(zarr.open_array(location.store(), mode="r"), location, "error")


def load(data: Any, reading: Reading) -> Source:
    if not isinstance(data, Location):
        return _source(data, None, reading.absent_chunks)
    location = data / reading.variable if reading.variable else data
    if not location.exists():
        raise DataError(f"{location} does not exist. Check the path.")
    return _source(zarr.open_array(location.store(), mode="r"), location, reading.absent_chunks)
