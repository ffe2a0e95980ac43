"""Files opened for Arrow, with their failures as bigpca's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bigpca.errors import DataError
from bigpca.sources.files import RemoteFile, reaching
from bigpca.storage.location import Location
from bigpca.storage.remote import HTTP

# Each Parquet column is read through its own buffer: small on a disk, worth a request at a URL.
_LOCAL_BUFFER = 2**16
_REMOTE_BUFFER = 4 * 2**20

_CODECS = {"gz": "gzip", "zst": "zstd"}


def buffer_bytes(location: Location) -> int:
    return _LOCAL_BUFFER if location.is_local else _REMOTE_BUFFER


@contextmanager
def open_parquet(location: Location) -> Iterator[Any]:
    """Open a file so that it streams, however large its row groups are."""
    with _explained(location, "Parquet"), _seekable(location) as file:
        yield pq.ParquetFile(
            file,
            buffer_size=buffer_bytes(location),
            pre_buffer=False,
            page_checksum_verification=True,
        )


@contextmanager
def open_arrow(location: Location) -> Iterator[Any]:
    """A file of Arrow batches, to be read by their offsets."""
    with _explained(location, "Arrow"), _seekable(location) as file:
        yield file if location.is_local else pa.PythonFile(file, "r")


def _seekable(location: Location) -> Any:
    return pa.OSFile(location.url) if location.is_local else RemoteFile(location)


@contextmanager
def open_text(location: Location) -> Iterator[Any]:
    """The decompressed bytes of a CSV file, from first to last."""
    codec = _CODECS.get(location.name.lower().rpartition(".")[2])
    with _explained(location, "CSV"):
        if location.is_local:
            file = pa.OSFile(location.url)
        elif location.scheme in HTTP:
            # One plain request, since not every web server answers for a range.
            file = location.attempt(lambda: location.fs.open(location.path, block_size=0))
        else:
            file = RemoteFile(location, _REMOTE_BUFFER)
        with file:
            yield pa.input_stream(file, compression=codec)


@contextmanager
def _explained(location: Location, format_: str) -> Iterator[None]:
    with reaching(location):
        try:
            yield
        except (UnicodeDecodeError, pa.ArrowException, OSError) as error:
            if isinstance(error, UnicodeDecodeError) or "invalid utf8" in str(error).lower():
                raise DataError(
                    f"{location} is not UTF-8 text. Save it with the UTF-8 encoding."
                ) from None
            if not _is_damage(error):
                raise
            raise DataError(
                f"{location} cannot be read as {format_} ({str(error).strip()}). "
                "Restore the file, or write it again."
            ) from None


def _is_damage(error: Exception) -> bool:
    """Arrow reports bytes that it cannot decode as a bare `OSError`, too."""
    if isinstance(error, OSError):
        return type(error) is OSError and error.errno is None
    return not isinstance(error, MemoryError)
