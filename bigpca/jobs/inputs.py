"""A job's inputs: data, which is watched and opened as late as possible, and models."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import msgspec

from bigpca.errors import UsageError
from bigpca.jobs.destination import is_parquet, model_beside
from bigpca.model.model import Model
from bigpca.output.model_file import read_model
from bigpca.settings import Reading
from bigpca.sources import FORMATS, open_source
from bigpca.sources.base import Source
from bigpca.sources.files import is_glob
from bigpca.sources.tables.listing import list_files
from bigpca.storage.fingerprint import Watch
from bigpca.storage.location import Location

Where = str | os.PathLike[str] | Location

_COLUMN_OPTIONS = ("columns", "exclude", "id_columns")

# These say what the parts of an input are. The other options are about one file's encoding.
_REMEMBERED = (*_COLUMN_OPTIONS, "sample_weight", "variable", "sample_dims", "layer")


def located(where: Where, storage_options: Mapping[str, Any]) -> Location:
    return where if isinstance(where, Location) else Location.of(where, storage_options)


def model_place(where: Where, storage_options: Mapping[str, Any]) -> Location:
    """A Parquet file of scores stands for the model that `run` wrote beside it."""
    place = located(where, storage_options)
    return model_beside(place) if is_parquet(place) else place


def loaded(
    model: Model | Where, storage_options: Mapping[str, Any]
) -> tuple[Model, list[Location]]:
    """The model, and the place that it came from, if any."""
    if isinstance(model, Model):
        return model, []
    place = model_place(model, storage_options)
    return read_model(place), [place]


def remembering(model: Model, reading: Reading) -> Model:
    kept = Reading(**{option: getattr(reading, option) for option in _REMEMBERED})
    return replace(model, record=replace(model.record, reading=kept))


class Input:
    """Data that is watched from now on. `usual` has options to add where they apply."""

    def __init__(self, data: Any, reading: Reading, usual: Reading | None = None) -> None:
        place = (
            located(data, reading.storage_options)
            if isinstance(data, str | os.PathLike | Location)
            else None
        )
        self._data, self._usual = data if place is None else place, usual or Reading()
        self._source: Source | None = None
        self.reading = reading
        """Once the data is open, the options that it was opened with."""
        self.identity: Any = None
        """With the fingerprint, all that decides the values. An object has none: it may be any
        selection from its files."""
        outline = None
        self.files = () if place is None else _files_unopened(place)
        if not self.files:
            source = self.open()
            # The metadata is read before the watch begins, so the fingerprint may be newer.
            self.files, outline = source.files, (source.schema.n_rows, source.schema.features.shape)
        if place is not None:
            options = msgspec.structs.replace(reading, storage_options={})
            self.identity = list(map(str, self.files)), options, self._usual, outline
        self.watch = Watch(self.files)
        self.fingerprint: Future[str | None] = Future()
        threading.Thread(target=self._take_fingerprint, daemon=True).start()

    def open(self) -> Source:
        if self._source is None:
            self._source, self.reading = _opened(self._data, self.reading, self._usual)
        return self._source

    def _take_fingerprint(self) -> None:
        try:
            self.fingerprint.set_result(self.watch.digest())
        except BaseException as error:
            self.fingerprint.set_exception(error)


def _files_unopened(place: Location) -> tuple[Location, ...]:
    """The files of one file, of AnnData or of a CSV glob; else none, as only the source knows them.

    To open one of these may be to copy it, which a finished job must not do again.
    """
    if place.is_folder():
        return (place,) if (place / "obs").exists() and (place / "var").exists() else ()
    if is_glob(place) and place.name.lower().endswith(FORMATS["csv"].endings):
        return tuple(list_files(place, "CSV"))
    return (place,) if place.exists() else ()


def _opened(data: Any, given: Reading, usual: Reading) -> tuple[Source, Reading]:
    """Open with the options given, and with each usual one that the data does not refuse."""
    blank, added = Reading(), dict[str, Any]()
    named = {name for option in _COLUMN_OPTIONS for name in getattr(given, option) or ()}
    for option in _REMEMBERED:
        value = getattr(usual, option)
        if value and getattr(given, option) == getattr(blank, option):
            listed = option in _COLUMN_OPTIONS
            added[option] = tuple(n for n in value if n not in named) if listed else value
    while True:
        reading = msgspec.structs.replace(given, **{k: v for k, v in added.items() if v})
        try:
            return open_source(data, reading), reading
        except UsageError as refusal:
            if (fewer := _without_refused(added, str(refusal))) == added:
                raise
            added = fewer


def _without_refused(options: dict[str, Any], refusal: str) -> dict[str, Any]:
    """Give up an option that the format lacks, or a column that the table lacks.

    A missing layer or variable stays an error, since another would give wrong scores.
    """
    rest = {}
    for option, value in options.items():
        if refusal.startswith(f"{option}:") and option in _COLUMN_OPTIONS:
            rest[option] = tuple(name for name in value if f"no column {name!r}" not in refusal)
        elif not refusal.startswith(f"{option} does not apply"):
            rest[option] = value
    return rest
