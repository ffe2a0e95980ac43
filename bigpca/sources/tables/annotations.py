"""The `obs` and `var` tables of AnnData, as stored or as pandas holds them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Array, shown
from bigpca.sources.base import TEXT_BYTES
from bigpca.sources.chunked.cursor import Cursor
from bigpca.sources.chunked.reader import Reader, Region

Opener = Callable[[Any, bool], Reader]
"""Makes the reader of a stored array, given whether a chunk of zeros may be absent from it."""


class _Held(Reader):
    """An array in memory, which stands for the entries from `first` on."""

    def __init__(self, values: Array, first: int = 0) -> None:
        self._values, self._first = values, first
        self.shape, self.dtype = (first + len(values),), values.dtype

    def between(self, start: int, stop: int) -> "_Held":
        return _Held(self._values[start - self._first : stop - self._first], start)

    def scan(self, regions: Iterable[Region]) -> Iterator[Array]:
        for (part,) in regions:
            yield self._values[part.start - self._first : part.stop - self._first]


@dataclass(frozen=True)
class Column:
    """Values, or codes into `categories`. What is missing reads as `""` in text, else as NaN."""

    name: str
    values: Reader
    categories: Reader | None = None
    missing: Reader | None = None

    @property
    def kind(self) -> str:
        """NumPy's letter for the values; `O` for all text and categories."""
        kind = self.values.dtype.kind
        return "O" if self.categories or kind in "SUT" else kind

    def held_bytes(self, rows: int) -> int:
        """The memory that reading this many rows at a time takes."""
        held = sum(Cursor.held_bytes(a, rows) for a in (self.values, self.missing) if a)
        return held + 24 * rows + (TEXT_BYTES * self.categories.shape[0] if self.categories else 0)

    def between(self, start: int, stop: int) -> "Column":
        """The column for these rows alone, which is less to send to a worker."""
        if isinstance(self.values, _Held):
            return replace(self, values=self.values.between(start, stop))
        return self

    def open(self, start: int, stop: int) -> Callable[[int], Array]:
        """A function that takes the next so many of these rows."""
        values = Cursor(self.values, start, stop)
        missing = Cursor(self.missing, start, stop) if self.missing else None
        labels = None
        if self.categories:
            # Code -1 is a missing value, and picks the last label.
            labels = np.array([*map(str, self.categories.read_all()), ""], object)

        def take(count: int) -> Array:
            part = values.take(count)
            if labels is not None:
                if part.min(initial=0) < -1 or part.max(initial=-1) >= len(labels) - 1:
                    raise DataError(f"{self.name} has a code with no category. Write it again.")
                return labels.take(part)
            part = part.astype(object if self.kind == "O" else np.float64)
            if missing is not None:
                part[missing.take(count).astype(bool)] = "" if self.kind == "O" else np.nan
            return part

        return take

    def read_all(self) -> Array:
        (count,) = self.values.shape
        return self.open(0, count)(count)


@dataclass(frozen=True)
class Frame:
    name: str
    index: Column
    columns: dict[str, Column]

    def pick(self, option: str, key: str, kinds: str, what: str) -> Column:
        """The column that an option names, which must be of one of these NumPy kinds."""
        candidates = [name for name, column in self.columns.items() if column.kind in kinds]
        if key not in candidates:
            remedy = f"Choose from: {shown(candidates)}." if candidates else "It has none."
            raise DataError(f"{self.name} has no {what} column {key!r} for {option}. {remedy}")
        return self.columns[key]


def stored_frame(group: Any, reader: Opener, name: str) -> Frame:
    """The table in a group."""
    if "_index" not in group.attrs:
        raise DataError(
            f"{name} is not a table of AnnData 0.7 or later. Read and write it with anndata."
        )

    def column(key: str) -> Column:
        node, where = group[key], f"{name}/{key}"
        if hasattr(node, "dtype"):
            return Column(where, reader(node, False))
        # AnnData leaves out chunks of zeros. They are expected in a column of one category and in
        # the mask of one with no gaps, and losing one there cannot give a row another's label.
        if "codes" in node:
            lone = node["categories"].shape[0] < 2
            return Column(where, reader(node["codes"], lone), reader(node["categories"], lone))
        return Column(where, reader(node["values"], False), missing=reader(node["mask"], True))

    columns = {key: column(key) for key in map(str, group.attrs["column-order"])}
    return Frame(name, column(group.attrs["_index"]), columns)


def held_frame(table: Any, name: str) -> Frame:
    """The table of an AnnData object."""
    table = table.to_memory() if hasattr(table, "to_memory") else table

    def column(key: str, series: Any) -> Column | None:
        where, kind = f"{name}/{key}", series.dtype.kind
        if hasattr(series, "cat"):
            codes, labels = series.cat.codes.to_numpy(), series.cat.categories.to_numpy(object)
            return Column(where, _Held(codes), _Held(labels))
        if kind in "OU":
            return Column(where, _Held(series.astype("string").to_numpy(object, na_value="")))
        if kind not in "biuf":
            return None
        if kind == "b" and series.hasnans:
            gaps = _Held(series.isna().to_numpy())
            return Column(where, _Held(series.to_numpy(bool, na_value=False)), missing=gaps)
        return Column(where, _Held(series.to_numpy()))

    found = {str(key): column(key, series) for key, series in table.items()}
    index = Column(name, _Held(table.index.astype(str).to_numpy(object)))
    return Frame(name, index, {key: value for key, value in found.items() if value})
