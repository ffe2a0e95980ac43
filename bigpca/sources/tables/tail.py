"""The rows of totals and averages that spreadsheets put below a table."""

import re
from collections import Counter
from typing import Any

import numpy as np

from bigpca.schema import Array

_SUMMARY = re.compile(r"(?i:(grand )?totals?|sum|mean|average|avg|median|std?\.? ?dev\.?):?")
_FOOTER_ROWS = 6

# A label that comes twice in this many rows is a category.
_KEPT_ROWS = 50

# In fewer rows, the last may be the sum of the others by chance.
_TELLING_ROWS = 8


class Tail:
    """Follows a table to its end."""

    def __init__(self) -> None:
        self._labels: list[tuple[int, list[str]]] = []
        self._count, self._sums, self._last = 0, np.zeros(1), np.zeros(1)

    def add(self, rows: Array, labels: list[Any], values: Array) -> None:
        """The next rows' numbers, their columns of text, and their values."""
        texts = [column[-_KEPT_ROWS:].to_pylist() for column in labels]
        ends = enumerate(rows[-_KEPT_ROWS:].tolist())
        self._labels += [(row, [text[i] for text in texts]) for i, row in ends]
        del self._labels[:-_KEPT_ROWS]
        with np.errstate(all="ignore"):
            self._sums = self._sums + values.sum(axis=0, where=np.isfinite(values))
        self._count, self._last = self._count + len(values), values[-1]

    def summary(self) -> tuple[int, str] | None:
        """The first row that sums up the others, and what shows it."""
        counts = Counter(label for _, labels in self._labels for label in set(labels))
        for row, labels in self._labels[-_FOOTER_ROWS:]:
            for label in filter(_SUMMARY.fullmatch, labels):
                if counts[label] == 1:
                    return row, f"is labelled {label!r}"
        telling = self._count >= _TELLING_ROWS and np.count_nonzero(self._last) > 1
        if telling and np.allclose(self._sums / 2, self._last, rtol=1e-3, atol=0):
            return self._labels[-1][0], "holds the sum of each column"
        return None
