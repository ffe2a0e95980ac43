"""Read what a contender wrote, and compare it with the truth."""

import numpy as np
import zarr

from benchmarks.specs import Job

# Variances are summed over this many entries at a time.
_BAND_ENTRIES = 2**23


def error(job: Job, result: dict, truth: np.ndarray) -> dict:
    """The worst relative error of a kept eigenvalue, and of the variance of a column of scores."""
    found = {}
    if "eigenvalues" in result:
        found["error"] = np.array(result.pop("eigenvalues"))
    elif job.operation not in ("report", "help", "submit"):
        output = zarr.open_group(result["output"], mode="r", use_consolidated=False)
        if job.operation in ("run", "diagnostics", "checkpoints", "transform"):
            found["scores_error"] = np.diag(_covariance(output["scores"], job))
        if job.operation == "transform":
            found["error"] = found["scores_error"]
        elif name := {"inverse": "reconstruction", "convert": "data"}.get(job.operation):
            found["error"] = np.linalg.eigvalsh(_covariance(output[name], job))[::-1][: truth.size]
        else:
            found["error"] = output["explained_variance"][:]
    return {name: float(np.max(abs(values / truth - 1))) for name, values in found.items()}


def _covariance(array: zarr.Array, job: Job) -> np.ndarray:
    n, d = array.shape
    if n != job.data.rows:
        raise RuntimeError(f"It wrote {n} rows of {job.data.rows}.")
    step = array.chunks[0] * max(1, _BAND_ENTRIES // (array.chunks[0] * d))
    total, product = np.zeros(d), np.zeros((d, d))
    for start in range(0, n, step):
        x = array[start : start + step].astype("f8")
        total += x.sum(axis=0)
        product += x.T @ x
    return (product - np.outer(total, total) / n) / (n - 1)
