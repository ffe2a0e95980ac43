"""What went wrong on a disk or a store, as one of bigpca's errors."""

import errno
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from bigpca.errors import BigPCAError, RetryableError

T = TypeVar("T")

# No attempt starts later than this. With the clients' timeouts, a request ends within a minute.
RETRY_SECONDS = 20.0
# Doubled after each attempt, so that a throttling store gets room to recover.
FIRST_PAUSE = 0.1

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_DENIED = (errno.EACCES, errno.EPERM, errno.EROFS)
_UNREACHABLE = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ESTALE)
# Classes go by name, so that telling them apart imports none of the optional clients.
_NO_KEYS = {"NoCredentialsError", "PartialCredentialsError", "ProfileNotFound"}
_NO_TRUST = {"SSLCertVerificationError"}
_NO_ANSWER = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
_CLIENT_FAULTS = {"BotoCoreError", "ClientError", "OSError"}


class DeniedError(BigPCAError):
    """The disk or the store refuses access."""


@contextmanager
def translated(place: object, *, local: bool) -> Iterator[None]:
    """Turn storage failures at `place` into bigpca's errors, and let all others through.

    A client's own message may quote a signed URL or a key, so it is neither shown nor chained.
    """
    try:
        yield
    except BigPCAError:
        raise
    except Exception as error:
        failure = _on_disk(error, place) if local else _on_store(error, place)
        if failure is None:
            raise
        raise failure from None


def retried(request: Callable[[], T]) -> T:
    """Repeat an idempotent request while it fails in a way that may pass."""
    deadline, pause = time.monotonic() + RETRY_SECONDS, FIRST_PAUSE
    while True:
        try:
            return request()
        except RetryableError:
            if time.monotonic() + pause > deadline:
                raise
        time.sleep(pause * random.uniform(0.5, 1))
        pause *= 2


def _on_disk(error: Exception, place: object) -> Exception | None:
    if not isinstance(error, OSError) or error.errno is None or error.errno == errno.ENOENT:
        return None
    reason = os.strerror(error.errno)
    if error.errno in _FULL:
        return _full(place, reason)
    if error.errno in _DENIED:
        return DeniedError(f"{place}: access is denied ({reason}). Check the permissions.")
    if error.errno in _UNREACHABLE:
        return _unreachable(place, reason)
    return BigPCAError(f"{place}: {reason}. Check the path and the disk.")


def _on_store(error: Exception, place: object) -> Exception | None:
    """Judge by the whole chain of causes: fsspec reports some outages as `FileNotFoundError`."""
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    status, code = next(filter(None, map(_answer, causes)), (0, ""))
    reason = f"HTTP {status} {code}".strip() if status else type(causes[-1]).__name__
    if status == 507 or "Quota" in code or getattr(error, "errno", None) in _FULL:
        return _full(place, reason)
    if status in (408, 429) or (status >= 500 and status != 501) or code == "RequestTimeout":
        return _unreachable(place, reason)
    if kinds & _NO_ANSWER and not kinds & _NO_TRUST:
        return _unreachable(place, reason)
    if status in (401, 403) or kinds & {"PermissionError", *_NO_KEYS}:
        return DeniedError(
            f"{place}: access is denied ({reason}). Check the credentials and the storage options."
        )
    only_absence = all(isinstance(cause, FileNotFoundError | KeyError) for cause in causes)
    absent = status == 404 or (isinstance(error, FileNotFoundError) and only_absence)
    if absent and code != "NoSuchBucket":
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(place))
    if status or kinds & _CLIENT_FAULTS:
        return BigPCAError(
            f"{place}: the request failed ({reason}). Check the URL and the storage options."
        )
    return None


def _answer(error: BaseException) -> tuple[int, str] | None:
    """The HTTP status and the store's error code, from botocore's errors or aiohttp's."""
    response = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = str(response["Error"].get("Code") or "")
        return status, code if code.isalpha() else ""
    status = getattr(error, "status", None)
    return (status, "") if isinstance(status, int) else None


def _full(place: object, reason: str) -> BigPCAError:
    return BigPCAError(
        f"{place}: there is no room left to write ({reason}). Free some space, or write elsewhere."
    )


def _unreachable(place: object, reason: str) -> RetryableError:
    return RetryableError(
        f"{place}: the store is not answering ({reason}). Check its address, or try again later."
    )
