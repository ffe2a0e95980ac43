import numpy as np
import pandas as pd
import xarray as xr

from tests.oracle import normal


def table(n=1000, seed=0):
    return normal(n, 5, seed) * [3, 2, 1, 0.5, 0.1] + 7


def frame(n=1000, seed=0):
    return pd.DataFrame(table(n, seed), columns=list("abcde"))


def ocean(n=40, seed=0):
    """Monthly maps on a square grid, with two cells of land."""
    values = (normal(n, 16, seed) * np.arange(16, 0, -1) + 280).reshape(n, 4, 4)
    values[:, 0, 1] = values[:, 2, 3] = np.nan
    coords = {
        "time": pd.date_range("2000", periods=n, freq="MS"),
        "lat": ("lat", [-30.0, 0, 45, 70], {"units": "degrees_north"}),
        "lon": [0.0, 90, 180, 270],
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst")
