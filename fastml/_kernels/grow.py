"""Grow a tree, for a while at a time.

A node is examined, which finds its split and partitions its rows, and then waits in a heap for its
children: the latest first, or under a limit on leaves the one that gains most.
"""

import math
from typing import Any, NamedTuple

from fastml._kernels import tree_layout as layout
from fastml._kernels.radix import Sorter, sort_range
from fastml._kernels.split_categories import (
    Tally,
    best_subset,
    clear_tally,
    count_categories,
    information,
    mark_sides,
    multiway_gain,
)
from fastml._kernels.split_entries import add_count_channel
from fastml._kernels.split_gains import Cut, Node, Table, no_cut
from fastml._kernels.split_thresholds import Entries, Span, best_threshold
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import bits, lanes, load, lowest_bit, maximum, minimum, unsigned

# The columns of Growth.nodes. A threshold lies between the values of rows DETAIL and ROW_ABOVE.
START, STOP, DEPTH, SEED, CHILD, COLUMN, RULE, DETAIL, ROW_ABOVE = range(9)
# The places in Growth.counts.
EXAMINED, NODES, WAITING, LEAVES, MEMBERS = range(5)
# The columns of Scratch.found. VARIANT is the side of missing values, or the order of categories.
_GAIN, _KEY, _LEFT_WEIGHT, _COLUMN, _VARIANT, _SPLIT_ENTROPY = range(6)
FOUND_WIDTH = 6
# What `grow` returns.
FINISHED, PAUSED, NEEDS_SURVEY = range(3)
# The entries that one call handles before it pauses.
BUDGET = 10_000_000


class Rules(NamedTuple):
    uses_logs: int
    by_ratio: int
    is_multiway: int
    is_shuffled: int
    n_draws: int
    most_depth: int
    most_leaves: int  # or 0
    least_to_split: int
    least_rows: int
    least_weight: float
    least_gain: float
    survey_above: int  # the caller searches the columns of larger nodes, in parts
    skip_below: int  # the caller grows smaller nodes, as trees of their own


class Growth(NamedTuple):
    nodes: Output
    counts: Output
    rows: Output  # each node has a range of them
    weights: Array
    part_stops: Output  # at the start of each part of an examined node's range: its stop
    members: Output  # lists of categories
    heap: Output
    priorities: Output


class Scratch(NamedTuple):
    columns: Output  # those that vary; in their order between nodes
    found: Output
    entries: Entries
    gathered: Entries
    table: Table
    tally: Tally
    sorter: Sorter


class Turn(NamedTuple):
    """What to do with the next node. A survey only searches, and counts the splits it finds."""

    is_survey: int
    first_draw: int
    last_draw: int
    n_found: int


@helper
def _mixed(seed: int, number: int) -> int:
    """Return a random 62-bit number. The multipliers are SplitMix64's."""
    word = (seed + number) * -0x61C8864680B583EB
    word = (word ^ (word >> 30 & 2**34 - 1)) * -0x40A7B892E31B1A47
    word = (word ^ (word >> 27 & 2**37 - 1)) * -0x6B2FB644ECCEEE15
    return (word ^ (word >> 31 & 2**33 - 1)) & 2**62 - 1


@kernel
def grow(
    source: Any,
    n_codes: Array,
    target: Any,
    rules: Rules,
    tree: Growth,
    scratch: Scratch,
    turn: Turn,
) -> int:
    nodes, counts, work = tree.nodes, tree.counts, 0
    is_survey, first_draw, last_draw, n_found = turn
    while work < BUDGET:
        if counts[EXAMINED] == counts[NODES]:
            if not counts[WAITING] or 0 < rules.most_leaves <= counts[LEAVES]:
                return FINISHED
            _add_children(tree, _pop(tree))
        number = counts[EXAMINED]
        record = nodes[number]
        rows = tree.rows[record[START] : record[STOP]]
        if len(rows) >= maximum(rules.least_to_split, rules.skip_below) and (
            record[DEPTH] < rules.most_depth
        ):
            if len(rows) > rules.survey_above and not (is_survey or first_draw):
                return NEEDS_SURVEY
            if counts[MEMBERS] + len(scratch.tally.present) >= len(tree.members):
                return PAUSED
            node, impurity = _describe(target, rows, tree.weights, rules, scratch)
            if node.n_terms:
                share = maximum(last_draw - first_draw, 1) / len(scratch.columns)
                source.enter(rows, scratch.entries, node, share)
                now = Turn(is_survey, first_draw, last_draw, n_found)
                n_found, effort = _search(
                    source, n_codes, rows, record[SEED], node, impurity, rules, scratch, now
                )
                work += effort
            if is_survey:
                return n_found
            if n_found:
                best = scratch.found[_choose(scratch.found, n_found, rules, node.tolerance)]
                if best[_GAIN] + node.tolerance >= rules.least_gain:
                    _split(source, n_codes, best, record, node, rules, tree, scratch)
                    _push(tree, number, best[_GAIN] if rules.most_leaves else number * 1.0)
        counts[EXAMINED] += 1
        first_draw, n_found, work = 0, 0, work + len(rows)
    return PAUSED


@helper
def _describe(
    target: Any, rows: Array, weights: Array, rules: Rules, scratch: Scratch
) -> tuple[Node, float]:
    n_terms, weight, impurity = target.describe(
        rows, weights, rules.uses_logs, scratch.entries, scratch.table.terms
    )
    has_classes, n_outputs, n_channels, n_slots = target.layout(n_terms)
    if rules.least_rows > 1:
        add_count_channel(scratch.entries, n_channels, len(rows))
        n_channels += 1
    node = Node(
        has_classes,
        rules.uses_logs,
        n_outputs,
        n_channels,
        n_terms,
        n_slots,
        len(rows),
        weight,
        rules.least_rows,
        maximum(rules.least_weight * (1 - 1e-12), 1e-13 * weight),  # less is lost in rounding
        1e-12 * impurity + 1e-14 * weight * has_classes,
    )
    return node, impurity


@helper
def _swap_draw(columns: Output, seed: int, draw: int) -> None:
    """Do one step of a Fisher-Yates shuffle, or undo it."""
    other = unsigned(draw + ((_mixed(seed, -1 - draw) >> 31) * (len(columns) - draw) >> 31))
    columns[unsigned(draw)], columns[other] = columns[other], columns[unsigned(draw)]


@helper
def _search(
    source: Any,
    n_codes: Array,
    rows: Array,
    seed: int,
    node: Node,
    impurity: float,
    rules: Rules,
    scratch: Scratch,
    turn: Turn,
) -> tuple[int, int]:
    """Record the splits that may be the best. Return their number, and the effort that it took.

    Drawing goes on past the last draw while no column has given a split.
    """
    columns, n_found, floor, draw, effort = scratch.columns, turn.n_found, -math.inf, 0, 0
    entries, table, tally, sorter = scratch.gathered, scratch.table, scratch.tally, scratch.sorter
    while draw < len(columns) and (draw < turn.last_draw or not (n_found or turn.is_survey)):
        if rules.is_shuffled:
            _swap_draw(columns, seed, draw)
        column, draw = columns[unsigned(draw)] + 0, draw + 1
        if draw <= turn.first_draw:
            continue
        span = source.gather(column, rows, scratch.entries, node, entries)
        effort += span.count + 4
        if span.low >= span.high + span.has_gaps:
            continue
        cut, variant, split_entropy = no_cut(), 0, 0.0
        if n_codes[column]:
            n_present = count_categories(entries, span, node, tally, sorter)
            if rules.is_multiway:
                gain, split_entropy = multiway_gain(tally, n_present, node, table.terms)
                cut = Cut(gain, 0.0, 0.0)
            else:
                cut, variant = best_subset(tally, n_present, node, table, sorter)
            clear_tally(tally, n_present, node.n_slots)
        else:
            for attempt in range(1 + span.has_gaps):
                whole = _place_missing(entries.keys, span, attempt == 0)
                other = best_threshold(
                    entries, whole, node, maximum(floor, cut.gain), table, sorter
                )
                if other.gain > cut.gain + node.tolerance:
                    cut, variant = other, int(attempt == 0)
        if cut.gain > floor:
            if rules.by_ratio and not split_entropy:
                share = cut.left_weight / node.weight
                split_entropy = information(share) + information(1 - share)
            found = scratch.found[n_found]
            found[_GAIN], found[_KEY], found[_LEFT_WEIGHT] = cut
            found[_COLUMN], found[_VARIANT], found[_SPLIT_ENTROPY] = column, variant, split_entropy
            n_found += 1
            if not rules.by_ratio:
                floor = cut.gain + node.tolerance
                if floor >= impurity:
                    break
    for done in range(draw if rules.is_shuffled else 0):
        _swap_draw(columns, seed, draw - 1 - done)
    return n_found, effort


@helper
def _place_missing(keys: Output, span: Span, on_right: bool) -> Span:
    """Give missing values the key just above the others, or just below."""
    if not span.has_gaps:
        return span
    key = span.high + 1 if on_right else span.low - 1
    for i in range(span.count):
        keys[i] = keys[i] if (span.low <= keys[i]) & (keys[i] <= span.high) else key
    return Span(span.count, minimum(span.low, key), maximum(span.high, key), True)


@helper
def _choose(found: Array, n_found: int, rules: Rules, tolerance: float) -> int:
    """The first wins a tie. Gain ratio chooses among gains of at least the mean (Quinlan, 1986)."""
    least = 0.0
    for i in range(n_found if rules.by_ratio else 0):
        least += found[i, _GAIN] / n_found
    best, best_score = 0, -math.inf
    for i in range(n_found):
        scale = 1 / found[i, _SPLIT_ENTROPY] if rules.by_ratio else 1.0
        gain = found[i, _GAIN]
        if gain + tolerance >= least and (gain - tolerance) * scale > best_score:
            best, best_score = i, gain * scale
    return best


@helper
def _split(
    source: Any,
    n_codes: Array,
    best: Array,
    record: Output,
    node: Node,
    rules: Rules,
    tree: Growth,
    scratch: Scratch,
) -> None:
    """Write the rule of a split, and put the rows in the order of their children."""
    start, stop, keys = record[START], record[STOP], scratch.entries.keys
    rows, cut = tree.rows[start:stop], Cut(best[_GAIN], best[_KEY], best[_LEFT_WEIGHT])
    record[COLUMN] = column = int(best[_COLUMN])
    span = source.gather(column, rows, scratch.entries, node, scratch.gathered)
    is_heavier_right = 2 * cut.left_weight <= node.weight * (1 + 1e-12)
    goes_right = best[_VARIANT] > 0 if span.has_gaps else is_heavier_right
    last_left = int(cut.key)
    if not n_codes[column]:
        _place_missing(scratch.gathered.keys, span, goes_right)
        source.spread(span, len(rows), scratch.gathered, scratch.entries)
        record[RULE] = layout.MISSING_RIGHT if goes_right else layout.MISSING_LEFT
    elif rules.is_multiway:
        _split_each_way(keys, record, tree, scratch.sorter)
        return
    else:
        tally, last_left = scratch.tally, 0
        n_present = count_categories(scratch.entries, span, node, tally, scratch.sorter)
        variant = int(best[_VARIANT])
        mark_sides(cut, variant, tally, n_present, node, scratch.table.terms, scratch.sorter)
        clear_tally(tally, n_present, node.n_slots)
        _write_set(tally, n_present, record, tree.members, tree.counts)
        for i in range(len(rows)):
            keys[i] = tally.sides[unsigned(keys[i])]
    n_left, below, above = _partition(rows, keys, last_left, scratch.sorter.items)
    tree.part_stops[start], tree.part_stops[start + n_left] = start + n_left, stop
    if not n_codes[column]:
        record[DETAIL], record[ROW_ABOVE] = below, above


@subroutine
def _partition(rows: Output, keys: Array, last_left: int, spare: Output) -> tuple[int, int, int]:
    """Keep the order on each side. Return the left's size, and the row nearest the cut on each."""
    n_left, n_right, below, above = 0, 0, -1, 2**62
    for first in range(0, len(rows), 64):
        right = 0
        for at in range(0, 64, lanes(keys)):
            right |= bits(load(keys, first + at) > last_left) << at
        inside = -1 if len(rows) - first >= 64 else (1 << len(rows) - first) - 1
        left, right = ~right & inside, right & inside
        while right:
            i = unsigned(first + lowest_bit(right))
            spare[unsigned(n_right)] = row = rows[i]
            above = minimum(above, (keys[i] << 31) + row)
            right, n_right = right & (right - 1), n_right + 1
        while left:
            i = unsigned(first + lowest_bit(left))
            rows[unsigned(n_left)] = row = rows[i]
            below = maximum(below, (keys[i] << 31) + row)
            left, n_left = left & (left - 1), n_left + 1
    for i in range(n_right):
        rows[unsigned(n_left + i)] = spare[i]
    return n_left, below & 2**31 - 1, above & 2**31 - 1


@helper
def _write_set(
    tally: Tally, n_present: int, record: Output, members: Output, counts: Output
) -> None:
    first, size, mask, key = counts[MEMBERS], 0, 0, 0
    for i in range(n_present):
        if tally.sides[tally.present[i]]:
            size, key = size + 1, tally.present[i] + 0
            members[first + size], mask = key, mask | 1 << (key & 63)
    if key < layout.SET_BITS:
        record[RULE], record[DETAIL] = layout.SET_OF_BITS, mask
    else:
        record[RULE], record[DETAIL] = layout.SET_LISTED, first
        members[first], counts[MEMBERS] = size, first + size + 1


@helper
def _split_each_way(keys: Array, record: Output, tree: Growth, sorter: Sorter) -> None:
    start, size, first = record[START], record[STOP] - record[START], tree.counts[MEMBERS]
    for i in range(size):
        sorter.keys[i], sorter.items[i] = keys[i], tree.rows[start + i]
    sort_range(sorter, 0, size)
    n_parts, part = 0, start
    for i in range(size):
        tree.rows[start + i] = sorter.items[i]
        if i + 1 == size or sorter.keys[i + 1] != sorter.keys[i]:
            n_parts += 1
            tree.members[first + n_parts], tree.part_stops[part] = sorter.keys[i], start + i + 1
            part = start + i + 1
    record[RULE], record[DETAIL] = layout.MULTIWAY, first
    tree.members[first], tree.counts[MEMBERS] = n_parts, first + n_parts + 1


@helper
def _add_children(tree: Growth, number: int) -> None:
    parent, counts = tree.nodes[number], tree.counts
    parent[CHILD], start = counts[NODES], parent[START]
    while start < parent[STOP]:
        child = tree.nodes[counts[NODES]]
        child[START], child[STOP], child[CHILD] = start, tree.part_stops[start], 0
        child[DEPTH] = parent[DEPTH] + 1
        child[SEED] = _mixed(parent[SEED], counts[NODES] - parent[CHILD])
        counts[NODES], start = counts[NODES] + 1, child[STOP]
    counts[LEAVES] += counts[NODES] - parent[CHILD] - 1


@helper
def _push(tree: Growth, number: int, priority: float) -> None:
    heap, priorities, at = tree.heap, tree.priorities, tree.counts[WAITING]
    tree.counts[WAITING] += 1
    while at and priorities[(at - 1) >> 1] < priority:
        heap[at], priorities[at] = heap[(at - 1) >> 1], priorities[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at], priorities[at] = number, priority


@helper
def _pop(tree: Growth) -> int:
    heap, priorities, size = tree.heap, tree.priorities, tree.counts[WAITING] - 1
    top, at, tree.counts[WAITING] = heap[0], 0, size
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and priorities[child + 1] > priorities[child]
        if priorities[child] <= priorities[size]:
            break
        heap[at], priorities[at], at = heap[child], priorities[child], child
    heap[at], priorities[at] = heap[size], priorities[size]
    return top
