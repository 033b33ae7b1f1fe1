"""Follow chains of nearest neighbours to pairs that are each other's nearest, and merge those.

Each stored cluster has a whole row of distances. A merge rewrites one row and no column: the other
rows catch up with it when they are next read, so memory is never walked across rows.
"""

import math
from typing import NamedTuple

from fastml._kernels.forest import Merges
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    load_doubles,
    maximum,
    minimum,
    reduce_min,
    store,
    unsigned,
)

COMPLETE, AVERAGE, WEIGHTED = range(3)
# Rows are padded with inf to a multiple of this.
CHUNK = 8 * DOUBLES
# What a cluster has in place of a slot.
UNREAD, WANTED, MERGED = -1, -2, -3


class Table(NamedTuple):
    method: int
    distances: Output  # by slot and cluster
    slots: Output
    sizes: Output
    nearest: Output
    gaps: Output  # to the nearest
    read_at: Output  # the number of merges that a cluster's row has caught up with
    changed_at: Output
    made: Merges  # the first end of each goes into the second
    shares: Output  # of each end, in the merged distance


@helper
def _joined(method: int, a: Vector, b: Vector, a_share: float, b_share: float) -> Vector:
    if method == COMPLETE:
        return maximum(a, b)
    return maximum(a * a_share + b * b_share, minimum(a, b))  # rounding must bring none nearer


@helper
def _catch_up(table: Table, cluster: int, count: int) -> None:
    row, ends, shares = table.distances[table.slots[cluster]], table.made.ends, table.shares
    for merge in range(table.read_at[cluster], count):
        i = unsigned(merge)
        a, b = unsigned(ends[i, 0]), unsigned(ends[i, 1])
        row[a], row[b] = math.inf, _joined(table.method, row[a], row[b], shares[i, 0], shares[i, 1])
    table.read_at[cluster] = count


@subroutine
def _measure(table: Table, cluster: int, count: int) -> None:
    _catch_up(table, cluster, count)
    row, gap, nearest = table.distances[table.slots[cluster]], math.inf, 0
    for first in range(0, len(row), CHUNK):
        least = load_doubles(row, first)
        for at in range(first + DOUBLES, first + CHUNK, DOUBLES):
            least = minimum(least, load_doubles(row, at))
        chunk_gap = reduce_min(least)
        if chunk_gap < gap:
            gap, nearest = chunk_gap, first
    while row[nearest] > gap:
        nearest += 1
    table.nearest[cluster], table.gaps[cluster] = nearest, gap


@kernel
def read_rows(table: Table, rows: Array, distances: Array, count: int) -> None:
    """Store the distances from some single rows, after `count` merges."""
    for i in range(len(rows)):
        row, given = table.distances[table.slots[rows[i]]], distances[i]
        for j in range(len(table.slots)):
            row[j] = given[j]
        for j in range(len(table.slots), len(row)):
            row[unsigned(j)] = math.inf
        row[rows[i]] = math.inf
        _measure(table, rows[i], count)


@kernel
def follow_chains(table: Table, chain: Output, is_stuck: Output, count: int, stop: int) -> int:
    """Merge until there are `stop` merges or all chains lead to unread rows. Return the count."""
    for start in range(len(chain)):
        length = 0
        while count < stop and (length or (table.slots[start] >= 0 and not is_stuck[start])):
            if length == 0:
                chain[0], length = start, 1
            top = chain[length - 1]
            if table.changed_at[table.nearest[top]] > table.read_at[top]:
                _measure(table, top, count)
            following = table.nearest[top]
            if length > 1 and _ends(table, chain[:length]):
                length -= 2
                _merge(table, chain[length], top, count)
                count += 1
            elif table.slots[following] < 0 or is_stuck[following]:
                if table.slots[following] == UNREAD:
                    table.slots[following] = WANTED
                for i in range(length):
                    is_stuck[chain[i]] = True
                length = 0
            else:
                chain[length], length = following, length + 1
    return count


@helper
def _ends(table: Table, chain: Array) -> bool:
    """Whether the last two merge. Distances that are not quite symmetric can lead in a circle."""
    top = chain[len(chain) - 1]
    is_closed = table.gaps[top] >= table.gaps[chain[len(chain) - 2]]
    for cluster in chain:
        is_closed |= cluster == table.nearest[top]
    return is_closed


@helper
def _merge(table: Table, seeker: int, found: int, count: int) -> None:
    a, b = minimum(seeker, found), maximum(seeker, found)
    _catch_up(table, a, count)
    _catch_up(table, b, count)
    size = table.sizes[a] + table.sizes[b]
    a_share, b_share = table.sizes[a] / size, table.sizes[b] / size
    if table.method == WEIGHTED:
        a_share = b_share = 0.5
    from_a, from_b = table.distances[table.slots[a]], table.distances[table.slots[b]]
    for j in range(0, len(from_b), DOUBLES):
        pair = load_doubles(from_a, j), load_doubles(from_b, j)
        store(from_b, j, _joined(table.method, *pair, a_share, b_share))
    table.made.ends[count, 0], table.made.ends[count, 1] = a, b
    table.made.heights[count] = table.gaps[seeker]
    table.shares[count, 0], table.shares[count, 1] = a_share, b_share
    table.changed_at[a] = table.changed_at[b] = table.read_at[b] = count + 1
    table.slots[a], table.sizes[b] = MERGED, size
    _measure(table, b, count + 1)
