"""A temporary copy of a CSC matrix from which bands of rows can be read.

The entries are cut, in their stored order, into slabs that fit in memory. Each slab becomes one
file, sorted by groups of rows, so that a band is one range of each file. Every entry is then
written once, and read once a pass.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigpca.schema import Array
from bigpca.sources.base import Block
from bigpca.sources.files import read_ranges
from bigpca.storage.scratch import Scratch

# Sorting a slab takes some tens of MB, and a band's share of it is still worth a request.
_SLAB_ENTRIES = 2**20

# A band with far more entries than the average is read in parts, cut between these groups.
_GROUPS_IN_BAND = 64
_MOST_OVER_AVERAGE = 1.25


class Slabs:
    """Each file holds where every group starts among its records, then the records."""

    def __init__(
        self, scratch: Scratch, shape: tuple[int, int], dtype: np.dtype[Any], stored: int, rows: int
    ) -> None:
        self._scratch, (self._n, self._d), self._rows = scratch, shape, rows
        self._group = -(-rows // _GROUPS_IN_BAND)
        self._groups = -(-self._n // rows) * _GROUPS_IN_BAND
        self._record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
        self.entries = max(1, min(_SLAB_ENTRIES, stored))
        self._count = -(-stored // self.entries)
        self._most = int(_MOST_OVER_AVERAGE * stored * rows / max(self._n, 1))
        size = self._record.itemsize
        self.write_bytes = self.entries * (size + 32) + 24 * (self._d + self._groups)
        largest = min(stored, max(self._most, self._group * self._d))
        self.read_bytes = largest * 4 * size + 16 * (rows + self._count * _GROUPS_IN_BAND)

    def write(self, slab: int, values: Array, rows: Array, per_column: Array) -> None:
        """Save the entries of one slab, of which each column has `per_column`."""
        bands = rows.astype(np.int64) // self._rows
        within = (rows - bands * self._rows).astype(np.int32)
        groups = bands * _GROUPS_IN_BAND + within // self._group
        starts = np.concatenate([[0], np.bincount(groups, minlength=self._groups).cumsum()])
        # NumPy sorts narrow integers in linear time.
        order = groups.astype(np.min_scalar_type(self._groups)).argsort(kind="stable")
        del bands, groups
        records = np.empty(len(values), self._record)
        records["value"], records["row"] = values.take(order), within.take(order)
        records["column"] = np.repeat(np.arange(self._d, dtype=np.int32), per_column).take(order)
        (self._scratch.folder / str(slab)).write(starts.data, records.view(np.uint8).data)

    def read(self, start: int, stop: int) -> Iterator[Block]:
        """The rows of bands `start` to `stop`."""
        files = [self._scratch.folder / str(slab) for slab in range(self._count)]
        for band in range(start, stop):
            starts = np.empty((len(files), _GROUPS_IN_BAND + 1), np.int64)
            for file, line in zip(files, starts, strict=True):
                read_ranges(file, [band * _GROUPS_IN_BAND * starts.itemsize], line)
            before, rows = starts.sum(axis=0), min(self._rows, self._n - band * self._rows)
            low = 0
            while (first := low * self._group) < rows:
                fits = int(np.searchsorted(before, before[low] + self._most, side="right")) - 1
                high = max(fits, low + 1)
                records = np.empty(before[high] - before[low], self._record)
                pieces = np.split(records, np.cumsum(starts[:, high] - starts[:, low]))
                for file, piece, at in zip(files, pieces, starts[:, low].tolist(), strict=False):
                    offset = (self._groups + 1) * starts.itemsize + at * records.itemsize
                    read_ranges(file, [offset], piece)
                yield Block(self._as_csr(records, first, min(high * self._group, rows)))
                low = high

    def _as_csr(self, records: Array, first: int, last: int) -> Any:
        from scipy.sparse import csr_array

        places = records["row"] - np.int32(first), records["column"]
        return csr_array((records["value"], places), shape=(last - first, self._d))
