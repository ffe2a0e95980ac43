"""Row-by-row results, such as scores: the contract, and the plain copy."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bigpca.schema import Array, Schema
from bigpca.sources.base import block_rows
from bigpca.statistics.base import Footprint, Rows
from bigpca.statistics.rates import MEMORY_BYTES_PER_SECOND

# The keys of a piece's arrays. A prefix keeps the input's ids apart from what is computed.
VALUES, WEIGHTS, ID = "values", "weights", "id:"


@dataclass(frozen=True, eq=False)
class Piece:
    """The results for consecutive rows. The map may overwrite them to make its next piece."""

    row: int
    arrays: Mapping[str, Array]
    counts: Mapping[str, int] = field(default_factory=dict)
    """Events to total over the pass, such as dropped rows."""

    def __len__(self) -> int:
        return len(self.arrays[VALUES])


class RowMap(Protocol):
    """A frozen dataclass that turns each row into a row of results."""

    def apply(self, rows: Rows) -> Iterator[Piece]: ...

    def footprint(self, schema: Schema) -> Footprint: ...


def id_arrays(ids: Mapping[str, Array] | None, rows: slice = slice(None)) -> dict[str, Array]:
    return {ID + name: values[rows] for name, values in (ids or {}).items()}


@dataclass(frozen=True)
class Copy:
    """The rows as they are, made dense, with their weights and ids."""

    def apply(self, rows: Rows) -> Iterator[Piece]:
        row = rows.first
        for block in rows.blocks:
            (n, d), dense = block.values.shape, isinstance(block.values, np.ndarray)
            step = max(n, 1) if dense else block_rows(d * block.values.dtype.itemsize)
            for start in range(0, n, step):
                part = slice(start, start + step)
                values = block.values[part] if dense else block.values[part].toarray()
                weights = {} if block.weights is None else {WEIGHTS: block.weights[part]}
                yield Piece(row + start, {VALUES: values, **weights, **id_arrays(block.ids, part)})
            row += n

    def footprint(self, schema: Schema) -> Footprint:
        size = schema.features.size * schema.dtype.itemsize
        work = 0 if schema.density is None else 2 * block_rows(size) * size
        return Footprint(0, work, size / MEMORY_BYTES_PER_SECOND)
