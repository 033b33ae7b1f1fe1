"""Search a KD-tree depth first, nearer child first, pruning by bounding boxes."""

from typing import NamedTuple

from fastml._kernels.collect import Collector, Visibility
from fastml._kernels.distances import fold
from fastml._kernels.kd_build import LEAF, NO_FIRST_ROW, middle
from fastml._kernels.terms import Term
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    bits,
    load_doubles,
    lowest_bit,
    maximum,
    minimum,
    store,
    unsigned,
    zero_doubles,
)

# More than the depth of any tree whose rows an int32 can number.
STACK = 32
# From this many columns, distances are summed as in distances.py, so that a scan may stand in for
# the tree and change no bit. That would slow narrower rows, on which a tree seldom loses by much.
WIDE = 13
# Covers what the order of a sum can change.
_SLACK = 1 + 1e-7


class Tree(NamedTuple):
    leaves: Array  # by leaf, column and point
    rows: Array
    corners: Array
    first_rows: Array


class Scratch(NamedTuple):
    nodes: Output  # low, high and first row of each node that waits
    gaps: Output
    distances: Output
    point: Output
    n_visited: Output  # counts leaves


@kernel
def search(
    term: Term,
    visibility: Visibility,
    probes: Array,
    scratch: Scratch,
    collector: Collector,
    tree: Tree,
    start: int,
    patience: int,
) -> int:
    """Search for probes[start:] until `patience` hidden points are met. Return where it stopped."""
    for p in range(start, len(probes)):
        if patience <= 0:
            return p
        probe, waiting = probes[p], 0
        low, high, first_row, gap = 0, len(tree.leaves), 0, 0.0
        while True:
            if first_row != NO_FIRST_ROW and collector.wants(p, first_row, gap):
                if high - low == 1:
                    patience -= _scan_leaf(
                        term, tree, low, visibility, probe, p, scratch, collector
                    )
                else:
                    at = middle(low, high)
                    corners, first_rows = tree.corners[unsigned(at)], tree.first_rows[unsigned(at)]
                    left = _gap(term, corners[0], probe, scratch.point)
                    right = _gap(term, corners[1], probe, scratch.point)
                    later = scratch.nodes[unsigned(waiting)]
                    if left <= right:
                        later[0], later[1], later[2] = at, high, first_rows[1]
                        high, first_row = at, first_rows[0]
                    else:
                        later[0], later[1], later[2] = low, at, first_rows[0]
                        low, first_row = at, first_rows[1]
                    gap, scratch.gaps[unsigned(waiting)] = (
                        minimum(left, right),
                        maximum(left, right),
                    )
                    waiting += 1
                    continue
            if waiting == 0:
                break
            waiting -= 1
            later, gap = scratch.nodes[unsigned(waiting)], scratch.gaps[unsigned(waiting)]
            low, high, first_row = later[0], later[1], later[2]
    return len(probes)


@helper
def _gap(term: Term, corners: Array, probe: Array, point: Output) -> float:
    """Return the distance to a box. It is summed as a point's is, so it never exceeds one's."""
    if len(probe) >= WIDE:
        _clip(probe, corners, point)
        return _distance(term, point, probe)
    total = 0.0
    for j in range(len(probe)):
        nearest = minimum(maximum(probe[j], corners[0, j]), corners[1, j])
        total = term.add(total, nearest, probe[j])
    return total


@subroutine
def _clip(probe: Array, corners: Array, point: Output) -> None:
    for first in range(0, len(probe), DOUBLES):
        j = minimum(first, len(probe) - DOUBLES)
        low, high = load_doubles(corners, j), load_doubles(corners, len(probe) + j)
        store(point, j, minimum(maximum(load_doubles(probe, j), low), high))


@subroutine
def _gather(leaf: Array, i: int, point: Output) -> None:
    for j in range(len(leaf)):
        point[j] = leaf[j, i]


@subroutine
def _distance(term: Term, point: Array, probe: Array) -> float:
    return fold(term, point, probe)


@helper
def _scan_leaf(
    term: Term,
    tree: Tree,
    leaf: int,
    visibility: Visibility,
    probe: Array,
    p: int,
    scratch: Scratch,
    collector: Collector,
) -> int:
    """Return the number of hidden points that were near enough."""
    scratch.n_visited[0] += 1
    a = b = c = d = zero_doubles()
    for j in range(len(probe)):
        at = (leaf * len(probe) + j) * LEAF
        a = term.add(a, load_doubles(tree.leaves, at), probe[j])
        b = term.add(b, load_doubles(tree.leaves, at + DOUBLES), probe[j])
        c = term.add(c, load_doubles(tree.leaves, at + 2 * DOUBLES), probe[j])
        d = term.add(d, load_doubles(tree.leaves, at + 3 * DOUBLES), probe[j])
    distances, is_wide = scratch.distances, len(probe) >= WIDE
    limit = collector.limit(p) * (_SLACK if is_wide else 1.0)
    near = bits(a <= limit) | bits(b <= limit) << DOUBLES
    near |= (bits(c <= limit) | bits(d <= limit) << DOUBLES) << 2 * DOUBLES
    near &= (1 << minimum(len(tree.rows) - leaf * LEAF, LEAF)) - 1
    store(distances, 0, a)
    store(distances, DOUBLES, b)
    store(distances, 2 * DOUBLES, c)
    store(distances, 3 * DOUBLES, d)
    hidden = 0
    while near:
        i = lowest_bit(near)
        row, distance = tree.rows[unsigned(leaf * LEAF + i)] + 0, distances[unsigned(i)]
        if not visibility.shows(row):
            hidden += 1
        elif collector.wants(p, row, distance / _SLACK if is_wide else distance):
            if is_wide:
                _gather(tree.leaves[unsigned(leaf)], unsigned(i), scratch.point)
                distance = _distance(term, scratch.point, probe)
            if not is_wide or collector.wants(p, row, distance):
                collector.keep(p, row, distance)
        near &= near - 1
    return hidden


class Finder(NamedTuple):
    term: Term
    visibility: Visibility
    scratch: Scratch
    tree: Tree

    @helper
    def find(self, probe: Array, nearest: Collector) -> bool:
        search(self.term, self.visibility, probe, self.scratch, nearest, self.tree, 0, 1)
        return True
