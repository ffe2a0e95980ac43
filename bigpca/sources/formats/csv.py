"""CSV and TSV files, parsed once into a temporary Parquet file that every pass then reads."""

import io
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Features
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.formats.parquet import ParquetSource
from bigpca.sources.tables.arrow import TEXT, write_batches
from bigpca.sources.tables.columns import Kind, assign_roles, named_numeric
from bigpca.sources.tables.dialect import detect_dialect
from bigpca.sources.tables.footer import read_footer
from bigpca.sources.tables.heading import find_heading
from bigpca.sources.tables.rows import RowParser
from bigpca.sources.tables.streams import open_text
from bigpca.storage.location import Location
from bigpca.storage.scratch import Scratch

# The sample that the dialect and the heading are judged from has at least this much of each.
_SAMPLE_CHARACTERS = 2**17
_SAMPLE_LINES = 30

# Arrow reads some 30 blocks ahead, so they are small; but one must hold several of any row.
_TEXT_BLOCK_BYTES = 2**20
_LINES_PER_BLOCK = 8

# Row groups are the bands: enough of them to share out, and few enough for a small footer.
_GROUP_BYTES = 8 * 2**20

# Measured: Arrow with its text kernels, pandas (which they import) and DuckDB.
_LIBRARY_BYTES = 260 * 2**20


def _sample(location: Location) -> list[str]:
    with open_text(location) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        lines = text.readlines(_SAMPLE_CHARACTERS)
        lines += filter(None, (text.readline() for _ in range(_SAMPLE_LINES - len(lines))))
    if any("\0" in line for line in lines):
        raise DataError(f"{location} holds NUL bytes. Save it as text with the UTF-8 encoding.")
    return lines


class CsvSource(ParquetSource):
    """The parsed copy, which lasts as long as this object."""

    scratch: Scratch


def load(data: Location, reading: Reading) -> Source:
    table, lines = str(data), _sample(data)
    text = "".join(lines)
    dialect = detect_dialect(text, reading.delimiter)
    heading = find_heading(dialect.rows(text), reading.header, table)
    asked: dict[str, Kind] = dict.fromkeys(heading.kinds.keys() & named_numeric(reading), "number")
    roles = assign_roles(heading.kinds | asked, reading, table)
    parser = RowParser(table, dialect, heading, roles, reading.decimal)
    block_bytes = max(_TEXT_BLOCK_BYTES, _LINES_PER_BLOCK * max(map(len, lines)))
    scratch = Scratch()
    copy = scratch.folder / "rows.parquet"
    try:
        batches = _parsed(data, parser, block_bytes)
        first = next(batches)
        write_batches(chain([first], batches), first.schema, copy, _GROUP_BYTES, roles.ids)
    except BaseException:
        scratch.close()
        raise
    ids = {name: np.dtype(np.int64) if name in parser.whole_ids else TEXT for name in roles.ids}
    source = CsvSource(table, [read_footer(copy, {})], parser.stored, ids)
    source.scratch, source.files = scratch, (data,)
    source.layout = replace(source.layout, library_bytes=_LIBRARY_BYTES)
    if heading.named:
        source.schema = replace(source.schema, features=Features.named(roles.features))
    return source


def _parsed(data: Location, parser: RowParser, block_bytes: int) -> Iterator[Any]:
    with open_text(data) as stream:
        yield from parser.batches(stream, block_bytes)
