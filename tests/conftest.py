import os

import pytest
from hypothesis import settings

from bigpca.solvers import krylov
from bigpca.solvers.by_features import ByFeatures
from bigpca.solvers.by_rows import ByRows
from bigpca.storage.location import Location
from tests.s3 import proxy, s3  # noqa: F401

# No test may reach a real cloud account or its metadata service.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test-secret"
)
os.environ.pop("AWS_SESSION_TOKEN", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that use S3, directly or as their `place`, when there is no server."""
    if not os.environ.get("BIGPCA_TEST_S3"):
        config.hook.pytest_deselected(items=[item for item in items if _needs_s3(item)])
        items[:] = [item for item in items if not _needs_s3(item)]


def _needs_s3(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return "s3" in (*getattr(item, "fixturenames", ()), parameters.get("place"))


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """An empty folder, once on a disk and once on S3."""
    return request.getfixturevalue("s3") if request.param == "s3" else Location.of(tmp_path)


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
