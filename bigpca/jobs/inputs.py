"""A job's inputs: data, which is watched and opened as late as possible, and models."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

import msgspec

from bigpca.jobs.destination import is_parquet, model_beside
from bigpca.jobs.readings import open_as_usual
from bigpca.model.model import Model
from bigpca.output.model_file import read_model
from bigpca.settings import Reading
from bigpca.sources import FORMATS
from bigpca.sources.base import Source
from bigpca.sources.files import is_glob
from bigpca.sources.tables.listing import list_files
from bigpca.storage.fingerprint import Watch
from bigpca.storage.location import Location

Where = str | os.PathLike[str] | Location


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
        self.given = reading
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
            self._source, self.reading = open_as_usual(self._data, self.reading, self._usual)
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
