"""A matrix that is dense in some columns and sparse in the others."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.statistics.thin import times


@dataclass(frozen=True, eq=False)
class Mixed:
    """`dense` and `sparse` side by side, or the transpose of that."""

    dense: Array
    sparse: Any
    transposed: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        shape = len(self.dense), self.dense.shape[1] + self.sparse.shape[1]
        return shape[::-1] if self.transposed else shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.dense.dtype

    @property
    def T(self) -> "Mixed":
        return replace(self, transposed=not self.transposed)

    def __matmul__(self, vectors: Array) -> Array:
        if self.transposed:
            return np.concatenate([times(self.dense.T, vectors), self.sparse.T @ vectors])
        c = self.dense.shape[1]
        return np.asarray(times(self.dense, vectors[:c]) + self.sparse @ vectors[c:])
