"""Find a column's best threshold exactly, without sorting it.

A histogram of the keys gives the gain at each bucket's edge, and a bound on the gain inside it.
Only the rows of the buckets whose bound reaches the best gain so far are looked at one by one.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.radix import Sorter, bit_length, sort_range
from fastml._kernels.split_gains import (
    BUCKETS,
    COUNT,
    FEW,
    FIRST_SLOT,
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
    fma,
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

COPIES = 4


class Entries(NamedTuple):
    """Entry i has a key in one column, and adds amounts[c, i] to slots[c, i] in each channel c."""

    keys: Output
    slots: Output
    amounts: Output
    cells: Output


class Span(NamedTuple):
    """The number of entries, their lowest and highest keys, and whether any key is missing (0)."""

    count: int  # type: ignore[assignment]
    low: int
    high: int
    has_gaps: bool


@subroutine
def add_entries(
    entries: Entries,
    n_channels: int,
    count: int,
    origin: int,
    shift: int,
    n_copies: int,
    sums: Output,
) -> None:
    """Add each entry to column (key - origin) >> shift, in one of the first 1 or COPIES tables."""
    keys, cells, flat = entries.keys, entries.cells, sums.flat
    width, size = sums.shape[2], sums.shape[1] * sums.shape[2]
    for channel in range(n_channels):
        slots, amounts = entries.slots[channel], entries.amounts[channel]
        for i in range(count):
            column = np.uint32(keys[i] - origin) >> np.uint32(shift & 31)
            cells[i] = (i & (n_copies - 1)) * size + slots[i] * width + np.int64(column)
        # The cells are read first, for CPUs that let no load pass a store of unknown address.
        for i in range(0, count - 3, 4):
            a, b, c, d = unsigned(i), unsigned(i + 1), unsigned(i + 2), unsigned(i + 3)
            first, second, third, fourth = cells[a], cells[b], cells[c], cells[d]
            flat[unsigned(first)] += amounts[a]
            flat[unsigned(second)] += amounts[b]
            flat[unsigned(third)] += amounts[c]
            flat[unsigned(fourth)] += amounts[d]
        for i in range(count & ~3, count):
            flat[unsigned(cells[i])] += amounts[unsigned(i)]


@subroutine
def add_by_key(
    entries: Entries, span: Span, origin: int, shift: int, node: Node, sums: Output
) -> None:
    """Add up the entries in sums[0]. The other tables, if there are any, are zero between uses.

    Additions to one cell wait for each other, so many entries with few keys take turns at copies.
    """
    n_columns = span.high - origin + 1
    is_crowded = shift == 0 and span.count > 2 * (n_columns + 16) * (node.n_slots - 1)
    n_copies = len(sums) if is_crowded else 1
    add_entries(entries, node.n_channels, span.count, origin, shift, n_copies, sums)
    size = sums.shape[1] * sums.shape[2]
    for copy in range(1, n_copies):
        for slot in range(first_used_slot(node), node.n_slots):
            first = slot * sums.shape[2]
            for at in range(first, first + n_columns, lanes(sums)):
                store(sums, at, load(sums, at) + load(sums, copy * size + at))
                store(sums, copy * size + at, zeros(sums))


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
    add_by_key(entries, span, origin, shift, node, table.copies)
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
def first_bits(count: int) -> int:
    return -1 if count >= 64 else (1 << count) - 1


@helper
def _collect(keys: Array, count: int, above: int, up_to: int, sorter: Sorter) -> int:
    found = 0
    for first in range(0, count, 64):
        inside = 0
        for at in range(0, 64, lanes(keys)):
            steps = (load(keys, first + at) - (above + 1)) & 2**31 - 1  # lower keys wrap round
            inside |= bits(steps < up_to - above) << at
        inside &= first_bits(count - first)
        while inside:
            at = first + lowest_bit(inside)
            sorter.keys[unsigned(found)], sorter.items[unsigned(found)] = keys[unsigned(at)], at
            inside, found = inside & (inside - 1), found + 1
    return found


@helper
def _compare(entries: Entries, n_channels: int, chosen: Array, table: Table) -> None:
    """Add each chosen entry to the candidates that send it left."""
    sums, cuts = table.sums, table.cuts
    for i in range(len(chosen)):
        entry, key = unsigned(chosen[i]), cuts[unsigned(ROWS_AT + i)]
        for channel in range(n_channels):
            row, amount = entries.slots[channel, entry] * WIDTH, entries.amounts[channel, entry]
            for at in range(ROWS_AT, ROWS_AT + len(chosen), lanes(sums)):
                added = select(load(cuts, at) >= key, zeros(sums) + amount, 0.0)
                store(sums, row + at, load(sums, row + at) + added)


@helper
def _compare_values(entries: Entries, chosen: Array, table: Table) -> None:
    """The same for one output, whose two sums fit in registers. Signs no longer matter here."""
    sums, cuts = table.sums, table.cuts
    for at in range(ROWS_AT, ROWS_AT + len(chosen), lanes(sums)):
        deviations, weights = load(sums, FIRST_SLOT * WIDTH + at), load(sums, WEIGHT * WIDTH + at)
        own = load(cuts, at)
        for i in range(len(chosen)):
            entry = unsigned(chosen[i])
            is_left = select(own >= cuts[unsigned(ROWS_AT + i)], zeros(sums) + 1.0, 0.0)
            deviations = fma(is_left, entries.amounts[0, entry], deviations)
            weights = fma(is_left, entries.amounts[1, entry], weights)
        store(sums, FIRST_SLOT * WIDTH + at, deviations)
        store(sums, WEIGHT * WIDTH + at, weights)


@subroutine
def _best_of_rows(
    entries: Entries,
    count: int,
    base: int,
    high: int,
    floor: float,
    node: Node,
    table: Table,
    sorter: Sorter,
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
        if node.n_channels == 2 and not node.has_classes:
            _compare_values(entries, sorter.items[first : first + size], table)
        else:
            _compare(entries, node.n_channels, sorter.items[first : first + size], table)
        first, base = first + size, ROWS_AT + size - 1
        limit = sorter.keys[first] if first < count else high
        best = better(
            best, best_candidate(table, node, ROWS_AT, size, limit * 1.0, floor), node.tolerance
        )
    return best


@helper
def best_threshold(
    entries: Entries, span: Span, node: Node, floor: float, table: Table, sorter: Sorter
) -> Cut:
    """Return the best cut, if its gain passes `floor`."""
    if span.count <= FEW:
        for i in range(span.count):
            sorter.keys[i], sorter.items[i] = entries.keys[i], i
        return _best_of_rows(entries, span.count, -1, span.high, floor, node, table, sorter)

    width, shift = span.high - span.low, 0
    if width >= minimum(span.count, BUCKETS):
        wanted = minimum(int((2 if node.uses_logs else 4) * math.sqrt(span.count)), BUCKETS - 2)
        shift = bit_length(int(width / wanted))
    count = _histogram(entries, span, shift, node, table)
    best = best_candidate(table, node, 0, count, span.high * 1.0, floor)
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
            inside = _best_of_rows(entries, found, first - 1, span.high, floor, node, table, sorter)
            best = better(best, inside, node.tolerance)
            floor = maximum(floor, best.gain - node.tolerance)
        bucket += 1
    return best
