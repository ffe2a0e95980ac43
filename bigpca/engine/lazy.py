"""Row-by-row results as a Dask array, which reads nothing until it is computed."""

import math
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from bigpca.engine.tasks import located
from bigpca.schema import Array, Features
from bigpca.sources.base import Run, Source, row_bytes
from bigpca.statistics.base import Rows
from bigpca.statistics.maps import VALUES, RowMap
from bigpca.statistics.tiles import CellError

# The most that one block of the result holds, or is computed from.
_BLOCK_BYTES = 32 * 2**20


class _Alive:
    """Ties a source, whose temporary files go when it does, to a graph. Workers get None."""

    def __init__(self, source: Source) -> None:
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


def lazy_map(
    source: Source, mapping: RowMap, width: int, dtype: np.dtype[Any], key: str = VALUES
) -> Any:
    """The array `key` of the mapping's pieces, with shape (rows, width)."""
    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    layout, counted = source.layout, source.schema.n_rows is not None
    band = layout.band_rows * max(row_bytes(source.schema), width * dtype.itemsize)
    step = 1 if source.lazy else max(1, int(_BLOCK_BYTES // band))
    name, empty = f"bigpca-{uuid4().hex}", np.empty((0, width), dtype)
    if not layout.n_bands:
        return da.from_array(empty)
    compute = partial(_block, _Alive(source), mapping, key, empty, source.schema.features)
    graph, sizes, inputs = {}, [], []
    for i, start in enumerate(range(0, layout.n_bands, step)):
        stop = min(start + step, layout.n_bands)
        first, needs = source.first_row(start), source.needs(start, stop)
        label = source.name if counted else f"{source.name}, block {start}"
        rows = source.first_row(stop) - first if counted else 0
        task = partial(compute, label, source.run(start, stop), first, rows)
        graph[name, i, 0] = (task, *(need.key for need in needs))
        sizes.append(rows if counted else math.nan)
        inputs += needs
    layers = HighLevelGraph.from_collections(name, graph, inputs)  # type: ignore[arg-type]
    return da.Array(layers, name, (tuple(sizes), (width,)), meta=empty)


def _block(
    _: object,
    mapping: RowMap,
    key: str,
    empty: Array,
    features: Features,
    name: str,
    run: Run,
    first: int,
    expected: int,
    *needs: Any,
) -> Array:
    """The result grows if the run has more rows than `expected`."""
    out, done = np.empty((expected, empty.shape[1]), empty.dtype), 0
    try:
        with np.errstate(all="ignore"):
            for piece in mapping.apply(Rows(first, run(*needs))):
                if done + len(piece) > len(out):
                    out = np.resize(out, (2 * done + len(piece), out.shape[1]))
                out[done : done + len(piece)] = piece.arrays[key].reshape(len(piece), -1)
                done += len(piece)
    except CellError as error:
        raise located(error, name, features) from None
    return out[:done]
