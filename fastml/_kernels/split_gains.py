"""What a split gains, for every criterion.

A target is a list of terms: one for each class (its indicator) or for each output. Let a child have
weight w, and let D be the sum of its rows' weighted deviations from the node's mean p of a term.
The split lowers the weighted impurity by the sum, over children and terms, of

    D^2 / w                              for gini and squared error,
    (wp + D) log(1 + D / wp) - D         for entropy and Poisson deviance.

Candidates lie side by side in a table of sums over their left children, a row for each slot. After
COUNT and WEIGHT, a class has one slot, and an output two: for deviations above and below the mean.
"""

import math
from typing import NamedTuple

from fastml._kernels.elementary import log
from fastml._runtime.kernel import helper, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    MOST_LANES,
    Vector,
    bits,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    select,
    store,
    zeros,
)

COUNT, WEIGHT, FIRST_SLOT = 0, 1, 2
# The columns of the table: the buckets of a histogram, and after them a few single rows.
BUCKETS, FEW = 512, 32
ROWS_AT = BUCKETS + MOST_LANES
WIDTH = ROWS_AT + FEW + MOST_LANES + 8
# The columns of `terms`. No row's deviation exceeds RISE, or FALL in the other direction.
MEAN, RISE, FALL = 0, 1, 2
TINY = 1e-300


class Node(NamedTuple):
    """The rows that are being split, and what a split must respect."""

    has_classes: int
    uses_logs: int
    n_outputs: int
    n_channels: int
    n_terms: int
    n_slots: int
    size: int
    weight: float
    least_rows: int
    least_weight: float
    tolerance: float  # gains that are this close are tied


class Table(NamedTuple):
    sums: Output  # slots x WIDTH
    copies: Output  # `sums`, and more of its shape
    cuts: Output  # the highest key that each candidate sends left
    gains: Output
    terms: Output


class Cut(NamedTuple):
    gain: float
    key: float
    left_weight: float


@helper
def no_cut() -> Cut:
    return Cut(-math.inf, math.inf, 0.0)


@helper
def better(best: Cut, other: Cut, tolerance: float) -> Cut:
    """The lower key wins a tie, so the order of the search does not matter."""
    margin = -tolerance if other.key < best.key else tolerance
    return other if other.gain > best.gain + margin else best


@helper
def information(share: float) -> float:
    return -share * math.log(share + TINY)


@helper
def mirrored(node: Node) -> int:
    """Return 1 if there are two classes and squares: the second term then repeats the first."""
    return node.has_classes & (node.n_terms == 2) & (node.uses_logs == 0)


@helper
def term_gain(weight: Vector, deviation: Vector, mean: float, uses_logs: int) -> Vector:
    if uses_logs:
        expected = weight * mean
        found = maximum(expected + deviation, 0.0)
        return found * log(maximum(found / expected, TINY)) - deviation
    return deviation * deviation / weight


@subroutine
def best_candidate(
    table: Table, node: Node, first: int, count: int, limit: float, floor: float
) -> Cut:
    """Return the best of some candidates that cuts below `limit`, if its gain passes `floor`."""
    sums, cuts, gains = table.sums, table.cuts, table.gains
    store(cuts, first + count, zeros(cuts) + math.inf)
    best = zeros(sums) - math.inf
    for at in range(first, first + count, lanes(sums)):
        left = load(sums, WEIGHT * WIDTH + at)
        if node.has_classes:
            left = zeros(sums)
            for slot in range(FIRST_SLOT, node.n_slots):
                left = left + load(sums, slot * WIDTH + at)
            left = left * (1 / node.n_outputs)
            store(sums, WEIGHT * WIDTH + at, left)
        right = node.weight - left
        room = minimum(limit - 0.5 - load(cuts, at), minimum(left, right) - node.least_weight)
        if node.least_rows > 1:
            rows = load(sums, COUNT * WIDTH + at)
            room = minimum(room, minimum(rows, node.size - rows) - node.least_rows)
        gain = _gains(table, node, at, left, right)
        gain = select((room >= 0) & (load(cuts, at) < math.inf), gain, -math.inf)
        store(gains, at, gain)
        best = maximum(gain, best)
    gain = reduce_max(best)
    if not gain > floor:
        return no_cut()

    lowest = zeros(cuts) + math.inf
    for at in range(first, first + count, lanes(sums)):
        is_tied = load(gains, at) >= gain - node.tolerance
        lowest = minimum(lowest, select(is_tied, load(cuts, at), math.inf))
    key, at = reduce_min(lowest), first
    while not bits(load(cuts, at) == key):
        at += lanes(cuts)
    return Cut(gain, key, sums[WEIGHT, at + lowest_bit(bits(load(cuts, at) == key))])


@helper
def _deviation(table: Table, node: Node, term: int, at: int, weight: Vector) -> Vector:
    if node.has_classes:
        return load(table.sums, (FIRST_SLOT + term) * WIDTH + at) - weight * table.terms[term, MEAN]
    above = (FIRST_SLOT + 2 * term) * WIDTH + at
    return load(table.sums, above) + load(table.sums, above + WIDTH)


@helper
def _gains(table: Table, node: Node, at: int, left: Vector, right: Vector) -> Vector:
    total = zeros(table.sums)
    if not node.uses_logs:
        for term in range(node.n_terms >> mirrored(node)):
            deviation = _deviation(table, node, term, at, left)
            total = total + deviation * deviation
        return total * (node.weight * (1 + mirrored(node))) / (left * right)
    for term in range(node.n_terms):
        deviation, mean = _deviation(table, node, term, at, left), table.terms[term, MEAN]
        total = total + term_gain(left, deviation, mean, 1) + term_gain(right, -deviation, mean, 1)
        if not node.has_classes:  # a Poisson mean must stay above 0
            smaller = minimum(left * mean + deviation, right * mean - deviation)
            total = select(smaller > 1e-12 * node.weight * mean, total, -math.inf)
    return total


@subroutine
def bound_buckets(table: Table, node: Node, count: int) -> float:
    """Set gains[b] to a bound on the gain of any cut between candidates b - 1 and b.

    A term's gain grows with |D| and falls with w. So it is bounded by the furthest that D can move
    each way inside the bucket, with the least weight that each child can then have. Returns the
    highest bound.
    """
    sums, terms = table.sums, table.terms
    highest = zeros(sums)
    for at in range(1, count, lanes(sums)):
        left, after = load(sums, WEIGHT * WIDTH + at - 1), load(sums, WEIGHT * WIDTH + at)
        total = zeros(sums)
        for term in range(node.n_terms >> mirrored(node)):
            mean, start = terms[term, MEAN], _deviation(table, node, term, at - 1, left)
            row = (FIRST_SLOT + (term if node.has_classes else 2 * term)) * WIDTH + at
            inside = load(sums, row) - load(sums, row - 1)
            if node.has_classes:
                up, down = inside * (1 - mean), (inside - (after - left)) * mean
            else:
                up, down = inside, load(sums, row + WIDTH) - load(sums, row + WIDTH - 1)
            right = node.weight - after
            total = total + maximum(
                _corner(terms, term, left, right, start + up, node.uses_logs),
                _corner(terms, term, left, right, start + down, node.uses_logs),
            )
        total = select(load(table.cuts, at) < math.inf, total * (1 + mirrored(node)), 0.0)
        store(table.gains, at, total)
        highest = maximum(total, highest)
    return reduce_max(highest)


@helper
def _corner(
    terms: Array, term: int, left: Vector, right: Vector, deviation: Vector, uses_logs: int
) -> Vector:
    per_rise, per_fall = 1 / maximum(terms[term, RISE], TINY), 1 / maximum(terms[term, FALL], TINY)
    # It takes this much weight to deviate so far.
    left = maximum(maximum(left, 1e-100), maximum(deviation * per_rise, -deviation * per_fall))
    right = maximum(maximum(right, 1e-100), maximum(deviation * per_fall, -deviation * per_rise))
    mean = terms[term, MEAN]
    return term_gain(left, deviation, mean, uses_logs) + term_gain(
        right, -deviation, mean, uses_logs
    )
