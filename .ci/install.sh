#!/usr/bin/env bash
# A built wheel and an install from git must each run the main job, away from the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python3 -m venv venv
venv/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
for package in dist/*.whl "git+file://$checkout"; do
    venv/bin/pip install --quiet "$package"
    venv/bin/python -c '
import numpy, zarr
rows = numpy.random.default_rng(0).standard_normal((5000, 20))
zarr.create_array("x.zarr", data=rows, chunks=(1000, 20), overwrite=True)'
    venv/bin/bigpca run x.zarr out.zarr -k 3 --overwrite
    venv/bin/python -c '
import bigpca, numpy, zarr
expected = numpy.linalg.eigvalsh(numpy.cov(zarr.open_array("x.zarr", mode="r")[:].T))[:-4:-1]
numpy.testing.assert_allclose(bigpca.load("out.zarr").explained_variance_, expected, rtol=1e-9)
scores = zarr.open_array("out.zarr/scores", mode="r")[:]
numpy.testing.assert_allclose(scores.var(axis=0, ddof=1), expected, rtol=1e-9)'
    venv/bin/pip uninstall --quiet --yes bigpca
done
