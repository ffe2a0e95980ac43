"""The page's tables, as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from bigpca.model.model import Model
from bigpca.report.figures.text import number, percent, short
from bigpca.report.scores import Scores

# The rest are in the figures, and in the result itself.
_MOST_COMPONENTS = 24

_ID_WIDTH = 40
_ITERATIVE = ("tol", "max_iter", "learning_rate", "random_state")


@dataclass(frozen=True)
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[str]]
    words: int = 1
    """How many of the first columns hold words. The others hold numbers."""


def headline(model: Model) -> list[tuple[str, str]]:
    return [
        (f"{model.record.counts.used:,}", "rows"),
        (f"{model.scaling.seen.sum():,}", "features"),
        (f"{model.k:,}", "component" if model.k == 1 else "components"),
        (percent(model.ratio.sum()), "of the variance"),
    ]


def variance(model: Model) -> Table:
    count, totals = min(model.k, _MOST_COMPONENTS), np.cumsum(model.ratio)
    rows = [
        (
            f"PC{i + 1}",
            f"pca{i}",
            number(model.variance[i], 5),
            percent(model.ratio[i]),
            percent(totals[i]),
            f"{model.error[i]:.0e}",
        )
        for i in range(count)
    ]
    title = "Components" if count == model.k else f"The first {count} components"
    head = ("", "In the output", "Variance", "Share", "Cumulative", "Estimated error")
    return Table(title, head, rows, words=2)


def worst(scores: Scores) -> list[Table]:
    lists = {"Highest T²": scores.found.worst_t2}
    if scores.has_errors:
        lists["Highest reconstruction error"] = scores.found.worst_error
    ids = scores.ids_of(row for picks in lists.values() for row in picks.rows)
    names = ["Row", *map(short, next(iter(ids.values())))]
    head = [*names, "T²", *["Error"] * scores.has_errors]

    def line(row: int, *statistics: float) -> list[str]:
        labels = (short(value, _ID_WIDTH) for value in ids[row].values())
        return [f"{row:,}", *labels, *map(number, statistics)][: len(head)]

    return [
        Table(title, head, list(map(line, picks.rows, picks.t2, picks.error)), len(names))
        for title, picks in lists.items()
    ]


def data(model: Model) -> Table:
    counts, features = model.record.counts, model.features
    axes = ", ".join(f"{short(axis.name)}: {axis.size:,}" for axis in features.axes)
    masked = int((~model.scaling.seen).sum())
    facts = {
        "Rows": f"{counts.rows:,}",
        "Rows dropped": counts.dropped and f"{counts.dropped:,}",
        "Gaps filled": counts.filled and f"{counts.filled:,}",
        "Total weight": counts.weight != counts.used and number(counts.weight),
        "Features": f"{features.size:,}",
        "Grid": len(features.axes) > 1 and axes,
        "Features masked": masked and f"{masked:,}",
        "Feature weights": model.feature_weights is not None and "yes",
        "Type": model.record.dtype,
    }
    return _facts("Data", facts)


def settings(model: Model) -> Table:
    values = msgspec.structs.asdict(model.settings)
    if values["n_components"] is None:
        values["n_components"] = "all"
    shown = {
        name: str(value)
        for name, value in values.items()
        if value is not None and (model.record.history or name not in _ITERATIVE)
    }
    return _facts("Settings", shown)


def accuracy(model: Model) -> Table:
    facts = {
        "Solver": model.record.solver,
        "Arithmetic": model.record.arithmetic,
        "Passes to fit": f"{model.record.passes:,}",
        "Worst estimated error": f"{model.error.max():.0e}",
    }
    return _facts("Accuracy", facts)


def timings(summary: Mapping[str, Any]) -> Table:
    times = summary.get("timings", {}) | {"Whole job": summary["seconds"]}
    facts = {name: f"{seconds:,.2f} s" for name, seconds in times.items()}
    if peak := summary.get("peak_memory"):
        facts["Peak memory"] = f"{peak / 1e6:,.0f} MB"
    return _facts("Time and memory", facts)


def _facts(title: str, facts: Mapping[str, Any]) -> Table:
    return Table(title, (), [(name, value) for name, value in facts.items() if value])
