import json
from contextlib import suppress

import pytest
import zarr

from bigpca.errors import DataError, RetryableError, UsageError
from bigpca.storage.location import Location
from bigpca.storage.staging import Staging
from tests.storage import jobs


@pytest.fixture
def output(place):
    return place / "out [1]*.zarr"


def snapshot(folder):
    return {name: (folder / name).read() for name in folder.files()}


def assert_refused(place, output, match, **options):
    before = snapshot(place), place.names()
    with pytest.raises(UsageError, match=match):
        jobs.run(output, 2, key="job", **options)
    assert (snapshot(place), place.names()) == before


def stop_halfway(output, key, error):
    with suppress(error), Staging(output, key, True, ()) as stage:
        stage.prepare()
        (stage.result / "x/c/0").write(b"\1")
        (stage.work / "checkpoint").write(b"half")
        raise error


def test_write_then_replace(place, output):
    jobs.run(output, 1, overwrite=False)
    jobs.assert_only(output, 1)
    with Staging(output, "job", False, ()) as stage:
        assert stage.existing == {"number": 1}
    assert_refused(place, output, "--overwrite", overwrite=False)
    jobs.run(output, 2)
    jobs.assert_only(output, 2)


@pytest.mark.parametrize(
    "files",
    [{"": b"text"}, {"a.txt": b"text"}, {"zarr.json": b"{"}, {"zarr.json": b'{"attributes": {}}'}],
)
def test_replaces_only_a_result(place, output, files):
    for name, data in files.items():
        (output / name).write(data)
    assert_refused(place, output, "not a bigpca result")


@pytest.mark.parametrize("name", ["notes.txt", "x/notes.txt", "x/c/0.bak", "labels/zarr.json", "c"])
def test_foreign_files_are_named_and_kept(place, output, name):
    jobs.run(output, 1)
    (output / name).write(b"mine")
    assert_refused(place, output, name)


def test_file_added_during_the_run_costs_neither_it_nor_the_work(output):
    jobs.run(output, 1)
    with suppress(UsageError), Staging(output, "job", True, ()) as stage:
        stage.prepare()
        jobs.build(stage.result, 2)
        (output / "notes.txt").write(b"mine")
        stage.commit()
    assert (jobs.seen(output), (output / "notes.txt").read()) == (1, b"mine")
    (output / "notes.txt").remove()
    with Staging(output, "job", True, ()) as stage:
        stage.commit()
    jobs.assert_only(output, 2)


@pytest.mark.parametrize(
    ("source", "relation"), [("a/b", "is the"), ("a/b/x", "holds the"), ("a", "is inside the")]
)
def test_input_is_never_touched(place, source, relation):
    jobs.run(place / "a/b", 1)
    assert_refused(place, place / "a/b", f"{relation} input", inputs=[place / source])
    jobs.run(place / "a/b", 2, inputs=[place / "a/b2"])


def test_links_are_resolved(tmp_path):
    place = Location.of(tmp_path)
    jobs.run(place / "disk/real.zarr", 1)
    (tmp_path / "link").symlink_to("disk/real.zarr")
    for output, source in [("link", "disk/real.zarr"), ("disk/real.zarr", "link/x")]:
        with pytest.raises(UsageError, match="the input"):
            jobs.run(place / output, 2, inputs=[place / source])
    jobs.run(Location.of(f"{tmp_path}/link/"), 2)
    assert (tmp_path / "link").is_symlink()
    jobs.assert_only(place / "disk/real.zarr", 2)


def test_empty_folder_is_fine(tmp_path):
    (tmp_path / "out").mkdir()
    jobs.run(Location.of(tmp_path / "out"), 1, overwrite=False)
    jobs.assert_only(Location.of(tmp_path / "out"), 1)


@pytest.mark.parametrize("url", ["/", "s3://bucket", "http://127.0.0.1:1/out.zarr"])
def test_output_needs_room_beside_it(url):
    with pytest.raises(UsageError):
        Staging(Location.of(url), None, True, ())


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, RetryableError])
def test_same_job_resumes(output, error):
    stop_halfway(output, "job", error)
    with Staging(output, "job", True, ()) as stage:
        assert stage.resumed
        assert (stage.work / "checkpoint").read() == b"half"
        assert list(stage.result.files()) == ["x/c/0"]


@pytest.mark.parametrize("key", ["other", None])
def test_other_job_starts_afresh(place, output, key):
    stop_halfway(output, "job", KeyboardInterrupt)
    with Staging(output, key, True, ()) as stage:
        assert not stage.resumed
        assert not any(name.endswith(("checkpoint", "c/0")) for name in place.files())


def test_forgetting_overwrite_keeps_the_progress(place, output):
    jobs.run(output, 1)
    stop_halfway(output, "job", KeyboardInterrupt)
    assert_refused(place, output, "--overwrite", overwrite=False)


@pytest.mark.parametrize(("key", "error"), [("job", DataError), (None, KeyboardInterrupt)])
def test_failure_leaves_nothing(place, key, error):
    stop_halfway(place / "new/folders/out.zarr", key, error)
    assert place.names() == []


def test_drafts_are_not_committed(tmp_path):
    output = Location.of(tmp_path / "out.zarr")
    with Staging(output, None, False, ()) as stage:
        jobs.build(stage.result, 1)
        (stage.result / "x/c/0.0123abcd.partial").write(b"torn")
        stage.commit()
    jobs.assert_only(output, 1)


def test_array_as_a_result(output):
    for values in ([1, 2, 3], [4]):
        with Staging(output, None, True, ()) as stage:
            stage.prepare()
            store = stage.result.store(read_only=False)
            layout = {"shape": len(values), "chunks": (1,), "dtype": "i4"}
            zarr.create_array(store, **layout, attributes={"bigpca": {}})[:] = values
            stage.commit()
        assert zarr.open_array(output.store(), mode="r")[:].tolist() == values
    assert sorted(output.files()) == ["c/0", "zarr.json"]


def test_file_as_a_result(place, output):
    def describe(file):
        return json.loads(file.read()).get("bigpca")

    def write(number):
        with Staging(output, None, True, (), file=True, describe=describe) as stage:
            stage.prepare()
            stage.result.write(json.dumps({"bigpca": {"number": number}}).encode())
            stage.commit()
        return stage.existing

    assert (write(1), write(2), describe(output)) == (None, {"number": 1}, {"number": 2})
    output.write(b"{}")
    with pytest.raises(UsageError, match="not a bigpca result"):
        write(3)
    assert snapshot(place) == {output.name: b"{}"}
