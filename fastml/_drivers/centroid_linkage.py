"""Ward, centroid and median linkage, from centroids and sizes alone.

Merging clusters a and b costs |c_a - c_b|^2, divided by 1/n_a + 1/n_b for Ward. Under Ward, a merge
brings no other cluster nearer, so all pairs that are each other's nearest can merge at once
(Murtagh, 1983). Otherwise, and where such pairs are few, the cheapest pair merges, one at a time.
"""

from typing import NamedTuple

import numpy as np

from fastml._drivers.kd_tree import KDTree, tree_scratch
from fastml._drivers.outsiders import Question, own_groups, search_over
from fastml._drivers.points import DensePoints
from fastml._drivers.screening import EUCLIDEAN, pack_panels
from fastml._kernels import centroid_merges as kernels
from fastml._kernels import centroid_table
from fastml._kernels.centroid_merges import WARD
from fastml._kernels.forest import Merges
from fastml._kernels.kd_build import LEAF
from fastml._kernels.kd_search import STACK, Tree
from fastml._kernels.outsiders import Outsiders
from fastml._runtime.kinds import Array
from fastml._runtime.progress import Advance

METHODS = {"ward": WARD, "centroid": kernels.CENTROID, "median": kernels.MEDIAN}
# With this few clusters, a round costs more in Python than it saves.
_FEW = kernels.FEW_LEAVES * LEAF
# For a few long rows, a table of all distances costs less than the searches.
_TABLE_ROWS, _TABLE_ROWS_A_COLUMN = 1000, 32
# A round must merge one cluster in this many.
_LEAST_YIELD = 100
_VALUES_PER_CALL = 200_000_000


class _Clusters(NamedTuple):
    """In the order of their sizes."""

    centroids: Array
    sizes: Array
    rows: Array  # any one of each
    nearest: Array  # -1 where it is not known
    costs: Array

    def shares(self, method: int) -> Array:
        """Twice over, as Outsiders takes them."""
        sizes = np.concatenate([self.sizes, self.sizes])
        return 1 / sizes if method == WARD else np.full(len(sizes), 0.5)

    def survivors(self, is_changed: Array) -> "_Clusters":
        """Drop the empty clusters, and forget what was measured from or to the changed ones."""
        order = np.argsort(self.sizes, kind="stable")[np.count_nonzero(self.sizes == 0) :]
        places = np.full(len(self.sizes), -1)
        places[order] = np.arange(len(order))
        is_stale = is_changed | is_changed[self.nearest]
        renumbered = self._replace(nearest=np.where(is_stale, -1, places[self.nearest]))
        return _Clusters(*(part.take(order, 0) for part in renumbered))


def centroid_linkage(X: Array, sizes: Array, name: str, advance: Advance) -> Merges:
    """Each row stands for `sizes` copies of itself."""
    method, n = METHODS[name], len(X)
    # Centroids keep their digits near zero, and costs must neither overflow nor underflow.
    X = X - np.clip(0, X.min(axis=0), X.max(axis=0))
    unit = 2.0 ** np.frexp(max(X.max(), -X.min()))[1]
    X /= unit
    clusters = _Clusters(X, sizes * 1.0, np.arange(n), np.full(n, -1), np.zeros(n))
    clusters = clusters.survivors(np.ones(n, bool)) if sizes.max() > 1 else clusters
    made = []
    while True:
        n, firsts = len(clusters.sizes), np.empty(0, np.int64)
        suits_table = n <= min(_TABLE_ROWS, _TABLE_ROWS_A_COLUMN * X.shape[1])
        if n > _FEW and not suits_table:
            _measure(clusters, method)
            nearest, numbers = clusters.nearest, np.arange(n)
            firsts = np.flatnonzero((nearest[nearest] == numbers) & (numbers > nearest))
        if suits_table:
            merges = _merge_in_table(clusters, method)
            advance(n - 1)
        elif method == WARD and len(firsts) * _LEAST_YIELD >= n:
            merges = _merge_pairs(clusters, firsts)
            is_changed = np.bincount(merges.ends.ravel(), minlength=n) > 0
            advance(len(firsts))
        else:
            merges = _merge_singly(clusters, method, n // 2 if n > _FEW else n - 1, advance)
            is_changed = np.ones(n, bool)
        made.append(Merges(clusters.rows[merges.ends], merges.heights))
        if len(merges.heights) == n - 1:
            break
        clusters = clusters.survivors(is_changed)
    ends, costs = map(np.concatenate, zip(*made, strict=True))
    return Merges(ends, np.sqrt(2 * costs if method == WARD else costs) * unit)


def _measure(clusters: _Clusters, method: int) -> None:
    search, n = search_over(EUCLIDEAN, clusters.centroids), len(clusters.sizes)
    probes = search.order[clusters.nearest[search.order] < 0]
    found = search.links(
        Question(own_groups(n), clusters.shares(method), probes, np.full(n, np.inf))
    )
    clusters.nearest[probes], clusters.costs[probes] = found.ends[:, 1], found.costs


def _merge_pairs(clusters: _Clusters, a: Array) -> Merges:
    centroids, sizes, b = clusters.centroids, clusters.sizes, clusters.nearest[a]
    sizes[a] += sizes[b]
    own = centroids.take(a, 0)
    centroids[a] = own + (sizes[b] / sizes[a])[:, None] * (centroids.take(b, 0) - own)
    sizes[b] = 0
    return Merges(np.column_stack([a, b]), clusters.costs[a])


def _merge_in_table(clusters: _Clusters, method: int) -> Merges:
    X, n = clusters.centroids, len(clusters.sizes)
    squares = DensePoints(X, n).distances(X, lambda squares: squares)
    np.fill_diagonal(squares, np.inf)
    shares, made = clusters.shares(method), Merges(np.empty((n - 1, 2), np.int64), np.empty(n - 1))
    table = centroid_table.Table(squares, clusters.sizes, shares, np.arange(n), np.zeros(n))
    centroid_table.merge_all(method, table, made)
    return made


def _merge_singly(clusters: _Clusters, method: int, wanted: int, advance: Advance) -> Merges:
    n, numbers = len(clusters.sizes), np.arange(len(clusters.sizes))
    leaves, rows, corners, first_rows = _tree(clusters.centroids)
    places = np.empty(n, np.int64)
    places[rows] = numbers
    scratch = np.ones(n, np.uint32), np.empty((STACK, 2), np.int64), first_rows.copy()
    tree = kernels.MovingTree(leaves, rows, corners, first_rows + np.int32(n), places, *scratch)

    is_known, shares = clusters.nearest >= 0, clusters.shares(method)
    times = np.where(is_known, 0, -1), np.zeros(n, np.int64)
    state = kernels.Clusters(clusters.centroids, clusters.sizes, shares, clusters.nearest, *times)
    order = np.argsort(costs := clusters.costs * is_known, kind="stable")
    heap = kernels.Heap(-costs[order], order)
    groups, slot = own_groups(n), numbers[:1]
    best = np.empty(1), np.zeros((1, 2), np.int64)
    collector = Outsiders(groups, shares, float(shares[0]), slot, slot, *best)

    made, count = Merges(np.empty((wanted, 2), np.int64), np.empty(wanted)), 0
    job = method, state, heap, tree, collector, tree_scratch(tree.leaves.shape[1]), made
    while count < wanted:
        before = count
        count = kernels.merge_cheapest(*job, count, _VALUES_PER_CALL // leaves.size + 1)
        advance(count - before)
    return made


def _tree(X: Array) -> Tree:
    if len(X) > _FEW:
        return KDTree.build(EUCLIDEAN, X).tree
    leaves = pack_panels(X, LEAF)
    corners = np.full((len(leaves), 2, 2, X.shape[1]), np.inf)
    corners[:, :, 0] = -np.inf
    rows = np.arange(len(X), dtype=np.int32)
    return Tree(leaves, rows, corners, np.zeros((len(leaves), 2), np.int32))
