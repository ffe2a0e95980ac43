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
from bigpca.schema import Axis, Features, shown, unused_name
from bigpca.settings import Reading

Kind = Literal["number", "list", "other", "index"]
"""What a column holds. A list holds numbers; an index labels the rows, whatever its type."""

# Only these may run into "id" or follow it, since `lipid` and `id_ratio` are features.
_UNIT = (
    "(?:sample|subject|patient|participant|person|user|customer|specimen|record|case|row|obs"
    "|object|item|cell|gene|site|station|plot)"
)
_ID_NAME = re.compile(
    rf"(?i:id|index|.*[_ .-]id|{_UNIT}id|id[_ .-]?(?:{_UNIT}|#|no\.?|number)|row[_ .]?names?)"
    r"|.*[a-z]I[dD]|Unnamed: 0(\.\d+)*|__index_level_\d+__|__null_dask_index__"
)

# What pandas and readr call row numbers, and the series of features that each may also begin.
_SERIES = {"level_0": re.compile(r"level_\d+"), "...1": re.compile(r"\.\.\.\d+")}

SPELLED_OUT = {"long_name": "column label as text"}
"""The attributes of an axis whose labels were not strings, and are neither numbers nor times."""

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


def id_names(columns: Collection[str]) -> set[str]:
    """Those of a table's columns that their names show to be ids."""
    return set(filter(_ID_NAME.fullmatch, columns)) | {
        first
        for first, series in _SERIES.items()
        if first in columns and len(list(filter(series.fullmatch, columns))) == 1
    }


def labelled_by(index: Any) -> Features:
    """The features that a pandas index, or a list of names, labels. 0 to d − 1 label nothing."""
    if (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1):
        return Features.unnamed(len(index))
    if all(isinstance(label, str) for label in np.asarray(index)):
        return Features.named(index)
    index = index.to_flat_index().infer_objects()
    labels = np.array(index)
    if labels.dtype.kind not in "fiumM" or index.hasnans:
        texts = np.array([str(label) for label in index], dtype=object)
        return Features((Axis("feature", len(texts), texts, SPELLED_OUT),))
    counts = labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))
    return Features((Axis("feature", len(labels), None if counts else labels),))


def named_numeric(reading: Reading) -> set[str | None]:
    """The columns that the options call numeric, however their text looks."""
    return {*(reading.columns or ()), reading.sample_weight}


def assign_roles(kinds: Mapping[str, Kind], reading: Reading, table: str) -> Roles:
    """Apply the options, and then the defaults, to a table's columns."""
    taken = _check_options(kinds, reading, table)
    free = [column for column in kinds if column not in taken]
    named_ids = id_names(kinds)
    if reading.columns is not None:
        features = list(reading.columns)
    else:
        features = [column for column in free if kinds[column] == "list"] or [
            column for column in free if kinds[column] == "number" and column not in named_ids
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
        if kinds[column] != "number" or lists or column in named_ids:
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
