import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bigpca.errors import RetryableError
from bigpca.storage import lease
from bigpca.storage.location import Location
from bigpca.storage.staging import Staging
from tests.storage import jobs


@pytest.fixture
def holder(place):
    """Another process that has entered the staging of `out.zarr`, and the event that ends it."""
    entered, leave = jobs.processes.Event(), jobs.processes.Event()
    process = jobs.processes.Process(target=jobs.hold, args=(place / "out.zarr", entered, leave))
    process.start()
    assert entered.wait(60)
    yield process, leave
    process.kill()
    process.join()


def test_second_run_is_turned_away(place, holder):
    process, leave = holder
    with pytest.raises(RetryableError, match="Another run"):
        jobs.run(place / "out.zarr", 1)
    leave.set()
    process.join(60)
    assert process.exitcode == 0
    jobs.assert_only(place / "out.zarr", 2)


def test_dead_run_does_not_block(place, holder, monkeypatch):
    process, _ = holder
    process.kill()
    process.join()
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    jobs.run(place / "out.zarr", 1)
    jobs.assert_only(place / "out.zarr", 1)


def test_racing_runs_never_overlap(place):
    inside, entries = threading.Lock(), []

    def contend(_):
        try:
            with Staging(place / "new" / "out.zarr", None, True, ()) as stage:
                assert inside.acquire(blocking=False)
                (stage.work / "mine").write(b"x")
                entries.append((stage.work / "mine").read())
                inside.release()
        except RetryableError:
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(400 if place.is_local else 16)))
    assert entries
    assert list(place.files()) == []


def test_run_that_lost_its_lease_changes_nothing(s3, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0)
    output = s3 / "out.zarr"
    with Staging(output, None, True, ()) as stalled:
        jobs.run(output, 1)
        jobs.build(stalled.result, 2)
        with pytest.raises(RetryableError):
            stalled.commit()
    assert jobs.seen(output) == 1


def test_lease_is_renewed(s3, proxy, monkeypatch):
    monkeypatch.setattr(lease, "PULSE_SECONDS", 0.01)
    pulses = threading.Semaphore(0)
    with Staging(proxy.to(s3 / "out.zarr"), None, True, ()):
        proxy.fault = lambda method, path: pulses.release() if path.endswith(".pulse") else None
        assert all(pulses.acquire(timeout=30) for _ in range(3))
    assert s3.names() == []


def test_run_whose_lock_file_was_deleted_does_not_commit(tmp_path):
    output = Location.of(tmp_path / "out.zarr")
    with Staging(output, None, True, ()) as stage:
        jobs.build(stage.result, 1)
        (tmp_path / ".out.zarr.bigpca" / "lock").unlink()
        with pytest.raises(RetryableError):
            stage.commit()
    assert not output.exists()
