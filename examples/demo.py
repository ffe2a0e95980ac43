"""PCA of every 16 x 16 patch of two photographs: real data, with nothing to download.

    python examples/demo.py [--folder demo] [--stride 1]

The photographs ship with scikit-learn, under https://creativecommons.org/licenses/by/2.0/, and are
credited there to danielbuechele:
china.jpg   https://www.flickr.com/photos/danielbuechele/6061409035/
flower.jpg  https://www.flickr.com/photos/vultilion/6056698931/
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import zarr
from sklearn.datasets import load_sample_image

PHOTOGRAPHS = ("china.jpg", "flower.jpg")
CREDIT = "Photographs: some rights reserved by danielbuechele, CC BY 2.0, through scikit-learn."
SIDE = 16
LINES_PER_CHUNK = 8


def write_patches(path: Path, stride: int) -> None:
    """Write the patches as (patch, y, x, channel), with the place that each one came from."""
    photographs = np.stack([load_sample_image(name) for name in PHOTOGRAPHS])
    windows = np.lib.stride_tricks.sliding_window_view(photographs, (1, SIDE, SIDE, 3))
    windows = windows[:, ::stride, ::stride, 0, 0]
    photo, top, left = np.indices(windows.shape[:3]).reshape(3, -1)
    places = {
        "photograph": np.array(PHOTOGRAPHS, "T")[photo],
        "top": top * stride,
        "left": left * stride,
    }

    group = zarr.open_group(path, mode="w", attributes={"credit": CREDIT})
    # Zarr leaves out chunks of zeros unless told, and bigpca would have to ask if they were lost.
    whole = {"write_empty_chunks": True}
    for name, values in places.items():
        group.create_array(name, data=values, dimension_names=["patch"], config=whole)
    rows = LINES_PER_CHUNK * windows.shape[2]
    patches = group.create_array(
        "patches",
        shape=(len(photo), SIDE, SIDE, 3),
        chunks=(rows, SIDE, SIDE, 3),
        dtype=np.uint8,
        compressors=None,
        dimension_names=["patch", "y", "x", "channel"],
        attributes={"coordinates": " ".join(places)},
        config=whole,
    )
    for start in range(0, len(photo), rows):
        part = slice(start, start + rows)
        patches[part] = windows[photo[part], top[part], left[part]]
    print(f"{path}: {len(photo):,} patches, {patches.nbytes / 1e6:,.0f} MB. {CREDIT}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path, default=Path("demo"))
    parser.add_argument("--stride", type=int, default=1, help="pixels between patches")
    args = parser.parse_args()
    patches, result, report = (args.folder / n for n in ("patches.zarr", "pca.zarr", "report.html"))

    write_patches(patches, args.stride)
    command = ["bigpca", "run", str(patches), str(result), "-k", "24", "--diagnostics"]
    command += ["--overwrite", "--report", str(report)]
    print(f"\n$ {shlex.join(command)}", flush=True)
    if code := subprocess.call([sys.executable, "-m", *command]):
        sys.exit(code)
    print(f"\nOpen the report: {report.resolve()}")


if __name__ == "__main__":
    main()
