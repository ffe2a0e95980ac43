"""What every job does around its own work: lock, resume or skip, connect, check and commit."""

import logging
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from bigpca.engine.engine import Engine
from bigpca.engine.journal import Journal, digest
from bigpca.engine.progress import Progress
from bigpca.errors import DataError, UsageError
from bigpca.jobs.destination import Description, ZarrDestination, claim
from bigpca.jobs.inputs import Input, Where, located
from bigpca.jobs.page import Page
from bigpca.jobs.summary import Stopwatch, Summary
from bigpca.model.model import Model
from bigpca.output.model_file import describe
from bigpca.settings import DEFAULT_MEMORY, OPTIONS_OF, Memory, Options
from bigpca.sources.base import Source
from bigpca.storage.location import Location
from bigpca.storage.scratch import scratch_in
from bigpca.storage.staging import Staging
from bigpca.version import __version__

# A glob may stand for very many files, and the attributes should stay small.
_NAMED_FILES = 20

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Outcome:
    model: Model | None
    """The model that the job made or used. `convert` and `plan` have none."""
    summary: Summary
    """Plain JSON values."""


@dataclass(frozen=True, eq=False)
class Job:
    command: str
    output: Where
    options: Options
    storage_options: Mapping[str, Any]
    input: Input | None
    terms: Any
    """All else that decides the result, such as settings and models. None if the job is never
    to be taken for an earlier one."""
    models: Sequence[Location] = ()
    """Where the models that it reads lie."""
    memory: Memory = DEFAULT_MEMORY
    progress: Progress | None = None
    baseline: int = 0

    def __post_init__(self) -> None:
        for option, value in msgspec.structs.asdict(self.options).items():
            if value and option not in OPTIONS_OF[self.command]:
                raise UsageError(f"{option} does not apply to {self.command}. Leave it out.")

    def key(self) -> str | None:
        """The same for the same job on any state of its input."""
        if self.terms is None or (self.input and self.input.identity is None):
            return None
        subject = self.input.identity if self.input else None
        return digest([self.command, __version__, self.terms, self.options.diagnostics, subject])

    def fingerprint(self) -> str | None:
        """Waits for the listing of the input, so ask only when there is need."""
        return self.input.fingerprint.result() if self.input else "models"


@dataclass(frozen=True, eq=False)
class Bench:
    """What a job's own work has to hand."""

    job: Job
    destination: ZarrDestination
    page: Page | None
    progress: Progress
    journal: Journal | None
    engines: list[Engine] = field(default_factory=list)

    def open(self) -> Source:
        assert self.job.input is not None
        return self.job.input.open()

    def engine(self, source: Source) -> Engine:
        """An engine whose passes leave checkpoints, and count in the summary."""
        memory, baseline = self.job.memory, self.job.baseline
        self.engines.append(
            Engine(source, memory, baseline=baseline, progress=self.progress, journal=self.journal)
        )
        return self.engines[-1]

    def close(self) -> None:
        for engine in self.engines:
            engine.close()


def execute(job: Job, work: Callable[[Bench], Outcome]) -> Outcome:
    """Commit what `work` puts in the destination's group, with any model that it returns."""
    clock, key = Stopwatch(job.progress or Progress()), job.key()
    output, options = located(job.output, job.storage_options), job.options
    inputs = [*(job.input.files if job.input else ()), *job.models]

    def is_current(description: Description | None) -> bool:
        earlier = (description or {}).get("provenance", {})
        if key is None or earlier.get("job") != key:
            return False
        return earlier["fingerprint"] is not None and earlier["fingerprint"] == job.fingerprint()

    def subject() -> str:
        return digest([key, job.fingerprint(), options.color_by])

    with ExitStack() as stack:
        # The budget may change the solver, so only the same one goes on from a checkpoint.
        attempt = key and digest([key, job.memory])
        destination = claim(stack, job.command, output, attempt, options.overwrite, inputs)
        places, page = dict(destination.places), None
        if options.report is not None:
            place = located(options.report, job.storage_options)
            page = Page(stack, place, options.color_by, options.overwrite, [*inputs, output])
            places["report"] = str(place)
        if destination.is_finished(is_current) and (done := _earlier(destination, page, subject())):
            _log.info("%s is up to date: the input and the settings are unchanged.", output)
            return Outcome(done.model, done.summary | places | {"unchanged": True})
        if page:
            page.prepare()
        destination.prepare(is_current)
        journal = _journal(job.input, destination.stage) if key and job.input else None
        with connection(options, job.memory), _scratch(destination.stage):
            bench = Bench(job, destination, page, clock, journal)
            with closing(bench):
                made = work(bench)
            if job.input:
                job.input.watch.check()
        source = bench.engines[-1].source if bench.engines else None
        summary = {
            "command": job.command,
            "input": source and source.name,
            **places,
            "unchanged": False,
            "resumed": bool(journal and journal.resumed),
            **made.summary,
            "passes": sum(engine.passes for engine in bench.engines),
        }
        description = describe(job.command, provenance=_provenance(job, key))
        description["summary"] = summary | clock.figures()
        result = destination.commit(description, made.model, source.schema if source else None)
        if page:
            page.write(result, description["summary"], subject())
    return Outcome(made.model, summary | clock.figures())


def connection(options: Options, memory: Memory) -> AbstractContextManager[Any]:
    if options.scheduler is None and options.workers is None:
        return nullcontext()
    from bigpca.engine.connect import connected

    return connected(options.scheduler, options.workers, memory)


def _earlier(destination: ZarrDestination, page: Page | None, subject: str) -> Outcome | None:
    """The outcome of the run that did this job, unless it must be done again."""
    summary = (destination.stage.existing or {})["summary"]
    try:
        model = destination.earlier_model()
    except DataError:
        return None
    if page and not page.shows(subject):
        if (result := destination.committed_group()) is None:
            return None
        page.check(summary.get("ids", ()))
        page.prepare()
        page.write(result, summary, subject)
    return Outcome(model, {name: value for name, value in summary.items() if name != "report"})


def _journal(data: Input, stage: Staging) -> Journal:
    """The checkpoints, rid of all that an interrupted run made from another state of the input.

    The state is noted with the first checkpoint after it is known, so that no work waits for it.
    """
    fingerprint, note, noted = data.fingerprint, stage.work / "fingerprint", False
    if stage.resumed:
        with suppress(FileNotFoundError):
            noted = note.read().decode() == fingerprint.result()
        if not noted:
            note.unlink()
            for stale in (stage.work, stage.result):
                stale.remove()

    def saving() -> None:
        nonlocal noted
        if not noted and fingerprint.done() and (state := fingerprint.result()) is not None:
            note.write(state.encode())
            noted = True

    return Journal(stage.work / "journal", saving, fresh=not noted)


def _scratch(stage: Staging) -> AbstractContextManager[Any]:
    """Temporary copies go where workers see them and the next run deletes them. An object store
    is slower than the local disk, so it is used only for the sake of workers."""
    folder = stage.work / "scratch"
    if stage.resumed:
        folder.remove()
    return scratch_in(folder) if folder.is_local or _on_cluster() else nullcontext()


def _on_cluster() -> bool:
    if "distributed" not in sys.modules:
        return False
    from bigpca.engine.cluster import active_client

    return active_client() is not None


def _provenance(job: Job, key: str | None) -> dict[str, Any]:
    reading = msgspec.to_builtins(
        msgspec.structs.replace(job.input.given, storage_options={}) if job.input else {}
    )
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "files": [str(file) for file in job.input.files[:_NAMED_FILES]] if job.input else [],
        "models": list(map(str, job.models)),
        "reading": {
            option: value for option, value in reading.items() if value not in ((), {}, None)
        },
        "job": key,
        "fingerprint": job.fingerprint(),
    }
