import os
import pickle
import subprocess
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr

from bigpca.errors import BigPCAError, DataError, RetryableError, UsageError
from bigpca.storage import failures, remote
from bigpca.storage.failures import DeniedError
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each
from tests.s3 import serving
from tests.storage import jobs

OPERATIONS = {
    "read": Location.read,
    "exists": Location.exists,
    "is_file": Location.is_file,
    "is_vacant": Location.is_vacant,
    "names": Location.names,
    "files": lambda place: list(place.files()),
    "write": lambda place: (place / "x").write(b"x"),
    "zarr": lambda place: zarr.open_array(place.store(), mode="r"),
}


@pytest.fixture
def no_retries(monkeypatch):
    monkeypatch.setattr(failures, "RETRY_SECONDS", 0)


def without_client_retries(place):
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    return Location(place.url, {**place.options, **once})


def test_files_and_folders(place):
    file = place / "a [1]" / "b*"
    assert not file.exists()
    assert (file.parent.names(), list(file.parent.files())) == ([], [])
    with pytest.raises(FileNotFoundError):
        file.read()
    file.write(b"012", memoryview(np.frombuffer(b"3456", "u2")))
    (place / "a 1" / "b").write(b"")
    for part in [(None, None), (2, 5), (2, None), (-3, None), (None, 2), (5, 99)]:
        assert pickle.loads(pickle.dumps(file)).read(*part) == b"0123456"[slice(*part)]
    with file.open() as opened:
        assert opened.read() == b"0123456"
    assert (file.is_folder(), file.parent.is_folder()) == (False, True)
    for each, answers in [(file, [True, False]), (file.parent, [False, False])]:
        assert [each.is_file(), each.is_vacant()] == answers
    assert ((place / "a").is_file(), (place / "a").is_vacant()) == (False, True)
    assert (place.names(), list(file.files())) == (["a 1", "a [1]"], [""])
    file.parent.remove()
    file.parent.remove()
    assert list(place.files()) == ["a 1/b"]


def test_folder_made_by_a_console_is_vacant(s3):
    s3.fs.call_s3("put_object", Bucket=s3.path, Key="x/", Body=b"")
    assert ((s3 / "x").is_vacant(), list((s3 / "x").files())) == (True, [])


@pytest.mark.parametrize(("size", "methods"), [(4, ["PUT"]), (None, ["HEAD", "PUT"])])
def test_copy_asks_only_for_an_unknown_size(s3, proxy, size, methods):
    (s3 / "a +%20é").write(b"data")
    proxy.to(s3 / "a +%20é").copy_object(proxy.to(s3 / "b/c"), size)
    assert [method for method, _ in proxy.requests] == methods
    assert (s3 / "b/c").read() == b"data"


def test_zarr_with_shards(place):
    values = np.arange(64).reshape(8, 8)
    group = zarr.create_group((place / "g").store(read_only=False))
    group.create_array("x", data=values, chunks=(2, 2), shards=(4, 4))
    opened = zarr.open_group(pickle.loads(pickle.dumps((place / "g").store())), mode="r")
    assert list(opened) == ["x"]
    np.testing.assert_array_equal(opened["x"][1:2, 2:6], values[1:2, 2:6])


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://key:SECRET@bucket/a/", "s3://bucket/a/c"),
        ("s3://key:SEC/RET@bucket/a", "s3://bucket/a/c"),
        ("https://SECRET@host:80/a?sig=SEC/RET", "https://host:80/a/c"),
        ("az://box/a?sv=1&sig=SEC/RET", "az://box/a/c"),
        ("zip://a::ftp://me:SECRET@host/b.zip", "zip://a::ftp://host/b.zip/c"),
        ("http://host:80/me@home", "http://host:80/me@home/c"),
        ("s3://bucket/part-?", "s3://bucket/part-?/c"),
    ],
)
def test_prints_without_credentials(url, shown):
    child = Location.of(url, {"secret": "SECRET"}) / "c"
    assert (str(child), repr(child), child.name) == (shown, f"Location({shown!r})", "c")
    assert child.parent == Location.of(url)


def test_local_work_does_not_import_fsspec(tmp_path):
    code = (
        "import sys; from bigpca.storage.location import Location; from tests.storage import jobs;"
        "jobs.run(Location.of(sys.argv[1]), 1); assert 'fsspec' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "out"], check=True)


def test_broken_link_is_not_an_absent_file(tmp_path):
    (tmp_path / "chunk").symlink_to("gone")
    with pytest.raises(DataError, match="link"):
        Location.of(tmp_path / "chunk").read()


def _try_without_rights(folder):
    if os.getuid() == 0:
        os.setuid(65534)
    for name in OPERATIONS.keys() - {"zarr"}:
        with pytest.raises(DeniedError, match="denied"):
            OPERATIONS[name](folder / "x")


def test_denied_on_disk(tmp_path):
    (tmp_path / "private").mkdir(mode=0)
    assert jobs.exit_code(_try_without_rights, Location.of(tmp_path / "private")) == 0


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_denied_on_s3(s3, operation):
    options = {**s3.options, "key": "WRONG" + "KEY", "secret": "WRONG" + "SECRET"}
    with pytest.raises(DeniedError, match="403") as caught:
        operation(Location.of(f"{s3.url}/x", options))
    assert "WRONG" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("fault", [500, 503, "drop"])
def test_outage_is_retryable(s3, proxy, no_retries, fault):
    proxy.fault = lambda method, path: fault
    for operation in OPERATIONS.values():
        with pytest.raises(RetryableError, match="not answering"):
            operation(without_client_retries(proxy.to(s3 / "x")))


def test_silence_is_retryable(s3, proxy, no_retries, monkeypatch):
    monkeypatch.setattr(remote, "READ_SECONDS", 0.05)
    ended = threading.Event()
    proxy.fault = lambda method, path: ended.wait(60) and "drop"
    with pytest.raises(RetryableError):
        without_client_retries(proxy.to(s3 / "x")).read()
    ended.set()


def test_brief_outage_is_ridden_out(s3, proxy):
    (s3 / "x").write(b"data")
    faults = iter([503, "drop", 500])
    proxy.fault = lambda method, path: next(faults, None)
    assert without_client_retries(proxy.to(s3 / "x")).read() == b"data"


def test_missing_bucket_is_not_an_absent_key(s3):
    with pytest.raises(BigPCAError, match="NoSuchBucket"):
        Location.of(f"{s3.url}-gone/x", s3.options).read()


def test_other_writers_are_seen(s3, proxy):
    assert s3.names() == []
    proxy.to(s3 / "x").write(b"")
    assert (s3.names(), (s3 / "x").exists()) == (["x"], True)


def test_requests_overlap(s3, proxy):
    together = threading.Barrier(32)
    proxy.fault = lambda method, path: together.wait(30) and None
    for_each(lambda index: proxy.to(s3 / str(index)).write(b""), range(32))
    assert not together.broken
    assert len(s3.names()) == 32


class _Statuses(BaseHTTPRequestHandler):
    """Answers /STATUS?signed with that status, and ignores ranges."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.send_response_only(int(path[1:]) if query == "sig=SECRET" else 400)
        self.send_header("Content-Length", "4")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"data")

    do_HEAD = do_GET


def test_signed_http(no_retries):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), _Statuses)) as server:
        site = Location.of(f"http://127.0.0.1:{server.server_port}/?sig=SECRET")
        assert (site / "200").read() == b"data"
        assert not (site / "404").exists()
        with pytest.raises(BigPCAError, match="ranges"):
            (site / "200").read(1, 3)
        for status, error, operations in [
            ("404", FileNotFoundError, [Location.read]),
            ("403", DeniedError, [Location.read, Location.exists]),
            ("502", RetryableError, [Location.read, Location.exists, Location.open]),
        ]:
            for operation in operations:
                with pytest.raises(error) as caught:
                    operation(site / status)
                assert "SECRET" not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(RetryableError):
        (site / "200").exists()


@pytest.mark.parametrize(("scheme", "module"), [("s3", "s3fs"), ("gs", "gcsfs")])
def test_missing_back_end_names_the_install_command(monkeypatch, scheme, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match="pip install"):
        Location.of(f"{scheme}://bucket/x").exists()


def test_bad_scheme_or_option_is_named():
    with pytest.raises(UsageError, match="nope://"):
        Location.of("nope://bucket/x").exists()
    options = {"endpoint_url": "http://127.0.0.1:1", "secrett": "SECRET"}
    with pytest.raises(UsageError, match="secrett") as caught:
        Location.of("s3://bucket/x", options).exists()
    assert "SECRET" not in str(caught.value)
