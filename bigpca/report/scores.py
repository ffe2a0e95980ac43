"""A model's scores, reduced to what the figures need."""

from bisect import bisect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.engine.engine import Engine
from bigpca.errors import DataError, UsageError
from bigpca.model.limits import Limits
from bigpca.model.model import Model
from bigpca.model.projection import ERROR, whitening
from bigpca.output.model_file import read_description
from bigpca.report.bins import Density, Plane, Series, Span, Timeline
from bigpca.report.survey import SAMPLE_ROWS, WORK_BYTES, Findings, Survey
from bigpca.schema import Array, Schema
from bigpca.settings import Reading
from bigpca.sources import open_source
from bigpca.sources.base import Source
from bigpca.storage.location import Location

# The passes are light, so a few threads are enough, and keep the memory small on a large machine.
_THREADS = 4

# The ids that name an outlier: more would not fit in its table.
_SHOWN_IDS = 3

# A density leaves this share of the rows off each edge, so that a few cannot squeeze the rest.
_TAIL = 5e-4


@dataclass(frozen=True, eq=False)
class Labels:
    """What colours the sample: one value for each of its rows."""

    name: str
    values: Array


@dataclass(frozen=True, eq=False)
class Scores:
    """Ids go by their keys in the source; `names` has what the user calls them."""

    model: Model
    engine: Engine
    names: Mapping[str, str]
    survey: Survey
    found: Findings
    labels: Labels | None

    @classmethod
    def of(
        cls, model: Model, data: Any, components: Sequence[int], color_by: Any = None
    ) -> "Scores":
        """`data` is a result, or any matrix of scores. `color_by` is an id's name, or an array."""
        source, names = _opened(data)
        if source.schema.features.shape != (model.k,):
            raise DataError(
                f"{source.name} has {source.schema.features.size:,} columns, and the model has "
                f"{model.k:,} components. Give the scores, not the data."
            )
        colour = _key_of(color_by, names) if isinstance(color_by, str) else None
        precision = np.ones(model.k) if model.settings.whiten else whitening(model.variance) ** 2
        time = _time_key(source.schema)
        survey = Survey(tuple(components), precision, Limits.of(model), colour, time)
        per_thread = source.layout.read_bytes + 2 * WORK_BYTES
        engine = Engine(source, source.layout.library_bytes + _THREADS * per_thread)
        n, ids = engine.count(), bool(colour or time)
        found = engine.reduce(survey, "Surveying the scores", ids=ids) if n else None
        if found is None or not found.rows:
            raise DataError(f"{source.name} has no rows with scores, so there is nothing to draw.")
        labels = None
        if colour:
            labels = Labels(color_by, found.sample.labels)
        elif color_by is not None:
            if np.shape(color_by) != (n,):
                raise UsageError(
                    f"color_by has shape {np.shape(color_by)}. Give one label for each of the "
                    f"{n:,} rows, or the name of an id column."
                )
            name = str(getattr(color_by, "name", None) or "")
            labels = Labels(name, np.asarray(color_by)[found.sample.rows])
        return cls(model, engine, names, survey, found, labels)

    @property
    def is_sampled(self) -> bool:
        return self.found.rows > SAMPLE_ROWS

    @property
    def is_dense(self) -> bool:
        """Whether a density would show more than the sample does."""
        return self.is_sampled and self.labels is None

    @property
    def has_errors(self) -> bool:
        """Whether reconstruction errors are stored, and are more than rounding."""
        return self.engine.source.schema.weighted and self.model.residual_variance > 0

    def sampled(self, component: int | None) -> Array:
        """The sample's scores on one component, or its row numbers."""
        sample = self.found.sample
        if component is None:
            return sample.rows
        return sample.scores[:, self.survey.components.index(component)]

    def ids_of(self, rows: Iterable[int]) -> dict[int, dict[str, Any]]:
        """The ids that name a few rows. Text is slow to decode, so only their bands are read."""
        source, label = self.engine.source, self.survey.label
        keys = dict.fromkeys([*list(self.names)[:_SHOWN_IDS], *([label] if label else [])])
        found: dict[int, dict[str, Any]] = {int(row): {} for row in rows}
        bands = range(source.layout.n_bands)
        for band in {bisect(bands, row, key=source.first_row) - 1 for row in found if keys}:
            first = source.first_row(band)
            for block in source.read(band, band + 1, ids=True):
                for row, ids in found.items():
                    if 0 <= row - first < len(block.values):
                        ids |= {self.names[key]: block.ids[key][row - first] for key in keys}
                first += len(block.values)
        return found

    def densities(self, pairs: Sequence[tuple[int | None, int]]) -> list[tuple[Plane, Array]]:
        planes = tuple(Plane(x, y, self._span(x), self._span(y)) for x, y in pairs)
        counts = self.engine.reduce(Density(planes), "Binning the scores")
        return list(zip(planes, counts, strict=True))

    def series(self) -> Series:
        """The surveyed components through time."""
        if self.survey.time is None or not self.has_times:
            raise UsageError(f"{self.engine.source.name} has no times to draw the scores against.")
        timeline = Timeline(self.survey.components, self.survey.time, self.found.span)
        return self.engine.reduce(timeline, "Binning the times", ids=True)

    @property
    def has_times(self) -> bool:
        return bool(-np.inf < self.found.span[0] < self.found.span[1] < np.inf)

    def _span(self, component: int | None) -> Span:
        if component is None:
            return 0, self.engine.count()
        low, high = np.quantile(self.sampled(component).astype(np.float64), [_TAIL, 1 - _TAIL])
        margin = 0.12 * (high - low) or abs(high) or 1
        return float(low - margin), float(high + margin)


def _opened(data: Any) -> tuple[Source, dict[str, str]]:
    if not isinstance(data, Location):
        source = open_source(data)
        return source, {key: key for key in source.schema.ids}
    originals = read_description(data)["ids"]
    # Weights are the one number that a source reads beside each row, so the errors ride there.
    errors = ERROR if (data / ERROR / "zarr.json").exists() else None
    source = open_source(data, Reading(variable="scores", sample_weight=errors))
    return source, {key: originals.get(key, key) for key in source.schema.ids}


def _key_of(name: str, names: Mapping[str, str]) -> str:
    for key, original in names.items():
        if original == name:
            return key
    remedy = "Leave it out: the scores have no id columns."
    if names:
        remedy = f"Choose from {', '.join(map(repr, names.values()))}."
    raise UsageError(f"color_by is {name!r}, which is not an id column. {remedy}")


def _time_key(schema: Schema) -> str | None:
    """The first id that holds times. Those of unusual calendars are numbers with CF units."""
    for key, spec in schema.ids.items():
        told = " since " in str(spec.attrs.get("units", "")) or key.lower() == "time"
        if spec.dtype.kind == "M" or (told and spec.dtype.kind in "fium"):
            return key
    return None
