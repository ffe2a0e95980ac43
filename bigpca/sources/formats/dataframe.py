"""pandas and Dask DataFrames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bigpca.schema import Array, Features, Id, Schema, check_real, unused_name
from bigpca.settings import Reading
from bigpca.sources.base import Block, Source
from bigpca.sources.lazy import LazySource
from bigpca.sources.memory import MemorySource
from bigpca.sources.tables import numerals
from bigpca.sources.tables.columns import (
    Kind,
    Roles,
    assign_roles,
    feature_dtype,
    index_name,
    is_id_name,
    labelled_by,
    named_numeric,
    refuse_repeats,
    stray_cell,
    uneven_list,
)

_NAME = "DataFrame"
_TEXT = np.dtype(object)
_FLOAT = np.dtype(np.float64)

# Enough cells to tell what a column of objects is meant to hold.
_SAMPLE_ROWS = 200


@dataclass(frozen=True, eq=False)
class _Splitter:
    """Splits frames that have the same columns into values, weights and ids."""

    roles: Roles
    schema: Schema
    places: Mapping[str, int]
    """Each column's position. The index's levels count back from -1."""
    doubted: Sequence[str]
    """Ids whose first rows are digits as text. A word further down shows a spoiled feature."""

    def __call__(self, parts: Sequence[Any], ids: bool) -> Iterator[Block]:
        yield from (self.split(frame, ids) for frame in parts if len(frame))

    def split(self, frame: Any, ids: bool) -> Block:
        roles, carried = self.roles, self.schema.ids if ids else {}
        for name in self.doubted:
            _numbers(_column(frame, self.places[name]), name)
        if roles.listed:
            values = self._vectors(_column(frame, self.places[roles.features[0]]))
        else:
            values = self._matrix(frame, roles.features, self.schema.dtype)
        return Block(
            values,
            None if roles.weight is None else self._matrix(frame, [roles.weight], _FLOAT)[:, 0],
            {
                name: _ids(_column(frame, self.places[name]), carried[name].dtype)
                for name in carried
            },
        )

    def _matrix(self, frame: Any, names: Sequence[str], dtype: np.dtype[Any]) -> Array:
        places = [self.places[name] for name in names]
        if places != list(range(frame.shape[1])):
            frame = frame.iloc[:, places]
        if all(isinstance(each, np.dtype) and each != _TEXT for each in set(frame.dtypes)):
            return np.asarray(frame.to_numpy(dtype))
        values = np.empty(frame.shape, dtype, order="F")
        for place, name in enumerate(names):
            values[:, place] = _numbers(frame.iloc[:, place], name)
        return values

    def _vectors(self, column: Any) -> Array:
        width = self.schema.features.size
        values = np.empty((len(column), width), self.schema.dtype)
        for row, cell in enumerate(column.to_numpy()):
            length = len(cell) if _is_vector(cell) else None
            if length != width:
                raise uneven_list(_place(column, row), self.roles.features[0], length, width)
            try:
                values[row] = cell
            except (TypeError, ValueError):
                raise stray_cell(_place(column, row), self.roles.features[0], cell) from None
        return values


def _column(frame: Any, place: int) -> Any:
    return frame.iloc[:, place] if place >= 0 else frame.index.get_level_values(place)


def _place(column: Any, row: int) -> str:
    return f"{_NAME}: the row with index {column.index[row]}"


def _numbers(column: Any, name: str) -> Array:
    try:
        return np.asarray(column.to_numpy(_FLOAT, na_value=np.nan))
    except (TypeError, ValueError):
        values = np.full(len(column), np.nan)
    for row, (cell, absent) in enumerate(zip(column, column.isna(), strict=True)):
        if not absent and not numerals.is_gap(str(cell)):
            try:
                values[row] = float(numerals.TRUTHS.get(str(cell).lower(), cell))
            except (TypeError, ValueError):
                raise stray_cell(_place(column, row), name, cell) from None
    return values


def _ids(column: Any, dtype: np.dtype[Any]) -> Array:
    if dtype == _TEXT:
        cells = zip(column.astype(object), column.isna(), strict=True)
        return np.array(["" if absent else str(cell) for cell, absent in cells], dtype=_TEXT)
    if dtype.kind == "f":
        return np.asarray(column.to_numpy(dtype, na_value=np.nan))
    return np.asarray(column.to_numpy(dtype))


def _plain(dtype: Any) -> np.dtype[Any]:
    """The NumPy type behind a pandas one, which may be nullable, sparse, zoned or categorical."""
    if isinstance(dtype, np.dtype):
        return dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _plain(dtype.categories.dtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return np.dtype(f"datetime64[{dtype.unit}]")
    plain = np.dtype(dtype.subtype if isinstance(dtype, pd.SparseDtype) else _TEXT)
    plain = getattr(dtype, "numpy_dtype", plain)
    return plain if plain.kind in "fiubmM" else _TEXT


def _id_dtype(column: Any, whole: bool) -> np.dtype[Any]:
    """Integers that may have nulls become text, since floats would round them."""
    dtype = _plain(column.dtype)
    nullable = dtype.kind in "iub" and not isinstance(column.dtype, np.dtype)
    return _TEXT if nullable and (not whole or column.hasnans) else dtype


def _is_vector(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim == 1)


def _cells(column: Any) -> list[Any]:
    """Some values, from all along the column."""
    present = column.dropna()
    return list(present.iloc[:: max(1, len(present) // _SAMPLE_ROWS)].to_numpy())


def _object_kind(column: Any, asked: bool) -> Kind:
    """What a column of objects or text is meant to hold. `asked`: an option calls it numeric."""
    cells = _cells(column)
    if cells and _is_vector(cells[0]):
        return "list" if np.asarray(cells[0][:1]).dtype.kind in "fiub" else "other"
    if asked:
        return "number"
    texts = [text for text in map(str, cells) if not numerals.is_gap(text)]
    if not texts or not numerals.mostly_numerals(texts) or numerals.are_codes(texts):
        return "other"
    return "other" if _are_digits(column) else "number"


def _are_digits(column: Any) -> bool:
    """Digits that are text, with no word among them to force it, were kept so on purpose."""
    cells = column.dropna()
    return len(cells) > 0 and all(isinstance(cell, str) and cell.isdigit() for cell in cells)


def _kind(frame: Any, place: int, dtype: Any, asked: bool) -> Kind:
    plain = _plain(dtype)
    if plain.kind == "c":
        check_real(plain, f"{_NAME}, column {frame.columns[place]!r}")
    if plain == _TEXT and not isinstance(dtype, pd.CategoricalDtype):
        return _object_kind(frame.iloc[:, place], asked)
    return "number" if plain.kind in "fiub" else "other"


def _index_places(index: Any, columns: Mapping[str, int], whole: bool) -> dict[str, int]:
    """The index's levels by name, unless it merely counts the rows."""
    counts = isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
    if whole and counts and index.name is None:
        return {}
    places: dict[str, int] = {}
    for level, name in enumerate(index.names):
        taken = {*columns, *places}
        label = index_name(level, index.nlevels, taken) if name is None else str(name)
        places[unused_name(label, taken)] = level - index.nlevels
    return places


def _splitter(frame: Any, reading: Reading, whole: bool) -> _Splitter:
    """Decide from `frame`, which is all the rows if `whole`, and else the first few."""
    names = [str(label) for label in frame.columns.tolist()]
    refuse_repeats(names, _NAME)
    columns = {name: place for place, name in enumerate(names)}
    dtypes = dict(zip(names, frame.dtypes, strict=True))
    index = _index_places(frame.index, columns, whole)
    kinds: dict[str, Kind] = dict.fromkeys(index, "index")
    asked = named_numeric(reading)
    unused = {*reading.exclude, *reading.id_columns} - asked
    for name, place in columns.items():
        kinds[name] = (
            "other" if name in unused else _kind(frame, place, dtypes[name], name in asked)
        )
    roles = assign_roles(kinds, reading, _NAME)
    places = index | columns
    if roles.listed:
        first = np.asarray(_cells(frame.iloc[:, places[roles.features[0]]])[0])
        features = Features.unnamed(len(first))
        dtype = feature_dtype([first.dtype if first.dtype.kind == "f" else _FLOAT])
    else:
        features = labelled_by(frame.columns[[places[name] for name in roles.features]])
        dtype = _values_dtype({dtypes[name] for name in roles.features}, whole)
    ids = {name: Id(_id_dtype(_column(frame, places[name]), whole)) for name in roles.ids}
    weighted = roles.weight is not None
    schema = Schema(len(frame), features, dtype, ids=ids, weighted=weighted, chosen=roles.chosen)
    texts = () if whole or reading.columns else (columns.keys() & ids) - unused
    doubted = [name for name in sorted(texts) if _may_be_feature(frame.iloc[:, places[name]], name)]
    return _Splitter(roles, schema, places, doubted)


def _may_be_feature(column: Any, name: str) -> bool:
    return _are_digits(column) and not is_id_name(name) and not numerals.are_codes(column.dropna())


def _values_dtype(dtypes: set[Any], whole: bool) -> np.dtype[Any]:
    """Columns of one NumPy type keep it, which saves a copy.

    Not in Dask, which may declare integers for a column that has fractions further down.
    """
    plain = [_FLOAT if _plain(dtype) == _TEXT else _plain(dtype) for dtype in dtypes]
    same = whole and len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    return plain[0] if same else feature_dtype(plain)


def _first_rows(frame: Any) -> Any:
    """A Dask frame's columns, with some rows if only they can tell what a column holds."""
    if any(_plain(dtype) == _TEXT for dtype in frame.dtypes):
        for partition in frame.partitions:
            if len(rows := partition.map_partitions(pd.DataFrame.head, _SAMPLE_ROWS).compute()):
                return rows
    return frame._meta


def load(data: Any, reading: Reading) -> Source:
    if isinstance(data, pd.DataFrame):
        splitter = _splitter(data, reading, whole=True)
        block = splitter.split(data, ids=True)
        return MemorySource(block.values, splitter.schema, _NAME, block.weights, block.ids)
    splitter = _splitter(_first_rows(data), reading, whole=False)
    parts = [[partition] for partition in data.to_delayed()]
    return LazySource(_NAME, splitter.schema, parts, splitter, rows=None)
