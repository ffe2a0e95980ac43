import numpy as np
import pytest

from bigpca.statistics.thin import in_panels
from tests.oracle import normal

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
    np.testing.assert_allclose(in_panels(tile, vectors), tile @ vectors, atol=1e-11)
