"""Scores and their ids as one Parquet file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from bigpca.errors import DataError
from bigpca.sources.base import Block, Source, block_rows
from bigpca.sources.memory import is_sparse
from bigpca.sources.tables.arrow import from_numpy, write_batches
from bigpca.storage.location import Location

# A row group is held in memory while it is written. Smaller ones would make a large footer.
GROUP_BYTES = 16 * 2**20


def write_parquet(source: Source, target: Location, names: Sequence[str]) -> None:
    """Stream a source into one file: its ids, then one column per feature under `names`."""
    schema = source.schema
    if clashes := sorted(schema.ids.keys() & set(names)):
        raise DataError(
            f"The id column {clashes[0]!r} has the name of a column of scores. "
            "Rename it, or name it in --exclude."
        )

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
    write_batches(batches, batch(no_rows, slice(0)).schema, target, GROUP_BYTES, list(schema.ids))
