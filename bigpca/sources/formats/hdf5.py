"""HDF5 datasets, which include the variables of NetCDF-4."""

import posixpath
from functools import partial
from typing import Any

import h5py

from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.chunked.hdf5 import Hdf5Tree
from bigpca.sources.chunked.reader import native
from bigpca.sources.grids.conventions import netcdf_attrs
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


def _attrs(node: Any, fill_value: Any = None) -> dict[str, Any]:
    stored = {key: node.attrs[key] for key in node.attrs if not key.startswith(_BOOKKEEPING)}
    return netcdf_attrs(stored, fill_value)


def _variable(tree: Hdf5Tree, file: Any, path: str) -> Variable | None:
    dataset = file.get(path) if path else None
    if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
        return None
    if dataset.is_scale and h5py.h5ds.get_scale_name(dataset.id).startswith(_BARE_DIMENSION):
        return None
    return Variable(
        f"{tree.location}: {path}",
        _dims(dataset),
        dataset.shape,
        native(dataset.dtype),
        _attrs(dataset, dataset.fillvalue if dataset.dtype.kind == "f" else None),
        partial(tree.array, dataset),
        (tree.location,),
    )


def _paths(file: Any) -> list[str]:
    paths: list[str] = []
    file.visit(paths.append)
    return paths


def load(data: Location, reading: Reading) -> Source:
    tree = Hdf5Tree(data)
    with tree.open() as file, tree.explaining("the file"):
        get, paths = partial(_variable, tree, file), partial(_paths, file)
        catalog = Catalog(str(data), get, paths, _attrs(file))
        return open_grid(catalog, *catalog.choose(reading), reading)
