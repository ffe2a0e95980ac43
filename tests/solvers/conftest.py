import pytest

from bigpca.solvers import krylov
from bigpca.solvers.by_features import ByFeatures
from bigpca.solvers.by_rows import ByRows


@pytest.fixture
def iterate_by(monkeypatch):
    """Hold Krylov to the space of the "features" or of the "rows", whatever the shape."""

    def hold(name):
        def sides(problem, dtype):
            if name == "rows":
                problem.engine.count()
            yield {"features": ByFeatures, "rows": ByRows}[name](problem, dtype)

        monkeypatch.setattr(krylov, "_sides", sides)

    return hold
