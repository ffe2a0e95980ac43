"""All or nothing, whichever step of a run is its last."""

import itertools
import os
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from bigpca.errors import BigPCAError, RetryableError, UsageError
from bigpca.storage import commit_disk, disk, failures, lease
from bigpca.storage.location import Location
from bigpca.storage.staging import Staging
from tests.storage import jobs


def test_kill_at_each_step(place, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    outcomes = set()
    for step in itertools.count():
        output = place / str(step) / "out.zarr"
        jobs.run(output, 1)
        code = jobs.exit_code(jobs.run_until_killed, output, 2, step)
        if code == 0:
            break
        assert code == -signal.SIGKILL
        found = jobs.seen(output)
        with Staging(output, "job", True, ()) as stage:
            recovered = stage.existing["number"]
            if (stage.work / "checkpoint").exists():
                assert set(stage.result.files()) >= set(jobs.contents(2))
        jobs.assert_only(output, recovered)
        outcomes.add((found, recovered))
    jobs.assert_only(output, 2)
    assert {(1, 1), (None, 2), (2, 2)} <= outcomes <= {(1, 1), (1, 2), (None, 2), (2, 2)}


@pytest.mark.parametrize("old", [None, 1])
def test_no_space_at_each_step(tmp_path, monkeypatch, old):
    refused = 0
    for step in itertools.count():
        output = Location.of(tmp_path / str(step) / "out.zarr")
        if old:
            jobs.run(output, old)
        with monkeypatch.context() as patch:
            steps = jobs.before_step(step, jobs.no_space, patch.setattr)
            try:
                jobs.run(output, 2, key="job")
                allowed = {2}
            except BigPCAError as error:
                allowed, message = {old, 2}, str(error)
        if len(allowed) > 1:
            refused += 1
            assert "no room" in message
            assert str(tmp_path) in message
        assert jobs.seen(output) in allowed
        if jobs.seen(output) == old:
            assert output.parent.names() == ([output.name] if old else [])
        jobs.run(output, 3)
        jobs.assert_only(output, 3)
        if next(steps) <= step:
            break
    assert refused > 15


def test_all_is_synced_before_the_switch(tmp_path, monkeypatch):
    monkeypatch.setattr(commit_disk, "_BATCH", 1)
    synced, output = set(), Location.of(tmp_path / "out.zarr")
    monkeypatch.setattr(disk, "sync", lambda path: output.exists() or synced.add(Path(path)))
    with Staging(output, None, False, ()) as stage:
        for index in range(20):
            (stage.result / f"x/c/{index}").write(b"")
        jobs.build(stage.result, 1)
        result = Path(stage.result.url)
        expected = {result, *result.rglob("*"), *result.parents[:2]}
        stage.commit()
    assert synced == expected


def test_requests_of_a_small_run(s3, proxy, monkeypatch):
    monkeypatch.setattr(lease, "PULSE_SECONDS", 3600)
    jobs.run(proxy.to(s3 / "out.zarr"), 3, key="job")
    assert len(proxy.requests) <= 47


def _fill_disks(folder):
    """Replace a result on a real disk that has room for one more file, or page, each time."""
    for option, unit in [("nr_inodes", 1), ("size", resource.getpagesize())]:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
        try:
            output = Location.of(folder / "out.zarr")
            jobs.run(output, 1)
            disk = os.statvfs(folder)
            used = disk.f_files - disk.f_ffree if unit == 1 else disk.f_blocks - disk.f_bfree
            for room in itertools.count():
                limit = f"remount,{option}={(used + room) * unit}"
                subprocess.run(["mount", "-o", limit, folder], check=True)
                if not _is_refused(output):
                    break
            assert room > 3
        finally:
            subprocess.run(["umount", folder], check=True)


def _limit_files(folder):
    """The same where mounting is not allowed: the system refuses to let a file grow."""
    output = Location.of(folder / "out.zarr")
    jobs.run(output, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    for size, refused in [(0, True), (100, True), (limits[0], False)]:
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        assert _is_refused(output) == refused


def _is_refused(output):
    message = ""
    try:
        jobs.run(output, 2, key="job")
    except BigPCAError as error:
        message = str(error)
    assert not message or "no room" in message
    assert sorted(output.files()) == sorted(jobs.contents(1 if message else 2))
    assert (output / "x/c/0").read() == bytes([1 if message else 2])
    assert output.parent.names() == [output.name]
    return bool(message)


def test_real_full_disk(tmp_path):
    probe = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && umount "$0"', tmp_path]
    if subprocess.run(probe, capture_output=True).returncode == 0:
        _fill_disks(tmp_path)
    assert jobs.exit_code(_limit_files, tmp_path) == 0


@pytest.mark.parametrize(("status", "error"), [(503, RetryableError), (507, BigPCAError)])
def test_store_fails_during_the_switch(s3, proxy, monkeypatch, status, error):
    monkeypatch.setattr(failures, "RETRY_SECONDS", 0)
    output = s3 / "out.zarr"
    jobs.run(output, 1)
    proxy.fault = lambda method, path: status if _copies_a_chunk(method, path) else None
    with pytest.raises(error):
        jobs.run(proxy.to(output), 2)
    assert jobs.seen(output) is None

    (output / "notes.txt").write(b"mine")
    with pytest.raises(UsageError, match=r"notes\.txt"):
        jobs.run(output, 3)
    (output / "notes.txt").remove()
    with pytest.raises(UsageError, match="--overwrite"):
        jobs.run(output, 3, overwrite=False)
    jobs.assert_only(output, 2)


def _copies_a_chunk(method, path):
    return method == "PUT" and path.endswith("/out.zarr/x/c/1")


def test_recovery_spares_what_appeared_at_the_output(tmp_path):
    output = Location.of(tmp_path / "out.zarr")
    for step in itertools.count():
        jobs.run(output, 1)
        assert jobs.exit_code(jobs.run_until_killed, output, 2, step) != 0
        if not output.exists():
            break
    (output / "notes.txt").write(b"mine")
    with pytest.raises(UsageError, match="appeared"):
        jobs.run(output, 3, key="job")
    assert output.names() == ["notes.txt"]
    output.remove()
    with Staging(output, None, False, ()):
        pass
    jobs.assert_only(output, 2)
