"""Adding one vector to every row, quickly even where rows are short."""

import numpy as np

from bigpca.schema import Array

# NumPy copies rows that are shorter than its buffer, so they are joined into lines this long.
_LINE_ENTRIES = 8192


class Offset:
    def __init__(self, vector: Array) -> None:
        self._vector, self._rows = vector, -(-_LINE_ENTRIES // max(len(vector), 1))
        self._line = vector[None].repeat(self._rows, axis=0).ravel()

    def add(self, values: Array, out: Array) -> None:
        """`out` becomes `values + vector`."""
        joined = 0
        if self._rows > 1 and values.size and values.flags.c_contiguous and out.flags.c_contiguous:
            joined, shape = len(values) // self._rows * self._rows, (-1, len(self._line))
            lines = values[:joined].reshape(shape), self._line, out[:joined].reshape(shape)
            np.add(*lines, casting="same_kind")
        np.add(values[joined:], self._vector, out[joined:], casting="same_kind")
