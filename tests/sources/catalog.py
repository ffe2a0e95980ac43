"""Every way to hand a matrix to bigpca, gathered from the `cases_*.py` modules.

A case saves a float (n, 12) matrix under a folder, and returns what a user would pass along with
the reading options.
"""

from importlib import import_module
from pathlib import Path

import dask
import numpy as np
import scipy.sparse as sp

from bigpca.settings import Reading, build
from bigpca.sources import open_source
from bigpca.sources.base import Block

CASES = {
    f"{path.stem.removeprefix('cases_')}-{name}": case
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
    for name, case in import_module(f"tests.sources.{path.stem}").CASES.items()
}


def opened(data, **options):
    return open_source(data, build(Reading, options))


def open_case(name, matrix, folder):
    data, options = CASES[name](matrix, folder)
    return opened(data, **options)


def computed_needs(source, start, stop):
    return dask.compute(*source.needs(start, stop), scheduler="synchronous")


def blocks(source, start=0, stop=None, ids=False):
    """The blocks of one run, as the engine gets them."""
    stop = source.layout.n_bands if stop is None else stop
    return source.run(start, stop, ids)(*computed_needs(source, start, stop))


def kept(block):
    """A dense copy, which outlives the buffers that the source reuses."""
    return Block(
        block.values.toarray() if sp.issparse(block.values) else np.array(block.values),
        None if block.weights is None else np.array(block.weights),
        {name: np.array(values) for name, values in block.ids.items()},
    )


def joined(parts):
    """One block from many."""
    parts = [kept(block) for block in parts]
    return Block(
        np.concatenate([part.values for part in parts]),
        None if parts[0].weights is None else np.concatenate([part.weights for part in parts]),
        {name: np.concatenate([part.ids[name] for part in parts]) for name in parts[0].ids},
    )


def read(source):
    """All the rows with their weights and ids, each band read as a run of its own."""
    bands = range(source.layout.n_bands)
    return joined(block for band in bands for block in blocks(source, band, band + 1, True))
