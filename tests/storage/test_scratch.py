import pickle
import signal

import dask

from bigpca.storage.scratch import Scratch, scratch_in
from tests.storage import jobs


def test_lives_as_long_as_its_owner(place):
    with scratch_in(place):
        scratch = Scratch()
    (scratch.folder / "x").write(b"data")
    assert (pickle.loads(pickle.dumps(scratch)).folder / "x").read() == b"data"
    assert len(list(place.files())) == 1
    del scratch
    assert place.names() == []


def _die_with_scratch(parent):
    dask.config.set({"temporary-directory": parent})
    scratch = Scratch()
    (scratch.folder / "x").write(b"data")
    jobs.die()


def test_only_dead_folders_of_ours_are_swept(tmp_path):
    foreign = tmp_path / "bigpca-scratch-notes"
    foreign.mkdir()
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        live = Scratch()
        (live.folder / "x").write(b"live")
        assert jobs.exit_code(_die_with_scratch, str(tmp_path)) == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) == 3
        Scratch().close()
    assert len(list(tmp_path.iterdir())) == 2
    assert (live.folder / "x").read() == b"live"
    live.close()
    assert list(tmp_path.iterdir()) == [foreign]
