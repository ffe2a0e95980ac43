"""Where a CSV file's table starts, what its columns are called, and what they hold."""

import logging
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from bigpca.errors import DataError
from bigpca.schema import unused_name
from bigpca.sources.tables.columns import Kind, index_name, is_id_name, refuse_repeats
from bigpca.sources.tables.dialect import Row, usual_width
from bigpca.sources.tables.numerals import are_codes, is_numeral, is_word, mostly_numerals

# Enough rows to tell what a column is meant to hold.
_JUDGED_ROWS = 100

# Fewer numbers than this are often in order by chance, and fewer rows span too little.
_TELLING_RUN = 5
_TELLING_ROWS = 10

# What a column of row labels is called, and a row is not.
_LABEL_NAME = re.compile(
    "(sample|subject|patient|specimen|gene|cell|station|site|well|label|name|date|time|year)s?",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Heading:
    names: list[str]
    """Of every column in the file."""
    kinds: dict[str, Kind]
    """Of the columns that have a name or a value; the rest must stay empty."""
    named: bool
    skipped_lines: int
    words: dict[str, str]
    """By column, the words in the first row of data, if it has no number."""


def find_heading(
    rows: list[Row], header: bool | None, table: str, asked: Collection[str] = ()
) -> Heading:
    """Read the heading from a file's first rows. `header` says whether it has a row of names.

    A quote that follows a space is no part of a name, unless the name is `asked` for with it.
    """
    width = usual_width(rows)
    full = [row.cells for row in rows if len(row.cells) == width]
    body = full[len(full) // 2 :][:_JUDGED_ROWS]
    used = [place for place in range(width) if any(cells[place] for cells in body)]
    numeric = [place for place in used if mostly_numerals([row[place] for row in body])]
    start = next((i for i in range(len(rows)) if not _is_title(rows, i, used, numeric)), 0)
    first = _aligned(rows[start].cells, width, used) if rows else []
    if header is None and rows:
        rest = [row.cells for row in rows[start + 1 :] if len(row.cells) == width]
        header = _are_names(first, body, rest, numeric, f"{table}: row {rows[start].line + 1:,}")
    if not header:
        # With no names below it, a sparse row may be data.
        start = next((i for i in range(start) if _may_be_data(rows[i], width, numeric)), start)
    data = rows[start + bool(header) :]
    if not data:
        raise DataError(f"{table} has no rows of data. Check the file.")
    if header and len(first) != width:
        raise DataError(
            f"{table}: row {rows[start].line + 1:,} has {len(first):,} names, and most rows have "
            f"{width:,} cells. Correct the names, or give --delimiter."
        )
    if start:
        _log.info("%s: the table starts at row %d, below a title.", table, rows[start].line + 1)
    sample = [row.cells for row in data if len(row.cells) == width]
    first = [name if name in asked else re.sub('^"([^"]*)"$', r"\1", name) for name in first]
    names, kinds = _columns(first if header else None, sample, width)
    refuse_repeats(names, table)
    words = _words(names, data[0].cells) if header else {}
    return Heading(names, kinds, bool(header), data[0].line, words)


def _words(names: list[str], cells: list[str]) -> dict[str, str]:
    if len(cells) != len(names) or any(map(is_numeral, cells)):
        return {}
    return {name: cell for name, cell in zip(names, cells, strict=True) if is_word(cell)}


def _is_title(rows: list[Row], i: int, used: list[int], numeric: list[int]) -> bool:
    """A title fills a few cells on the left, or stands apart from a row of names below it."""
    filled = [cell for cell in rows[i].cells if cell]
    if i + 1 == len(rows) or not is_word(filled[0]):
        return False
    below = rows[i + 1]
    words = sum(is_word(below.cells[place]) for place in numeric if place < len(below.cells))
    outdone = below.line > rows[i].line + 1 or len(filled) < sum(map(bool, below.cells))
    few = 2 * len(filled) <= len(used) and not any(rows[i].cells[used[-1] :])
    return few or (outdone and 2 * words > len(numeric))


def _may_be_data(row: Row, width: int, numeric: list[int]) -> bool:
    if any(map(is_numeral, row.cells)):
        return True
    return len(row.cells) == width and not any(is_word(row.cells[place]) for place in numeric)


def _aligned(names: list[str], width: int, used: list[int]) -> list[str]:
    """Allow for delimiters that end rows, and for R, which gives the row labels no name."""
    if not any(names[width:]) and len(names) > max(used, default=0):
        return (names + [""] * width)[:width]
    return ["", *names] if len(names) == width - 1 else names


def _are_names(
    first: list[str], body: list[list[str]], rest: list[list[str]], numeric: list[int], place: str
) -> bool:
    """Whether the first row names the columns. Refuses to guess."""
    cells = [first[i] for i in numeric if i < len(first)]
    words, numbers = list(filter(is_word, cells)), list(filter(is_numeral, cells))
    if len(words) > len(numbers) or not numeric:
        return True
    if first in body:
        return False
    whole = all(map(str.isdigit, numbers)) and len(set(numbers)) == len(numbers) > 1
    fractions = not any(all(row[i].lstrip("-").isdigit() for i in numeric) for row in body)
    corner = not first[0] or is_id_name(first[0])
    counts = numbers == [str(i) for i in range(len(numbers))]
    if whole and counts and (fractions or corner):
        return True
    ordered = _is_run(numbers) and not any(_is_run([row[i] for i in numeric]) for row in body)
    labelled = corner or any(map(is_word, first))
    heads = is_id_name(first[0]) or _LABEL_NAME.fullmatch(first[0])
    like_codes = whole and (fractions or labelled)
    if words or ordered or like_codes or heads or _is_apart(first, rest, numeric):
        start = ", ".join(first[:4])
        detail = f", apart from {words[0]!r}," if words else ""
        raise DataError(
            f"{place} ({start}, ...) holds numbers{detail} that could be the columns' names or "
            "data. Give --header or --no-header."
        )
    return False


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _is_run(cells: Sequence[str]) -> bool:
    """Whether these only rise or only fall, as years and wavenumbers do."""
    steps = [b - a for a, b in pairwise(map(_value, cells))]
    return len(cells) >= _TELLING_RUN and (all(s > 0 for s in steps) or all(s < 0 for s in steps))


def _is_apart(first: list[str], rest: list[list[str]], numeric: list[int]) -> bool:
    """Whether most of the first row's numbers lie far outside those below them."""

    def is_far(i: int) -> bool:
        below = [value for row in rest if not math.isnan(value := _value(row[i]))]
        if len(below) < _TELLING_ROWS or i >= len(first):
            return False
        low, high = min(below), max(below)
        return low < high and abs(_value(first[i]) - (low + high) / 2) > 1.5 * (high - low)

    return 2 * sum(map(is_far, numeric)) > len(numeric)


def _columns(
    given: list[str] | None, sample: list[list[str]], width: int
) -> tuple[list[str], dict[str, Kind]]:
    names = [""] * width if given is None else list(given)
    levels = 0 if given is None else len(list(takewhile(lambda name: not name, given)))
    numbered = _has_row_numbers(names, sample)
    sample = sample[:: max(1, len(sample) // _JUDGED_ROWS)]
    kinds: dict[str, Kind] = {}
    for place, name in enumerate(names):
        cells = [row[place] for row in sample]
        if place < levels:
            names[place] = index_name(place, levels, names)
        elif not name:
            names[place] = unused_name(f"column{place}", names)
        if name or any(cells):
            is_number = mostly_numerals(cells) and not are_codes(cells)
            is_index = place < max(levels, numbered)
            kinds[names[place]] = "index" if is_index else "number" if is_number else "other"
    return names, kinds


def _has_row_numbers(names: list[str], rows: list[list[str]]) -> bool:
    """R calls an unnamed first column X. Beside a Y, that is a coordinate."""
    if names[:1] != ["X"] or "Y" in names or len(rows) < _TELLING_ROWS:
        return False
    return any(all(row[0] == str(i) for i, row in enumerate(rows, start)) for start in (0, 1))
