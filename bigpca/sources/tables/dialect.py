"""How a CSV file's text divides into cells, judged from its first lines."""

import csv
import io
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bigpca.errors import UsageError, require
from bigpca.sources.tables.numerals import is_numeral

_OFFLINE: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "128MB",
    "temp_directory": "",
    "threads": 1,
}

# Rows are padded and nothing is a comment, so that no line sways the choice by being left out.
_SNIFF = """
    SELECT Delimiter, Quote, Escape FROM sniff_csv(
        '{}', all_varchar = true, header = false, null_padding = true, comment = '',
        strict_mode = false, buffer_size = 2097152
    )
"""

# The dialect shows in a few lines, and the time to judge it grows with their length.
_JUDGED_CHARACTERS = 2**15

# The row of names is among these, unless the title is long.
_TOP_LINES = 8

_MARKS = ",;\t|"
_SPELLED = {"\\t": "\t", "tab": "\t"}


@dataclass(frozen=True)
class Row:
    line: int
    """How many lines of the file come before it."""
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str | None = None

    def rows(self, text: str) -> list[Row]:
        """The rows that are not blank, with their cells trimmed."""
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
        reader = csv.reader(
            io.StringIO(text),
            delimiter=self.delimiter,
            quotechar=self.quote,
            escapechar=self.escape,
        )
        rows, line = [], 0
        for cells in reader:
            if any(trimmed := [cell.strip() for cell in cells]):
                rows.append(Row(line, trimmed))
            line = reader.line_num
        return rows


def usual_width(rows: list[Row]) -> int:
    """How many cells most rows have. Later rows win a tie, because titles come first."""
    widths = Counter(len(row.cells) for row in reversed(rows))
    return max(widths, key=lambda width: (width > 1) * widths[width], default=0)


def detect_dialect(text: str, delimiter: str | None) -> Dialect:
    """The dialect that finds the most numbers. DuckDB proposes quotes, and settles a tie.

    It looks only for rows of equal width, so alone it would split `1,5;2,5` at the commas.
    """
    top = "\n".join(text.split("\n", _TOP_LINES)[:_TOP_LINES])
    if len(text) > _JUDGED_CHARACTERS:
        start = text.rfind("\n", 0, len(text) - _JUDGED_CHARACTERS) + 1
        text = text[start:] if '"' not in text else text
    if delimiter is None:
        delimiters = [*_MARKS, " "] if _space_may_divide(top) else [*_MARKS]
    else:
        delimiters = [_SPELLED.get(delimiter, delimiter)]
        if len(delimiters[0].encode()) != 1 or delimiter in '"\r\n':
            raise UsageError(f"delimiter is {delimiter!r}. Give one ASCII character, or tab.")
    score = cache(lambda dialect: _numeric_characters(dialect, text))
    if "'" not in text and "\\" not in text:
        best, *rest = sorted(map(Dialect, delimiters), key=score, reverse=True)
        if all(score(other) < score(best) for other in rest):
            return best
    sniffed = _sniff(text)
    if delimiter is None and (sniffed.delimiter != " " or " " in delimiters):
        delimiters.insert(0, sniffed.delimiter)
    rivals = (
        replace(sniffed, delimiter=each, quote=quote)
        for each in delimiters
        for quote in ('"', sniffed.quote)
    )
    return max(rivals, key=score)


def _usual_rows(dialect: Dialect, text: str) -> list[list[str]]:
    rows = dialect.rows(text)
    width = usual_width(rows)
    return [row.cells for row in rows if len(row.cells) == width > 1]


def _numeric_characters(dialect: Dialect, text: str) -> int:
    usual = _usual_rows(dialect, text)
    if dialect.delimiter == " ":
        usual = [cells for cells in usual if not any(map(_hides_a_number, cells))]
    return sum(len(cell) for cells in usual for cell in cells if is_numeral(cell))


def _hides_a_number(cell: str) -> bool:
    """As `2,plot` does in `2,plot 7`, or `10,` in `10, 2`, though that has a decimal comma too."""
    whole = is_numeral(cell) and not cell.endswith(",")
    return not whole and any(map(is_numeral, re.split(f"[{_MARKS}]", cell)))


def _space_may_divide(top: str) -> bool:
    """Not if a mark finds numbers, and fits more lines: `room,age` above `Room 101,25`."""
    fitted = len(_usual_rows(Dialect(" "), top))
    rivals = (Dialect(mark) for mark in _MARKS if mark in top)
    return not any(
        len(_usual_rows(r, top)) > fitted and _numeric_characters(r, top) for r in rivals
    )


def _sniff(text: str) -> Dialect:
    duckdb = require("duckdb", "csv")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=_OFFLINE) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text(text, encoding="utf-8")
        # A bound parameter would make DuckDB import pandas.
        query = _SNIFF.format(str(sample).replace("'", "''"))
        try:
            ((delimiter, quote, escape),) = database.execute(query).fetchall()
        except duckdb.Error:
            return Dialect(",")
    return Dialect(delimiter, "'" if quote == "'" else '"', "\\" if escape == "\\" else None)
