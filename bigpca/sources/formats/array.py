"""NumPy and SciPy arrays, and whatever NumPy can make an array of."""

from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.memory import MemorySource, is_sparse, plain_schema


def load(data: Any, reading: Reading) -> Source:
    if not is_sparse(data):
        try:
            rows = data if isinstance(data, list | tuple) else ()
            masked = any(isinstance(row, np.ma.MaskedArray) for row in rows)
            data = np.ma.stack(data) if masked else np.asanyarray(data)
            data = data.astype(np.float64) if data.dtype == object else data
        except ValueError as error:
            raise DataError(f"X is not an array of numbers: {error}") from None
    return MemorySource(data, plain_schema(data.shape, data.dtype, "X"))
