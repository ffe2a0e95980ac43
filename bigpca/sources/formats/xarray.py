"""xarray's DataArray and Dataset: in memory, still in their files, or backed by Dask."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray

from bigpca.schema import Array
from bigpca.settings import Reading
from bigpca.sources import FORMATS, refuse_unused
from bigpca.sources.base import Block, Run, Source
from bigpca.sources.chunked.reader import Reader, Region, Shape, native
from bigpca.sources.chunked.slabs import PerRow, SlabSource
from bigpca.sources.formats.dask_array import lazy_source
from bigpca.sources.grids.conventions import XARRAY_BYTES, Decoded
from bigpca.sources.grids.matrix import open_grid
from bigpca.sources.grids.variables import Catalog, Variable, listed
from bigpca.sources.views import View
from bigpca.storage.location import Location

# A backend's result, its unpacked copies, and the block before it.
_BACKEND_COPIES = 5
_BACKEND_RATE = 4e8


class _Indexed(Reader):
    """An `xarray.Variable`, read by indexing it."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape, self.dtype = variable, variable.shape, native(variable.dtype)
        self._loaded = bool(variable._in_memory)
        self.library_bytes = 0 if self._loaded else XARRAY_BYTES

    @property
    def grain(self) -> Shape:
        chunks = {} if self._loaded else self._variable.encoding.get("preferred_chunks", {})
        return tuple(int(np.max(chunks.get(dim, 1))) for dim in self._variable.dims)

    @property
    def rate(self) -> float:
        return math.inf if self._loaded else _BACKEND_RATE

    def held_bytes(self, shape: Shape) -> int:
        if not self._loaded:
            # A selection need not start where a chunk does.
            wider = zip(shape, self.grain, self.shape, strict=True)
            return _BACKEND_COPIES * super().held_bytes(tuple(min(a + b, c) for a, b, c in wider))
        values = np.asarray(self._variable)
        is_view = (
            values.dtype.isnative and values.flags.c_contiguous and shape[1:] == self.shape[1:]
        )
        return 0 if is_view else 2 * super().held_bytes(shape)

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        return (np.asarray(self._variable[region].values, self.dtype) for region in regions)


class _Labelled(View):
    """A Dask array's rows, with weights and ids that this process holds."""

    def __init__(self, inner: Source, grid: SlabSource) -> None:
        super().__init__(inner, grid.schema)
        rows = tuple(slice(0, grid.reader.shape[axis]) for axis in grid.row_axes)

        def whole(column: PerRow) -> Array:
            return next(column.scan([rows]))

        self._weights = whole(grid.weights) if grid.weights else None
        self._ids = {name: whole(column) for name, column in grid.ids.items()}
        self.files = grid.files

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        rows = slice(self.first_row(start), self.first_row(stop))
        labels = _part(self._weights, self._ids if ids else {}, rows)
        return partial(_labelled, self.inner.run(start, stop), *labels)


def _part(
    weights: Array | None, ids: Mapping[str, Array], rows: slice
) -> tuple[Array | None, dict[str, Array]]:
    return None if weights is None else weights[rows], {name: ids[name][rows] for name in ids}


def _labelled(
    run: Run, weights: Array | None, ids: Mapping[str, Array], *parts: Any
) -> Iterator[Block]:
    stop = 0
    for block in run(*parts):
        start, stop = stop, stop + len(block.values)
        yield Block(block.values, *_part(weights, ids, slice(start, stop)))


def _variable(name: str, variable: Any, data: Any) -> Variable:
    files = () if variable._in_memory else _files(data, variable)
    # Durations, and dates in a model's calendar, travel as the numbers that a file would hold.
    if variable.ndim == 1 and variable.dtype.kind in "Om":
        for coder in (xarray.coders.CFDatetimeCoder(), xarray.coders.CFTimedeltaCoder()):
            variable = coder.encode(variable.to_base_variable())
    if not isinstance(variable.dtype, np.dtype):
        variable = xarray.Variable(variable.dims, np.asarray(variable), variable.attrs)
    coordinates = [*listed(variable.attrs, "coordinates"), *map(str, data.coords)]
    attrs = {**variable.attrs, "coordinates": coordinates}
    dims, reader = tuple(map(str, variable.dims)), partial(_Indexed, variable)
    return Variable(name, dims, variable.shape, variable.dtype, attrs, reader, files)


def _files(data: Any, variable: Any) -> tuple[Location, ...]:
    """The file that xarray opened, if it is known."""
    path = variable.encoding.get("source") or data.encoding.get("source")
    place = Location.of(path) if isinstance(path, str) else None
    return (place,) if place and place.is_local and place.exists() else ()


def _lazy(variable: Any, grid: SlabSource) -> Source:
    array = variable.data
    if isinstance(grid.reader, Decoded):
        meta = np.empty((0,) * array.ndim, grid.schema.dtype)
        array = array.map_blocks(grid.reader.decode, meta=meta)
    array = array.transpose(grid.row_axes + grid.feature_axes)
    array = array.reshape(grid.schema.n_rows, *grid.schema.features.shape)
    return _Labelled(lazy_source(array, grid.name), grid)


def load(data: Any, reading: Reading) -> Source:
    is_array = isinstance(data, xarray.DataArray)
    members = data.coords.variables if is_array else data.variables
    stored = {str(name): variable for name, variable in members.items()}

    def get(name: str) -> Variable | None:
        return _variable(name, stored[name], data) if name in stored else None

    catalog = Catalog("The Dataset", get, stored.keys, data.attrs)
    if is_array:
        refuse_unused(reading, tuple(set(FORMATS["xarray"].options) - {"variable"}), "a DataArray")
        path, values = "X", data.variable
        chosen = _variable(str(data.name or path), values, data)
    else:
        path, chosen = catalog.choose(reading)
        values = stored[path]
    grid = open_grid(catalog, path, chosen, reading)
    return grid if values.chunks is None else _lazy(values, grid)
