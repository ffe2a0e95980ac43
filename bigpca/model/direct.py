"""Scores and reconstructions of plain arrays, where planning a pass costs more than it saves."""

from typing import Any

import numpy as np

from bigpca.model.model import Model, score_dtype
from bigpca.model.projection import Reconstruct, whitening
from bigpca.schema import Array, Schema

# Up to this many entries, a float64 copy of the rows stays in the second-level cache.
_FEW_ENTRIES = 2**17


class Direct:
    """Each method returns None for an input that needs a pass, which also reports any fault."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._projection: Array | None = None
        self._reconstructions: dict[np.dtype[Any], Reconstruct] = {}

    def scores(self, rows: Any) -> Array | None:
        """Of a few rows without gaps."""
        model = self._model
        d = model.components.shape[1]
        few = _is_plain(rows, d) and rows.size <= max(d, _FEW_ENTRIES)
        if not (few and np.isfinite(rows).all()):
            return None
        if self._projection is None:
            gain = whitening(model.variance) if model.settings.whiten else 1.0
            matrix = (model.components * model.scaling.factor).T * gain
            self._projection = np.ascontiguousarray(matrix)
        centred = np.subtract(rows, model.scaling.centre, dtype=np.float64)
        return np.asarray(centred @ self._projection, score_dtype(rows.dtype))

    def rows(self, scores: Any) -> Array | None:
        """From any number of scores: nothing larger than the result is made."""
        if not _is_plain(scores, self._model.k):
            return None
        if (dtype := score_dtype(scores.dtype)) not in self._reconstructions:
            schema = Schema(None, self._model.features, dtype)
            self._reconstructions[dtype] = Reconstruct.of(self._model, schema)
        mapping = self._reconstructions[dtype]
        rows: Array = scores.astype(dtype, copy=False) @ mapping.matrix
        rows += mapping.centre
        return rows


def _is_plain(values: Any, width: int) -> bool:
    is_array = type(values) is np.ndarray
    return is_array and values.shape[1:] == (width,) and values.dtype.kind in "fiub"
