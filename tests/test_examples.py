"""Each example, run small as a user would, against its field's own tool."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from sklearn.decomposition import PCA

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture
def example(tmp_path):
    def run(name, *options):
        command = [sys.executable, EXAMPLES / f"{name}.py", "--folder", tmp_path, *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        assert done.stdout.splitlines()[-1].endswith(str(tmp_path / "report.html"))
        page = (tmp_path / "report.html").read_text("utf-8")
        return xr.open_zarr(tmp_path / "pca.zarr").load(), page

    return run


def assert_same_but_for_signs(ours, theirs):
    """Of arrays with a component in each column."""
    signs = np.sign(np.nansum(ours * theirs, axis=0))
    np.testing.assert_allclose(ours * signs, theirs, atol=1e-3 * np.nanstd(theirs))


def test_demo_equals_scikit_learn_and_can_run_again(example, tmp_path):
    from sklearn.datasets import load_sample_image

    example("demo", "--stride", "40")
    result, page = example("demo", "--stride", "16")
    photographs = {name: load_sample_image(name) for name in ("china.jpg", "flower.jpg")}
    places = zip(result.photograph.values, result.top.values, result.left.values, strict=True)
    x = np.array([photographs[name][i : i + 16, j : j + 16].ravel() for name, i, j in places])
    expected = PCA(24, svd_solver="full")
    scores = expected.fit_transform(x.astype(np.float64))
    assert len(x) == 2 * 26 * 40
    np.testing.assert_allclose(result.explained_variance, expected.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(result.scores, scores, atol=1e-3 * scores.std())
    assert "Each component as an image" in page


def test_embeddings_equal_scikit_learn(example, tmp_path):
    import pandas as pd

    result, page = example("embeddings", "--rows", "2000")
    table = pd.read_parquet(tmp_path / "simulated-embeddings.parquet")
    expected = PCA(32, svd_solver="full")
    scores = expected.fit_transform(np.stack(table.embedding).astype(np.float64))
    np.testing.assert_allclose(result.explained_variance, expected.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(result.scores, scores, atol=1e-3 * scores.std())
    assert list(result.document.values) == list(table.document)
    assert ">finance</text>" in page


def test_climate_equals_xeofs(example, tmp_path):
    from xeofs.single import EOF

    result, page = example("climate", "--years", "10", "--degrees", "10")
    sst = xr.load_dataarray(tmp_path / "simulated-sst.nc", engine="h5netcdf").astype(np.float64)
    eof = EOF(n_modes=4, use_coslat=True, solver="full").fit(sst, dim="time")
    np.testing.assert_allclose(result.explained_variance, eof.explained_variance(), rtol=1e-5)
    maps = eof.components().reindex_like(sst).transpose("lat", "lon", "mode").values
    assert np.isnan(maps).any()
    ours = result.components.transpose("lat", "lon", "component").values
    assert_same_but_for_signs(ours.reshape(-1, 4), maps.reshape(-1, 4))
    scores = eof.scores(normalized=False).transpose("time", "mode")
    assert_same_but_for_signs(result.scores.values, scores.values)
    np.testing.assert_array_equal(result.time, sst.time)
    assert "30°N" in page
    assert "Scores through time" in page


def test_single_cells_equal_scanpy(example, tmp_path):
    import anndata
    import scanpy

    result, page = example("single_cell", "--cells", "1500")
    cells = anndata.read_h5ad(tmp_path / "simulated-cells.h5ad")
    cells = cells[:, cells.var.highly_variable].copy()
    cells.X = cells.X.toarray().astype(np.float64)
    scanpy.pp.scale(cells)
    scanpy.pp.pca(cells, n_comps=10, svd_solver="arpack", dtype="float64")
    np.testing.assert_allclose(result.explained_variance, cells.uns["pca"]["variance"], rtol=1e-5)
    assert_same_but_for_signs(result.scores.values, cells.obsm["X_pca"])
    assert list(result.cell.values) == list(cells.obs_names)
    assert ">monocyte</text>" in page
