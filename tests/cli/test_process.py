"""What only a real process shows: imports, signals and a terminal."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from tests.jobs.rig import array, expected_scores, matrix, slow_and_counted, stored

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "TERM": "xterm"}

# From its 20th block on, the job says so and crawls. In `stuck`, it also ignores Python's handlers,
# as a long library call does.
CRAWLING = """
import signal, sys, time
from bigpca.cli import main, signals
from tests.jobs.rig import slow_and_counted

def pause():
    if len(read) >= 20:
        print("crawling", flush=True)
        time.sleep(0.3)

def stuck(*_, **__):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print("crawling", flush=True)
    signal.sigtimedwait([signal.SIGUSR1], 600)

read = slow_and_counted(setattr, pause)
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv.pop() == "stuck":
    import bigpca.jobs
    bigpca.jobs.run, signals.GRACE_SECONDS = stuck, 0.1
main()
"""


def python(*arguments, **options):
    return subprocess.Popen([sys.executable, *arguments], env=ENVIRONMENT, **options)


def imported(command):
    options = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with python("-X", "importtime", "-m", "bigpca", *command.split(), **options) as process:
        lines = process.stderr.readlines()
    assert process.returncode == 0
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_loads_no_numerical_library():
    assert not imported("run --help") & {"numpy", "scipy", "dask", "zarr", "rich"}


def test_a_plain_job_loads_nothing_that_it_does_not_use(x):
    loaded = imported("run x.zarr out.zarr -k 2")
    assert "zarr" in loaded
    assert not loaded & {"sklearn", "distributed", "pandas", "pyarrow", "xarray", "matplotlib"}


def signalled(number, mode):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with python("-c", CRAWLING, "run", "x.zarr", "out.zarr", "-k", "2", mode, **pipes) as process:
        try:
            assert process.stdout.readline().startswith("crawling")
            process.send_signal(number)
            return process.communicate(timeout=60)[1], process.returncode
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_job_and_keeps_its_progress(number, bigpca, monkeypatch):
    stored("x.zarr", x := matrix(), overwrite=True)
    message, code = signalled(number, "crawl")
    assert (code, message.count("\n")) == (128 + number, 1)
    assert number.name in message
    assert not Path("out.zarr").exists()
    read = slow_and_counted(monkeypatch.setattr)
    assert bigpca("run x.zarr out.zarr -k 2 --json").json["resumed"]
    assert sum(read) < 2 * len(x)
    np.testing.assert_allclose(array("out.zarr"), expected_scores(x, 2), atol=1e-8)


def test_a_signal_ends_a_job_that_is_deep_in_a_library(x):
    assert signalled(signal.SIGTERM, "stuck")[1] == 128 + signal.SIGTERM


@pytest.mark.parametrize(
    "arguments",
    [
        ("-m", "bigpca", "run", "x.zarr", "out.zarr", "-k", "2", "--json"),
        ("-c", "import bigpca; bigpca.run('x.zarr', 'out.zarr', n_components=2)"),
    ],
)
def test_a_terminal_gets_bars(x, arguments):
    ours, theirs = pty.openpty()
    shown = b""
    with python(*arguments, stderr=theirs):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                shown += more
    for part in ("Pass 2: Projecting", "━", "100%", "B/s"):
        assert part in shown.decode()
