"""CSV and TSV files, parsed once into a temporary copy that every pass then reads."""

import io
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from bigpca.errors import DataError
from bigpca.schema import Features, Id, Schema, shown
from bigpca.settings import Reading
from bigpca.sources.base import Source
from bigpca.sources.files import is_glob
from bigpca.sources.tables.arrow import TEXT
from bigpca.sources.tables.columns import Kind, Roles, assign_roles, named_numeric
from bigpca.sources.tables.dialect import Dialect, detect_dialect
from bigpca.sources.tables.heading import Heading, find_heading
from bigpca.sources.tables.listing import list_files
from bigpca.sources.tables.parsed import Band, ParsedSource, write_copy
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


def _sample(location: Location) -> list[str]:
    with open_text(location) as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig")
        lines = text.readlines(_SAMPLE_CHARACTERS)
        lines += filter(None, (text.readline() for _ in range(_SAMPLE_LINES - len(lines))))
    if any("\0" in line for line in lines):
        raise DataError(f"{location} holds NUL bytes. Save it as text with the UTF-8 encoding.")
    return lines


@dataclass(frozen=True)
class _File:
    """What the first lines of a file show."""

    location: Location
    dialect: Dialect
    heading: Heading
    block_bytes: int

    @classmethod
    def of(cls, reading: Reading, location: Location) -> "_File":
        lines = _sample(location)
        text = "".join(lines)
        dialect = detect_dialect(text, reading.delimiter)
        heading = find_heading(
            dialect.rows(text), reading.header, str(location), reading.columns or ()
        )
        block_bytes = max(_TEXT_BLOCK_BYTES, _LINES_PER_BLOCK * max(map(len, lines)))
        return cls(location, dialect, heading, block_bytes)

    def parse(
        self, roles: Roles, decimal: str | None, copy: Location
    ) -> tuple[list[Band], set[str]]:
        """The bands of the copy, and the ids that are integers."""
        parser = RowParser(str(self.location), self.dialect, self.heading, roles, decimal)
        with closing(parser.blocks(self.location, self.block_bytes)) as blocks:
            return write_copy(blocks, copy, len(roles.features)), parser.whole_ids


def _kinds(files: list[_File], reading: Reading) -> dict[str, Kind]:
    """The columns. One that is numeric in any file is, so that no feature is lost quietly."""
    kinds = dict(files[0].heading.kinds)
    for file in files:
        if odd := (kinds.keys() ^ file.heading.kinds.keys()) - set(reading.exclude):
            raise DataError(
                f"{file.location} and {files[0].location} differ in the columns "
                f"{shown(sorted(odd))}. Correct the files, or name these in --exclude."
            )
        kinds |= {name: kind for name, kind in file.heading.kinds.items() if kind == "number"}
    return kinds | dict.fromkeys(kinds.keys() & named_numeric(reading), "number")


def load(data: Location, reading: Reading) -> Source:
    places = tuple(list_files(data, "CSV")) if is_glob(data) or data.is_folder() else (data,)
    files = [_File.of(reading, place) for place in places]
    roles = assign_roles(_kinds(files, reading), reading, str(data))
    scratch = Scratch()
    try:
        copies = [
            file.parse(roles, reading.decimal, scratch.folder / f"{i}.arrow")
            for i, file in enumerate(files)
        ]
    except BaseException:
        scratch.close()
        raise
    bands = [band for its_bands, _ in copies for band in its_bands]
    whole = set.intersection(*(whole_ids for _, whole_ids in copies))
    named = files[0].heading.named
    schema = Schema(
        sum(band.rows for band in bands),
        Features.named(roles.features) if named else Features.unnamed(len(roles.features)),
        np.dtype(np.float64),
        ids={name: Id(np.dtype(np.int64) if name in whole else TEXT) for name in roles.ids},
        weighted=roles.weight is not None,
    )
    source = ParsedSource(str(data), schema, bands, scratch)
    source.files = places
    return source
