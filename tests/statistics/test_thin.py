import numpy as np
import pytest

import bigpca
from bigpca.statistics import thin
from tests.oracle import assert_right, decaying, normal, truth

LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "part of wider rows": lambda x: np.hstack([x, x])[:, : x.shape[1]],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("b", [8, 33, 96])
@pytest.mark.parametrize("shape", [(1, 1), (5, 3001), (1301, 100), (157, 2048), (700, 1027)])
def test_panels_add_up_to_the_product(shape, b, layout):
    tile, vectors = LAYOUTS[layout](normal(*shape)), normal(shape[1], b, 1)
    np.testing.assert_allclose(thin.in_panels(tile, vectors), tile @ vectors, atol=1e-11)


@pytest.mark.parametrize("side", ["features", "rows"])
def test_a_fit_and_its_scores_in_panels_on_any_processor(side, iterate_by, monkeypatch):
    iterate_by(side)
    asked = []
    monkeypatch.setattr(thin, "_small_is_faster", lambda: asked.append(1) is None)
    x = (decaying(500, 2300) + 3).astype("f4")
    pca = bigpca.PCA(9, svd_solver="randomized").fit(x)
    assert_right(pca.model_, truth(x))
    expected = (x - x.mean(axis=0, dtype="f8")) @ pca.model_.components.T
    np.testing.assert_allclose(pca.transform(x), expected, atol=1e-5)
    assert len(asked) > pca.n_passes_
