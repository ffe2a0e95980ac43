import json
from dataclasses import dataclass

import pytest

from bigpca.cli import invoke
from tests.jobs import rig


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def x(tmp_path, monkeypatch):
    """The values of x.zarr, in the working folder."""
    monkeypatch.chdir(tmp_path)
    rig.stored("x.zarr", values := rig.matrix(200))
    return values


@pytest.fixture
def bigpca(x, capsys):
    """Run a command in this process. Further arguments are taken whole, spaces and all."""

    def command(words, *more, code=0):
        result = Result(invoke([*words.split(), *map(str, more)]), *capsys.readouterr())
        assert result.code == code, result.err
        return result

    return command
