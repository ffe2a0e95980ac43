"""xarray's DataArray and Dataset: in memory, still in their files, or backed by Dask."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray

from bigpca.schema import Array
from bigpca.settings import Reading
from bigpca.sources import FORMATS, refuse_unused
from bigpca.sources.base import Block, Run, Source
from bigpca.sources.chunked.reader import Reader, Region, Shape, native
from bigpca.sources.chunked.slabs import SlabSource
from bigpca.sources.formats.dask_array import array_behind, lazy_source
from bigpca.sources.grids.conventions import VALID, XARRAY_BYTES, Decoded, left_by_xarray
from bigpca.sources.grids.gaps import IMPLIED, without_small_markers
from bigpca.sources.grids.matrix import open_grid
from bigpca.sources.grids.variables import Catalog, Variable, listed
from bigpca.sources.views import View
from bigpca.storage.location import Location

# A backend's result, its unpacked copies, and the block before it.
_BACKEND_COPIES = 5
_BACKEND_RATE = 4e8

# These pass on the values of their `array`.
_PLAIN_WRAPPERS = (
    "CopyOnWriteArray",
    "ImplicitToExplicitIndexingAdapter",
    "MemoryCachedArray",
    "NativeEndiannessArray",
)

Decode = Callable[[Array], Array]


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
        self._labels, self.files = grid.labels(), grid.files

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        rows = slice(self.first_row(start), self.first_row(stop))
        labels = self._labels.labelling(None, rows, ids)
        return partial(_labelled, self.inner.run(start, stop), labels)

    def labels(self) -> Block:
        return self._labels


def _labelled(run: Run, labels: Block, *parts: Any) -> Iterator[Block]:
    stop = 0
    for block in run(*parts):
        start, stop = stop, stop + len(block.values)
        yield labels.labelling(block.values, slice(start, stop))


def _zarr_view(variable: Any) -> tuple[Any, list[Decode]] | None:
    """The Zarr array and xarray's decoders, if the variable is certainly all of it, untouched.

    xarray has no public way to ask. A wrapper that is not known here makes the answer no.
    """
    data = variable._data if variable.chunks is None else array_behind(variable.data)
    decoders: list[Decode] = []
    while (kind := type(data).__name__) != "ZarrArrayWrapper":
        if kind == "_ElementwiseFunctionArray":
            decoders.insert(0, data.func)
        elif kind == "LazilyIndexedArray":
            keys, shape = data.key.tuple, data.array.shape
            forwards = all(isinstance(key, slice) and key.step in (None, 1) for key in keys)
            if not forwards or data.shape != shape:
                return None
        elif kind not in _PLAIN_WRAPPERS:
            return None
        data = data.array
    array = data.get_array()
    numeric = {array.dtype.kind, variable.dtype.kind} <= set("fiu")
    return (array, decoders) if numeric and array.ndim and array.shape == variable.shape else None


def _decoded(stored: Variable, decoders: list[Decode], dtype: np.dtype[Any]) -> Reader:
    reader = stored.reader()
    if not decoders:
        return reader
    return Decoded(reader, partial(_in_turn, decoders, dtype), reader.shape, dtype, XARRAY_BYTES)


def _in_turn(decoders: list[Decode], dtype: np.dtype[Any], values: Array) -> Array:
    for decode in decoders:
        values = decode(values)
    return np.asarray(values, dtype)


def _variable(name: str, variable: Any, data: Any, reading: Reading) -> Variable:
    files = () if variable._in_memory else _files(data, variable)
    # Durations, and dates in a model's calendar, travel as the numbers that a file would hold.
    if variable.ndim == 1 and variable.dtype.kind in "Om":
        for coder in (xarray.coders.CFDatetimeCoder(), xarray.coders.CFTimedeltaCoder()):
            variable = coder.encode(variable.to_base_variable())
    if not isinstance(variable.dtype, np.dtype):
        variable = xarray.Variable(variable.dims, np.asarray(variable), variable.attrs)
    coordinates = [*listed(variable.attrs, "coordinates"), *map(str, data.coords)]
    attrs = without_small_markers(variable.attrs) | {"coordinates": coordinates}
    if variable.dtype.kind in "fiu":
        with suppress(ValueError):  # A marker that is no number.
            attrs[IMPLIED] = left_by_xarray(attrs, variable.encoding)
    dims = tuple(map(str, variable.dims))
    reader: Callable[[], Reader] = partial(_Indexed, variable)
    if view := _zarr_view(variable):
        from bigpca.sources.formats.zarr import array_variable

        stored = array_variable(view[0], reading)
        reader, files = partial(_decoded, stored, view[1], native(variable.dtype)), stored.files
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
        return _variable(name, stored[name], data, reading) if name in stored else None

    catalog = Catalog("The Dataset", get, stored.keys, data.attrs)
    if is_array:
        refuse_unused(reading, tuple(set(FORMATS["xarray"].options) - {"variable"}), "a DataArray")
        path, values = "X", data.variable
        chosen = _variable(str(data.name or path), values, data, reading)
    else:
        path, chosen = catalog.choose(reading)
        values = stored[path]
    # xarray leaves a valid range as it is, whatever is done to the values.
    attrs = {key: value for key, value in chosen.attrs.items() if key not in VALID}
    grid = open_grid(catalog, path, replace(chosen, attrs=attrs), reading)
    return grid if values.chunks is None or _zarr_view(values) else _lazy(values, grid)
