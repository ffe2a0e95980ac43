"""Zarr arrays and groups, versions 2 and 3, plain or as xarray writes them."""

import base64
import posixpath
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Any

import zarr
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, StorePath

from bigpca.errors import BigPCAError, DataError
from bigpca.settings import Reading
from bigpca.sources import FORMATS, refuse_unused
from bigpca.sources.base import Source
from bigpca.sources.chunked.zarr_chunks import ChunkReader
from bigpca.sources.files import absent
from bigpca.sources.grids.gaps import marks_gap
from bigpca.sources.grids.matrix import open_grid
from bigpca.sources.grids.variables import Catalog, Variable
from bigpca.storage.location import Location
from bigpca.storage.zarr_store import RemoteStore

_DIMENSIONS = "_ARRAY_DIMENSIONS"

Place = Location | StorePath
"""Where a node is: at an address if it has one, else only in a store of this process."""


def load(data: Any, reading: Reading) -> Source:
    place = data if isinstance(data, Location) else _place_of(data.store_path)
    node = _node(place)
    if node is None:
        raise _nothing_at(place)
    if isinstance(node, zarr.Group) and node.attrs.get("encoding-type") == "anndata":
        refuse_unused(reading, (*FORMATS["AnnData"].options, "absent_chunks"), "AnnData")
        from bigpca.sources.formats import anndata

        return anndata.from_zarr(node, _location(place), reading)
    options = FORMATS["xarray"].options
    if isinstance(node, zarr.Group):
        refuse_unused(reading, options, "a Zarr group that is not AnnData")
        catalog = _catalog(place, node, reading)
        return open_grid(catalog, *catalog.choose(reading), reading)
    refuse_unused(reading, tuple(set(options) - {"variable"}), "a single Zarr array")
    variable = _variable(place, node, reading)
    # Its labels and weights lie beside it, if it is in a group.
    needs_group = variable.dims or reading.sample_weight or reading.feature_weights
    parent, path = _split(place)
    group = _node(parent) if needs_group and path and not path.endswith(".zarr") else None
    if isinstance(group, zarr.Group):
        return open_grid(_catalog(parent, group, reading), path, variable, reading)
    return open_grid(Catalog(variable.name, lambda path: None, tuple), path, variable, reading)


def array_source(location: Location) -> Source:
    """A plain array, such as a scratch copy."""
    return load(location, Reading())


def array_variable(array: Any, reading: Reading) -> Variable:
    """An array that its owner has open, as the owner sees it."""
    return _variable(_place_of(array.store_path), array, reading)


def _location(place: Place) -> Location | None:
    return place if isinstance(place, Location) else None


def _name(place: Place) -> str:
    # A store's own description may show its credentials.
    return str(place) if isinstance(place, Location) else place.path or "X"


def _split(place: Place) -> tuple[Place, str]:
    if isinstance(place, Location):
        return place.parent, place.name
    folder, name = posixpath.split(place.path)
    return StorePath(place.store, folder), name


def _place_of(path: StorePath) -> Place:
    store: Any = path.store
    if type(store) is LocalStore:
        return Location.of(store.root) / path.path
    if type(store) is RemoteStore:
        return store.root / path.path
    if type(store) is FsspecStore:
        fs = getattr(store.fs, "sync_fs", store.fs)
        options = {key: value for key, value in fs.storage_options.items() if key != "asynchronous"}
        # A file system that wraps another, or a file, has no URL of its own.
        if not fs.storage_args and not options.keys() & {"fo", "fs", "target_protocol"}:
            return Location.of(fs.unstrip_protocol(store.path), options) / path.path
    return path


@contextmanager
def _reading_metadata(place: Place) -> Iterator[None]:
    try:
        with place.guard() if isinstance(place, Location) else nullcontext():
            yield
    except BigPCAError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DataError(
            f"{_name(place)} has Zarr metadata that is damaged, or that needs a codec or a version "
            f"of zarr that is not installed: {error}"
        ) from error


def _node(place: Place) -> Any:
    """The array or group as it is now, or None. Consolidated metadata may be stale."""
    with _reading_metadata(place):
        if isinstance(place, Location) and place.is_local and not place.is_folder():
            return None
        path = StorePath(place.store()) if isinstance(place, Location) else place
        try:
            return zarr.Array(sync(zarr.AsyncArray.open(path, zarr_format=None)))
        except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
            pass
        try:
            opening = zarr.AsyncGroup.open(path, zarr_format=None, use_consolidated=False)
            return zarr.Group(sync(opening))
        except FileNotFoundError:
            return None


def _nothing_at(place: Place) -> DataError:
    if isinstance(place, Location) and not place.exists():
        return absent(place)
    endings = ", ".join(row.endings[0] for row in FORMATS.values() if row.endings)
    return DataError(
        f"{_name(place)} is not a Zarr array or group, and its name does not end in one of the "
        f"other known ways ({endings}). Check the path, and that it was written to the end. "
        "For a folder of CSV files, give 'FOLDER/*.csv'."
    )


def _catalog(place: Place, group: Any, reading: Reading) -> Catalog:
    nodes: dict[str, Any] = {}

    @cache
    def get(path: str) -> Variable | None:
        path = path.strip("/")
        if {"", ".", ".."} & set(path.split("/")):
            return None
        node = nodes[path] if path in nodes else _node(place / path)
        return _variable(place / path, node, reading) if isinstance(node, zarr.Array) else None

    def paths() -> list[str]:
        # zarr warns of each stray file, such as a README, which does no harm here.
        with _reading_metadata(place), warnings.catch_warnings(action="ignore"):
            nodes.update(group.members(max_depth=None, use_consolidated_for_children=False))
        return list(nodes)

    return Catalog(_name(place), get, paths, dict(group.attrs))


def _variable(place: Place, array: Any, reading: Reading) -> Variable:
    attrs, name, location = dict(array.attrs), _name(place), _location(place)
    names = attrs.pop(_DIMENSIONS, None) or getattr(array.metadata, "dimension_names", None)
    dims = tuple(map(str, names)) if names and all(names) else None
    # xarray keeps the value that marks a gap as the fill value in version 2, and in version 3 as
    # an attribute, in base64 if it is a float.
    if array.metadata.zarr_format == 2 and dims and array.fill_value is not None:
        attrs.setdefault("_FillValue", array.fill_value)
    if isinstance(text := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        with _reading_metadata(place):
            attrs["_FillValue"] = _float(text)
    files = (location,) if location else ()
    reader = partial(_reader, array, location, name, attrs, reading.absent_chunks)
    return Variable(name, dims, array.shape, array.dtype, attrs, reader, files)


def _float(text: str) -> float:
    if len(text) == 12 and text.endswith("="):
        return float(struct.unpack("<d", base64.b64decode(text))[0])
    return float(text)


def _reader(
    array: Any, location: Location | None, name: str, attrs: dict[str, Any], absent_chunks: str
) -> ChunkReader:
    reader = ChunkReader.open(array, location, name, absent_chunks)
    # A lone label of 0, such as a surface level, is all fill value, and so is never stored.
    is_harmless = array.size == 1 or marks_gap(reader.fill_value, attrs, array.dtype)
    return replace(reader, fills=True) if is_harmless else reader
