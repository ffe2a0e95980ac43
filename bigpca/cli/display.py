"""A summary, for people."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from itertools import accumulate
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from bigpca.cli.logs import printable
from bigpca.engine.plan import format_bytes
from bigpca.settings import Settings

Summary = Mapping[str, Any]

# The summary should fit on one screen. `info` and `--json` give every component.
_MOST_ROWS = 24
_BAR_CELLS = 20
_STATISTICS = {"hotelling_t2": "Hotelling's T²", "reconstruction_error": "reconstruction error"}


def display(summary: Summary) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    is_plan = summary.get("command") == "plan"
    if is_plan or "explained_variance" in summary:
        console.print(
            _candidates(summary) if is_plan else _components(summary, console.is_terminal)
        )
        console.print()
    for name, value in _plan(summary) if is_plan else _facts(summary):
        console.print(Text.assemble((f"{name:<10}", "bold"), printable(value)), soft_wrap=True)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[str]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading in left else "right")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _components(summary: Summary, bars: bool) -> Table:
    ratios, drift = summary["explained_variance_ratio"], summary.get("drift")
    columns = {
        "Component": [f"pca{i}" for i in range(len(ratios))],
        "Variance": [f"{value:#.6g}".rstrip(".") for value in summary["explained_variance"]],
        "Share": [f"{ratio:.2%}" for ratio in ratios],
        "Cumulative": [f"{total:.2%}" for total in accumulate(ratios)],
    }
    if drift:
        columns["Turned"] = [f"{angle:.2f}°" for angle in drift["angles"]]
        columns["Shift"] = ["" if s is None else f"{s:+.2%}" for s in drift["variance_shift"]]
    if bars and ratios[0] > 0:
        halves = (round(2 * _BAR_CELLS * ratio / ratios[0]) for ratio in ratios)
        columns[""] = ["━" * (count // 2) + "╸" * (count % 2) for count in halves]
    rows = [[c[i] if i < len(c) else "" for c in columns.values()] for i in range(len(ratios))]
    if len(rows) > _MOST_ROWS and "provenance" not in summary:
        rows[_MOST_ROWS - 2 : -1] = [["..."]]
    return _table(list(columns), rows, left=("Component", ""))


def _facts(summary: Summary) -> Iterator[tuple[str, str]]:
    if "rows" in summary:
        yield "Input", _shape(summary)
    if ids := summary.get("ids"):
        yield "Ids", ", ".join(ids)
    if gaps := list(_gaps(summary)):
        yield "Gaps", ", ".join(gaps)
    if "solver" in summary:
        error = f"estimated relative error {max(summary['error']):.0e}"
        yield "Solver", f"{summary['solver']} ({summary['arithmetic']}), {error}"
    elif "n_components" in summary:
        yield "Scores", _count(summary["n_components"], "component")
    if drift := summary.get("drift"):
        angle, flips = max(drift["principal_angles"]), _count(len(drift["flipped"]), "sign")
        yield "Drift", f"subspace within {angle:.2f}° of {drift['reference']}, {flips} flipped"
    for key, name in _STATISTICS.items() if "outliers" in summary else ():
        over = summary["outliers"][key]
        rows = f"{over['share']:.2%} of rows ({over['rows']:,})"
        yield "Outliers", f"{rows} over the limit of {over['limit']:.4g} on {name}"
    if "provenance" in summary:
        yield from _saved(summary)
    if "seconds" in summary:
        yield "Earlier" if summary["unchanged"] else "Work", _work(summary)
    for key in ("output", "model", "report"):
        if key in summary:
            yield key.title(), summary[key] + " (already up to date)" * summary["unchanged"]


def _shape(summary: Summary) -> str:
    rows = "uncounted rows" if summary["rows"] is None else _count(summary["rows"], "row")
    new = f" ({summary['new_rows']:,} new)" if "new_rows" in summary else ""
    name = summary.get("input") or ("models" in summary and _count(summary["models"], "model"))
    return f"{f'{name}: ' if name else ''}{rows}{new} of {_count(summary['features'], 'feature')}"


def _gaps(summary: Summary) -> Iterator[str]:
    for key, noun in (("dropped", "row"), ("filled", "value"), ("masked", "feature")):
        if count := summary.get(key):
            yield f"{_count(count, noun)} {key}"


def _work(summary: Summary) -> str:
    passes = _count(summary["passes"], "pass", "passes") + ", resumed" * summary["resumed"]
    peak = format_bytes(summary["peak_memory"])
    return f"{passes}, {_duration(summary['seconds'])}, peak memory {peak}"


def _saved(summary: Summary) -> Iterator[tuple[str, str]]:
    if "settings" in summary:
        usual, limits = Settings(), summary["limits"]
        chosen = (f"{k}={v}" for k, v in summary["settings"].items() if v != getattr(usual, k))
        yield "Settings", ", ".join(chosen) or "the defaults"
        if len(summary["shape"]) > 1:
            yield "Grid", " × ".join(f"{size:,} {dim}" for dim, size in summary["shape"].items())
        named = ", ".join(f"{name} {limits[key]:.4g}" for key, name in _STATISTICS.items())
        yield "Limits", f"{named} ({limits['alpha']:.0%} false alarms)"
        yield "Moments", "kept, for update and merge" if summary["updatable"] else "not kept"
    when = summary["provenance"].get("created", "at an unknown time")
    yield "Written", f"{when} by bigpca {summary['version']} {summary['command']}"


def _candidates(summary: Summary) -> Table:
    def row(candidate: Summary) -> list[str]:
        name, memory = candidate["solver"], candidate["memory"]
        if candidate["refusal"]:
            why = "over the budget" if memory else candidate["refusal"]
            return [name, "", "", format_bytes(memory) if memory else "", "", printable(why)]
        cost = str(candidate["passes"]), format_bytes(memory), _duration(candidate["seconds"])
        return [name, candidate["arithmetic"], *cost, "chosen" * (name == summary["solver"])]

    headings = "Solver", "Arithmetic", "Passes", "Memory", "Rough time", ""
    return _table(headings, map(row, summary["candidates"]), left=("Solver", "Arithmetic", ""))


def _plan(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "Input", f"{_shape(summary)}, {summary['dtype']}"
    if ids := summary["ids"]:
        yield "Ids", ", ".join(ids)
    where = f", on each of {_count(summary['workers'], 'worker')}" * bool(summary["workers"])
    yield (
        "Budget",
        f"{format_bytes(summary['budget'])}, {_count(summary['threads'], 'thread')}{where}",
    )
    yield "Solver", f"{summary['solver']}: {summary['reason']}"
    passes, memory = _count(summary["passes"], "pass", "passes"), format_bytes(summary["memory"])
    yield "Run", f"{passes} with the scores, {memory}, roughly {_duration(summary['seconds'])}"


def _count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _duration(seconds: float) -> str:
    if seconds >= 100:
        return str(timedelta(seconds=round(seconds)))
    return f"{seconds:.1f} s" if seconds >= 1 else f"{max(seconds, 0.01):.2f} s"
