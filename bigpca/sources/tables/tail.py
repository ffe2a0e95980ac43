"""The rows of totals and averages that spreadsheets put above or below a table's data."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow.compute as pc

from bigpca.schema import Array

_SUMMARY = re.compile(r"(?i:(grand )?totals?|sum|mean|average|avg|median|std?\.? ?dev\.?):?")
_FOOTER_ROWS = 6

# What pandas calls a pivot table's last row. Anywhere else, it is too common a category.
_MARGIN = "All"

# A label that comes twice in this many rows is a category.
_KEPT_ROWS = 50

# In fewer rows, one may be the sum of the others by chance.
_TELLING_ROWS = 8

# A total or a mean may be rounded to two digits.
_ROUNDING = 0.05


class Tail:
    """Follows a table to its end."""

    def __init__(self) -> None:
        self._labels: list[tuple[int, list[str]]] = []
        self._count, self._sums, self._last = 0, np.zeros(1), np.zeros(1)
        self._filled = np.zeros(1)
        self._top_row, self._top = 0, np.zeros(1)
        self._top_labels: dict[str, int] = {}
        """How often each label of the first row occurs, if it is a summary's."""

    def add(self, rows: Array, labels: list[Any], values: Array) -> None:
        """The next rows' numbers, their columns of text, and their values."""
        if not self._count:
            self._top_row, self._top = int(rows[0]), values[0].copy()
            firsts = (column[0].as_py() for column in labels)
            self._top_labels = dict.fromkeys(filter(_SUMMARY.fullmatch, firsts), 0)
        for label in self._top_labels:
            self._top_labels[label] += sum(pc.equal(column, label).true_count for column in labels)
        texts = [column[-_KEPT_ROWS:].to_pylist() for column in labels]
        ends = enumerate(rows[-_KEPT_ROWS:].tolist())
        self._labels += [(row, [text[i] for text in texts]) for i, row in ends]
        del self._labels[:-_KEPT_ROWS]
        finite = np.isfinite(values)
        with np.errstate(all="ignore"):
            self._sums = self._sums + values.sum(axis=0, where=finite)
        if self._top_labels:
            self._filled = self._filled + finite.sum(axis=0)
        self._count, self._last = self._count + len(values), values[-1]

    def summary(self) -> tuple[int, str] | None:
        """The first row that sums up the others, and what shows it."""
        for label, count in self._top_labels.items():
            if count == 1 and self._top_sums_up():
                return self._top_row, f"is labelled {label!r}"
        counts = Counter(label for _, labels in self._labels for label in set(labels))
        last_row = self._labels[-1][0]
        for row, labels in self._labels[-_FOOTER_ROWS:]:
            for label in labels if row != self._top_row else ():
                is_margin = (row, label) == (last_row, _MARGIN) and label == labels[0]
                if counts[label] == 1 and (is_margin or _SUMMARY.fullmatch(label)):
                    return row, f"is labelled {label!r}"
        for row, values in ((last_row, self._last), (self._top_row, self._top)):
            telling = self._count >= _TELLING_ROWS and np.count_nonzero(values) > 1
            if telling and np.allclose(self._sums / 2, values, rtol=1e-3, atol=0):
                return row, "holds the sum of each column"
        return None

    def _top_sums_up(self) -> bool:
        """Whether most of the first row's numbers are near the other rows' sum or mean."""
        telling = np.isfinite(self._top) & (self._top != 0)
        with np.errstate(all="ignore"):
            sums = self._sums - self._top
            near = np.isclose(self._top, [sums, sums / (self._filled - 1)], _ROUNDING, atol=0)
        return bool(2 * (near.any(axis=0) & telling).sum() > telling.sum())
