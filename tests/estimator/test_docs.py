"""Every example in the public docstrings and in the manual runs."""

import doctest
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bigpca
from tests.estimator.data import ocean, table

METHODS = [
    name
    for kind in bigpca.PCA.__mro__
    if kind.__module__.startswith("bigpca")
    for name, member in vars(kind).items()
    if callable(member) and not name.startswith("_") and "_request" not in name
]
PUBLIC = {name: getattr(bigpca, name) for name in ("PCA", "load", "merge", "open", "run")}
PUBLIC |= {name: getattr(bigpca.PCA, name) for name in METHODS}


@pytest.fixture
def names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_array("x.zarr", data=table(), chunks=(300, 5))
    return {"bigpca": bigpca, "np": np, "pd": pd, "xr": xr, "X": table(), "sst": ocean()}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_example(name, names):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


def test_manual(names):
    ocean().to_netcdf("sst.nc", engine="h5netcdf")
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block, names)
    assert xr.open_zarr("out.zarr").scores.shape == (1000, 3)
