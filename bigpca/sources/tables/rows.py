"""The rows of a CSV file, parsed and checked."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bigpca.errors import DataError
from bigpca.schema import Array
from bigpca.sources.ahead import one_ahead
from bigpca.sources.base import Block
from bigpca.sources.tables.arrow import to_numpy
from bigpca.sources.tables.cells import NumberParser, UnreadableCell
from bigpca.sources.tables.columns import Roles, stray_cell
from bigpca.sources.tables.dialect import Dialect
from bigpca.sources.tables.footer import WHOLE_NUMBER
from bigpca.sources.tables.heading import Heading
from bigpca.sources.tables.streams import open_text
from bigpca.sources.tables.tail import Tail
from bigpca.storage.location import Location

# This many cells in their places mark a line inside quotes as a row of the table.
_TELLING_CELLS = 20


class RowParser:
    """Turns the text into blocks, whose ids are Arrow columns of text."""

    def __init__(
        self, table: str, dialect: Dialect, heading: Heading, roles: Roles, mark: str | None
    ) -> None:
        self._table, self._dialect, self._heading, self._roles = table, dialect, heading, roles
        self._numbers = NumberParser(mark, dialect.delimiter)
        self._blank_rows: list[int] = []
        self._ragged: Any = None
        self.whole_ids = set(roles.ids)
        """The ids that so far are all integers, spelled as integers print."""

    def blocks(self, file: Location, block_bytes: int) -> Generator[Block]:
        """One thread splits the text and another parses the numbers, ahead of the caller."""
        self._check_first_row()
        with (
            open_text(file) as stream,
            closing(one_ahead(self._cells(stream, block_bytes))) as split,
        ):
            yield from one_ahead(self._parsed(split))

    def _parsed(self, split: Iterator[tuple[Array, Any]]) -> Iterator[Block]:
        tail, d = Tail(), len(self._roles.features)
        for rows, cells in split:
            self._check_text(rows, cells)
            columns = {name: pc.utf8_trim_whitespace(cells[name]) for name in self._roles.ids}
            for name in tuple(self.whole_ids):
                if pc.match_substring_regex(columns[name], f"^(?:{WHOLE_NUMBER})$").false_count:
                    self.whole_ids.remove(name)
            numbers = self._matrix(rows, cells)
            values = np.ascontiguousarray(numbers[:, :d])
            tail.add(rows, list(columns.values()), values)
            yield Block(values, None if self._roles.weight is None else numbers[:, d], columns)
        if found := tail.summary():
            raise DataError(
                f"{self._place(found[0])} {found[1]}, so it seems to sum up the other rows. "
                "Remove it or, if it is a sample, relabel it or move it among the others."
            )

    def _cells(self, stream: Any, block_bytes: int) -> Iterator[tuple[Array, Any]]:
        """Batches of text without the blank rows, and the numbers of their rows."""
        names, row = self._heading.names, self._heading.skipped_lines + 1
        reading = pa.csv.ReadOptions(
            use_threads=False, block_size=block_bytes, skip_rows=row - 1, column_names=names
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self._dialect.delimiter,
            quote_char=self._dialect.quote,
            escape_char=self._dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_ragged,
        )
        # A cell that parses as a number is valid UTF-8, so only the others are checked for that.
        types = dict.fromkeys(names, pa.string()) | dict.fromkeys(self._roles.numeric, pa.binary())
        as_text = pa.csv.ConvertOptions(column_types=types)
        try:
            with pa.csv.open_csv(stream, reading, parsing, as_text) as reader:
                for cells in reader:
                    filled = _filled(cells)
                    if filled.any():
                        rows = row + np.flatnonzero(filled)
                        yield rows, cells if filled.all() else cells.filter(filled)
                    row += len(cells)
        except pa.ArrowInvalid:
            if (ragged := self._ragged) is None:
                raise
            raise DataError(
                f"{self._table}: row {ragged.number:,} ({ragged.text!r:.60}) has "
                f"{ragged.actual_columns:,} cells, and the table has {len(names):,} columns. "
                "Correct or remove the row, or give --delimiter."
            ) from None

    def _on_ragged(self, row: Any) -> str:
        if row.text.replace(self._dialect.delimiter, "").strip():
            self._ragged = row
            return "error"
        self._blank_rows.append(row.number)
        return "skip"

    def _place(self, row: int) -> str:
        """A row as a spreadsheet numbers it, counting the blank ones that Arrow left out."""
        for blank in self._blank_rows:
            row += blank <= row
        return f"{self._table}: row {row:,}"

    def _matrix(self, rows: Array, cells: Any) -> Array:
        names = self._roles.numeric
        joined = pa.chunked_array(cells.select(names).columns)
        try:
            values = to_numpy(self._numbers(joined), np.dtype(np.float64))
        except UnreadableCell as error:
            column, row = divmod(error.position, len(cells))
            place, cell = self._place(rows[row]), joined[error.position].as_py().decode()
            if error.ambiguous:
                raise DataError(
                    f"{place}, column {names[column]!r} is {cell!r}, which could have decimals "
                    "or thousands. Give the decimal mark: --decimal . or --decimal ,"
                ) from None
            remedy = ", give --decimal" if re.fullmatch("[-+0-9.,eE ]+", cell) else ""
            raise stray_cell(place, names[column], cell, remedy) from None
        return values.reshape(len(names), len(cells)).T

    def _check_first_row(self) -> None:
        words = self._heading.words
        if name := next(filter(words.__contains__, self._roles.numeric), None):
            raise DataError(
                f"{self._place(self._heading.skipped_lines + 1)}, column {name!r} is "
                f"{words[name]!r:.60}. The row has words where numbers belong, such as units. "
                "Remove it or, if it is a sample, write numbers, or NA for its gaps."
            )

    def _check_text(self, rows: Array, cells: Any) -> None:
        """Refuse values that would be lost: outside the table, or swallowed by a stray quote."""
        names, kinds = self._heading.names, self._heading.kinds
        delimiter = f"\\x{ord(self._dialect.delimiter):02x}"
        number, anything = " *[-+]?[0-9][-+0-9.,eE]* *", f"[^\n{delimiter}]*"
        shapes = (number if kinds.get(name) == "number" else anything for name in names)
        whole_row = "\n" + delimiter.join(islice(shapes, _TELLING_CELLS))
        numeric = set(self._roles.numeric)
        for name in (name for name in names if name not in numeric):
            found = pc.match_substring_regex(cells[name], whole_row if name in kinds else r"\S")
            if found.true_count:
                place = self._place(rows[pc.index(found, True).as_py()])
                if name in kinds:
                    raise DataError(
                        f"{place}, column {name!r} opens a quote that takes in the rows below it. "
                        "Close or remove the quote."
                    )
                raise DataError(
                    f"{place} has a value in column {names.index(name) + 1}, which has no name "
                    "and is empty at the top of the file. Name the column, or remove the value."
                )


def _filled(cells: Any) -> Array:
    """Which rows have anything in them. The first column usually settles it."""
    filled = np.zeros(len(cells), bool)
    for column in range(cells.num_columns):
        lengths = pc.binary_length(pc.utf8_trim_whitespace(cells.column(column).cast(pa.string())))
        filled |= to_numpy(lengths, np.dtype(np.int32)) > 0
        if filled.all():
            break
    return filled
