"""A Zarr v3 group under construction. It does not open until `close` writes its metadata."""

import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any

import numpy as np

from bigpca.schema import Array, Features
from bigpca.storage.location import Location
from bigpca.storage.parallel import for_each
from bigpca.storage.remote import CONNECTIONS
from bigpca.storage.target import Target

_CHUNK_BYTES = 16 * 2**20

# Arrays up to this size are written together at the end, in one round trip to a store.
_SMALL_BYTES = 2**20

# Kept for bigpca's own arrays and dimensions, so that a user's column never takes their place.
_RESERVED = re.compile(
    "scores|components?|mean|scale|deviation|mask|feature_weights|explained_variance(_ratio)?|"
    "error|spectrum|eigenvalue|hotelling_t2|reconstruction(_error)?|data|sample_weight|"
    r"column|column_scaling.*|moments_.*|zarr\.json"
)


class Group:
    def __init__(self, location: Location) -> None:
        self.location = location
        self._members: dict[str, Target] = {}
        self._keys: dict[tuple[str, str], str] = {}
        self._coordinates: list[str] = []
        self._waiting: list[Callable[[], object]] = []

    def key(self, name: str, role: str) -> str:
        """The array or dimension name for a name from the user's data: safe as a file name, and
        apart from every other, also where the disk ignores case."""
        if (role, name) not in self._keys:
            key = re.sub(r"[^\w.-]|^[.]|^_(?=_)", "_", name)[:60].lstrip("_") or "unnamed"
            taken = {other.lower() for other in self._keys.values()}
            while key.lower() in taken or _RESERVED.fullmatch(key.lower()):
                key = f"input_{key}"
            self._keys[role, name] = key
        return self._keys[role, name]

    def keys(self, role: str) -> dict[str, str]:
        """The original name of each key of one role."""
        return {key: name for (kind, name), key in self._keys.items() if kind == role}

    def target(
        self,
        name: str,
        shape: tuple[int, ...],
        rows: int,
        dtype: np.dtype[Any],
        dims: tuple[str, ...],
        **options: Any,
    ) -> Target:
        """Create an array that is chunked along its first dimension alone, by `rows`."""
        target = self._member(name, shape, rows, dtype, dims, options)
        target.create()
        return target

    def _member(
        self,
        name: str,
        shape: tuple[int, ...],
        rows: int,
        dtype: np.dtype[Any],
        dims: tuple[str, ...],
        options: Mapping[str, Any],
    ) -> Target:
        chunks = (rows, *(max(size, 1) for size in shape[1:]))
        target = Target(self.location / name, shape, chunks, np.dtype(dtype), dims)
        self._members[name] = replace(target, **options)
        return self._members[name]

    def add(self, name: str, values: Array, dims: tuple[str, ...], **options: Any) -> None:
        """Write a whole array, by the time that the group is closed."""
        row_bytes = max(1, math.prod(values.shape[1:]) * values.itemsize)
        rows = max(1, min(_CHUNK_BYTES // row_bytes, len(values)))
        target = self._member(name, values.shape, rows, values.dtype, dims, options)
        writes: list[Callable[[], object]] = [target.create]
        for index, start in enumerate(range(0, len(values), rows)):
            writes.append(partial(target.write_band, index, values[start : start + rows]))
        if values.nbytes <= _SMALL_BYTES:
            self._waiting += writes
        else:
            for write in writes:
                write()

    def add_axes(self, features: Features) -> tuple[str, ...]:
        """Write the features' coordinates, once, and return their dimensions."""
        dims = tuple(self.key(axis.name, "axis") for axis in features.axes)
        for dim, axis in zip(dims, features.axes, strict=True):
            if axis.labels is not None and dim not in self._members:
                self.add(dim, axis.labels, (dim,), attrs=axis.attrs)
        for extra in features.coordinates:
            if (key := self.key(extra.name, "axis")) not in self._members:
                span = tuple(self.key(dim, "axis") for dim in extra.dims)
                self.add(key, extra.labels, span, attrs=extra.attrs)
                self._coordinates.append(key)
        return dims

    def close(self, description: Mapping[str, Any]) -> None:
        """`description` becomes the `bigpca` attribute."""
        for_each(call, self._waiting, 1 if self.location.is_local else CONNECTIONS)
        members = {name: target.metadata() for name, target in self._members.items()}
        listed = {"coordinates": " ".join(self._coordinates)} if self._coordinates else {}
        metadata = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {"bigpca": {**description, "ids": self.keys("id")}, **listed},
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": members,
            },
        }
        text = json.dumps(metadata, allow_nan=False, indent=2)
        (self.location / "zarr.json").write(text.encode())
