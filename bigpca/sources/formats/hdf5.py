"""HDF5 datasets, which include the variables of NetCDF-4."""

import math
import os
import posixpath
from functools import partial
from typing import Any

import h5py
import numpy as np
from msgspec.structs import replace

from bigpca.errors import DataError, UsageError
from bigpca.schema import shown
from bigpca.settings import Reading
from bigpca.sources import FORMATS, refuse_unused
from bigpca.sources.base import Source
from bigpca.sources.chunked.hdf5 import Hdf5Tree
from bigpca.sources.chunked.reader import Reader, native
from bigpca.sources.grids.conventions import netcdf_attrs
from bigpca.sources.grids.gaps import DOUBTFUL, Attrs, hdf5_implied, marks_gap
from bigpca.sources.grids.matrix import open_grid
from bigpca.sources.grids.variables import Catalog, Variable
from bigpca.storage.location import Location

_BOOKKEEPING = ("CLASS", "NAME", "DIMENSION_", "REFERENCE_LIST", "_Netcdf4")
_BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def _dims(dataset: Any) -> tuple[str, ...] | None:
    if dataset.is_scale:
        rest = (f"dim_{i}" for i in range(1, dataset.ndim))
        return (posixpath.basename(dataset.name), *rest)
    names = [posixpath.basename(dim[0].name) if len(dim) else dim.label for dim in dataset.dims]
    return tuple(name or f"dim_{i}" for i, name in enumerate(names)) if any(names) else None


def _attrs(node: Any) -> dict[str, Any]:
    stored = {key: node.attrs[key] for key in node.attrs if not key.startswith(_BOOKKEEPING)}
    return netcdf_attrs(stored)


def _lack(dataset: Any, location: Location) -> str | None:
    """Why HDF5 would read some of the dataset as its fill value, which it does silently."""
    if dataset.is_virtual:
        names = sorted({part.file_name for part in dataset.virtual_sources()} - {"."})
        folder = os.path.dirname(os.path.realpath(location.url))
        lost = [name for name in names if not os.path.exists(os.path.join(folder, name))]
        lost = lost if location.is_local else names
        return f"is made from files that are absent: {shown(lost)}" if lost else None
    if dataset.chunks is None:
        written = dataset.external or dataset.id.get_storage_size() or not dataset.size
        return None if written else "was never written"
    count = math.prod(-(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True))
    unwritten = count - dataset.id.get_num_chunks()
    return f"lacks {unwritten:,} of its {count:,} chunks" if unwritten > 0 else None


def _reader(tree: Hdf5Tree, dataset: Any, name: str, attrs: Attrs, reading: Reading) -> Reader:
    if dataset.dtype.kind in "fiub" and reading.absent_chunks != "fill":
        fill = dataset.fillvalue
        if not (np.isnan(fill) or marks_gap(fill, attrs, dataset.dtype)) and (
            lack := _lack(dataset, tree.location)
        ):
            declare = " If it marks gaps, declare it as _FillValue." if DOUBTFUL in attrs else ""
            raise DataError(
                f"{name} {lack}. Complete it or, to read the fill value ({fill!s}) there, use "
                f"--absent-chunks fill.{declare}"
            )
    return tree.array(dataset)


def _variable(tree: Hdf5Tree, file: Any, reading: Reading, path: str) -> Variable | None:
    dataset = file.get(path) if path else None
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        return None
    if dataset.is_scale and h5py.h5ds.get_scale_name(dataset.id).startswith(_BARE_DIMENSION):
        return None
    name, dtype = f"{tree.location}: {path}", native(dataset.dtype)
    attrs = _attrs(dataset)
    if dtype.kind in "fiu":
        attrs |= hdf5_implied(dataset.fillvalue, attrs, dtype)
    if reading.absent_chunks == "fill":
        attrs.pop(DOUBTFUL, None)
    reader = partial(_reader, tree, dataset, name, attrs, reading)
    return Variable(name, _dims(dataset), dataset.shape, dtype, attrs, reader, (tree.location,))


def _paths(file: Any) -> list[str]:
    paths: list[str] = []
    file.visit(paths.append)
    return paths


def _place_of(dataset: Any) -> Location:
    """A dataset is read from its file, so that its attributes count and workers can open it."""
    file = dataset.file
    if file.driver in ("core", "fileobj"):
        raise UsageError(
            f"The h5py dataset {dataset.name} is not in a file on a disk. "
            "Give the file's path or URL, with the dataset's name as variable."
        )
    if file.mode != "r":
        file.flush()
    return Location.of(file.filename)


def load(data: Any, reading: Reading) -> Source:
    if isinstance(data, Location):
        return _from_file(data, reading)
    refuse_unused(reading, tuple(set(FORMATS["hdf5"].options) - {"variable"}), "a dataset")
    source = _from_file(_place_of(data), replace(reading, variable=data.name.lstrip("/")))
    # No other process can open a file that this one may write to.
    source.in_memory = data.file.mode != "r"
    return source


def _from_file(data: Location, reading: Reading) -> Source:
    tree = Hdf5Tree(data)
    with tree.open() as file, tree.explaining("the file"):
        get, paths = partial(_variable, tree, file, reading), partial(_paths, file)
        catalog = Catalog(str(data), get, paths, _attrs(file))
        return open_grid(catalog, *catalog.choose(reading), reading)
