"""AnnData: `.h5ad` files, Zarr groups and objects. The anndata package is never imported."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bigpca.errors import DataError, OptionError
from bigpca.schema import Features, Id, shown, unused_name
from bigpca.settings import Reading
from bigpca.sources.base import Block, Run, Source, start_seconds
from bigpca.sources.chunked.hdf5 import Hdf5Tree
from bigpca.sources.chunked.reader import Reader
from bigpca.sources.chunked.slabs import SlabSource
from bigpca.sources.formats import array, dask_array
from bigpca.sources.memory import plain_schema
from bigpca.sources.sparse.stored import Compressed, CscSource, CsrSource
from bigpca.sources.tables.annotations import Column, Frame, Opener, held_frame, stored_frame
from bigpca.sources.views import View, rows_of, with_columns
from bigpca.storage.location import Location

_CELL = "cell"


class _Annotated(View):
    """A matrix with its gene names, and its cells' names, labels and weights."""

    def __init__(self, matrix: Source, obs: Frame, genes: Features, reading: Reading) -> None:
        asked, weight = reading.id_columns, reading.sample_weight
        if lacking := [name for name in asked if name not in obs.columns]:
            raise OptionError(
                f"id_columns: {obs.name} has no column {lacking[0]!r}. "
                f"It has: {shown(obs.columns)}.",
                "id_columns",
                lacking[0],
            )
        self._ids = {
            unused_name(key, obs.columns) if key == _CELL else key: column
            for key, column in obs.columns.items()
            if column.kind == "O" or key in asked
        }
        self._ids[_CELL] = obs.index
        self._weight = (
            None if weight is None else obs.pick("sample_weight", weight, "biuf", "numeric")
        )
        schema = replace(
            matrix.schema,
            features=genes,
            sample_dim=_CELL,
            ids={k: Id(np.dtype("O" if c.kind == "O" else "f8")) for k, c in self._ids.items()},
            weighted=weight is not None,
        )
        layout = matrix.layout
        columns = [*self._ids.values(), *filter(None, [self._weight])]
        held = sum(
            column.held_bytes(min(layout.band_rows, schema.n_rows or 0)) for column in columns
        )
        super().__init__(matrix, schema, replace(layout, read_bytes=layout.read_bytes + held))

    def run(self, start: int, stop: int, ids: bool = False) -> Run:
        run, rows = self.inner.run(start, stop), (self.first_row(start), self.first_row(stop))
        if not ids and self._weight is None:
            return run
        labels = {key: column.between(*rows) for key, column in self._ids.items() if ids}
        weight = self._weight and self._weight.between(*rows)
        return partial(_annotated, run, rows, self.layout.band_rows, labels, weight)

    def labels(self) -> Block:
        ids = {key: column.read_all() for key, column in self._ids.items()}
        return Block(None, self._weight.read_all() if self._weight else None, ids)


def _annotated(
    run: Run,
    rows: tuple[int, int],
    step: int,
    ids: Mapping[str, Column],
    weight: Column | None,
    *parts: Any,
) -> Iterator[Block]:
    labels = {key: column.open(*rows) for key, column in ids.items()}
    weights = weight.open(*rows) if weight else None
    for block in run(*parts):
        for first in range(0, block.values.shape[0], step):
            values = rows_of(block, first, first + step).values
            count = values.shape[0]
            found = {key: take(count) for key, take in labels.items()}
            yield Block(values, weights(count) if weights else None, found)


def _source(matrix: Source, obs: Frame, var: Frame, reading: Reading) -> Source:
    shape = matrix.schema.n_rows, matrix.schema.features.size
    for frame, size in zip((obs, var), shape, strict=True):
        for column in (frame.index, *frame.columns.values()):
            if column.values.shape != (size,):
                raise DataError(
                    f"{column.name} has shape {column.values.shape}, which does not fit the "
                    f"matrix of shape {shape}. Write it again."
                )
    names = var.index.read_all()
    source = _Annotated(matrix, obs, Features.named(names), reading)
    if reading.feature_mask is None:
        return source
    column = var.pick("feature_mask", reading.feature_mask, "b", "true/false")
    # A gap reads as NaN, and picks no gene.
    kept = np.flatnonzero(column.read_all() == 1)
    if not len(kept):
        raise DataError(f"{column.name} picks no gene. Choose another feature_mask.")
    if len(kept) == len(names):
        return source
    return with_columns(source, kept, Features.named(names[kept]))


def _check_choice(name: str, layer: str | None, has_x: bool, layers: list[str]) -> None:
    if layer in layers or (layer is None and has_x):
        return
    lacks = "no X" if layer is None else f"no layer {layer!r}"
    remedy = f"Set layer to one of: {shown(sorted(layers))}." if layers else "It has no layers."
    raise DataError(f"{name} has {lacks}. {remedy}" + " Leave out layer to read X." * has_x)


def _stored_matrix(node: Any, reader: Opener, name: str) -> Source:
    if hasattr(node, "dtype"):
        if len(node.shape) != 2:
            raise DataError(f"{name} has shape {node.shape}, not (cells, genes). Write it again.")
        dense = reader(node, False)
        return SlabSource(name, plain_schema(dense.shape, dense.dtype, name), dense, (0,), (1,))
    encoding = node.attrs.get("encoding-type")
    if encoding not in ("csr_matrix", "csc_matrix"):
        raise DataError(f"{name} is not a dense, CSR or CSC matrix. Write it again with anndata.")
    n, d = map(int, node.attrs["shape"])
    # AnnData leaves out a chunk of zeros, but in these arrays one is far more likely to be lost.
    data, indices = reader(node["data"], False), reader(node["indices"], False)
    indptr = reader(node["indptr"], data.shape == (0,))
    if encoding == "csr_matrix":
        return CsrSource(Compressed(name, data, indices, indptr, n, d))
    return CscSource(Compressed(name, data, indices, indptr, d, n))


def _from_group(
    group: Any, reader: Opener, name: str, location: Location | None, reading: Reading
) -> Source:
    try:
        layers = list(group["layers"]) if "layers" in group else []
        has_x = "X" in group and group["X"].attrs.get("encoding-type") != "null"
        obs = stored_frame(group["obs"], reader, f"{name}/obs")
        var = stored_frame(group["var"], reader, f"{name}/var")
        _check_choice(name, reading.layer, has_x, layers)
        key = "X" if reading.layer is None else f"layers/{reading.layer}"
        matrix = _stored_matrix(group[key], reader, f"{name}/{key}")
    except KeyError as error:
        raise DataError(
            f"{name} is not whole AnnData: a part is missing ({error.args[0]}). Write it again."
        ) from None
    return _source(_placed(matrix, location), obs, var, reading)


def _placed(matrix: Source, location: Location | None) -> Source:
    files = (location,) if location else ()
    placed = View(matrix, matrix.schema, replace(matrix.layout, start_seconds=start_seconds(files)))
    placed.files, placed.in_memory = files, not files
    return placed


def _zarr_reader(
    root: str, location: Location | None, name: str, reading: Reading, node: Any, lenient: bool
) -> Reader:
    from bigpca.sources.chunked.zarr_chunks import ChunkReader

    key = node.path.removeprefix(root).strip("/")
    absent = "fill" if lenient else reading.absent_chunks
    return ChunkReader.open(node, location / key if location else None, f"{name}/{key}", absent)


def from_zarr(group: Any, location: Location | None, reading: Reading) -> Source:
    """The AnnData in an open Zarr group, which lies at `location` if it has an address."""
    name = str(location or "AnnData")
    reader = partial(_zarr_reader, group.path, location, name, reading)
    return _from_group(group, reader, name, location, reading)


def _held_matrix(values: Any, reading: Reading) -> Source:
    """The matrix of an object: in memory, lazy, or still in its file."""
    node = getattr(values, "group", values)
    library = type(node).__module__.partition(".")[0]
    if library == "h5py":
        location = Location.of(node.file.filename)
        return _placed(
            _stored_matrix(node, Hdf5Tree(location).array, f"{location}{node.name}"), location
        )
    if library == "zarr":
        reader = partial(_zarr_reader, "", None, "AnnData", reading)
        return _placed(_stored_matrix(node, reader, "X"), None)
    return dask_array.load(values, reading) if library == "dask" else array.load(values, reading)


def load(data: Any, reading: Reading) -> Source:
    if isinstance(data, Location):
        tree = Hdf5Tree(data)
        with tree.open() as file, tree.explaining("the file"):
            return _from_group(file, tree.array, str(data), data, reading)
    if data.isbacked and data.is_view:
        raise DataError(
            "A slice of a backed AnnData cannot be read in parts. Pass the whole object with "
            "feature_mask, or call to_memory() on the slice."
        )
    layers = [key for key in data.layers if key is not None]
    x = data.X if reading.layer is None else data
    _check_choice("The AnnData object", reading.layer, x is not None, layers)
    matrix = _held_matrix(x if reading.layer is None else data.layers[reading.layer], reading)
    return _source(matrix, held_frame(data.obs, "obs"), held_frame(data.var, "var"), reading)
