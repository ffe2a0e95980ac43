"""Which columns of a table are features, which are ids, and which weights the rows."""

import difflib
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bigpca.errors import DataError, OptionError, UsageError
from bigpca.schema import shown, unused_name
from bigpca.settings import Reading

Kind = Literal["number", "list", "other", "index"]
"""What a column holds. A list holds numbers; an index labels the rows, whatever its type."""

_ID_NAME = re.compile(r"(?i:id|index|.*[_ .-]id)|.*[a-z]I[dD]|Unnamed: 0(\.\d+)*")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Roles:
    """The columns in use. If `listed`, the one feature column holds a vector in each row."""

    features: tuple[str, ...]
    ids: tuple[str, ...]
    weight: str | None
    listed: bool

    @property
    def numeric(self) -> tuple[str, ...]:
        """The columns that every pass reads."""
        return self.features if self.weight is None else (*self.features, self.weight)

    @property
    def chosen(self) -> dict[str, Any]:
        """For the schema, whose features do not name a list column."""
        return {"columns": self.features} if self.listed else {}


def is_id_name(column: str) -> bool:
    return _ID_NAME.fullmatch(column) is not None


def named_numeric(reading: Reading) -> set[str | None]:
    """The columns that the options call numeric, however their text looks."""
    return {*(reading.columns or ()), reading.sample_weight}


def assign_roles(kinds: Mapping[str, Kind], reading: Reading, table: str) -> Roles:
    """Apply the options, and then the defaults, to a table's columns."""
    taken = _check_options(kinds, reading, table)
    free = [column for column in kinds if column not in taken]
    if reading.columns is not None:
        features = list(reading.columns)
    else:
        features = [column for column in free if kinds[column] == "list"] or [
            column for column in free if kinds[column] == "number" and not is_id_name(column)
        ]
    if not features:
        raise DataError(
            f"{table} has no numeric column to use as a feature. It has: {_quoted(kinds)}."
        )
    lists = [column for column in features if kinds[column] == "list"]
    if lists and len(features) > 1:
        raise UsageError(
            f"{table}: a list column must be the only feature column. "
            f"Use --columns to choose one of {_quoted(lists)}."
        )
    chosen, ids = set(features), set(reading.id_columns)
    for column in free:
        if column in chosen or kinds[column] == "list":
            continue
        if kinds[column] != "number" or lists or is_id_name(column):
            ids.add(column)
    carried = tuple(column for column in kinds if column in ids)
    if carried:
        _log.info("%s: carried as ids, not used as features: %s", table, _quoted(carried))
    return Roles(tuple(features), carried, reading.sample_weight, bool(lists))


def _check_options(kinds: Mapping[str, Kind], reading: Reading, table: str) -> Mapping[str, str]:
    """The option that names each column, for those that one does."""
    options = {
        "columns": reading.columns or (),
        "exclude": reading.exclude,
        "id_columns": reading.id_columns,
        "sample_weight": () if reading.sample_weight is None else (reading.sample_weight,),
    }
    allowed = {"columns": ("number", "list"), "sample_weight": ("number",)}
    taken: dict[str, str] = {}
    for option, columns in options.items():
        for column in columns:
            if column not in kinds:
                nearest = difflib.get_close_matches(column, kinds, n=1, cutoff=0)
                raise OptionError(
                    f"{option}: {table} has no column {column!r}. "
                    f"The nearest is {_quoted(nearest)}.",
                    option,
                    column,
                )
            if column in taken:
                raise UsageError(
                    f"Column {column!r} is named in {taken[column]} and again in {option}. "
                    "Name it once."
                )
            if option in allowed and kinds[column] not in allowed[option]:
                raise DataError(
                    f"{option}: {column!r} is not a numeric column of {table}. Choose another."
                )
            taken[column] = option
    return taken


def feature_dtype(dtypes: Iterable[np.dtype[Any]]) -> np.dtype[Any]:
    """The type that holds all these columns and their gaps."""
    common = np.result_type(*set(dtypes))
    return np.dtype(np.float32 if common.kind == "f" and common.itemsize <= 4 else np.float64)


def index_name(level: int, levels: int, columns: Collection[str]) -> str:
    """A name for an unnamed index level that no column has."""
    return unused_name("index" if levels == 1 else f"level_{level}", columns)


def refuse_repeats(columns: Iterable[str], table: str) -> None:
    repeated = [column for column, count in Counter(columns).items() if count > 1]
    if repeated:
        raise DataError(f"{table} has several columns named {_quoted(repeated)}. Rename them.")


def _quoted(columns: Iterable[str]) -> str:
    return shown(list(map(repr, columns)), 8)


def stray_cell(place: str, column: str, cell: object, remedy: str = "") -> DataError:
    return DataError(
        f"{place}, column {column!r} is {cell!r:.60}, which is not a number. Correct the cell"
        f"{remedy}, or name the column in --id-columns or --exclude."
    )


def uneven_list(place: str, column: str, length: int | None, width: int | None) -> DataError:
    """`length` is None for a null; `width` is None if the first row is at fault."""
    found = "is null" if length is None else f"has {length:,} values"
    wanted = "" if width is None else f", and the first row has {width:,}"
    return DataError(f"{place}, column {column!r} {found}{wanted}. Correct or remove the row.")
