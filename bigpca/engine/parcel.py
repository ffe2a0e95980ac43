"""Objects as plain arrays of bytes, which is how everything of bigpca's crosses a cluster.

The scheduler then needs no bigpca, a worker checks its version before it opens anything, Dask sees
true sizes, and the arguments that Dask logs with a failure show no credential.
"""

import pickle
from typing import Any

import cloudpickle
import numpy as np

from bigpca.schema import Array

Parcel = tuple[Array, ...]

# Dask receives arrays at any offset, and NumPy may round differently on unaligned ones.
_ALIGNMENT = 16


def pack(value: Any) -> Parcel:
    """The arrays in `value` are shared with the parcel, not copied."""
    buffers: list[pickle.PickleBuffer] = []
    head = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return tuple(np.frombuffer(data, np.uint8) for data in (head, *(b.raw() for b in buffers)))


def unpack(parcel: Parcel) -> Any:
    head, *buffers = parcel
    aligned = (data.copy() if data.ctypes.data % _ALIGNMENT else data for data in buffers)
    return pickle.loads(head.data, buffers=aligned)
