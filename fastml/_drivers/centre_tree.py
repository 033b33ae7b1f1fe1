"""Hierarchical k-means: split the leaves of a tree by k-means, in waves, the loosest first."""

from __future__ import annotations  # or np.random would be imported at once

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import Settings
from fastml._drivers.points import SparsePoints, take
from fastml._drivers.row_keys import row_keys, stable_order
from fastml._kernels import collect, descent, small_kmeans
from fastml._kernels.sparse import as_csr
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import progress_bar

# Up to this many multiplications in a step, one kernel does the whole run.
_SMALL = 3_000_000
# When clusters are counted, a wave takes the leaves with this share of the largest inertia.
_WAVE_SHARE = 0.8
# Below this filling, as in texts, the mean variance of a column is so small that steps would crawl
# on for no gain, and the tolerance is taken as a share of the whole variance instead. Such rows
# are about equally far apart, so k-means++ has nothing to go by either.
_SCATTERED = 0.01
_STEP_VALUES = 1 << 15


class CentreTree(NamedTuple):
    """One entry for each node. Node 0 is the root, and a node's children follow each other."""

    centers: Array
    parents: Array  # -1 at the root
    first_children: Array  # -1 at leaves
    n_children: Array
    depths: Array
    weights: Array  # of the rows that reach the node
    inertias: Array  # of those rows, about the node's centre
    labels: Array  # -1 at inner nodes


class Limits(NamedTuple):
    branching: int
    n_leaves: float
    depth: float
    leaf_weight: float


def descend(
    space: Space, centres: Array, tree: descent.Branches, rows: Array, nodes: Array
) -> tuple[Array, Array]:
    """Return where these rows end, starting at these nodes, and their squared distances there."""
    points, nodes, squares = space.points, nodes.astype(np.int64), np.zeros(len(rows))
    pairs: Any = descent.DensePairs(points.X, centres)
    if isinstance(points, SparsePoints):
        pairs = descent.SparsePairs(points.csr, points.packed(space.inward(centres)))

    def run(block: slice) -> None:
        for part in pool.slices(
            block.start, block.stop, int(_STEP_VALUES / (points.row_cost + 8)) + 1
        ):
            descent.descend(pairs, tree, rows[part], nodes[part], squares[part])

    steps = min(tree.levels, math.log(len(centres) + 1, max(tree.n_children[0], 2)))
    pool.run_blocks(run, len(rows), (5 + points.row_cost) * max(tree.n_children[0], 2) * steps)
    return nodes, squares


class _Growth:
    def __init__(self, X: Any, weights: Array, rng: np.random.Generator) -> None:
        self.X, self.weights, self.rng = X, weights, rng
        self.space, self.filling = Space(X, 1, False), _filling(X)
        self.dtype = np.float32 if X.dtype == np.float32 else np.float64
        # In this order, neither the order of X nor weights in place of copies change any draw.
        order = stable_order(row_keys(X))
        self.rows = order[weights[order] > 0]
        mean = self.space.mean(weights)
        inertia = self.space.inertia(mean, weights, np.zeros(len(weights), np.int32))
        self.centres = [mean]
        self.parents, self.depths = np.array([-1]), np.array([0])
        self.masses, self.inertias = np.array([weights.sum()]), np.array([inertia])
        self.spans = np.array([[0, len(self.rows)]])  # of each node, in self.rows
        self.is_open, self.n_leaves = np.array([True]), 1

    def next_wave(self, limits: Limits) -> tuple[Array, Array]:
        """Return the leaves to split, and into how many parts."""
        sizes = self.spans[:, 1] - self.spans[:, 0]
        self.is_open &= (sizes > 1) & (self.inertias > 0)
        self.is_open &= (self.depths < limits.depth) & (self.masses > limits.leaf_weight)
        leaves, step = np.flatnonzero(self.is_open), limits.branching - 1
        if limits.n_leaves == math.inf or len(leaves) == 0:
            return leaves, np.full(len(leaves), limits.branching)
        leaves = leaves[self.inertias[leaves] >= _WAVE_SHARE * self.inertias[leaves].max()]
        leaves = leaves[np.argsort(-self.inertias[leaves], kind="stable")]
        room = int(limits.n_leaves) - self.n_leaves - step * np.arange(len(leaves))
        order = np.argsort(leaves[room > 0])
        return leaves[order], np.minimum(room[order], step) + 1

    def split(self, leaves: Array, counts: Array, n_init: int, settings: Settings) -> None:
        width, (firsts, stops) = int(counts.max()), self.spans[leaves].T
        size = (len(self.parents) + 4 * len(leaves) * width) * self.X.shape[1] * 8
        require_memory(size, "The centres of the tree")
        starts = np.append(0, np.cumsum(stops - firsts))
        owners = np.arange(len(leaves)).repeat(stops - firsts)
        places = np.arange(starts[-1]) + (firsts - starts[:-1])[owners]
        draws = self.rng.random((len(leaves), n_init, width, 2 + int(math.log(width))))
        centres = np.zeros((len(leaves), width, self.X.shape[1]), self.dtype)
        sets = small_kmeans.Sets(self.rows[places], starts, counts, draws, centres)
        _cluster(self.X, self.weights, sets, self.filling, settings)

        # Rows go where `predict` will send them. Here each leaf's number is its first child's.
        centres = centres.reshape(-1, centres.shape[2])
        branches = descent.Branches(np.arange(len(centres)), counts.repeat(width), len(centres), 1)
        parts, squares = descend(self.space, centres, branches, sets.rows, owners * width)
        weights = self.weights[sets.rows]
        masses, inertias = (
            np.bincount(parts, w, len(centres)) for w in (weights, weights * squares)
        )
        bounds, grouped = np.zeros(len(centres) + 2, np.int64), np.empty_like(sets.rows)
        collect.group_pairs(parts, sets.rows, squares, bounds, grouped, weights)
        self.rows[places] = grouped

        is_used = (masses > 0).reshape(-1, width)
        is_used &= is_used.sum(axis=1, keepdims=True) > 1
        new = np.flatnonzero(is_used)
        spans = np.column_stack([bounds[new], bounds[new + 1]])
        self.spans = np.vstack([self.spans, spans + (firsts - starts[:-1])[new // width, None]])
        self.centres.append(centres[new])
        self.parents = np.append(self.parents, leaves[new // width])
        self.depths = np.append(self.depths, self.depths[leaves[new // width]] + 1)
        self.masses = np.append(self.masses, masses[new])
        self.inertias = np.append(self.inertias, inertias[new])
        self.is_open[leaves] = False
        self.is_open = np.append(self.is_open, np.ones(len(new), bool))
        self.n_leaves += len(new) - int(is_used.any(axis=1).sum())

    def finished(self) -> tuple[CentreTree, Array]:
        n_children = np.bincount(self.parents[1:], minlength=len(self.parents))
        first_children, labels = np.full((2, len(self.parents)), -1)
        parents, firsts = np.unique(self.parents[1:], return_index=True)
        first_children[parents] = firsts + 1
        leaves = np.flatnonzero(n_children == 0)
        leaves = leaves[np.argsort(self.spans[leaves, 0])]  # from left to right
        labels[leaves] = np.arange(len(leaves))
        row_labels = np.full(len(self.weights), -1, np.int32)
        row_labels[self.rows] = labels[leaves].repeat(np.diff(self.spans[leaves])[:, 0])
        links = self.parents, first_children, n_children, self.depths
        tree = CentreTree(np.vstack(self.centres), *links, self.masses, self.inertias, labels)
        if len(weightless := np.flatnonzero(row_labels < 0)):
            row_labels[weightless] = labels[route(self.space, tree, weightless)]
        return tree, row_labels


def grow(
    X: Any,
    weights: Array,
    limits: Limits,
    n_init: int,
    settings: Settings,
    rng: np.random.Generator,
) -> tuple[CentreTree, Array, int]:
    """Return the tree, the label of each row, and the number of waves."""
    growth, total = _Growth(X, weights, rng), int(min(limits.n_leaves, len(weights)))
    if growth.filling < _SCATTERED:
        settings = settings._replace(tol=settings.tol * X.shape[1])
    with progress_bar("hierarchical k-means", total - 1, settings.verbose) as advance:
        while len((wave := growth.next_wave(limits))[0]):
            before = growth.n_leaves
            growth.split(*wave, n_init, settings._replace(verbose=False))
            advance(growth.n_leaves - before)
    return *growth.finished(), len(growth.centres) - 1


def _filling(X: Any) -> float:
    """Return about what share of the values is not zero, however they are stored."""
    sample = X[:: X.shape[0] // 64 + 1]
    return float((sample != 0).sum() / sample.shape[0] / sample.shape[1])


def route(space: Space, tree: CentreTree, rows: Array, depth: int | None = None) -> Array:
    """Return the node that each row reaches from the root, going no deeper than `depth`."""
    n_nodes = len(tree.centers)
    shapes = tree.centers.shape[1:], tree.first_children.shape, tree.n_children.shape
    is_typed = tree.first_children.dtype == tree.n_children.dtype == np.int64
    is_typed &= tree.centers.dtype in (np.float32, np.float64)
    if n_nodes == 0 or not is_typed or shapes != ((space.n_columns,), (n_nodes,), (n_nodes,)):
        raise ValueError("The parts of tree_ do not fit together.")
    levels = n_nodes if depth is None else min(depth, n_nodes)
    branches = descent.Branches(tree.first_children, tree.n_children, n_nodes, levels)
    return descend(space, tree.centers, branches, rows, np.zeros(len(rows), np.int64))[0]


def _cluster(
    X: Any, weights: Array, sets: small_kmeans.Sets, filling: float, settings: Settings
) -> None:
    """Fill in the centres of each set."""
    sizes, (_, width, n_columns) = np.diff(sets.starts), sets.centres.shape
    costs = sizes * width * (int(n_columns * min(max(4 * filling, 0.25), 1)) + 8)
    init = "random" if filling < _SCATTERED else "k-means++"

    def run_large(s: int) -> None:
        rows = np.sort(sets.rows[sets.starts[s] : sets.starts[s + 1]])
        k, rng = (
            min(sets.counts[s], len(rows)),
            np.random.default_rng(sets.draws[s].ravel().view(np.uint64)),
        )
        space = Space(X if len(rows) == len(weights) else take(X, rows), k, False)
        if (n_init := sets.draws.shape[1]) > 1:
            centres = space.fit(weights[rows], k, init, n_init, settings, rng).centres
        else:
            centres = space.centres(weights[rows], k, init, settings, rng)
        sets.centres[s, :k], sets.centres[s, k:] = centres, centres[0]

    def run_small(part: slice) -> None:
        own = sets._replace(counts=sets.counts[part], draws=sets.draws[part])
        own = own._replace(
            starts=sets.starts[part.start : part.stop + 1], centres=sets.centres[part]
        )
        source, own_weights = X, weights
        if not isinstance(X, np.ndarray):  # a copy, so that steps read the rows in order
            rows = sets.rows[own.starts[0] : own.starts[-1]]
            source, own_weights = X[rows], weights[rows]
            own = own._replace(rows=np.arange(len(rows)), starts=own.starts - own.starts[0])
        n_rows, n_trials = sizes[part].max(), sets.draws.shape[3]
        points, scratch = _set_of(source, n_rows), _scratch(n_rows, width, n_columns, n_trials)
        small_kmeans.cluster_sets(
            points, own_weights, own, settings.max_iter, settings.tol, scratch
        )

    def run(part: slice) -> None:
        run_large(part.start) if costs[part.start] > _SMALL else run_small(part)

    # A large set is a part of its own, and small ones go together.
    is_first = np.diff(np.cumsum(costs) // (_SMALL // 10), prepend=-1) > 0
    is_first[1:] |= costs[:-1] > _SMALL
    firsts = np.flatnonzero(is_first).tolist()
    parts = sorted(map(slice, firsts, [*firsts[1:], len(costs)]), key=lambda p: -costs[p.start])
    pool.run_all(run, parts)


def _set_of(X: Any, n_rows: int) -> small_kmeans.Set:
    if isinstance(X, np.ndarray):
        return small_kmeans.DenseSet(X, np.empty((n_rows, X.shape[1])))
    by_row = np.empty(n_rows, np.int64), np.empty(n_rows)
    return small_kmeans.SparseSet(as_csr(X), *by_row, np.empty(X.shape[1]))


def _scratch(n_rows: int, k: int, n_columns: int, n_trials: int) -> small_kmeans.Scratch:
    by_row = np.empty(n_rows), np.empty(n_rows, np.int64), np.empty(n_rows)
    by_centre = *np.empty((5, k, n_columns)), *np.empty((2, k)), np.empty(k, np.int64)
    return small_kmeans.Scratch(*by_row, np.empty((n_trials, n_rows)), *by_centre)
