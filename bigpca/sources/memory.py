"""NumPy and SciPy arrays that are already in this process."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array, Axis, Features, Schema, check_real
from bigpca.settings import Reading
from bigpca.sources.base import Block, Layout, Source, block_rows


def is_sparse(values: Any) -> bool:
    """Whether this is a SciPy sparse array, found without importing SciPy."""
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))


def as_rows(values: Any) -> Any:
    """An array as a block holds it: two-dimensional, and CSR without repeats if sparse."""
    if is_sparse(values):
        from scipy.sparse import csr_array

        rows = csr_array(values)
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return rows
    if isinstance(values, np.ma.MaskedArray):
        values = values.astype(np.result_type(values.dtype, np.float32)).filled(np.nan)
    return np.asarray(values).reshape(len(values), math.prod(values.shape[1:]))


def plain_schema(shape: tuple[Any, ...], dtype: np.dtype[Any], name: str) -> Schema:
    """The schema of an array without labels: the first axis holds the rows, the rest a grid."""
    check_real(dtype, name)
    if len(shape) < 2 or 0 in shape[1:]:
        raise DataError(
            f"{name} has shape {shape}, and PCA needs rows of one or more features. "
            "Reshape your data to (rows, features)."
        )
    if len(shape) == 2:
        return Schema(shape[0], Features.unnamed(shape[1]), dtype)
    axes = tuple(Axis(f"dim_{i}", size) for i, size in enumerate(shape[1:], 1))
    return Schema(shape[0], Features(axes), dtype, maskable=True)


class MemorySource(Source):
    """Slices of one array, with its row weights and ids."""

    in_memory = True

    def __init__(
        self,
        values: Any,
        schema: Schema,
        name: str = "X",
        weights: Array | None = None,
        ids: Mapping[str, Array] = {},
    ) -> None:
        self.name, self._values, self._weights, self._ids = name, as_rows(values), weights, ids
        n, d = self._values.shape
        row_bytes, copied = d * self._values.itemsize if not is_sparse(values) else 0, 0
        if is_sparse(values):
            schema = replace(schema, density=self._values.nnz / max(n * d, 1))
            row_bytes = self._values.nnz * (self._values.dtype.itemsize + 8) // max(n, 1)
        rows = block_rows(row_bytes)
        if is_sparse(values):
            copied = 2 * rows * row_bytes
        self.schema = replace(schema, dtype=self._values.dtype, weighted=weights is not None)
        self.layout = Layout.regular(n, rows, copied, read_rate=math.inf)

    def read(self, start: int, stop: int, ids: bool) -> Iterator[Block]:
        # A dense slice costs nothing, so the whole run is one block.
        step = stop - start if self.schema.density is None else 1
        for band in range(start, stop, max(step, 1)):
            rows = slice(self.first_row(band), self.first_row(band + step))
            yield Block(
                self._values[rows],
                None if self._weights is None else self._weights[rows],
                {name: values[rows] for name, values in self._ids.items()} if ids else {},
            )

    def transposed(self) -> Source:
        columns = self._values.T
        return MemorySource(columns, plain_schema(columns.shape, columns.dtype, self.name))


def load(data: Any, reading: Reading) -> Source:
    if not is_sparse(data):
        try:
            data = np.asanyarray(data)
            data = data.astype(np.float64) if data.dtype == object else data
        except ValueError as error:
            raise DataError(f"X is not an array of numbers: {error}") from None
    return MemorySource(data, plain_schema(data.shape, data.dtype, "X"))
