"""Exact search in few dimensions, with a KD-tree (Friedman, Bentley and Finkel, 1977)."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastml._drivers import results
from fastml._drivers.flat import Flat
from fastml._drivers.results import ALL_VISIBLE, PairList, Pairs
from fastml._drivers.saved_arrays import ROW_TYPES, check_arrays
from fastml._drivers.screening import Measure
from fastml._kernels import kd_build, kd_search
from fastml._kernels.collect import NO_ROW, Collector, Nearest, Visibility
from fastml._kernels.kd_build import LEAF, Boxes, Cloud
from fastml._kernels.kd_search import STACK, Tree
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks, slices
from fastml._runtime.progress import progress_bar

# Probes are put in spatial order when the tree outgrows the cache and there are enough of them.
_ORDER_FROM_BYTES = 1 << 20
_ORDER_FROM_PROBES = 4096
_SCAN_FROM_PROBES, _TRIAL_PROBES = 65, 6
# A scan first copies the rows, at this many nanoseconds a value. Its own cost is a low estimate.
_COPY_COST, _SCAN_MARGIN = 2.0, 2.0
# It copies so much at a time, since the tree may be mapped, and many threads may search it.
_PIECE_BYTES = 1 << 25
# With its boxes and misses of the cache, a wide tree takes this many times the cost of its points.
_TREE_MARGIN = 3.0


def node_levels(n_leaves: int) -> list[Array]:
    """Return the (low, high) of the nodes that have children, level by level from the root."""
    levels, nodes = [], np.array([[0, n_leaves]], np.int32)
    while len(nodes := nodes[nodes[:, 1] - nodes[:, 0] > 1]):
        levels.append(nodes)
        middles = (nodes[:, 0] + nodes[:, 1] + 1) >> 1
        nodes = np.column_stack([nodes[:, 0], middles, middles, nodes[:, 1]]).reshape(-1, 2)
    return levels


def _split(X: Array, levels: list[Array]) -> Cloud:
    """Return a copy of the points in the order of the tree, padded to whole leaves."""
    n_rows, n_columns = X.shape
    points = np.empty((-(-n_rows // LEAF) * LEAF, n_columns), X.dtype)
    run_blocks(lambda rows: np.copyto(points[rows], X[rows]), n_rows, n_columns)
    points[n_rows:] = 0
    cloud = Cloud(points, np.arange(n_rows, dtype=np.int32))

    def split(nodes: Array, block: slice) -> None:
        kd_build.split_nodes(cloud, nodes[block], np.empty(kd_build.STRIDE + 1, np.int64))

    with progress_bar("build", len(levels)) as advance:
        for nodes in levels:
            node_cost = (nodes[0, 1] - nodes[0, 0]) * LEAF * (4.0 + n_columns)
            run_blocks(functools.partial(split, nodes), len(nodes), node_cost)
            advance(1)
    return cloud


def _fit_boxes(leaves: Array, rows: Array, visibility: Visibility, levels: list[Array]) -> Tree:
    n_leaves, n_columns, _ = leaves.shape
    corner_dtype = np.result_type(leaves.dtype, np.float32)
    boxes = Boxes(
        np.zeros((n_leaves, 2, 2, n_columns), corner_dtype), np.zeros((n_leaves, 2), np.int32)
    )

    def fit(nodes: Array, block: slice) -> None:
        kd_build.fit_boxes(leaves, rows, visibility, nodes[block], boxes)

    for nodes in reversed(levels):
        run_blocks(functools.partial(fit, nodes), len(nodes), 60 * n_columns)
    return Tree(leaves, rows, *boxes)


def tree_scratch(n_columns: int) -> kd_search.Scratch:
    waiting = np.empty((STACK, 3), np.int64), np.empty(STACK)
    return kd_search.Scratch(*waiting, np.empty(LEAF), np.empty(n_columns), np.zeros(1, np.int64))


def _point_cost(n_columns: int) -> float:
    """Return the nanoseconds that a probe spends on each point of a leaf."""
    return 2 + n_columns / 8


class KDTree:
    def __init__(self, measure: Measure, tree: Tree) -> None:
        self.measure, self.tree = measure, tree

    @classmethod
    def build(cls, measure: Measure, X: Array) -> Self:
        n_leaves, n_columns = -(-len(X) // LEAF), X.shape[1]
        levels = node_levels(n_leaves)
        cloud = _split(X, levels)
        by_point = cloud.points.reshape(n_leaves, LEAF, n_columns)
        leaves = cloud.points.reshape(n_leaves, n_columns, LEAF)

        def transpose(block: slice) -> None:
            leaves[block] = by_point[block].transpose(0, 2, 1)  # NumPy buffers what overlaps

        run_blocks(transpose, n_leaves, 2 * LEAF * n_columns)
        return cls(measure, _fit_boxes(leaves, cloud.rows, ALL_VISIBLE, levels))

    def __len__(self) -> int:
        return len(self.tree.rows)

    @functools.cached_property
    def _places(self) -> Array:
        places = np.zeros(len(self), np.int32)
        places[self.tree.rows] = np.arange(len(self), dtype=np.int32)
        return places

    def take(self, positions: Any) -> Array:
        leaf, point = np.divmod(self._places[positions], LEAF)
        return np.ascontiguousarray(self.tree.leaves[leaf, :, point])

    def prefers_copy(self, n_allowed: int, n_results: int) -> bool:
        """Under a filter, each result costs a visit to about len(self) / n_allowed points."""
        return 2 * n_allowed < len(self) and 10 * n_allowed**2 < n_results * len(self)

    def arrays(self) -> dict[str, Array]:
        return self.tree._asdict()

    @classmethod
    def restore(cls, measure: Measure, arrays: dict[str, Array], n_columns: int) -> Self:
        tree = Tree(**arrays)
        n_leaves, dtype = -(-len(tree.rows) // LEAF), tree.leaves.dtype
        check_arrays(
            (tree.leaves, (n_leaves, n_columns, LEAF), dtype),
            (tree.rows, (len(tree.rows),), np.int32),
            (tree.corners, (n_leaves, 2, 2, n_columns), np.result_type(dtype, np.float32)),
            (tree.first_rows, (n_leaves, 2), np.int32),
        )
        if dtype not in ROW_TYPES or tree.rows.view(np.uint32).max() >= len(tree.rows):
            raise ValueError("its tree has impossible rows")
        return cls(measure, tree)

    def nearest(self, probes: Array, k: int, visibility: Visibility) -> Nearest:
        nearest = results.empty_nearest(len(probes), k)

        def keep(search: Callable[[Collector], None], which: Any) -> None:
            if isinstance(which, slice):
                search(results.nearest_of(nearest, which))
            else:
                search(found := results.empty_nearest(len(which), k))
                nearest.distances[which], nearest.rows[which] = found

        self._run(keep, probes, k, visibility)
        return nearest

    def finder(self, k: int, visibility: Visibility) -> kd_search.Finder:
        scratch = tree_scratch(self.tree.leaves.shape[1])
        return kd_search.Finder(self.measure.metric.term, visibility, scratch, self.tree)

    def within(self, probes: Array, limit: float, visibility: Visibility) -> Pairs:
        found, numbers = PairList(limit), np.arange(len(probes))
        self._run(
            lambda search, which: found.gather(search, numbers[which]), probes, 50, visibility
        )
        return found.joined()

    def _run(self, keep: Any, probes: Array, k: int, visibility: Visibility) -> None:
        """Call keep(search, which probes) on blocks of probes, in an order that suits the cache."""
        tree, n_probes, n_columns = self.tree, len(probes), probes.shape[1]

        @functools.cache
        def refitted() -> Tree:
            return _fit_boxes(tree.leaves, tree.rows, visibility, node_levels(len(tree.leaves)))

        order = None
        if n_probes >= _ORDER_FROM_PROBES and tree.leaves.nbytes >= _ORDER_FROM_BYTES:
            order = _split(probes, node_levels(-(-n_probes // LEAF))[:-2]).rows

        def run(block: slice) -> None:
            which = block if order is None else order[block]
            own = np.ascontiguousarray(probes[which], np.float64)
            scratch = tree_scratch(n_columns)
            # Boxes around hidden points lure probes. Fit new ones once that costs as much.
            patience = 4 * len(self) * len(own) // n_probes + 1

            def search(collector: Collector) -> None:
                job = self.measure.metric.term, visibility, own, scratch, collector
                if (done := kd_search.search(*job, tree, 0, patience)) < len(own):
                    kd_search.search(*job, refitted(), done, NO_ROW)

            keep(search, which)

        visited = min(len(self), (k + LEAF) * 2.0 ** min(0.7 * n_columns, 40))
        run_blocks(run, n_probes, 40 * k + visited * _point_cost(n_columns), label="search")


class TreeOrScan(KDTree):
    """Scans its rows for a batch where a few trial probes show that it prunes too little."""

    def nearest(self, probes: Array, k: int, visibility: Visibility) -> Nearest:
        if not self._prefers_scan(probes, visibility, lambda n: results.empty_nearest(n, k)):
            return super().nearest(probes, k, visibility)
        nearest = results.empty_nearest(len(probes), k)
        for flat, rows, shown in self._pieces(visibility):
            distances, places = flat.nearest(probes, k, shown)
            found = np.append(rows, NO_ROW).take(places, mode="clip")
            results.merge_nearest(nearest, Nearest(distances, found))
        return nearest

    def within(self, probes: Array, limit: float, visibility: Visibility) -> Pairs:
        if not self._prefers_scan(
            probes, visibility, lambda n: results.empty_within(np.full(n, limit), 0)
        ):
            return super().within(probes, limit, visibility)
        found = PairList(limit)
        for flat, rows, shown in self._pieces(visibility):
            pairs = flat.within(probes, limit, shown)
            found.add(pairs._replace(rows=rows[pairs.rows]))
        return found.joined()

    def _prefers_scan(
        self, probes: Array, visibility: Visibility, collector_for: Callable[[int], Collector]
    ) -> bool:
        n_probes, n_columns = probes.shape
        if n_columns < kd_search.WIDE or n_probes < _SCAN_FROM_PROBES or self.measure.bound is None:
            return False
        tried = np.ascontiguousarray(probes[:: -(-n_probes // _TRIAL_PROBES)], np.float64)

        def count_leaves(block: slice) -> int:
            own, scratch = tried[block], tree_scratch(n_columns)
            job = self.measure.metric.term, visibility, own, scratch, collector_for(len(own))
            kd_search.search(*job, self.tree, 0, NO_ROW)
            return int(scratch.n_visited[0])

        point_cost = _TREE_MARGIN * _point_cost(n_columns)
        visited = LEAF * sum(run_blocks(count_leaves, len(tried), len(self) * point_cost))
        one_row = Flat(self.measure, tried[:1])
        row_cost = _COPY_COST * n_columns + _SCAN_MARGIN * one_row.batch_cost(probes)
        return bool(visited / len(tried) * n_probes * point_cost >= len(self) * row_cost)

    def _pieces(self, visibility: Visibility) -> Iterator[tuple[Flat, Array, Visibility]]:
        """Yield copies of some rows at a time, with their numbers and which of them show.

        The numbers ascend in each, so that a scan breaks ties as the tree does.
        """
        (leaves, rows, *_), (hidden_from, version) = self.tree, visibility
        n_columns, places = leaves.shape[1], np.empty(len(self), np.int32)

        def copy(X: Array, first: int, block: slice) -> None:
            start, stop = first + block.start, first + block.stop
            own = places[rows[start * LEAF : stop * LEAF]]
            X[own] = leaves[start:stop].transpose(0, 2, 1).reshape(-1, n_columns)[: len(own)]

        n_pieces = -(-leaves.nbytes // _PIECE_BYTES)
        for piece in slices(0, len(leaves), -(-len(leaves) // n_pieces)):
            numbers = np.sort(rows[piece.start * LEAF : piece.stop * LEAF])
            places[numbers] = np.arange(len(numbers), dtype=np.int32)
            flat = Flat(self.measure, np.zeros((len(numbers), n_columns), leaves.dtype))
            fill = functools.partial(copy, flat.X, piece.start)
            run_blocks(fill, piece.stop - piece.start, _COPY_COST * LEAF * n_columns)
            shown = Visibility(hidden_from[numbers], version) if len(hidden_from) else visibility
            yield flat, numbers, shown
