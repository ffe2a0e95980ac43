"""The report: one HTML page that needs no other file, no script and no network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from bigpca.errors import UsageError
from bigpca.model.limits import ALPHA
from bigpca.model.model import Model
from bigpca.output.model_file import read_description, read_model
from bigpca.report import tables
from bigpca.report.figures import components, fit, rows
from bigpca.report.figures.text import number, percent
from bigpca.report.panels import page_style, panel
from bigpca.report.scores import Scores
from bigpca.report.survey import SAMPLE_ROWS
from bigpca.report.tables import Table
from bigpca.storage.location import Location
from bigpca.version import __version__

# Inches across the page, which the panels of one row share.
_PAGE_WIDTH = 11.4

# The leading components whose scores are drawn.
_DRAWN = 4

# By form: the most components shown, the panels in a row, and a panel's height over its width.
_GALLERIES = {
    "bars": (6, 3, 0.82),
    "curve": (6, 2, 0.42),
    "map": (6, 2, 0.54),
    "image": (24, 8, 1.2),
}


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    panels: Sequence[Markup] = ()
    columns: int = 2
    tables: Sequence[Table] = ()


def render(
    result: Location, color_by: str | None = None, summary: Mapping[str, Any] | None = None
) -> str:
    """The page for a model or a run's output. `summary` stands in for the one stored there."""
    model, description = read_model(result), read_description(result)
    scores = None
    if (result / "scores" / "zarr.json").exists():
        scores = Scores.of(model, result, range(min(model.k, _DRAWN)), color_by)
    elif color_by is not None:
        raise UsageError(f"{result} has no scores to colour. Give the output of bigpca run.")
    summary = summary or description.get("summary") or {}
    with page_style():
        sections = [
            _variance(model),
            _components(model),
            _timelines(scores) if scores and scores.has_times else None,
            scores and _scores(scores),
            scores and _outliers(scores),
            _convergence(model) if model.record.history else None,
            _record(model, summary),
        ]
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        name=_subject(description, summary),
        headline=tables.headline(model),
        sections=[section for section in sections if section],
        version=__version__,
    )


def _subject(description: Mapping[str, Any], summary: Mapping[str, Any]) -> str:
    """The input's name, without the folders that lead to it."""
    files = description.get("provenance", {}).get("files", [])
    name = str(summary.get("input") or "")
    # An AnnData's matrix goes by its place in the file, and "X" says less than the file's name.
    name = files[0] if files and name.startswith(f"{files[0]}/") else name
    return name.rpartition("/")[2]


def _size(columns: int, proportion: float) -> tuple[float, float]:
    return _PAGE_WIDTH / columns, _PAGE_WIDTH / columns * proportion


def _variance(model: Model) -> Section:
    text = "What each component explains, and what they explain together."
    text += " This page counts from 1 and the output from 0: PC1 is pca0, or component 0."
    panels = [panel(_size(2, 0.54), draw, model) for draw in (fit.scree, fit.cumulative_variance)]
    return Section("Variance", text, panels)


def _components(model: Model) -> Section:
    form = components.form(model)
    most, columns, proportion = _GALLERIES[form]
    count = min(model.k, most)
    text = {
        "bars": "The features that correlate most with each component's scores.",
        "curve": "Each component's weight on each feature.",
        "map": "Each component's weights: red is positive, and blue negative.",
        "image": "Each component as an image, at its own full contrast.",
    }[form]
    if form == "bars" and not model.settings.center:
        text += " The data was not centred, so a loading is a correlation about zero."
    if form == "map" and not model.scaling.seen.all():
        text += " Grey is masked: those cells are missing in every row."
    if count < model.k:
        text += f" These are the first {count} of {model.k:,}."
    size = _size(columns, proportion)
    box = (0, 0, 1, 1 / proportion) if form == "image" else None
    panels = [panel(size, components.draw, model, i, box=box) for i in range(count)]
    return Section("Components", text, panels, columns)


def _scores(scores: Scores) -> Section:
    model, n, size = scores.model, scores.found.rows, _size(2, 0.74)
    pairs = rows.pairs(model)
    if scores.is_dense:
        planes = scores.densities(pairs)
        panels = [panel(size, rows.density, model, *plane) for plane in planes]
        text = f"The density of all {n:,} rows."
        if outside := n - min(int(counts.sum()) for _, counts in planes):
            text += f" Up to {outside:,} lie beyond a frame."
    else:
        panels = [panel(size, rows.points, scores, pair) for pair in pairs]
        text = f"All {n:,} rows."
        if scores.is_sampled:
            text = f"A uniform random sample: {SAMPLE_ROWS:,} of the {n:,} rows."
    if rows.has_arrows(model):
        text += " Arrows show the features' loadings."
    return Section("Scores", text, panels)


def _timelines(scores: Scores) -> Section:
    series, text = scores.series(), "The leading components' scores."
    if series.counts.max() > 1:
        text += " Where rows lie close in time, the line is their mean and the band their range."
    size, box, drawn = _size(1, 0.15), (0.07, 0.25, 0.915, 0.72), scores.survey.components
    panels = [panel(size, rows.timeline, scores, series, i, box=box) for i in drawn]
    return Section("Scores through time", text, panels, 1)


def _outliers(scores: Scores) -> Section:
    found, limits = scores.found, scores.survey.limits

    def over(count: int, limit: float) -> str:
        share = percent(count / found.rows)
        return f"{count:,} of the rows ({share}) exceed its limit of {number(limit)}."

    text = "Hotelling's T² is a row's squared distance from the centre along the components, in "
    text += f"standard deviations: {over(found.over_t2, limits.hotelling_t2)}"
    if scores.has_errors:
        text += " The reconstruction error is its squared distance from them: "
        text += over(found.over_error, limits.reconstruction_error)
    text += f" Of normally distributed rows, about {ALPHA:.0%} would. Rows count from 0."
    if not scores.engine.source.schema.weighted:
        text += " Run with --diagnostics to add reconstruction errors."
    panels = [panel(_size(1, 0.3), rows.outliers, scores)]
    return Section("Outliers", text, panels, 1, tables.worst(scores))


def _convergence(model: Model) -> Section:
    text = "The largest residual ‖Cv − λv‖ / λ among the components that the solver was seeking."
    return Section("Convergence", text, [panel(_size(2, 0.5), fit.convergence, model)])


def _record(model: Model, summary: Mapping[str, Any]) -> Section:
    text = "An estimated error is the fit's own estimate of the relative error in a variance."
    facts = [tables.data(model), tables.settings(model), tables.accuracy(model)]
    facts += [tables.timings(summary)] if "seconds" in summary else []
    return Section("The fit", text, tables=[*facts, tables.variance(model)])
