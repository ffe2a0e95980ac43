"""Reading a long one-dimensional array forwards, in pieces that ignore its chunks."""

import numpy as np

from bigpca.schema import Array
from bigpca.sources.base import TEXT_BYTES
from bigpca.sources.chunked.reader import Buffer, Reader

# Entries in a window: enough to hide the cost of a read, few enough to stay in the cache.
_WINDOW = 2**18
_TEXT_WINDOW = 2**12


def _window(array: Reader) -> int:
    (grain,) = array.grain
    return max(1, (_TEXT_WINDOW if array.dtype.kind in "OT" else _WINDOW) // grain) * grain


class Cursor:
    """Hands out entries `start` to `stop` in order, and decodes each chunk once."""

    def __init__(self, array: Reader, start: int, stop: int) -> None:
        step = _window(array)
        firsts = range(start // step * step, stop, step)
        self._windows = array.scan((slice(max(start, i), min(stop, i + step)),) for i in firsts)
        self._rest, self._buffer = np.empty(0, array.dtype), Buffer()

    @staticmethod
    def held_bytes(array: Reader, most: int) -> int:
        """The memory that taking `most` entries at a time needs."""
        window, most = min(_window(array), array.shape[0]), min(most, array.shape[0])
        if array.dtype.kind in "OT":
            return array.held_bytes((window,)) + TEXT_BYTES * 2 * (window + most)
        return array.held_bytes((window,)) + 2 * most * array.dtype.itemsize

    def take(self, count: int) -> Array:
        """The next entries, which the next call may overwrite."""
        if count and not len(self._rest):
            self._rest = next(self._windows)
        if count <= len(self._rest):
            taken, self._rest = self._rest[:count], self._rest[count:]
            return taken
        taken, filled = self._buffer.array(self._rest.dtype, (count,)), 0
        while filled + len(self._rest) < count:
            taken[filled : filled + len(self._rest)] = self._rest
            filled, self._rest = filled + len(self._rest), next(self._windows)
        taken[filled:], self._rest = self._rest[: count - filled], self._rest[count - filled :]
        return taken
