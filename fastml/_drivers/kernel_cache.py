"""The kernel values that a solver asks for: sums over whole rows, and small square blocks."""

import threading
from typing import NamedTuple

import numpy as np

from fastml._drivers.kernel_values import Gram
from fastml._kernels.kernel_values import add_cached, copy_cached
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks, slices
from fastml._runtime.vector import DOUBLES, MOST_LANES

# A value that takes fewer nanoseconds than this is made afresh, which is as quick as memory.
_WORTH_KEEPING = 1.2
# A smaller cache would be filled in batches too small for the tile.
_LEAST_SLOTS = 48
# A band leaves the rest of its budget to the smaller problems that come from its own.
_KEPT_SHARE = 0.75


class Band:
    """The values of any row with a fixed set of rows. The most recently used ones are kept.

    Each class has a band, which all the pairs of classes that it is in share.
    """

    def __init__(self, gram: Gram, ids: Array, budget: float) -> None:
        """It takes at most a share of `budget` bytes, and its `size` says how many."""
        self.gram, self.ids, self.lock = gram, ids, threading.Lock()
        n_rows, slot_size = len(gram.halves), len(ids) * gram.dtype.itemsize + 16
        n_slots = min(int((_KEPT_SHARE * budget - 4 * n_rows) / slot_size), n_rows)
        self.keeps = gram.cost >= _WORTH_KEEPING and n_slots >= _LEAST_SLOTS
        self.size = self.keeps * (n_slots * slot_size + 4 * n_rows)
        if self.keeps:
            self.values = np.empty((n_slots, len(ids)), gram.dtype)
            self.slots = np.full(n_rows + 1, -1, np.int32)  # the last belongs to no row
            self.owners = np.full(n_slots, n_rows)
            self.used_at, self.clock = np.arange(-n_slots, 0), 0

    def add_sums(self, rows: Array, coefs: Array, out: Array) -> None:
        if not self.keeps:
            self.gram.add_sums(rows, coefs, self.ids, out)
            return
        with self.lock:
            for part in slices(0, len(rows), len(self.values)):
                self._add_kept(self._fetch(rows[part]), coefs[part], out)

    def _add_kept(self, slots: Array, coefs: Array, out: Array) -> None:
        def work(block: slice) -> None:
            add_cached(self.values, slots, coefs, block.start, out[block])

        run_blocks(work, len(out), 0.3 * len(slots), 32 * MOST_LANES)

    def _fetch(self, rows: Array) -> Array:
        slots = self.slots[rows]
        self.clock += 1
        self.used_at[slots[slots >= 0]] = self.clock
        if len(missing := rows[slots < 0]):
            oldest = np.sort(np.argpartition(self.used_at, len(missing) - 1)[: len(missing)])
            self.slots[self.owners[oldest]] = -1
            self.gram.fill(missing, self.ids, oldest, self.values)
            self.slots[missing], self.owners[oldest] = oldest, missing
            self.used_at[oldest] = self.clock
        return self.slots[rows]

    def fill(self, rows: Array, positions: Array, out: Array, column: int) -> None:
        """Set out[i, column + j] to the value of rows[i] with the band's row at positions[j]."""
        missing = np.arange(len(rows))
        if self.keeps:
            with self.lock:
                slots = self.slots[rows]
                copy_cached(self.values, slots, positions, out, column)
            missing = missing[slots < 0]
        if len(missing):
            self.gram.fill(rows[missing], self.ids[positions], missing, out, column)


class View(NamedTuple):
    """The kernel matrix of the rows of some bands, laid end to end."""

    bands: list[Band]
    ids: Array

    @classmethod
    def of(cls, *bands: Band) -> "View":
        return cls(list(bands), np.concatenate([band.ids for band in bands]))

    @property
    def gram(self) -> Gram:
        return self.bands[0].gram

    def add_sums(self, positions: Array, coefs: Array, out: Array) -> None:
        """Add K[:, positions] @ coefs to `out`."""
        for band in self.bands:
            band.add_sums(self.ids[positions], coefs, out[: len(band.ids)])
            out = out[len(band.ids) :]

    def block(self, positions: Array) -> Array:
        """Return the values among some rows, whose positions ascend, padded to whole vectors."""
        size, first, column = len(positions), 0, 0
        out = aligned_zeros((size, -(-size // DOUBLES) * DOUBLES), self.gram.dtype)
        for band in self.bands:
            stop = int(positions.searchsorted(first + len(band.ids)))
            if stop > column:
                band.fill(self.ids[positions], positions[column:stop] - first, out, column)
            first, column = first + len(band.ids), stop
        return out
