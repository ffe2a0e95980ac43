"""Time calls on arrays in memory, which are too short to time once."""

import time
import timeit

_SECONDS = 0.3


def quickest(pca, x, operation: str) -> dict:
    """The best time of `pca.fit(x)`, or of transforming one row, and the eigenvalues."""
    row = x[:1].copy()
    pca.fit(x.copy())
    call = (lambda: pca.transform(row)) if operation == "one-row" else (lambda: pca.fit(x))
    times, end = [], time.perf_counter() + _SECONDS
    while time.perf_counter() < end:
        times.append(timeit.timeit(call, number=1))
    return {"seconds": min(times), "eigenvalues": pca.explained_variance_.tolist()}
