import os
import threading

import pytest

from bigpca.errors import DataError
from bigpca.storage import fingerprint
from bigpca.storage.fingerprint import Watch
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each

NAMES = [f"c/{index}" for index in range(6)]


@pytest.fixture
def data(place):
    for name in NAMES:
        (place / "x" / name).write(b"old")
    return place / "x"


@pytest.fixture
def slow_listing(monkeypatch):
    """Hold the background listing back, after a head of one file, until the event is set."""
    go, listing = threading.Event(), Watch._list
    monkeypatch.setattr(fingerprint, "HEAD_FILES", 1)
    monkeypatch.setattr(Watch, "_list", lambda *arguments: go.wait(60) and listing(*arguments))
    return go


def test_unchanged(data, monkeypatch):
    watch = Watch([data])
    (data.parent / "x2").write(b"beside")
    watch.check()
    monkeypatch.setattr(fingerprint, "HEAD_FILES", 2)
    long = Watch([data])
    long.check()
    assert watch.digest() == long.digest() != Watch([data / "c/0"]).digest()
    assert watch.digest() is not None


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("c/3", lambda file: file.write(b"new")),
        ("c/9", lambda file: file.write(b"new")),
        ("c/3", Location.remove),
    ],
)
def test_change_is_named(data, name, change):
    watch = Watch([data])
    change(data / name)
    with pytest.raises(DataError, match=f"x/{name} changed"):
        watch.check()
    assert Watch([data]).digest() != watch.digest()


def test_rewrite_in_place_with_the_time_restored(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "x").mkdir()
    (tmp_path / "x" / "c").symlink_to(tmp_path / "real")
    (tmp_path / "real" / "loop").symlink_to(tmp_path / "x")
    file = tmp_path / "real" / "0"
    file.write_bytes(b"old")
    before, watch = file.stat(), Watch([Location.of(tmp_path / "x")])
    file.write_bytes(b"new")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataError, match="x/c/0"):
        watch.check()


def test_change_before_the_listing_gets_there(data, slow_listing):
    (data.parent / "y").write(b"old")
    watch = Watch([data, data.parent / "y"])
    (data.parent / "y").write(b"new")
    slow_listing.set()
    with pytest.raises(DataError, match="y changed"):
        watch.check()


def test_deletion_before_the_listing_gets_there(tmp_path, slow_listing):
    data = Location.of(tmp_path)
    for name in ("a/0", "b/0"):
        (data / name).write(b"old")
    watch = Watch([data / "a", data / "b"])
    (data / "b/0").remove()
    slow_listing.set()
    with pytest.raises(DataError, match="b changed"):
        watch.digest()


def test_listing_of_several_pages(s3):
    names = sorted(map(str, range(1005)))
    for_each(lambda name: (s3 / "x" / name).write(b""), names)
    assert list((s3 / "x").files()) == names


def test_no_digest_without_a_listing():
    for files in ([], [Location.of("http://127.0.0.1:1/x.zarr")]):
        watch = Watch(files)
        watch.check()
        assert watch.digest() is None


def test_no_digest_when_listing_is_denied(s3, proxy):
    (s3 / "x/0").write(b"")
    proxy.fault = lambda method, path: 403 if "list-type" in path else None
    assert Watch([proxy.to(s3 / "x")]).digest() is None
