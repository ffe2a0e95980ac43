"""All or nothing: build a result beside OUTPUT, then switch to it.

.OUTPUT.bigpca/
    lock
    RUN/            named after the job, so that a dead job's workers cannot write into another's
        result
        work/
        resumable   exists while `result` and `work` hold all that the job has put there
"""

import hashlib
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, Self
from uuid import uuid4

from bigpca.errors import BigPCAError, RetryableError, UsageError
from bigpca.storage import ownership, remote
from bigpca.storage.commit_disk import DiskCommit
from bigpca.storage.commit_store import StoreCommit
from bigpca.storage.lease import Lease
from bigpca.storage.location import Location
from bigpca.storage.lock import DiskLock

_RUN_NAME = re.compile("[0-9a-f]{32}")
_RESUMABLE = "resumable"


class Staging:
    """The right to replace `output`, and a place to build what replaces it.

    Enter, look at `existing`, call `prepare`, build `result`, and call `commit`.

    `key` names the job and its input: a run with the key of an interrupted one finds `result` and
    `work` as they were left, and `resumed` set. A result is a Zarr group or array with a `bigpca`
    attribute or, with `file`, one file. For a file, `describe` gives its `bigpca` entry, or None
    if bigpca did not write it.
    """

    def __init__(
        self,
        output: Location,
        key: str | None,
        overwrite: bool,
        inputs: Sequence[Location],
        file: bool = False,
        describe: Callable[[Location], dict[str, Any] | None] = lambda _: None,
    ) -> None:
        self.output = _resolved(output)
        self._key, self._overwrite, self._inputs = key, overwrite, inputs
        self._file, self._describe = file, describe
        self._home = self.output.parent / f".{self.output.name}.bigpca"
        name = uuid4() if key is None else key
        self._run = self._home / hashlib.blake2b(str(name).encode(), digest_size=16).hexdigest()
        self._lock = (DiskLock if output.is_local else Lease)(self._home, self.output)
        self.result, self.work = self._run / "result", self._run / "work"
        self.existing: dict[str, Any] | None = None
        self.resumed = False
        # Whether a failure would be no fault of what is staged.
        self._staged_is_sound = True

    def __enter__(self) -> Self:
        # Before the lock, whose file would otherwise be written into the input.
        for place in (self.output, self._home):
            ownership.refuse_overlap(place, self._inputs)
        self._lock.acquire()
        try:
            self.resumed = self._recover()
            self.existing = self._read_existing()
            if self._key is not None and not self.resumed:
                (self._run / _RESUMABLE).write(b"")
            if self.output.is_local:
                with self.work.guard():
                    os.makedirs(self.work.url, exist_ok=True)
        except BaseException as error:
            self._staged_is_sound = self.resumed
            self.__exit__(type(error), error, None)
            raise
        self._staged_is_sound = self.resumed
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        passing = isinstance(error, KeyboardInterrupt | SystemExit | RetryableError)
        keep = self._key is not None and error is not None and (passing or self._staged_is_sound)
        try:
            # The next run deletes what this one cannot; the outcome so far is the one to report.
            with suppress(BigPCAError):
                if not keep:
                    self._lock.verify()
                    if not self._commit_of(self._run).is_interrupted():
                        _discard(self._run)
        finally:
            self._lock.release()

    def prepare(self) -> None:
        """Refuse if what is at OUTPUT may not be replaced."""
        self._refuse_unreplaceable()
        self._staged_is_sound = False

    def commit(self) -> None:
        """Make `result` durable, and put it at OUTPUT."""
        commit = self._commit_of(self._run)
        self._lock.verify()
        if not self._file:
            ownership.record_members(self.result)
        commit.seal()
        # OUTPUT may have changed during the run. A refusal now must not cost the run's work.
        self._staged_is_sound = True
        self.prepare()
        if self.output.is_local:
            _forbid_resume(self._run)  # Renaming, unlike copying, takes `result` away.
        commit.switch()
        self._key = None

    def _commit_of(self, run: Location) -> DiskCommit | StoreCommit:
        if run.is_local:
            return DiskCommit(run, self.output, self._lock.verify)
        return StoreCommit(run, self.output, self._lock.verify, self._file)

    def _recover(self) -> bool:
        """Finish or delete what earlier runs left. True if this job's own progress remains."""
        resumed = False
        for name in filter(_RUN_NAME.fullmatch, self._home.names()):
            run = self._home / name
            commit = self._commit_of(run)
            if commit.is_interrupted():
                commit.finish()
            if run == self._run and (run / _RESUMABLE).is_file():
                resumed = True
            else:
                _discard(run)
        return resumed

    def _read_existing(self) -> dict[str, Any] | None:
        if self._file:
            return self._describe(self.output) if self.output.is_file() else None
        metadata = ownership.root_metadata(self.output)
        return None if metadata is None else dict(metadata["attributes"]["bigpca"])

    def _refuse_unreplaceable(self) -> None:
        output = self.output
        is_free = not output.exists() if self._file else output.is_vacant()
        if is_free:
            return
        metadata = None if self._file else ownership.root_metadata(output)
        if (self._read_existing() if self._file else metadata) is None:
            raise UsageError(
                f"{output} exists and is not a bigpca result, so bigpca will not replace it. "
                "Move it away, or choose another output."
            )
        if not self._overwrite:
            raise UsageError(f"{output} exists. Use --overwrite, or choose another output.")
        if metadata:
            ownership.refuse_foreign_files(output, [ownership.own_files(metadata)])


def _resolved(output: Location) -> Location:
    """The place to replace: a link keeps pointing at the result. There must be room beside it."""
    if output.scheme in remote.HTTP:
        raise UsageError(f"Cannot write to {output}. Choose a disk or an object store.")
    if output.is_local:
        output = Location(os.path.realpath(output.url))
    if os.path.ismount(output.url) or "/" not in str(output).rpartition("://")[2]:
        raise UsageError(
            f"{output} is a whole disk or bucket. Name a place in it, such as {output / 'pca.zarr'}"
        )
    return output


def _forbid_resume(run: Location) -> None:
    """Checkpoints must not outlive any of the chunks that they count as written."""
    if (run / _RESUMABLE).is_file():
        (run / _RESUMABLE).unlink()
        run.sync()


def _discard(run: Location) -> None:
    _forbid_resume(run)
    run.remove(folder=True)
