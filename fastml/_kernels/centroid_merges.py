"""Merge the cheapest pair of centroids again and again, in a KD-tree that follows them.

A heap holds each cluster's cost to its nearest, as last measured. Of any pair, the cluster that
changed later has measured the other, so the top is the cheapest pair if its nearest is unchanged.
"""

import math
from typing import Any, NamedTuple, cast

from fastml._kernels.collect import NO_ROW, Visibility, sift
from fastml._kernels.forest import Merges
from fastml._kernels.kd_build import LEAF, Boxes, fit_boxes, middle
from fastml._kernels.kd_search import STACK, Scratch, search
from fastml._kernels.outsiders import Outsiders
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output

WARD, CENTROID, MEDIAN = range(3)
# Up to so many leaves, all are searched, so boxes must be boundless and are never refitted.
FEW_LEAVES = 13

_search = subroutine(cast(Any, search).function)
_fit_boxes = subroutine(cast(Any, fit_boxes).function)


class Clusters(NamedTuple):
    centroids: Output
    sizes: Output  # 0 once a cluster has been merged into another
    shares: Output  # as in Outsiders
    nearest: Output
    measured_at: Output  # the number of merges that had been made by then
    changed_at: Output


class Heap(NamedTuple):
    savings: Output  # negated costs, since the largest is on top
    rows: Output


class MovingTree(NamedTuple):
    leaves: Output
    rows: Output
    corners: Output
    first_rows: Array  # as they were at first, which keeps the shares that they name bounds
    places: Output
    is_alive: Output
    path: Output
    unread_first_rows: Output


@kernel
def merge_cheapest(
    method: int,
    clusters: Clusters,
    heap: Heap,
    tree: MovingTree,
    collector: Outsiders,
    scratch: Scratch,
    made: Merges,
    count: int,
    searches: int,
) -> int:
    """Add to `count` merges until `made` is full or the searches are spent. Return the count."""
    while count < len(made.heights) and searches > 0:
        a, saving = heap.rows[0], -math.inf
        if clusters.sizes[a] > 0:
            b = clusters.nearest[a]
            if clusters.changed_at[b] <= clusters.measured_at[a]:
                made.ends[count, 0], made.ends[count, 1] = a, b
                made.heights[count] = -heap.savings[0]
                count += 1
                _merge(method, clusters, tree, a, b)
                clusters.changed_at[a] = clusters.changed_at[b] = count
            saving = -_measure(clusters, tree, collector, scratch, a)
            clusters.measured_at[a], searches = count, searches - 1
        sift(heap.savings, heap.rows, 0, len(heap.rows), a, saving)
    return count


@helper
def _measure(
    clusters: Clusters, tree: MovingTree, shared: Outsiders, scratch: Scratch, row: int
) -> float:
    probe = clusters.nearest[row : row + 1]
    probe[0], shared.costs[0] = row, math.inf
    own = Outsiders(
        shared.groups,
        clusters.shares,
        shared.largest_share,
        probe,
        shared.slots,
        shared.costs,
        shared.links,
    )
    centroid, visibility = clusters.centroids[row : row + 1], Visibility(tree.is_alive, 0)
    _search(SQUARE, visibility, centroid, scratch, own, tree, 0, NO_ROW)
    clusters.nearest[row] = shared.links[0, 1]
    return shared.costs[0]


@helper
def _merge(method: int, clusters: Clusters, tree: MovingTree, a: int, b: int) -> None:
    """Merge b into a, in the place of the larger, which is nearer to the new centroid."""
    size = clusters.sizes[a] + clusters.sizes[b]
    pull = 0.5 if method == MEDIAN else clusters.sizes[b] / size
    if pull > 0.5:
        tree.places[a], tree.places[b] = tree.places[b], tree.places[a]
        tree.rows[tree.places[a]], tree.rows[tree.places[b]] = a, b
    leaf, point = tree.places[a] // LEAF, tree.places[a] % LEAF
    for j in range(clusters.centroids.shape[1]):
        clusters.centroids[a, j] += pull * (clusters.centroids[b, j] - clusters.centroids[a, j])
        tree.leaves[leaf, j, point] = clusters.centroids[a, j]
    clusters.sizes[a], clusters.sizes[b], tree.is_alive[b] = size, 0, 0
    if method == WARD:
        clusters.shares[a] = 1 / size
    if len(tree.leaves) > FEW_LEAVES:
        _refit(tree, leaf)
        if tree.places[b] // LEAF != leaf:
            _refit(tree, tree.places[b] // LEAF)


@helper
def _refit(tree: MovingTree, leaf: int) -> None:
    low, high, top = 0, len(tree.leaves), STACK
    while high - low > 1:
        top -= 1
        tree.path[top, 0], tree.path[top, 1] = low, high
        at = middle(low, high)
        low, high = (low, at) if leaf < at else (at, high)
    boxes = Boxes(tree.corners, tree.unread_first_rows)
    _fit_boxes(tree.leaves, tree.rows, Visibility(tree.is_alive, 0), tree.path[top:], boxes)
