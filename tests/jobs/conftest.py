import pytest

from tests.jobs import rig


@pytest.fixture
def x():
    return rig.matrix()


@pytest.fixture
def data(x, tmp_path):
    rig.stored(tmp_path / "x.zarr", x)
    return tmp_path / "x.zarr"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def read(monkeypatch):
    return rig.slow_and_counted(monkeypatch.setattr)
