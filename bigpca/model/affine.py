"""Scores and reconstructions of so few rows that planning a pass would cost more than making it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.model.model import Model, score_dtype
from bigpca.model.projection import Reconstruct, whitening
from bigpca.schema import Array, Schema

# Up to this many entries, a float64 copy of the rows stays in the second-level cache.
_FEW_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class Affine:
    """x ↦ (x − before) @ matrix + after, in float64."""

    before: Array | float
    matrix: Array
    after: Array | float

    @classmethod
    def projection(cls, model: Model) -> "Affine":
        gain = whitening(model.variance) if model.settings.whiten else 1.0
        return cls(model.scaling.centre, (model.components * model.scaling.factor).T * gain, 0.0)

    @classmethod
    def reconstruction(cls, model: Model) -> "Affine":
        exact = Reconstruct.of(model, Schema(None, model.features, np.dtype(np.float64)))
        return cls(0.0, exact.matrix, exact.centre)

    def __call__(self, rows: Array) -> Array:
        result = np.subtract(rows, self.before, dtype=np.float64) @ self.matrix
        result += self.after
        return np.asarray(result, score_dtype(rows.dtype))


def are_few(rows: Any, width: int, result_width: int) -> bool:
    """Whether these are a few plain rows of this width, with nothing to mend or to report."""
    return (
        type(rows) is np.ndarray
        and rows.shape[1:] == (width,)
        and rows.dtype.kind in "fiub"
        and len(rows) <= max(1, _FEW_ENTRIES // max(width, result_width))
        and bool(np.isfinite(rows).all())
    )
