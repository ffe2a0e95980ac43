"""What a run would do, and why."""

from typing import Any

from bigpca.engine.engine import Engine
from bigpca.engine.progress import Progress
from bigpca.jobs import summary
from bigpca.jobs.budget import forecast
from bigpca.jobs.job import Outcome, connection
from bigpca.settings import Options, Reading, Settings
from bigpca.solvers.auto import SOLVERS, Candidate, weigh
from bigpca.solvers.base import Problem
from bigpca.sources import open_source


def plan(
    data: Any,
    settings: Settings,
    reading: Reading,
    options: Options,
    *,
    progress: Progress | None = None,
    baseline: int = 0,
) -> Outcome:
    """Weigh every solver from the metadata alone. Refuses what `run` would refuse at its start."""
    with connection(options, settings.memory):
        source = open_source(data, reading)
        engine = Engine(source, settings.memory, baseline=baseline, progress=progress)
        whole = forecast(Problem(engine, settings), True, options)
        candidates = [weigh(Problem(engine, settings), solver) for solver in SOLVERS]
    first, schema, resources = whole.first, source.schema, engine.resources
    assert first.cost is not None
    scoring = [whole.projection.plan, whole.projection.copy] if whole.projection else []
    later = [step.seconds for step in scoring if step]
    facts = {
        "command": "plan",
        "input": source.name,
        **summary.of_data(schema),
        "dtype": schema.dtype.name,
        "budget": resources.memory,
        "threads": resources.threads,
        "workers": resources.workers,
        "solver": first.solver.name,
        "reason": _reason(first, candidates, settings),
        "passes": first.cost.passes + len(later),
        "memory": whole.memory,
        "seconds": first.cost.seconds + sum(later),
        "candidates": list(map(_entry, candidates)),
    }
    return Outcome(None, facts)


def _entry(candidate: Candidate) -> dict[str, Any]:
    cost, refusal = candidate.cost, candidate.refusal
    return {
        "solver": candidate.solver.name,
        "arithmetic": candidate.arithmetic,
        "passes": cost and cost.passes,
        "memory": cost.memory if cost else getattr(refusal, "needed", 0) or None,
        "seconds": cost and cost.seconds,
        "refusal": refusal and str(refusal),
    }


def _reason(chosen: Candidate, candidates: list[Candidate], settings: Settings) -> str:
    if settings.svd_solver != "auto":
        return "svd_solver asks for it"
    others = [c for c in candidates if c.cost and c.solver is not chosen.solver]
    if not others:
        return "no other solver fits"
    rival = min(others, key=lambda candidate: candidate.seconds)
    assert rival.cost is not None
    assert chosen.cost is not None
    if rival.cost.seconds >= chosen.cost.seconds:
        return f"it is the fastest that fits, and {rival.solver.name} is next"
    if chosen.solver is SOLVERS[0]:
        return f"{rival.solver.name} would be faster, but this model can be updated and merged"
    return f"it is as fast as {rival.solver.name}"
