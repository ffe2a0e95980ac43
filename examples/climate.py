"""EOFs of simulated sea surface temperature in NetCDF, with a land mask and cos-latitude weights.

python examples/climate.py [--folder demo/climate] [--years 40] [--degrees 1.5]
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import bigpca


def simulate(path: Path, years: int, degrees: float) -> None:
    """Monthly anomalies on an invented planet: two oscillations, a warming trend and weather."""
    random = np.random.default_rng(0)
    time = np.arange(np.datetime64("1985-01"), np.datetime64(f"{1985 + years}-01"))
    lat, lon = np.arange(90 - degrees / 2, -90, -degrees), np.arange(degrees / 2, 360, degrees)

    def blob(north: float, east: float, height: float, width: float) -> np.ndarray:
        return np.exp(-(((lat[:, None] - north) / height) ** 2) - ((lon - east) / width) ** 2)

    def smooth(count: int, reach: float) -> np.ndarray:
        noise = random.standard_normal((count, len(lat), len(lon)), np.float32)
        noise = gaussian_filter(noise, reach / degrees, mode=("nearest", "wrap"), axes=(1, 2))
        return noise / noise.std()

    def oscillation(months: float, memory: float) -> np.ndarray:
        recurrence = [1, -2 * memory * np.cos(2 * np.pi / months), memory**2]
        series = lfilter([1], recurrence, random.standard_normal(len(time)))
        return series / series.std()

    continents = blob(42, 70, 28, 55) + blob(0, 30, 32, 22) + blob(45, 280, 24, 30)
    continents += blob(-20, 305, 28, 17) + blob(-28, 130, 13, 22) + blob(-90, 180, 24, 900)
    land = continents + 0.08 * smooth(1, 4)[0] > 0.45
    modes = [
        (oscillation(45, 0.93), 1.7 * blob(0, 230, 12, 50) - 0.6 * blob(0, 150, 25, 20)),
        (np.linspace(-1, 1, len(time)), 0.2 + 0.9 * blob(75, 180, 35, 900)),
        (oscillation(150, 0.9), 0.8 * blob(-48, 200, 13, 45) - 0.8 * blob(-42, 80, 13, 35)),
    ]
    sst = 0.25 * smooth(len(time), 6) + sum(np.multiply.outer(*mode) for mode in modes)
    sst[:, land] = np.nan
    coordinates = {"time": time.astype("datetime64[ns]"), "lat": lat, "lon": lon}
    anomalies = xr.DataArray(sst.astype(np.float32), coordinates, name="sst", attrs={"units": "K"})
    anomalies.to_netcdf(path, engine="h5netcdf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("demo/climate"))
    parser.add_argument("--years", type=int, default=40)
    parser.add_argument("--degrees", type=float, default=1.5, help="the grid's spacing")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    data, result = args.folder / "simulated-sst.nc", args.folder / "pca.zarr"
    report = args.folder / "report.html"
    simulate(data, args.years, args.degrees)

    # Land is missing at every time, so it is left out, and is NaN in the maps.
    sst = bigpca.open(data, variable="sst", sample_dims="time", feature_weights="coslat")
    bigpca.run(sst, result, n_components=4, diagnostics=True, report=report, overwrite=True)

    print(xr.open_zarr(result)[["components", "scores", "explained_variance_ratio"]])
    print(f"Report: {report}")


if __name__ == "__main__":
    main()
