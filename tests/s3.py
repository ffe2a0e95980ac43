"""A bucket on the server that `.ci/s3.sh` starts, and a proxy that makes it slow or faulty."""

import http.client
import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit
from uuid import uuid4

import pytest

from bigpca.storage.location import Location


@pytest.fixture
def s3():
    """A fresh bucket. Give `s3.options` as the storage options."""
    bucket = Location.of(f"s3://test-{uuid4().hex}", {"endpoint_url": os.environ["BIGPCA_TEST_S3"]})
    bucket.fs.call_s3("create_bucket", Bucket=bucket.path)
    return bucket


@pytest.fixture
def proxy(s3):
    """A `Proxy` before the server. `proxy.to(s3 / "x")` is that place, reached through it."""
    with serving(Proxy(s3.options["endpoint_url"])) as server:
        yield server


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Proxy(ThreadingHTTPServer):
    """Set `latency` in seconds, or `fault`; read `requests`, a list of (method, path).

    `fault(method, path)` gives an HTTP status to answer with, "drop" to close the connection, or
    None to pass the request on.
    """

    request_queue_size = 256

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = urlsplit(upstream).netloc
        self.latency = 0.0
        self.fault = lambda method, path: None
        self.requests = []

    def to(self, place):
        endpoint = f"http://127.0.0.1:{self.server_port}"
        return Location(place.url, {**place.options, "endpoint_url": endpoint})


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        time.sleep(self.server.latency)
        fault = self.server.fault(self.command, self.path)
        if fault == "drop":
            self.close_connection = True
        elif fault:
            self.answer(fault, [("Content-Length", "0")], b"")
        else:
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            content = response.read()
            upstream.close()
            headers = response.getheaders()
            if response.chunked:
                headers = [pair for pair in headers if pair[0].lower() != "transfer-encoding"]
                headers.append(("Content-Length", str(len(content))))
            self.answer(response.status, headers, content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def answer(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
