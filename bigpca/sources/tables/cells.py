"""Columns of text as numbers."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bigpca.sources.tables.numerals import GAPS, OTHER_MARK, SPACERS, TRUTHS, pattern


class UnreadableCell(Exception):
    """The cell at `position` is no number or, if `ambiguous`, is a different one with each mark."""

    def __init__(self, position: int, ambiguous: bool = False) -> None:
        self.position, self.ambiguous = position, ambiguous


class NumberParser:
    """Parses one file's numbers. The first cells that have a point or a comma settle the mark."""

    def __init__(self, mark: str | None, delimiter: str) -> None:
        self.mark, self._delimiter = mark, delimiter

    def __call__(self, columns: Any) -> Any:
        """From a chunked array of bytes to an array of float64 values, with null for a gap."""
        if self.mark is None and _have_marks(columns):
            self.mark = self._decimal_mark(_trimmed(columns))
        mark = self.mark or "."
        try:
            return _plain_numbers(columns, mark).combine_chunks()
        except pa.ArrowInvalid:
            cells = _trimmed(columns)
        lower = pc.ascii_lower(cells)
        cells = pc.if_else(pc.is_in(lower, pa.array(GAPS)), None, lower)
        try:
            return _plain_numbers(cells, mark)
        except pa.ArrowInvalid:
            return _dressed_numbers(cells, mark)

    def _decimal_mark(self, cells: Any) -> str | None:
        point, comma = _matches(cells, pattern(".")), _matches(cells, pattern(","))
        points, commas = pc.and_not(point, comma).true_count, pc.and_not(comma, point).true_count
        if points or commas:
            return "." if points >= commas else ","
        # What is left reads both ways, as 1,234 does. Between commas, a point is a decimal point.
        either = pc.and_(point, pc.match_substring_regex(cells, "[.,]"))
        if not either.true_count:
            return None
        if self._delimiter in ", " and not pc.match_substring(cells, ",").true_count:
            return "."
        raise UnreadableCell(pc.index(either, True).as_py(), ambiguous=True)


def _have_marks(columns: Any) -> bool:
    """A quick look for a point or a comma, which spares a file of integers the patterns."""
    text = b"".join(column.buffers()[2] for column in columns.chunks)
    return b"." in text or b"," in text


def _trimmed(columns: Any) -> Any:
    return pc.utf8_trim_whitespace(columns.combine_chunks().cast(pa.string()))


def _matches(cells: Any, regex: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{regex})$")


def _plain_numbers(cells: Any, mark: str) -> Any:
    """The fast way. Raises `ArrowInvalid` at anything but bare digits and the decimal mark."""
    if mark == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "!"), ",", ".")
    return cells.cast(pa.float64())


def _dressed_numbers(cells: Any, mark: str) -> Any:
    for word, digit in TRUTHS.items():
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    valid = _matches(cells, pattern(mark))
    if valid.false_count:
        raise UnreadableCell(pc.index(valid, False).as_py())
    bare = pc.replace_substring_regex(cells, f"[{OTHER_MARK[mark]}{SPACERS}]", "")
    return _plain_numbers(pc.replace_substring(bare, "−", "-"), mark)
