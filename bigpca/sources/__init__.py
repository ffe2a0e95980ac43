"""Inputs. Each format is one module with a `load(data, reading)`, and one row in `FORMATS`."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from bigpca.errors import OptionError, require
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.files import is_glob
from bigpca.storage.location import Location


@dataclass(frozen=True)
class Format:
    """Which inputs a module reads: paths by their ending, objects by `package.Class`."""

    module: str
    extra: str = "all"
    endings: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    """The fields of `Reading` that it honours. Any other is refused, not ignored."""


# A Zarr array that has lost its metadata may hold millions of files.
_NAMES_SEARCHED = 10_000

_TABLE = ("columns", "exclude", "id_columns", "sample_weight")
_GRID = ("variable", "sample_dims", "sample_weight", "feature_weights", "absent_chunks")
_CELLS = ("layer", "feature_mask", "sample_weight", "id_columns")
_FRAMES = ("pandas.DataFrame", "dask.DataFrame")
_LABELLED = ("xarray.DataArray", "xarray.Dataset")
_CSV_ENDINGS = tuple(
    kind + packing for kind in (".csv", ".tsv", ".txt") for packing in ("", ".gz", ".zst")
)

FORMATS = {
    "array": Format("array"),
    "dask": Format("dask_array", types=("dask.Array",), options=("absent_chunks",)),
    "zarr": Format(
        "zarr",
        endings=(".zarr",),
        types=("zarr.Array", "zarr.Group"),
        options=(*_GRID, *_CELLS),
    ),
    "npy": Format("npy", endings=(".npy",)),
    "parquet": Format("parquet", "tables", (".parquet", ".parq", ".pq"), options=_TABLE),
    "csv": Format("csv", "csv", _CSV_ENDINGS, options=(*_TABLE, "delimiter", "decimal", "header")),
    "DataFrame": Format("dataframe", "tables", types=_FRAMES, options=_TABLE),
    "xarray": Format("xarray", "grids", types=_LABELLED, options=_GRID),
    "netcdf": Format("netcdf", "grids", (".nc", ".nc4", ".cdf", ".netcdf"), options=_GRID),
    "hdf5": Format("hdf5", "hdf5", (".h5", ".hdf5", ".hdf", ".he5"), ("h5py.Dataset",), _GRID),
    "AnnData": Format("anndata", "hdf5", (".h5ad",), ("anndata.AnnData",), _CELLS),
}


def open_source(data: Any, reading: Reading | None = None) -> Source:
    """Open a path, a URL or an object as a source."""
    reading = reading or Reading()
    if isinstance(data, Source):
        refuse_unused(reading, (), "an input that is already open")
        return data
    if isinstance(data, str | os.PathLike):
        data = Location.of(data, reading.storage_options)
    name = _path_format(data) if isinstance(data, Location) else _object_format(data)
    refuse_unused(reading, FORMATS[name].options, f"{name} input")
    module = require(f"{__name__}.formats.{FORMATS[name].module}", FORMATS[name].extra)
    source: Source = module.load(data, reading)
    return source


def _path_format(location: Location) -> str:
    """By the name's ending; else Zarr, unless this is a folder or a glob of Parquet files."""
    name = location.name.lower()
    for key, row in FORMATS.items():
        if name.endswith(row.endings):
            return key
    if is_glob(location) and not location.exists():
        return "parquet"
    if any((location / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup")):
        return "zarr"
    names = map(str.lower, islice(location.files(), _NAMES_SEARCHED))
    return "parquet" if any(name.endswith(FORMATS["parquet"].endings) for name in names) else "zarr"


def _object_format(data: Any) -> str:
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(data).__mro__}
    return next((key for key, row in FORMATS.items() if kinds.intersection(row.types)), "array")


def refuse_unused(reading: Reading, honoured: tuple[str, ...], what: str) -> None:
    blank = Reading()
    for option, value in msgspec.structs.asdict(reading).items():
        if value != getattr(blank, option) and option not in (*honoured, "storage_options"):
            raise OptionError(f"{option} does not apply to {what}. Leave it out.", option)
