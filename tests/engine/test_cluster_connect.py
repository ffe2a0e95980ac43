"""Starting and joining clusters."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import dask
import psutil
import pytest

from bigpca.engine.cluster import active_client
from bigpca.engine.connect import connected
from bigpca.engine.engine import Engine
from bigpca.errors import RetryableError, UsageError
from tests.cluster import ROOT, Each, Watcher, in_many_tasks, pid, stored, until
from tests.oracle import assert_right, decaying, engine_of, fitted, truth

# With no guard for its main module, and a record of every address that it contacts.
SCRIPT = """
import os, sys
from bigpca.engine.cluster import active_client
from bigpca.engine.connect import connected

hosts = set()
sys.addaudithook(lambda event, args: event == "socket.connect" and hosts.add(args[1][0]))
with connected(None, 2, 0.5):
    print(*hosts, *active_client().run(os.getpid).values(), flush=True)
    sys.stdin.read()
"""


def gone(number):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(number).status() == psutil.STATUS_ZOMBIE
    return True


def test_local_workers_have_the_budget_and_are_replaced(tmp_path, capfd):
    x, environment = decaying(2000, 12), dict(os.environ)
    store = stored(tmp_path / "x.zarr", x)
    with connected(None, 2, "400MB"):
        resources, client = engine_of(store, "400MB").resources, active_client()
        assert (resources.memory, resources.threads, resources.workers) == (400e6, 1, 2)
        first = set(client.run(os.getpid).values())
        watcher = Watcher(lambda: [os.kill(number, signal.SIGKILL) for number in first])
        engine = Engine(in_many_tasks(store), "400MB", progress=watcher)
        later = set(engine.reduce(Each(pid), "")) - first
        assert later
        assert_right(fitted(store, 3, memory="400MB"), truth(x))
    assert all(map(gone, later))
    assert active_client() is None
    assert dict(os.environ) == environment
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("killed", [False, True], ids=["ended", "killed"])
def test_a_local_cluster_keeps_to_loopback_and_leaves_nothing(tmp_path, killed):
    (tmp_path / "job.py").write_text(SCRIPT)
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, env=env, **pipes) as job:
        host, *workers = job.stdout.readline().decode().split()
        assert (host, len(workers)) == ("127.0.0.1", 2)
        for number in (job.pid, *workers):
            sockets = psutil.Process(int(number)).net_connections()
            assert {line.laddr.ip for line in sockets} == {"127.0.0.1"}
        if killed:
            job.kill()
        assert job.communicate() == (b"", b"")
    until(lambda: all(gone(int(number)) for number in workers))
    assert os.listdir(tmp_path) == ["job.py"]


def test_a_scheduler_that_is_not_there_is_worth_retrying():
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": 0.3}):
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(RetryableError, match=address), connected(address, None, 0.5):
            pytest.fail("connected")


@pytest.mark.parametrize(
    ("scheduler", "workers"),
    [("tcp://127.0.0.1:1", 2), (None, 0), ("nonsense://127.0.0.1:1", None), ("127.0.0.1:x", None)],
)
def test_wrong_arguments_are_refused(scheduler, workers):
    with pytest.raises(UsageError), connected(scheduler, workers, 0.5):
        pytest.fail("connected")


def test_neither_argument_changes_nothing():
    with connected(None, None, 0.5):
        assert active_client() is None
