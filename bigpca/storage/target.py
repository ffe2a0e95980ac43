"""A Zarr v3 array that is written one chunk at a time, each by its only writer."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigpca.storage.location import Location

_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}


@dataclass(frozen=True, eq=False)
class Target:
    """Text is stored as UTF-8, and times as whole numbers under the CF conventions."""

    location: Location
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    dtype: np.dtype[Any]
    dims: tuple[str, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    gaps: bool = False
    """Whether the fill value is NaN, so that no reader takes a lost chunk for zeros."""
    compressed: bool = False
    durable: bool = True
    """Whether chunks get a checksum and go to the disk at once. A temporary copy needs neither."""

    @property
    def marker(self) -> Location:
        return self.location / "zarr.json"

    def metadata(self) -> dict[str, Any]:
        kind = self.dtype.kind
        name = "string" if kind in "OUT" else "int64" if kind in "mM" else self.dtype.name
        codecs: list[dict[str, Any]] = [
            {"name": "vlen-utf8", "configuration": {}}
            if name == "string"
            else {"name": "bytes", "configuration": {"endian": "little"}}
        ]
        if self.compressed:
            codecs.append({"name": "zstd", "configuration": {"level": 1, "checksum": False}})
        fill = "NaN" if self.gaps and kind == "f" else {"string": "", "bool": False}.get(name, 0)
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": fill,
            "codecs": codecs + [{"name": "crc32c"}] * self.durable,
            "dimension_names": self.dims,
            "attributes": {**self.attrs, **self._time_attrs()},
        }

    def create(self) -> None:
        self.marker.write(json.dumps(self.metadata()).encode())

    def write_band(self, index: int, rows: NDArray[Any]) -> list[Location]:
        """Write the chunks that hold the `index`-th band of rows, and return their files."""
        rows, files = rows.reshape(len(rows), *self.shape[1:]), []
        counts = (math.ceil(n / c) for n, c in zip(self.shape[1:], self.chunks[1:], strict=True))
        for place in product(*map(range, counts)):
            region = (
                slice(i * c, (i + 1) * c) for i, c in zip(place, self.chunks[1:], strict=True)
            )
            files.append(self.location / "/".join(map(str, ("c", index, *place))))
            files[-1].write(*self._encoded(rows[:, *region]), durable=self.durable)
        return files

    def _encoded(self, values: NDArray[Any]) -> list[Any]:
        text = self.dtype.kind in "OUT"
        dtype = np.dtype(object) if text else self.dtype.newbyteorder("<")
        if values.shape == self.chunks:
            chunk = np.ascontiguousarray(values, dtype)
        else:
            chunk = np.full(self.chunks, "", dtype) if text else np.zeros(self.chunks, dtype)
            chunk[tuple(map(slice, values.shape))] = values
        data: Any = chunk.reshape(-1)
        if text:
            from numcodecs import VLenUTF8

            data = VLenUTF8().encode(data)
        data = np.frombuffer(data if text else data.view(np.uint8), np.uint8)
        if self.compressed:
            from numcodecs import Zstd

            data = np.frombuffer(Zstd(1).encode(data), np.uint8)
        if not self.durable:
            return [data.data]
        from google_crc32c import value as crc32c

        return [data.data, crc32c(data).to_bytes(4, "little")]

    def _time_attrs(self) -> dict[str, str]:
        if self.dtype.kind not in "mM":
            return {}
        unit = _TIME_UNITS[np.datetime_data(self.dtype)[0]]
        if self.dtype.kind == "m":
            return {"units": unit, "dtype": str(self.dtype)}
        return {"units": f"{unit} since 1970-01-01", "calendar": "proleptic_gregorian"}
