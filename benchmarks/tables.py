"""Results as Markdown tables. `results[case][contender]` is one row."""

from benchmarks.cases import GROUPS
from benchmarks.contenders import contender_of
from benchmarks.specs import Case

# bigpca's promise. A peer within it is right.
BOUND = 1e-5

_ROWS = ["Case", "Contender", "Time", "First run", "Peak memory", "Error", "Notes"]
_RATIOS = [
    "Case",
    "Contender",
    "Speed-up on the fastest peer",
    "On the fastest right peer",
    "Time ÷ floor",
    "Also",
]


def group_tables(group: str, results: dict) -> str:
    """The ratios, then the rows that they come from."""
    cases = [case for case in GROUPS[group] if case.name in results]
    ratios = [line for case in cases for line in _ratios(case, results)]
    rows = [
        [_title(case, results) if index == 0 else "", *cells(name, results[case.name][name])]
        for case in cases
        for index, name in enumerate(n for n in case.contenders if n in results[case.name])
    ]
    tables = [_table(*table) for table in [(_RATIOS, ratios), (_ROWS, rows)] if table[1]]
    return "\n\n".join(tables) or "Not measured."


def ratio_table(cases: list[Case], results: dict) -> str:
    return _table(_RATIOS, [line for case in cases for line in _ratios(case, results)])


def cells(name: str, row: dict) -> list[str]:
    """Contender, best time, first time, memory, error and notes."""
    for status in ("failed", "skipped"):
        if status in row:
            return [name, status, "", "", "", " ".join(row[status].split())[:120]]
    time = _seconds(row["seconds"]) + (
        " (whole process)" if contender_of(name).whole_process else ""
    )
    memory = _bytes(row["peak"])
    if row["worker_peak"]:
        memory += f", worker {_bytes(row['worker_peak'])}"
    if "planned" in row:
        memory += f" of {_bytes(row['planned'])} planned"
    notes = [row["variant"], row.get("note")]
    if not row.get("scores_error", 0) <= max(BOUND, 2 * row.get("error", 0)):
        notes.append(f"scores' variance off by {row['scores_error']:.0e}")
    if row["peak"] > row.get("planned", row["peak"]):
        notes.append("over the plan")
    error = f"{row['error']:.1e}" if "error" in row else ""
    return [name, time, _seconds(row["first"]), memory, error, ", ".join(filter(None, notes))]


def timed(case: Case, results: dict) -> dict[str, dict]:
    rows = results.get(case.name, {})
    return {name: rows[name] for name in case.contenders if "seconds" in rows.get(name, {})}


def _ratios(case: Case, results: dict) -> list[list[str]]:
    lines = []
    for ours in ("bigpca", "bigpca-cli"):
        # A whole process is compared only with whole processes.
        rows = {
            name: row
            for name, row in timed(case, results).items()
            if contender_of(name).whole_process == contender_of(ours).whole_process
        }
        if ours not in rows:
            continue
        mine = rows[ours]["seconds"]
        peers, floors = (
            [name for name in rows if contender_of(name).role == role] for role in ("peer", "floor")
        )
        right = [name for name in peers if rows[name]["error"] <= BOUND]
        solvers = [name for name in rows if name.startswith("bigpca:")]
        peer, right, floor, solver = (
            min(((rows[name]["seconds"], name) for name in names), default=None)
            for names in (peers, right, floors, solvers)
        )
        also = [f"{mine / solver[0]:.2f}× the time of {solver[1]}"] if solver else []
        other = results.get(case.against, {}).get(ours, {})
        if "seconds" in other:
            speed = rows[ours]["size"][0] / mine / (other["size"][0] / other["seconds"])
            also.append(f"{speed:.2f}× the throughput of {case.against}")
        line = [
            f"{peer[0] / mine:.2f}× {peer[1]}" if peer else "",
            f"{right[0] / mine:.2f}× {right[1]}" if right else "none is right" if peer else "",
            f"{mine / floor[0]:.2f}" if floor else "",
            ", ".join(also),
        ]
        if any(line):
            lines.append([case.name, ours, *line])
    return lines


def _title(case: Case, results: dict) -> str:
    rows, features = next(iter(results[case.name].values()))["size"]
    return f"**{case.name}** {rows:,} × {features:,}, k={case.data.k}"


def _table(head: list[str], rows: list[list[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in line)} |" for line in lines)


def _seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


def _bytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"
