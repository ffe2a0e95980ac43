"""Put the tables between their markers in docs/benchmarks.md, and draw the chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.cases import GROUPS, HEADLINE
from benchmarks.contenders import contender_of
from benchmarks.cores import CORES
from benchmarks.tables import BOUND, group_tables, timed

_LIBRARIES = ("numpy", "zarr", "dask", "scikit-learn")
_COLOURS = {"ours": "#1f6fb4", "floor": "#c5d9ec", "peer": "#8c8c8c"}


def write_report(results: dict, docs: Path) -> None:
    page = docs / "benchmarks.md"
    text = page.read_text()
    sections = {"machine": _machine()} | {group: group_tables(group, results) for group in GROUPS}
    for name, section in sections.items():
        before, start, _, end, after = re.split(f"(<!-- /?{name} -->)", text)
        text = f"{before}{start}\n{section}\n{end}{after}"
    page.write_text(text)
    (docs / "images").mkdir(exist_ok=True)
    _chart(results, docs / "images" / "benchmarks.svg")


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{CORES} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of RAM. "
        f"Python {platform.python_version()}, {libraries}."
    )


def _chart(results: dict, path: Path) -> None:
    """One panel for each headline case that has a peer."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    panels = {}
    for case in HEADLINE:
        rows = {n: r for n, r in timed(case, results).items() if not contender_of(n).whole_process}
        if len(rows) > 1:
            panels[case.name] = sorted(rows.items(), key=lambda item: -item[1]["seconds"])
    lines = max(1, -(-len(panels) // 2))
    figure = Figure(figsize=(10, 0.5 + 1.7 * lines), layout="constrained")
    figure.suptitle("Read, fit, project and write: seconds, and the worst eigenvalue error")
    for index, (title, rows) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(lines, 2, index)
        bars = axes.barh(
            [name for name, _ in rows],
            [row["seconds"] for _, row in rows],
            color=[_COLOURS[contender_of(name).role] for name, _ in rows],
        )
        labels = [
            f"{row['seconds']:.2f} s" + (f", {row['error']:.1e}" if "error" in row else "")
            for _, row in rows
        ]
        for label, (_, row) in zip(axes.bar_label(bars, labels, padding=3), rows, strict=True):
            label.set_color("#b3261e" if row.get("error", 0) > BOUND else "black")
        axes.set_title("{}: {:,} × {:,}".format(title, *rows[0][1]["size"]), loc="left", size=10)
        axes.set(xticks=[], xlim=(0, 1.45 * rows[0][1]["seconds"]))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.supxlabel(f"Red: an error above {BOUND:.0e}", size=9)
    # The same results give the same file.
    with mpl.rc_context({"svg.hashsalt": "bigpca", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
