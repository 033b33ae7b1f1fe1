"""Split a categorical column: into two sets of categories, or into one child for each.

For two classes or one output, the best set is a run of the categories in the order of their means
(Breiman, Friedman, Olshen and Stone, 1984). Otherwise all sets of a few categories are tried, and
for more, the order by each term. Missing is a category like any other, with the key 0.
"""

import math
from typing import NamedTuple

from fastml._kernels.radix import Sorter, sort_range
from fastml._kernels.split_gains import (
    BUCKETS,
    COUNT,
    FALL,
    FIRST_SLOT,
    MEAN,
    RISE,
    TINY,
    WEIGHT,
    Cut,
    Node,
    Table,
    best_candidate,
    better,
    information,
    no_cut,
    term_gain,
)
from fastml._kernels.split_thresholds import Entries, Span, add_by_key
from fastml._kernels.tree_layout import MULTIWAY, SET_BITS, SET_LISTED, SET_OF_BITS
from fastml._runtime.kernel import helper, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import lowest_bit, minimum, unsigned

MOST_FOR_ALL_SETS = 8
# In the place of the term whose order a cut refers to. The cut is then a bit mask of categories.
ALL_SETS = -1


class Tally(NamedTuple):
    sums: Output  # slots x keys; all zero between uses
    copies: Output  # `sums`, and maybe more of its shape
    present: Output  # the keys that occur, ascending
    sides: Output  # for each key, whether it goes right


class Parts(NamedTuple):
    """Where a split is written: a node's rows, from `start`, and the lists, from `first_member`."""

    rows: Output
    start: int
    stops: Output
    members: Output
    first_member: int


class NoCategories(NamedTuple):
    """Spares a table of numbers the compiling of the rest."""

    unused: int = 0

    @helper
    def has(self, column: int) -> bool:
        return False

    @helper
    def most_keys(self) -> int:
        return -1

    @helper
    def search(
        self, entries: Entries, span: Span, node: Node, table: Table, sorter: Sorter
    ) -> tuple[Cut, int, float]:
        return no_cut(), 0, 0.0

    @helper
    def divide(
        self,
        entries: Entries,
        span: Span,
        cut: Cut,
        term: int,
        node: Node,
        terms: Array,
        sorter: Sorter,
        parts: Parts,
    ) -> tuple[int, int, int]:
        return 0, 0, 0


class Categories(NamedTuple):
    n_codes: Array
    is_multiway: int
    tally: Tally

    @helper
    def has(self, column: int) -> bool:
        return self.n_codes[column] > 0

    @helper
    def most_keys(self) -> int:
        return len(self.tally.present)

    @helper
    def search(
        self, entries: Entries, span: Span, node: Node, table: Table, sorter: Sorter
    ) -> tuple[Cut, int, float]:
        """Return the best cut, the term by whose order it cuts, and a multiway split's entropy."""
        n_present = _count_categories(entries, span, node, self.tally, sorter)
        if self.is_multiway:
            gain, split_entropy = _multiway_gain(self.tally, n_present, node, table.terms)
            cut, term = Cut(gain, 0.0, 0.0), 0
        else:
            cut, term = _best_subset(self.tally, n_present, node, table, sorter)
            split_entropy = 0.0
        _clear_tally(self.tally, n_present, node.n_slots)
        return cut, term, split_entropy

    @helper
    def divide(
        self,
        entries: Entries,
        span: Span,
        cut: Cut,
        term: int,
        node: Node,
        terms: Array,
        sorter: Sorter,
        parts: Parts,
    ) -> tuple[int, int, int]:
        """Return the rule, its detail and the length of its list.

        A multiway split orders the rows. A set only turns the keys into 0 for left and 1 for right.
        """
        keys, tally, first = entries.keys, self.tally, parts.first_member
        if self.is_multiway:
            return MULTIWAY, first, _order_by_key(keys, sorter, parts)
        n_present = _count_categories(entries, span, node, tally, sorter)
        _mark_sides(cut, term, tally, n_present, node, terms, sorter)
        _clear_tally(tally, n_present, node.n_slots)
        for i in range(span.count):
            keys[i] = tally.sides[unsigned(keys[i])]
        size, mask, key = 0, 0, 0
        for i in range(n_present):
            if tally.sides[tally.present[i]]:
                size, key = size + 1, tally.present[i] + 0
                parts.members[first + size], mask = key, mask | 1 << (key & 63)
        parts.members[first] = size
        if key < SET_BITS:
            return SET_OF_BITS, mask, 0
        return SET_LISTED, first, size + 1


@helper
def _order_by_key(keys: Array, sorter: Sorter, parts: Parts) -> int:
    rows, start, stops, members, first = parts
    for i in range(len(rows)):
        sorter.keys[i], sorter.items[i] = keys[i], rows[i]
    sort_range(sorter, 0, len(rows))
    size, part = 0, start
    for i in range(len(rows)):
        rows[i] = sorter.items[i]
        if i + 1 == len(rows) or sorter.keys[i + 1] != sorter.keys[i]:
            size += 1
            members[first + size], stops[part] = sorter.keys[i], start + i + 1
            part = start + i + 1
    members[first] = size
    return size + 1


@subroutine
def _count_categories(
    entries: Entries, span: Span, node: Node, tally: Tally, sorter: Sorter
) -> int:
    """Fill the tally, and return the number of categories that occur."""
    sums, n_present = tally.sums, 0
    add_by_key(entries, span, 0, 0, node, tally.copies)
    n_tried = span.high + 1
    is_sorted = n_tried > 4 * span.count
    if is_sorted:
        n_tried = span.count
        for i in range(n_tried):
            sorter.keys[i] = entries.keys[i]
        sort_range(sorter, 0, n_tried)
    for i in range(n_tried):
        key = sorter.keys[i] if is_sorted else i
        if node.has_classes:
            total = 0.0
            for slot in range(FIRST_SLOT, node.n_slots):
                total += sums[slot, key]
            sums[WEIGHT, key] = total * (1 / node.n_outputs)
        if sums[WEIGHT, key] > 0 and (n_present == 0 or tally.present[n_present - 1] != key):
            tally.present[n_present] = key
            n_present += 1
    return n_present


@helper
def _clear_tally(tally: Tally, n_present: int, n_slots: int) -> None:
    for slot in range(n_slots):
        for i in range(n_present):
            tally.sums[slot, unsigned(tally.present[i])] = 0.0


@helper
def _deviation(sums: Array, key: int, term: int, node: Node, terms: Array) -> float:
    if node.has_classes:
        return sums[FIRST_SLOT + term, key] - sums[WEIGHT, key] * terms[term, MEAN]
    return sums[FIRST_SLOT + 2 * term, key] + sums[FIRST_SLOT + 2 * term + 1, key]


@subroutine
def _order_by(
    term: int, tally: Tally, n_present: int, node: Node, terms: Array, sorter: Sorter
) -> None:
    scale = 2.0**40 / (terms[term, RISE] + terms[term, FALL] + 1e10 * TINY)
    for i in range(n_present):
        key = tally.present[i]
        mean = _deviation(tally.sums, key, term, node, terms) / tally.sums[WEIGHT, key]
        sorter.keys[i], sorter.items[i] = math.floor(mean * scale + 0.5), key
    sort_range(sorter, 0, n_present)


@helper
def _best_subset(
    tally: Tally, n_present: int, node: Node, table: Table, sorter: Sorter
) -> tuple[Cut, int]:
    """Return the best cut, and the term by whose order it cuts."""
    n_orders = 1 if node.n_terms == 1 + node.has_classes else node.n_terms
    if n_orders > 1 and n_present <= MOST_FOR_ALL_SETS:
        n_sets = 1 << (n_present - 1)
        for slot in range(node.n_slots):
            row = table.sums[slot]
            row[0] = 0.0
            for chosen in range(1, n_sets):
                key = tally.present[lowest_bit(chosen)]
                row[chosen] = row[unsigned(chosen & (chosen - 1))] + tally.sums[slot, key]
        for chosen in range(n_sets):
            table.cuts[chosen] = chosen
        return best_candidate(table, node, 1, n_sets - 1, math.inf, -math.inf), ALL_SETS

    best, best_term = no_cut(), 0
    for term in range(n_orders):
        _order_by(term, tally, n_present, node, table.terms, sorter)
        cut = no_cut()
        for first in range(0, n_present - 1, BUCKETS):
            count = minimum(BUCKETS, n_present - 1 - first)
            for slot in range(node.n_slots):
                total = table.sums[slot, BUCKETS - 1] if first else 0.0
                for i in range(count):
                    total += tally.sums[slot, unsigned(sorter.items[first + i])]
                    table.sums[slot, i] = total
            for i in range(count):
                table.cuts[i] = first + i
            cut = better(
                cut, best_candidate(table, node, 0, count, math.inf, -math.inf), node.tolerance
            )
        if cut.gain > best.gain + node.tolerance:
            best, best_term = cut, term
    return best, best_term


@helper
def _mark_sides(
    cut: Cut, term: int, tally: Tally, n_present: int, node: Node, terms: Array, sorter: Sorter
) -> None:
    """The lighter set goes right, so that a category that is not listed follows the heavier."""
    swapped = 2 * cut.left_weight < node.weight * (1 - 1e-12)
    if term != ALL_SETS:
        _order_by(term, tally, n_present, node, terms, sorter)
    for i in range(n_present):
        if term == ALL_SETS:
            tally.sides[tally.present[i]] = (int(cut.key) >> i & 1 == 0) != swapped
        else:
            tally.sides[sorter.items[i]] = (i > cut.key) != swapped


@helper
def _multiway_gain(tally: Tally, n_present: int, node: Node, terms: Array) -> tuple[float, float]:
    """Return the gain, and the entropy of the split itself. Two children must meet the limits."""
    gain, split_entropy, n_large = 0.0, 0.0, 0
    for i in range(n_present):
        key = tally.present[i]
        weight = tally.sums[WEIGHT, key]
        has_rows = node.least_rows == 1 or tally.sums[COUNT, key] >= node.least_rows
        n_large += has_rows and weight >= node.least_weight
        split_entropy += information(weight / node.weight)
        for term in range(node.n_terms):
            deviation = _deviation(tally.sums, key, term, node, terms)
            gain += term_gain(weight, deviation, terms[term, MEAN], node.uses_logs)
    return (gain if n_large > 1 else -math.inf), split_entropy
