"""File systems behind URLs: built once, with no listing cache and with bounded waits."""

import os
import re
import threading
from collections.abc import Mapping
from typing import Any

from bigpca.errors import UsageError, require

# Requests in flight at once. At 30 ms each, this many keep a fast network busy.
CONNECTIONS = 64
# How long a store may stay silent. Two such attempts, after the retries, still fit in a minute.
CONNECT_SECONDS = 5
READ_SECONDS = 15

S3 = ("s3", "s3a")
HTTP = ("http", "https")

_built: dict[tuple[object, ...], Any] = {}
_building = threading.Lock()


def filesystem(url: str, options: Mapping[str, Any]) -> Any:
    """The file system of a URL, shared by this process's threads."""
    # A file system belongs to one host or bucket, or, in a chained URL, to one archive.
    origin = re.split(r"(?<![:/])/", url, maxsplit=1)[0], url.partition("::")[2]
    key = (os.getpid(), origin, repr(options))
    with _building:
        if key not in _built:
            _built[key] = _build(url, options)
        return _built[key]


def _build(url: str, options: Mapping[str, Any]) -> Any:
    import fsspec

    scheme = url.partition("://")[0]
    settings = {**options, "use_listings_cache": False, "skip_instance_cache": True}
    if scheme in S3:
        require("s3fs", "s3")
        # With more, s3fs asks for each object's size before it reads it: two round trips a chunk.
        settings.setdefault("max_concurrency", 1)
        settings["config_kwargs"] = {
            "max_pool_connections": CONNECTIONS,
            "connect_timeout": CONNECT_SECONDS,
            "read_timeout": READ_SECONDS,
            "retries": {"mode": "standard", "total_max_attempts": 2},
            **options.get("config_kwargs", {}),
        }
    elif scheme in HTTP:
        timeout = require("aiohttp", "s3").ClientTimeout(
            sock_connect=CONNECT_SECONDS, sock_read=READ_SECONDS
        )
        settings["client_kwargs"] = {"timeout": timeout, **options.get("client_kwargs", {})}
    try:
        fs = fsspec.core.url_to_fs(url, **settings)[0]
        if scheme in S3:
            fs.retries = 1  # Its own retries would multiply ours.
            fs.connect()
    except ImportError as error:
        missing = getattr(error.__cause__, "name", None) or error.name
        raise UsageError(
            f"{scheme}:// needs {missing}, which is not installed. Run: pip install {missing}"
        ) from None
    except (TypeError, ValueError):
        raise UsageError(
            f"Cannot use a {scheme}:// URL with the storage options {sorted(options)}. "
            "Check the URL's scheme, and the options' names and values."
        ) from None
    return fs
