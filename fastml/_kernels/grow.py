"""Grow trees one after another, for a while at a time.

A node is examined, which finds its split and partitions its rows, and then waits in a heap for its
children: the latest first, or under a limit on leaves the one that gains most.
"""

import math
from typing import Any, NamedTuple

from fastml._kernels.draws import random_bits, random_share
from fastml._kernels.radix import Sorter
from fastml._kernels.split_categories import Parts
from fastml._kernels.split_entries import add_count_channel
from fastml._kernels.split_gains import Cut, Node, Table, information, no_cut
from fastml._kernels.split_thresholds import Entries, Span, best_threshold, first_bits
from fastml._kernels.tree_layout import MISSING_LEFT, MISSING_RIGHT, MULTIWAY
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import bits, lanes, load, lowest_bit, maximum, minimum, unsigned

# The columns of Growth.nodes. A threshold lies between the values of rows DETAIL and ROW_ABOVE.
START, STOP, TREE, DEPTH, SEED, CHILD, COLUMN, RULE, DETAIL, ROW_ABOVE = range(10)
NODE_WIDTH = 10
# The places in Growth.counts.
PLANTED, EXAMINED, NODES, WAITING, LEAVES, MEMBERS = range(6)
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
    is_shuffled: int
    n_draws: int
    most_depth: int
    is_best_first: int
    most_leaves: int
    least_to_split: int
    least_rows: int
    least_weight: float
    least_gain: float
    survey_above: int  # the caller searches the columns of larger nodes, in parts


class Growth(NamedTuple):
    roots: Output  # once planted, each has in DETAIL where its lists of categories begin
    nodes: Output
    counts: Output
    rows: Output  # each node has a range of them
    weights: Array  # trees x rows
    part_stops: Output  # at the start of each part of an examined node's range: its stop
    members: Output  # lists of categories
    heap: Output  # each entry is a priority and a node


class Scratch(NamedTuple):
    columns: Output  # those that vary; in their order between nodes
    found: Output
    entries: Entries
    gathered: Entries
    table: Table
    sorter: Sorter


class Turn(NamedTuple):
    """What to do with the next node. A survey only searches, and counts the splits it finds."""

    is_survey: int
    first_draw: int
    last_draw: int
    n_found: int


@kernel
def grow(
    source: Any,
    categories: Any,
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
            if counts[WAITING] and counts[LEAVES] < rules.most_leaves:
                _add_children(nodes, counts, tree.part_stops, _pop(tree.heap, counts))
            elif counts[PLANTED] < len(tree.roots):
                _plant(tree.roots, nodes, counts)
            else:
                return FINISHED
        record = nodes[counts[EXAMINED]]
        size = record[STOP] - record[START]
        if size >= rules.least_to_split and record[DEPTH] < rules.most_depth:
            if size > rules.survey_above and is_survey + first_draw == 0:
                return NEEDS_SURVEY
            if counts[MEMBERS] + categories.most_keys() >= len(tree.members):
                return PAUSED
            rows, weights = tree.rows[record[START] : record[STOP]], tree.weights[record[TREE]]
            node, impurity = _describe(
                target, rows, weights, rules, scratch.entries, scratch.table.terms
            )
            if node.n_terms:
                share = maximum(last_draw - first_draw, 1) / len(scratch.columns)
                source.enter(rows, scratch.entries, node, share)
                now = Turn(is_survey, first_draw, last_draw, n_found)
                n_found, effort = _search(
                    source, categories, rows, record[SEED], node, impurity, rules, scratch, now
                )
                work += effort
            if is_survey:
                return n_found
            if n_found:
                best = scratch.found[
                    _choose(scratch.found, n_found, rules.by_ratio, node.tolerance)
                ]
                if best[_GAIN] + node.tolerance >= rules.least_gain:
                    _split(source, categories, best, record, rows, node, tree, scratch)
                    priority = best[_GAIN] if rules.is_best_first else counts[EXAMINED] * 1.0
                    _push(tree.heap, counts, priority)
        counts[EXAMINED] += 1
        first_draw, n_found, work = 0, 0, work + size
    return PAUSED


@helper
def _describe(
    target: Any, rows: Array, weights: Array, rules: Rules, entries: Entries, terms: Output
) -> tuple[Node, float]:
    n_terms, weight, impurity = target.describe(rows, weights, rules.uses_logs, entries, terms)
    has_classes, n_outputs, n_channels, n_slots = target.layout(n_terms)
    if rules.least_rows > 1:
        add_count_channel(entries, n_channels, len(rows))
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
    other = unsigned(draw + int(random_share(seed, -1 - draw) * (len(columns) - draw)))
    columns[unsigned(draw)], columns[other] = columns[other], columns[unsigned(draw)]


@helper
def _search(
    source: Any,
    categories: Any,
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
    entries, table, sorter = scratch.gathered, scratch.table, scratch.sorter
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
        if categories.has(column):
            cut, variant, split_entropy = categories.search(entries, span, node, table, sorter)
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
def _choose(found: Array, n_found: int, by_ratio: int, tolerance: float) -> int:
    """The first wins a tie. Gain ratio chooses among gains of at least the mean (Quinlan, 1986)."""
    least = 0.0
    for i in range(n_found if by_ratio else 0):
        least += found[i, _GAIN] / n_found
    best, best_score = 0, -math.inf
    for i in range(n_found):
        scale = 1 / found[i, _SPLIT_ENTROPY] if by_ratio else 1.0
        gain = found[i, _GAIN]
        if gain + tolerance >= least and (gain - tolerance) * scale > best_score:
            best, best_score = i, gain * scale
    return best


@helper
def _split(
    source: Any,
    categories: Any,
    best: Array,
    record: Output,
    rows: Output,
    node: Node,
    tree: Growth,
    scratch: Scratch,
) -> None:
    """Write the rule of a split, and put the rows in the order of their children."""
    entries, start, column = scratch.entries, record[START], int(best[_COLUMN])
    cut, variant = Cut(best[_GAIN], best[_KEY], best[_LEFT_WEIGHT]), int(best[_VARIANT])
    span = source.gather(column, rows, entries, node, scratch.gathered)
    if categories.has(column):
        parts = Parts(rows, start, tree.part_stops, tree.members, tree.counts[MEMBERS])
        rule, detail, n_members = categories.divide(
            entries, span, cut, variant, node, scratch.table.terms, scratch.sorter, parts
        )
        tree.counts[MEMBERS] += n_members
        last_left = 0
    else:
        is_heavier_right = 2 * cut.left_weight <= node.weight * (1 + 1e-12)
        goes_right = variant > 0 if span.has_gaps else is_heavier_right
        _place_missing(scratch.gathered.keys, span, goes_right)
        source.spread(len(rows), scratch.gathered.keys, entries.keys)
        rule, detail, last_left = MISSING_LEFT + goes_right, 0, int(cut.key)
    if rule != MULTIWAY:
        n_left, below, record[ROW_ABOVE] = _partition(
            rows, entries.keys, last_left, scratch.sorter.items
        )
        tree.part_stops[start], tree.part_stops[start + n_left] = start + n_left, record[STOP]
        detail = below if rule <= MISSING_RIGHT else detail
    record[COLUMN], record[RULE], record[DETAIL] = column, rule, detail


@subroutine
def _partition(rows: Output, keys: Array, last_left: int, spare: Output) -> tuple[int, int, int]:
    """Keep the order on each side. Return the left's size, and the row nearest the cut on each."""
    n_left, n_right, below, above = 0, 0, -1, 2**62
    for first in range(0, len(rows), 64):
        right = 0
        for at in range(0, 64, lanes(keys)):
            right |= bits(load(keys, first + at) > last_left) << at
        inside = first_bits(len(rows) - first)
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
def _plant(roots: Output, nodes: Output, counts: Output) -> None:
    roots[counts[PLANTED], DETAIL] = counts[MEMBERS]
    for field in range(NODE_WIDTH):
        nodes[counts[NODES], field] = roots[counts[PLANTED], field]
    counts[PLANTED], counts[NODES] = counts[PLANTED] + 1, counts[NODES] + 1
    counts[WAITING], counts[LEAVES] = 0, 1


@helper
def _add_children(nodes: Output, counts: Output, part_stops: Array, number: int) -> None:
    parent, first, count = nodes[number], counts[NODES], 0
    parent[CHILD], start = first, parent[START]
    while start < parent[STOP]:
        child = nodes[first + count]
        child[START], child[STOP], child[CHILD] = start, part_stops[start], 0
        child[TREE], child[DEPTH] = parent[TREE], parent[DEPTH] + 1
        child[SEED] = random_bits(parent[SEED], count)
        count, start = count + 1, child[STOP]
    counts[NODES], counts[LEAVES] = first + count, counts[LEAVES] + count - 1


@helper
def _push(heap: Output, counts: Output, priority: float) -> None:
    """Let the node that is being examined wait."""
    at = counts[WAITING]
    counts[WAITING] = at + 1
    while at and heap[(at - 1) >> 1, 0] < priority:
        above = (at - 1) >> 1
        heap[at, 0], heap[at, 1], at = heap[above, 0], heap[above, 1], above
    heap[at, 0], heap[at, 1] = priority, counts[EXAMINED]


@helper
def _pop(heap: Output, counts: Output) -> int:
    top, at, size = int(heap[0, 1]), 0, counts[WAITING] - 1
    counts[WAITING] = size
    while 2 * at + 1 < size:
        child = 2 * at + 1 + (heap[2 * at + 2, 0] > heap[2 * at + 1, 0])
        if heap[child, 0] <= heap[size, 0]:
            break
        heap[at, 0], heap[at, 1], at = heap[child, 0], heap[child, 1], child
    heap[at, 0], heap[at, 1] = heap[size, 0], heap[size, 1]
    return top
