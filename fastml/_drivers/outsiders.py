"""Find, for groups of rows, the cheapest link to another group: by KD-tree, or by the tile."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._drivers import results, screening
from fastml._drivers.flat import Flat, Scanner
from fastml._drivers.kd_tree import KDTree, node_levels, tree_scratch
from fastml._drivers.results import ALL_VISIBLE
from fastml._drivers.screening import Measure
from fastml._kernels import kd_search, scan
from fastml._kernels.collect import NO_ROW, Nearest, Visibility
from fastml._kernels.outsiders import Outsiders, mark_mixed
from fastml._runtime import pool
from fastml._runtime.kinds import Array

_PROBES_PER_SCAN = 256
_VALUES_PER_STEP = 1 << 19
# A group with this many probes gets scans of its own, which skip its rows.
_LARGE_GROUP = 32
# So many rows in a tree's order start their searches with one limit.
_SHARING = 16


class Links(NamedTuple):
    costs: Array
    ends: Array  # a row of the group and a row outside it, or -1 twice


class Question(NamedTuple):
    groups: Array  # these two have 2 n entries, as in Outsiders
    shares: Array
    probes: Array  # the rows to search from, with those of a group side by side
    limits: Array  # for each group, the cost that a link must beat


def _tree_cost(n_columns: int) -> float:
    return 300 + 40 * 2.0 ** min(0.75 * n_columns, 40) * (1 + n_columns / 8)


def _scan_cost(n_rows: int, n_columns: int) -> float:
    return 300 + n_rows * (n_columns + 6) / 45


def own_groups(n: int) -> Array:
    """Put each row in a group of its own."""
    return np.append(np.arange(n), np.full(n, -1))


class _Search:
    shares_slots = False  # the tile would not see a limit that another probe has lowered

    def __init__(self, measure: Measure, X: Array, order: Array) -> None:
        self.measure, self.X = measure, X
        self.order = order  # of the rows, such that near ones are close

    def renumber(self) -> Array:
        """Number the rows in their order, which suits the cache. Return their old numbers."""
        return self.order

    def links(self, question: Question) -> Links:
        """Return the best link that each probe found. A group's cheapest link is among them."""
        groups, shares, probes, limits = question
        found = Links(np.empty(len(probes)), np.full((len(probes), 2), -1))
        search = self._searcher(groups[: len(self.X)], shares[: len(self.X)])

        def run(block: slice) -> None:
            own = groups[probes[block]]
            is_first = np.append(True, (own[1:] != own[:-1]) | (not self.shares_slots))
            slots = np.cumsum(is_first) - 1
            best = limits[own[is_first]], np.full((slots[-1] + 1, 2), -1)
            search(Outsiders(groups, shares, float(shares[0]), probes[block], slots, *best))
            found.costs[block], found.ends[block] = best[0][slots], best[1][slots]

        pool.run_all(run, self._blocks(groups[probes]))
        return found

    def _searcher(self, groups: Array, shares: Array) -> Callable[[Outsiders], None]:
        raise NotImplementedError

    def _blocks(self, groups: Array) -> list[slice]:
        raise NotImplementedError


class TreeSearch(_Search):
    shares_slots = True

    def __init__(self, measure: Measure, X: Array) -> None:
        self.tree = KDTree.build(measure, X).tree
        levels = node_levels(len(self.tree.leaves))
        self.nodes = np.concatenate([np.empty((0, 2), np.int32), *reversed(levels)])
        super().__init__(measure, X, self.tree.rows.astype(np.int64))

    def renumber(self) -> Array:
        old, self.order = self.order, np.arange(len(self.order))
        self.X, places = self.X.take(old, 0), np.empty(len(old), np.int32)
        places[old] = self.order
        rows, first_rows = self.order.astype(np.int32), places[self.tree.first_rows]
        self.tree = self.tree._replace(rows=rows, first_rows=first_rows)
        return old

    def nearest(self, k: int) -> Nearest:
        """Return up to k nearest rows of each row, and its own number in the other places.

        No row that is left out is nearer than the first distance. A search is quicker for starting
        with a limit, and rows that are close in the tree's order can share one.
        """
        nearest = Nearest(np.empty((len(self.X), k)), np.empty((len(self.X), k), np.int64))

        def run(rows: slice) -> None:
            probes, own = self.X[rows], results.nearest_of(nearest, rows)
            leaders = probes[::_SHARING].copy()
            self._search(self.tree, leaders, found := results.empty_nearest(len(leaders), k))
            own.distances[:] = found.distances[:, :1].repeat(_SHARING, 0)[: len(probes)]
            own.rows[:] = np.arange(rows.start, rows.stop)[:, None]
            self._search(self.tree, probes, own)

        pool.run_blocks(run, len(self.X), 2 * _tree_cost(self.X.shape[1]))
        return nearest

    def _search(self, tree: kd_search.Tree, probes: Array, collector: Nearest | Outsiders) -> None:
        job = self.measure.metric.term, ALL_VISIBLE, probes, tree_scratch(probes.shape[1])
        kd_search.search(*job, collector, tree, 0, NO_ROW)

    def _searcher(self, groups: Array, shares: Array) -> Callable[[Outsiders], None]:
        first_rows, own = self.tree.first_rows.copy(), np.empty(self.tree.first_rows.shape, int)
        mark_mixed(self.nodes, self.tree.rows, groups, own, first_rows)
        tree = self.tree._replace(first_rows=first_rows)
        return lambda collector: self._search(tree, self.X.take(collector.probes, 0), collector)

    def _blocks(self, groups: Array) -> list[slice]:
        return pool.blocks(len(groups), _tree_cost(self.X.shape[1]))


class ScanSearch(_Search):
    def __init__(self, measure: Measure, X: Array) -> None:
        super().__init__(measure, X, np.arange(len(X)))
        self.screen = screening.float_screen(measure, X)
        self.coded = screening.encode_rows(measure, self.screen, X)

    def nearest(self, k: int) -> Nearest:
        return Flat(self.measure, self.X).nearest(self.X, k, ALL_VISIBLE)

    def _searcher(self, groups: Array, shares: Array) -> Callable[[Outsiders], None]:
        # Shares differ little within a step, which keeps the limits tight.
        drops = np.flatnonzero(np.diff(np.floor(2 * np.log2(shares)))) + 1
        steps = _cut(len(groups), max(_VALUES_PER_STEP // self.X.shape[1], 48), drops)

        def search(collector: Outsiders) -> None:
            scanner = Scanner(self.measure, self.screen, self.X.take(collector.probes, 0))
            visibility = ALL_VISIBLE
            if groups[collector.probes[0]] == groups[collector.probes[-1]]:
                is_outside = groups != groups[collector.probes[0]]
                visibility = Visibility(is_outside.astype(np.uint32), 0)
            for step in steps:
                pool.checkpoint()
                scanner.scan(
                    scan.Rows(self.X, step.start, step.stop, visibility),
                    screening.part_of(self.coded, step),
                    collector._replace(largest_share=float(shares[step.start])),
                )

        return search

    def _blocks(self, groups: Array) -> list[slice]:
        starts = np.flatnonzero(np.diff(groups, prepend=-1, append=-1))
        is_large = np.diff(starts) >= _LARGE_GROUP
        cuts = np.append(starts[:-1][is_large], starts[1:][is_large])
        return _cut(len(groups), _PROBES_PER_SCAN, cuts)


def _cut(count: int, longest: int, cuts: Array) -> list[slice]:
    bounds = sorted({0, *cuts.tolist(), count})
    return [part for ends in itertools.pairwise(bounds) for part in pool.slices(*ends, longest)]


def search_over(measure: Measure, X: Array) -> TreeSearch | ScanSearch:
    suits_tree = X.shape[1] <= 5 or _tree_cost(X.shape[1]) < _scan_cost(*X.shape)
    return (TreeSearch if suits_tree else ScanSearch)(measure, X)
