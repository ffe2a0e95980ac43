"""Set up one contender on one case, run it in a process of its own, and check what it wrote."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import zarr

from benchmarks import check, services
from benchmarks.contenders import contender_of
from benchmarks.datasets import stored
from benchmarks.ours import COMMAND, flags
from benchmarks.runner import Trial
from benchmarks.specs import Case, Data, Job

# A solver that the plan expects to take this many times as long as the best is not run.
_HOPELESS = 8
_WORTH_A_TRY_SECONDS = 1.0

_APPENDED_SHARE = 0.01


def measure(case: Case, name: str, root: Path, repeat: int, variant: str | None, timeout: float):
    """One row of results. `variant` is the contender's known best, or None to find it."""
    contender, solver = contender_of(name), name.partition(":")[2]
    case = replace(case, settings=case.settings | ({"svd_solver": solver} if solver else {}))
    path, truth = stored(case.data, root)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=root)))
        row, environment, pids = {}, dict(os.environ), []
        if solver and (reason := _hopeless(path, case.data.k, solver)):
            return {"skipped": reason}
        if name.startswith("bigpca-cli") and case.operation == "run" and not case.workers:
            settings = flags({"n_components": case.data.k, **case.settings})
            row["planned"] = _plan(path, *settings)["memory"]
        jobs = [
            _job(case, data, root, scratch / place)
            for place, data in {"full": case.data, "tiny": case.data.tiny()}.items()
        ]
        if case.workers:
            address, pids = stack.enter_context(services.cluster(case.workers))
            jobs = [replace(job, scheduler=address) for job in jobs]
        if case.latency is not None:
            files, reach = stack.enter_context(services.s3(case.latency))
            jobs = [_uploaded(job, files, case.remote_output) for job in jobs]
            environment |= reach

        variants = contender.variants(case) if variant is None else [variant]
        # A whole process held to one solver is run for its memory, not its time.
        repeat = 1 if contender.once or case.huge or (solver and "planned" in row) else repeat
        cached = not (case.huge or case.latency is not None or case.data.format == "links")
        trial = Trial(contender, *jobs, variants, repeat, case.cold, cached, pids)
        row |= _run(trial, scratch, environment, timeout)
        if case.remote_output:
            files.get(row["output"], local := str(scratch / "fetched.zarr"), recursive=True)
            row["output"] = local
        if contender.role != "floor":
            row |= check.error(jobs[0], row, truth)
        del row["output"]
        return row


def _run(trial: Trial, scratch: Path, environment: dict[str, str], timeout: float) -> dict:
    request, result = scratch / "trial.pickle", scratch / "result.json"
    request.write_bytes(pickle.dumps(trial))
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.runner", request, result],
        cwd=services.ROOT,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        try:
            log = process.communicate(timeout=timeout)[1]
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"timed out after {timeout:g} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(log, file=sys.stderr)
        raise RuntimeError(log.strip().rpartition("\n")[2] or f"exit {process.returncode}")
    return json.loads(result.read_text())


def _job(case: Case, data: Data, root: Path, scratch: Path) -> Job:
    path, model = stored(data, root)[0], scratch / "model.zarr"
    scratch.mkdir()
    if case.operation == "update":
        path = shutil.copytree(path, scratch / "growing.zarr")
        array, old = zarr.open_array(path), round(data.rows * (1 - _APPENDED_SHARE))
        appended = array[old:]
        array.resize((old, *data.shape))
        _bigpca("fit", path, model, "-k", data.k)
        array.append(appended)
    elif case.operation in ("transform", "inverse", "report"):
        _bigpca("run", path, model, "-k", data.k)
    return Job(data, str(path), str(scratch / "out"), case.operation, case.settings, str(model))


def _uploaded(job: Job, files, output_too: bool) -> Job:
    folder = f"s3://bench/{Path(job.output).parent.name}"
    files.put(job.input, f"{folder}/x.zarr", recursive=True)
    output = f"{folder}/out" if output_too else job.output
    return replace(job, input=f"{folder}/x.zarr", output=output)


def _hopeless(path: Path, k: int, solver: str) -> str | None:
    candidates = {each["solver"]: each for each in _plan(path, f"--n-components={k}")["candidates"]}
    best = min(each["seconds"] for each in candidates.values() if each.get("seconds") is not None)
    if (seconds := candidates[solver].get("seconds")) is None:
        return "the plan refuses it"
    if seconds > max(_HOPELESS * best, _WORTH_A_TRY_SECONDS):
        return f"planned at {seconds / best:.0f}× the best"
    return None


@cache
def _plan(path: Path, *options: str) -> dict:
    return json.loads(_bigpca("plan", path, "--json", *options))


def _bigpca(*arguments) -> str:
    done = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"bigpca {arguments[0]}: {done.stderr.strip()}")
    return done.stdout
