"""Build a KD-tree by median splits, in place and without pointers.

Leaf i holds the points [i * LEAF, (i + 1) * LEAF). A node is a range of leaves [low, high), and
its children meet at `middle(low, high)`. No two nodes share a middle, so that is the node's number.
Points are ordered by (coordinate, row), which no two share, so duplicates cost nothing extra.
"""

import math
from typing import NamedTuple

from fastml._kernels.collect import Visibility
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, select, unsigned

LEAF = 32
# The points that a partition looks at before it swaps, and the most that it samples for a pivot.
STRIDE = 256
SAMPLE = 127
NO_FIRST_ROW = 2**31 - 1


class Cloud(NamedTuple):
    points: Output
    rows: Output


class Boxes(NamedTuple):
    """For each node and child: the corners of its visible points, and the lowest of their rows."""

    corners: Output  # by node, child, low or high, and column
    first_rows: Output


@helper
def middle(low: int, high: int) -> int:
    return (low + high + 1) >> 1


@kernel
def split_nodes(cloud: Cloud, nodes: Array, scratch: Output) -> None:
    for node in range(len(nodes)):
        low, high = nodes[node, 0], nodes[node, 1]
        start, stop = low * LEAF, minimum(high * LEAF, len(cloud.rows))
        column, target = _widest_column(cloud.points, start, stop), middle(low, high) * LEAF
        while start < target < stop:
            pivot = _pivot(cloud, column, start, stop, target, scratch)
            at = _partition(cloud, column, start, stop, pivot, scratch)
            start, stop = (at + 1, stop) if at < target else (start, at)


@helper
def _sampled(start: int, stop: int, i: int) -> int:
    """Return scattered positions, so that no order or period in the input misleads a sample."""
    return start + ((((i + start + stop) * 2654435769) & 0xFFFFFFFF) * (stop - start) >> 32)


@helper
def _widest_column(points: Array, start: int, stop: int) -> int:
    size = minimum(16 + ((stop - start) >> 5), 256)
    widest, widest_extent = 0, -1.0
    for column in range(points.shape[1]):
        low = high = points[start, column]
        for i in range(size):
            value = points[unsigned(_sampled(start, stop, i)), column]
            low, high = minimum(low, value), maximum(high, value)
        if high * 1.0 - low > widest_extent:
            widest, widest_extent = column, high * 1.0 - low
    return widest


@helper
def _precedes(cloud: Cloud, column: int, at: int, value: float, row: int) -> bool:
    own = cloud.points[unsigned(at), unsigned(column)]
    return (own < value) | ((own == value) & (cloud.rows[unsigned(at)] < row))


@helper
def _pivot(cloud: Cloud, column: int, start: int, stop: int, target: int, scratch: Output) -> int:
    """Return the position of a point that a sample says belongs near `target`."""
    size = minimum(int(math.sqrt(stop - start) / 4), SAMPLE)
    if size < 2:
        return _sampled(start, stop, 0)
    for i in range(size):
        at = _sampled(start, stop, i)
        value, row, j = cloud.points[at, column], cloud.rows[at], i
        while j > 0 and not _precedes(cloud, column, scratch[j - 1], value, row):
            scratch[j] = scratch[j - 1]
            j -= 1
        scratch[j] = at
    # Aim a little towards the centre, so that the target ends in the smaller part.
    share = (target - start) / (stop - start)
    return scratch[int(size * (share + (0.5 - share) * 1.5 / math.sqrt(size + 2)))]


@helper
def _swap(cloud: Cloud, first: int, second: int) -> None:
    points, rows, a, b = cloud.points, cloud.rows, unsigned(first), unsigned(second)
    rows[a], rows[b] = rows[b], rows[a]
    for j in range(points.shape[1]):
        points[a, j], points[b, j] = points[b, j], points[a, j]


@helper
def _partition(
    cloud: Cloud, column: int, start: int, stop: int, pivot: int, scratch: Output
) -> int:
    """Put the pivot in its place, with what precedes it before it, and return that place.

    The points to move are listed first, without a branch (Edelkamp and Weiss, BlockQuicksort).
    """
    _swap(cloud, pivot, stop - 1)
    value, row = cloud.points[stop - 1, column], cloud.rows[stop - 1]
    place = start
    for first in range(start, stop - 1, STRIDE):
        count = 0
        for at in range(first, minimum(first + STRIDE, stop - 1)):
            scratch[unsigned(count)] = at
            count += _precedes(cloud, column, at, value, row)
        for i in range(count):
            _swap(cloud, place + i, scratch[i])
        place += count
    _swap(cloud, place, stop - 1)
    return place


@kernel
def fit_boxes(
    leaves: Array, rows: Array, visibility: Visibility, nodes: Array, boxes: Boxes
) -> None:
    """Fit the boxes of these nodes' children, given those of the level below."""
    for node in range(len(nodes)):
        at = middle(nodes[node, 0], nodes[node, 1])
        for child in range(2):
            low, high = (at, nodes[node, 1]) if child else (nodes[node, 0], at)
            corners, below = boxes.corners[at, child], middle(low, high)
            if high - low == 1:
                own = rows[low * LEAF : high * LEAF]
                boxes.first_rows[at, child] = _fit_leaf(leaves[low], own, visibility, corners)
                continue
            left, right = boxes.corners[below, 0], boxes.corners[below, 1]
            for j in range(corners.shape[1]):
                corners[0, j] = minimum(left[0, j], right[0, j])
                corners[1, j] = maximum(left[1, j], right[1, j])
            first_rows = boxes.first_rows[below]
            boxes.first_rows[at, child] = minimum(first_rows[0], first_rows[1])


@helper
def _fit_leaf(leaf: Array, rows: Array, visibility: Visibility, corners: Output) -> int:
    shown, first_row = 0, NO_FIRST_ROW
    for i in range(len(rows)):
        if visibility.shows(rows[i]):
            shown, first_row = shown | 1 << i, minimum(first_row, rows[i])
    for j in range(len(leaf)):
        low, high = math.inf, -math.inf
        for i in range(len(rows)):
            low = minimum(low, select(shown >> i & 1 != 0, leaf[j, i] * 1.0, math.inf))
            high = maximum(high, select(shown >> i & 1 != 0, leaf[j, i] * 1.0, -math.inf))
        corners[0, j], corners[1, j] = low, high
    return first_row
