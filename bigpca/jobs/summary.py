"""The facts that a job reports, as plain JSON values."""

import re
import resource
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bigpca.engine.progress import Progress
from bigpca.model.limits import ALPHA, Limits
from bigpca.model.model import Model
from bigpca.schema import Schema

Summary = dict[str, Any]


def of_data(schema: Schema) -> Summary:
    return {"rows": schema.n_rows, "features": schema.features.size, "ids": list(schema.ids)}


def of_model(model: Model) -> Summary:
    counts = model.record.counts
    return {
        "rows": int(counts.rows),
        "features": model.features.size,
        "masked": int((~model.scaling.seen).sum()),
        "dropped": int(counts.dropped),
        "filled": int(counts.filled),
        "n_components": model.k,
        "explained_variance": model.variance.tolist(),
        "explained_variance_ratio": model.ratio.tolist(),
        "error": model.error.tolist(),
        "solver": model.record.solver,
        "arithmetic": model.record.arithmetic,
    }


def of_outliers(limits: Limits | None, counts: Mapping[str, int], rows: int) -> Summary:
    """The share of the rows with scores that are over each control limit."""
    if limits is None:
        return {}
    scored = max(rows - counts.get("dropped", 0), 1)
    over = {
        name: {"limit": limit, "rows": counts.get(name, 0), "share": counts.get(name, 0) / scored}
        for name, limit in asdict(limits).items()
    }
    return {"outliers": {"alpha": ALPHA, **over}}


class Stopwatch(Progress):
    """Times a job and its passes, and tells `inner` of them."""

    def __init__(self, inner: Progress) -> None:
        self._inner, self._label = inner, ""
        self._start = self._pass_start = time.perf_counter()
        self._timings: dict[str, float] = {}

    def start(self, label: str, rows: int | None, row_bytes: float) -> None:
        self._label, self._pass_start = label, time.perf_counter()
        self._inner.start(label, rows, row_bytes)

    def advance(self, rows: int) -> None:
        self._inner.advance(rows)

    def finish(self) -> None:
        seconds = time.perf_counter() - self._pass_start
        self._timings[self._label] = self._timings.get(self._label, 0) + seconds
        self._inner.finish()

    def figures(self) -> Summary:
        return {
            "seconds": round(time.perf_counter() - self._start, 3),
            "timings": {label: round(seconds, 3) for label, seconds in self._timings.items()},
            "peak_memory": _peak_memory(),
        }


def _peak_memory() -> int:
    """Of this process, in bytes. Linux's `ru_maxrss` would include the peak of its parent."""
    status = Path("/proc/self/status")
    if status.exists() and (peak := re.search(rb"VmHWM:\s*(\d+)", status.read_bytes())):
        return 1024 * int(peak[1])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
