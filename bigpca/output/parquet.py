"""Scores and their ids as one Parquet file."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.errors import DataError
from bigpca.model.model import score_dtype
from bigpca.output.model_file import array_reader
from bigpca.schema import Features, Schema
from bigpca.sources.base import Block, Layout, Source, block_rows
from bigpca.sources.memory import is_sparse
from bigpca.sources.tables.arrow import from_numpy, write_batches
from bigpca.storage.location import Location

# A row group is held in memory while it is written. Smaller ones would make a large footer.
GROUP_BYTES = 16 * 2**20

_DESCRIPTION = b"bigpca"


def refuse_clashes(ids: Iterable[str], names: Iterable[str]) -> None:
    if clashes := sorted(set(ids) & set(names)):
        raise DataError(
            f"The id column {clashes[0]!r} has the name of a column of scores. "
            "Rename it, or name it in --exclude."
        )


def write_parquet(
    source: Source,
    target: Location,
    names: Sequence[str],
    description: Mapping[str, Any] | None = None,
) -> None:
    """Stream a source into one file: its ids, then one column per feature under `names`."""
    schema = source.schema
    refuse_clashes(schema.ids, names)

    def batch(block: Block, rows: slice) -> Any:
        values = block.values[rows].toarray() if is_sparse(block.values) else block.values[rows]
        # Copies, because the source may overwrite the block before the row group is full.
        ids = [block.ids[name][rows].astype(id_.dtype) for name, id_ in schema.ids.items()]
        columns = np.array(values.T, schema.dtype, order="C")
        return pa.record_batch(list(map(from_numpy, (*ids, *columns))), [*schema.ids, *names])

    no_rows = Block(
        np.empty((0, schema.features.size)), ids=dict.fromkeys(schema.ids, np.empty(0, np.int64))
    )
    step = block_rows(schema.features.size * schema.dtype.itemsize)
    batches = (
        batch(block, slice(start, start + step))
        for block in source.run(0, source.layout.n_bands, ids=True)()
        for start in range(0, block.values.shape[0], step)
    )
    header = batch(no_rows, slice(0)).schema
    if description is not None:
        header = header.with_metadata({_DESCRIPTION: json.dumps(description, allow_nan=False)})
    write_batches(batches, header, target, GROUP_BYTES, list(schema.ids))


def describe_parquet(file: Location) -> dict[str, Any] | None:
    """The description that the file was written with, or None if it has none."""
    with suppress(pa.ArrowInvalid, KeyError, ValueError), file.guard(), file.open() as stream:
        return dict(json.loads((pq.read_metadata(stream).metadata or {})[_DESCRIPTION]))
    return None


class StoredScores(Source):
    """The `scores` of a group with its diagnostics as further columns, under the input's ids.

    `keys` gives the array of each id of `schema`, which is the input's.
    """

    def __init__(
        self, group: Location, schema: Schema, keys: Mapping[str, str], extras: Sequence[str]
    ) -> None:
        self._scores = array_reader(group / "scores")
        self._extras = [array_reader(group / name) for name in extras]
        self._ids = {name: array_reader(group / keys[name]) for name in schema.ids}
        (n, k), self.name = self._scores.shape, str(group)
        features = Features.named([*score_names(k), *extras])
        self.schema = Schema(n, features, score_dtype(schema.dtype), ids=schema.ids)
        rows = json.loads((group / "scores/zarr.json").read())["chunk_grid"]["configuration"]
        self.layout = Layout.regular(n, rows["chunk_shape"][0], 0)

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        for band in range(start, stop):
            rows = slice(self.first_row(band), self.first_row(band + 1))
            scores = self._scores.read((rows, slice(0, self._scores.shape[1])))
            yield Block(
                np.column_stack([scores, *(reader.read((rows,)) for reader in self._extras)]),
                ids={name: reader.read((rows,)) for name, reader in self._ids.items()},
            )


def score_names(k: int) -> list[str]:
    return [f"pca{i}" for i in range(k)]
