"""bigpca's jobs, from Python and from the command line."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.clock import quickest
from benchmarks.specs import Job

COMMAND = str(Path(sys.executable).with_name("bigpca"))


def python(job: Job) -> dict | None:
    import bigpca

    settings = {"n_components": job.data.k, **job.settings}
    match job.operation:
        case "run":
            pca = bigpca.run(_input(job), job.output, **settings)
            return {"note": f"{pca.solver_}, passes: {pca.summary_['passes']}"}
        case "fit":
            bigpca.PCA(**settings).fit(job.input).save(job.output)
        case "transform":
            bigpca.load(job.model).transform_to(job.input, job.output)
        case "diagnostics":
            bigpca.run(job.input, job.output, diagnostics=True, **settings)
        case "inverse":
            scores = bigpca.open(job.model, variable="scores")
            rows = bigpca.load(job.model).inverse_transform(scores)
            rows.to_zarr(job.output, component="reconstruction", compressors=None)
        case "update":
            import dask.array as da

            pca = bigpca.load(job.model)
            pca.partial_fit(da.from_zarr(job.input)[pca.n_samples_ :]).save(job.output)
        case "checkpoints":
            return _checkpoints(lambda: bigpca.run(job.input, job.output, **settings))
        case "submit":
            _until_first_error(lambda: bigpca.run(job.input, job.output, **settings))
        case _:
            from benchmarks.peers import in_ram

            return quickest(bigpca.PCA(**settings), in_ram(job), job.operation)
    return None


def command_line(job: Job) -> dict:
    fitting = flags({"n_components": job.data.k, **job.settings})
    arguments = {
        "run": ["run", job.input, job.output, *fitting],
        "diagnostics": ["run", job.input, job.output, "--diagnostics", *fitting],
        "fit": ["fit", job.input, job.output, *fitting],
        "transform": ["transform", job.model, job.input, job.output],
        "inverse": ["inverse", job.model, job.model, job.output],
        "update": ["update", job.model, job.input, job.output],
        "convert": ["convert", job.input, job.output],
        "report": ["report", job.model, job.output + ".html"],
        "help": ["--help"],
    }[job.operation]
    return _process(COMMAND, *arguments, *flags({"scheduler": job.scheduler}))


def imports(job: Job) -> dict:
    """What no job on Dask and Zarr can avoid."""
    return _process(sys.executable, "-c", "import dask.array, zarr")


def flags(settings: dict) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value]


def _process(*command: str) -> dict:
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise RuntimeError(f"exit {process.returncode}: {log.read().strip()}")
    return {"peak": usage.ru_maxrss * 1024}


def _input(job: Job):
    if job.data.format != "lazy":
        return job.input
    import dask.array as da

    data = job.data
    chunks = da.core.normalize_chunks((data.chunks[0], -1), (data.rows, data.features))
    return da.map_blocks(_generate, data, chunks=chunks, dtype=data.dtype)


def _generate(data, block_info=None):
    from benchmarks.matrices import matrix_of

    return matrix_of(data).rows(*block_info[None]["array-location"][0])


def _checkpoints(run) -> dict:
    """Time them directly: their cost is below the noise between two runs."""
    from unittest import mock

    from bigpca.engine.journal import Page

    offer, spent = Page.offer, []

    def timed(*args, **kwargs):
        start = time.perf_counter()
        offer(*args, **kwargs)
        spent.append(time.perf_counter() - start)

    start = time.perf_counter()
    with mock.patch.object(Page, "offer", timed):
        run()
    if not spent:
        raise RuntimeError("The job keeps no checkpoints.")
    return {"note": f"checkpoints took {sum(spent) / (time.perf_counter() - start):.2%}"}


def _until_first_error(run) -> None:
    """Every chunk holds NaN, so the job ends as soon as it is planned, submitted and begun."""
    from distributed import get_client

    from bigpca import DataError

    def executed():
        return get_client().run(lambda dask_worker: dask_worker.state.executed_count)

    before = executed()
    try:
        run()
    except DataError as error:
        if "NaN" not in str(error):
            raise
    if executed() == before:
        raise RuntimeError("The job stopped before any task reached a worker.")
