"""Complete, average and weighted linkage, by nearest-neighbour chains (Murtagh, 1983).

A row's distances are worked out only when a chain needs them, and its memory is used again once it
has merged. Most of the matrix that is set aside is therefore never touched.
"""

import functools
from collections.abc import Callable

import numpy as np

from fastml._kernels import chains
from fastml._kernels.chains import CHUNK, UNREAD, WANTED
from fastml._kernels.forest import Merges
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.progress import Advance

METHODS = {"complete": chains.COMPLETE, "average": chains.AVERAGE, "weighted": chains.WEIGHTED}
_MOST_BATCHES = 32
_LEAST_BATCH_VALUES = 1 << 22
_VALUES_PER_CALL = 20_000_000


def matrix_linkage(
    distances_from: Callable[[Array], Array], n: int, step: int, name: str, advance: Advance
) -> Merges:
    """`distances_from` gives the distances from some rows to all, and is asked `step` at a time."""
    made = Merges(np.empty((n - 1, 2), np.int64), np.empty(n - 1))
    slots, (nearest, read_at, changed_at, chain) = np.full(n, UNREAD), np.zeros((4, n), np.int64)
    distances = np.empty((n, -(-n // CHUNK) * CHUNK))
    states = slots, np.ones(n), nearest, np.empty(n), read_at, changed_at
    table = chains.Table(METHODS[name], distances, *states, made, np.empty((n - 1, 2)))
    count = stop = 0

    def read(rows: Array, part: slice) -> None:
        chains.read_rows(table, rows[part], distances_from(rows[part]), count)

    while count < n - 1:
        if count == 0 or count < stop:
            rows = _give_slots(slots, max(n // _MOST_BATCHES, _LEAST_BATCH_VALUES // n))
            pool.run_all(functools.partial(read, rows), pool.slices(0, len(rows), step))
        before, stop = count, min(count + _VALUES_PER_CALL // n + 1, n - 1)
        count = chains.follow_chains(table, chain, np.zeros(n, bool), count, stop)
        advance(count - before)
    return made


def _give_slots(slots: Array, least: int) -> Array:
    """Give the lowest free slots to the rows that chains want, and to others up to `least`."""
    wanted, unread = np.flatnonzero(slots == WANTED), np.flatnonzero(slots == UNREAD)
    rows = np.append(wanted, unread[: max(least - len(wanted), 0)])
    is_free = np.bincount(slots[slots >= 0], minlength=len(slots)) == 0
    slots[rows] = np.flatnonzero(is_free)[: len(rows)]
    return rows
