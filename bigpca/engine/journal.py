"""Checkpoints. A fit is deterministic, so a rerun replays the passes that are on record."""

import hashlib
import io
import json
import sys
import time
import zipfile
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.base import Layout
from bigpca.storage.location import Location

# The least work between checkpoints within a pass, and the least for which a whole pass gets one.
INTERVAL_SECONDS = 10.0
PASS_SECONDS = 1.0

# Work must take this many times as long as saving it, which keeps checkpoints under 3%.
_WORK_PER_SAVE = 50
_SAVE_BYTES_PER_SECOND = 2e8


class Journal:
    """The checkpoints of one job on one state of its input, in a folder that is theirs alone.

    `saving` is called before each checkpoint is written. A `fresh` journal is known to be empty,
    and is not searched.
    """

    def __init__(
        self, folder: Location, saving: Callable[[], None] = lambda: None, fresh: bool = False
    ) -> None:
        self.folder, self.saving, self.fresh = folder, saving, fresh
        self.resumed = False
        self._passes: Counter[str] = Counter()

    def page(self, statistic: Any, layout: Layout) -> "Page":
        """The record of the next pass."""
        kind = type(statistic).__name__
        self._passes[kind] += 1
        # A count of bands means other rows where the same input is cut another way.
        subject = [statistic, layout.n_bands, layout.band_rows, layout.offsets]
        # What was never synced may not have outlived a power cut.
        if not all(target.durable for target in getattr(statistic, "targets", {}).values()):
            import psutil

            subject.append(psutil.boot_time() // 60)
        return Page(self, self.folder / f"{kind}-{self._passes[kind]}.npz", subject)


class Page:
    """How far one pass has come."""

    def __init__(self, journal: Journal, file: Location, subject: Any) -> None:
        self._journal, self._file, self._subject = journal, file, subject
        self._saved, self._cost = time.monotonic(), 0.0

    def load(self) -> tuple[int, Any]:
        """The bands that are done and their value, unless the record is of something else."""
        if self._journal.fresh:
            return 0, None
        try:
            with np.load(io.BytesIO(self._file.read()), allow_pickle=False) as arrays:
                key, bands, value = json.loads(str(arrays["index"]))
                if key == digest(self._subject):
                    self._journal.resumed = True
                    return bands, _decoded(value, arrays)
        except FileNotFoundError:
            return 0, None
        except (zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError):
            pass
        self._file.remove()
        return 0, None

    def offer(self, bands: int, value: Any, size: int, finished: bool) -> None:
        """Save the value of the first `bands` bands, if enough work is at stake."""
        start = time.monotonic()
        cost = max(self._cost, size / _SAVE_BYTES_PER_SECOND)
        least = PASS_SECONDS if finished else INTERVAL_SECONDS
        if start - self._saved < max(least, _WORK_PER_SAVE * cost):
            return
        self._journal.saving()
        arrays: dict[str, Any] = {}
        index = json.dumps([digest(self._subject), bands, _encoded(value, _collector(arrays))])
        np.savez(buffer := io.BytesIO(), index=index, **arrays)
        self._file.write(buffer.getbuffer())
        self._saved = time.monotonic()
        self._cost = self._saved - start


def digest(value: Any) -> str:
    """The same for equal dataclasses, containers and arrays."""
    hasher = hashlib.blake2b(digest_size=16)

    def add(array: Array) -> Any:
        hasher.update(array.tobytes())
        return array.dtype.str, array.shape

    hasher.update(json.dumps(_encoded(value, add), default=repr).encode())
    return hasher.hexdigest()


def _collector(arrays: dict[str, Array]) -> Callable[[Array], str]:
    def add(array: Array) -> str:
        arrays[name := f"a{len(arrays)}"] = array
        return name

    return add


def _encoded(value: Any, store: Callable[[Array], Any]) -> Any:
    """Dataclasses and containers as JSON, with their arrays handed to `store`."""
    if isinstance(value, np.ndarray):
        text = value.dtype == object
        return {"text" if text else "array": store(value.astype(str) if text else value)}
    if is_dataclass(value):
        parts = {
            f.name: _encoded(getattr(value, f.name), store) for f in fields(value) if f.compare
        }
        return {"class": [type(value).__module__, type(value).__name__], "fields": parts}
    if isinstance(value, Mapping):
        return {"mapping": {key: _encoded(item, store) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encoded(item, store) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"text": name}:
            return arrays[name].astype(object)
        case {"mapping": items}:
            return {key: _decoded(item, arrays) for key, item in items.items()}
        case {"class": [module, name], "fields": parts}:
            kind = getattr(sys.modules[module], name, None)
            if not (module.startswith("bigpca.") and isinstance(kind, type) and is_dataclass(kind)):
                raise ValueError(f"{name} is not a checkpoint value")
            return kind(**{key: _decoded(item, arrays) for key, item in parts.items()})
        case list():
            return tuple(_decoded(item, arrays) for item in value)
    return value
