"""Find a column's best threshold exactly, without sorting it.

A histogram of the keys gives the gain at each bucket's edge, and a bound on the gain inside it.
Only the rows of the buckets whose bound reaches the best gain so far are looked at one by one.
"""

import math
from typing import NamedTuple

from fastml._kernels.radix import Sorter, bit_length, sort_range
from fastml._kernels.split_gains import (
    BUCKETS,
    COUNT,
    FEW,
    ROWS_AT,
    WEIGHT,
    WIDTH,
    Cut,
    Node,
    Table,
    best_candidate,
    better,
    bound_buckets,
    no_cut,
)
from fastml._runtime.kernel import helper, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    bits,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    select,
    store,
    unsigned,
    zeros,
)


class Entries(NamedTuple):
    """Entry i has a key in one column, and adds amounts[c, i] to slots[c, i] in each channel c."""

    keys: Output
    slots: Output
    amounts: Output


class Span(NamedTuple):
    """The number of entries, their lowest and highest keys, and whether any key is missing (0)."""

    count: int  # type: ignore[assignment]
    low: int
    high: int
    has_gaps: bool


@subroutine
def add_entries(
    entries: Entries, n_channels: int, count: int, origin: int, shift: int, sums: Output
) -> None:
    """Add each entry to column (key - origin) >> shift of `sums`."""
    keys, shift = entries.keys, shift & 31
    for channel in range(n_channels):
        slots, amounts = entries.slots[channel], entries.amounts[channel]
        # Four at a time with the loads first, for CPUs that let no load pass a store's address.
        for at in range(0, count - 3, 4):
            a, b, c, d = unsigned(at), unsigned(at + 1), unsigned(at + 2), unsigned(at + 3)
            first = unsigned(slots[a]), unsigned((keys[a] - origin) >> shift)
            second = unsigned(slots[b]), unsigned((keys[b] - origin) >> shift)
            third = unsigned(slots[c]), unsigned((keys[c] - origin) >> shift)
            fourth = unsigned(slots[d]), unsigned((keys[d] - origin) >> shift)
            sums[first] += amounts[a]
            sums[second] += amounts[b]
            sums[third] += amounts[c]
            sums[fourth] += amounts[d]
        for at in range(count & ~3, count):
            a = unsigned(at)
            sums[unsigned(slots[a]), unsigned((keys[a] - origin) >> shift)] += amounts[a]


@helper
def first_used_slot(node: Node) -> int:
    """The weights of classes are added up later."""
    return COUNT if node.least_rows > 1 else WEIGHT + node.has_classes


@helper
def _histogram(entries: Entries, span: Span, shift: int, node: Node, table: Table) -> int:
    """Fill the table with running sums over buckets. The first has the lowest key alone."""
    sums, origin = table.sums, span.low - (1 << shift) + 1
    count = ((span.high - origin) >> shift) + 1
    for slot in range(first_used_slot(node), node.n_slots):
        for at in range(0, count, lanes(sums)):
            store(sums, slot * WIDTH + at, zeros(sums))
    add_entries(entries, node.n_channels, span.count, origin, shift, sums)
    for slot in range(first_used_slot(node), node.n_slots):
        row, total = sums[slot], 0.0
        for at in range(0, count, 2):  # in pairs, which halves the chain of additions
            first, second = row[unsigned(at)], row[unsigned(at + 1)]
            row[unsigned(at)] = total + first
            total += first + second
            row[unsigned(at + 1)] = total
    for bucket in range(count):
        table.cuts[bucket] = span.low + (bucket << shift)
    return count


@helper
def _collect(keys: Array, count: int, above: int, up_to: int, sorter: Sorter) -> int:
    found = 0
    for first in range(0, count, lanes(keys)):
        some = load(keys, first)
        inside = bits((some > above) & (some <= up_to)) & (1 << minimum(count - first, 32)) - 1
        while inside:
            at = first + lowest_bit(inside)
            sorter.keys[unsigned(found)], sorter.items[unsigned(found)] = keys[unsigned(at)], at
            inside, found = inside & (inside - 1), found + 1
    return found


@subroutine
def _best_of_rows(
    entries: Entries, count: int, base: int, high: int, node: Node, table: Table, sorter: Sorter
) -> Cut:
    """Try a cut at each of the sorter's entries. Column `base` has the sums of those below them.

    A few entries at a time are compared each with each, so those need not be in order.
    """
    sums, cuts, best = table.sums, table.cuts, no_cut()
    step = FEW
    if count > FEW:
        sort_range(sorter, 0, count)
        step = FEW // 2
    first = 0
    while first < count:
        size = minimum(step, count - first)
        for slot in range(first_used_slot(node), node.n_slots):
            below = zeros(sums) + (sums[slot, base] if base >= 0 else 0.0)
            for at in range(ROWS_AT, ROWS_AT + size, lanes(sums)):
                store(sums, slot * WIDTH + at, below)
        for i in range(size):
            cuts[unsigned(ROWS_AT + i)] = sorter.keys[unsigned(first + i)]
        for channel in range(node.n_channels):
            slots, amounts = entries.slots[channel], entries.amounts[channel]
            for i in range(size):
                entry, key = (
                    unsigned(sorter.items[unsigned(first + i)]),
                    cuts[unsigned(ROWS_AT + i)],
                )
                row, amount = slots[entry] * WIDTH, zeros(sums) + amounts[entry]
                for at in range(ROWS_AT, ROWS_AT + size, lanes(sums)):
                    added = select(load(cuts, at) >= key, amount, 0.0)
                    store(sums, row + at, load(sums, row + at) + added)
        first, base = first + size, ROWS_AT + size - 1
        limit = sorter.keys[first] if first < count else high
        best = better(best, best_candidate(table, node, ROWS_AT, size, limit * 1.0), node.tolerance)
    return best


@helper
def best_threshold(
    entries: Entries, span: Span, node: Node, floor: float, table: Table, sorter: Sorter
) -> Cut:
    """Return the best cut. If no gain exceeds `floor`, it may be any."""
    if span.count <= FEW:
        for i in range(span.count):
            sorter.keys[i], sorter.items[i] = entries.keys[i], i
        return _best_of_rows(entries, span.count, -1, span.high, node, table, sorter)

    width, shift = span.high - span.low, 0
    if width >= minimum(span.count, BUCKETS):
        wanted = minimum(int(2 * math.sqrt(span.count)), BUCKETS - 2)
        shift = bit_length(int(width / wanted))
    count = _histogram(entries, span, shift, node, table)
    best = best_candidate(table, node, 0, count, span.high * 1.0)
    if not shift:
        return best
    floor = maximum(floor, best.gain - node.tolerance)
    if bound_buckets(table, node, count) < floor:
        return best
    bucket = 1
    while bucket < count:
        first = bucket
        while bucket < count and table.gains[bucket] >= floor:
            bucket += 1
        if bucket > first:
            above = span.low + ((first - 1) << shift)
            up_to = minimum(span.low + ((bucket - 1) << shift), span.high)
            found = _collect(entries.keys, span.count, above, up_to, sorter)
            inside = _best_of_rows(entries, found, first - 1, span.high, node, table, sorter)
            best = better(best, inside, node.tolerance)
            floor = maximum(floor, best.gain - node.tolerance)
        bucket += 1
    return best
