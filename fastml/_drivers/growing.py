"""Grow trees greedily: each node takes the split that lowers its impurity most.

Threads share the columns of a large node, and then take whole subtrees. Which nodes are large
depends on the data alone, and so does the tree.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.ranking import DenseRanking, SparseRanking
from fastml._drivers.sorting import new_sorter
from fastml._drivers.trees import NODE, Tree, Trees
from fastml._kernels import grow, leaves, tree_layout
from fastml._kernels.grow import Growth, Rules, Scratch, Turn
from fastml._kernels.split_categories import Categories, NoCategories, Tally
from fastml._kernels.split_entries import Labels, Values
from fastml._kernels.split_gains import FIRST_SLOT, WIDTH, Table
from fastml._kernels.split_thresholds import COPIES, Entries
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import checkpoint, run_all, slices
from fastml._runtime.vector import MOST_LANES

# A node whose search reads fewer keys than this is not worth sharing among threads.
_WORTH_SHARING = 100_000
_PADDING = 64
# Small trees are grown in batches of up to this many rows in all.
BATCH_ROWS = 2**15


class Limits(NamedTuple):
    criterion: str
    is_multiway: bool = False
    is_shuffled: bool = True  # or else the first column wins a tie
    n_draws: int = 2**62
    most_depth: int = 2**62
    most_leaves: int = 0
    least_to_split: int = 2
    least_rows: int = 1
    least_weight_share: float = 0.0
    least_decrease: float = 0.0

    @property
    def uses_logs(self) -> bool:
        return self.criterion in ("entropy", "log_loss", "gain_ratio", "poisson")


class Targets(NamedTuple):
    """outputs x rows of values, or of int32 codes: an output's classes lie between two edges."""

    values: Array
    edges: Array

    @property
    def width(self) -> int:
        return int(self.edges[-1]) if len(self.edges) else len(self.values)


class _Workspace(NamedTuple):
    source: Any
    categories: Any
    target: Any
    scratch: Scratch
    nodes: Array
    heap: Array


class Grower:
    def __init__(self, X: Any, n_codes: Array, targets: Targets, limits: Limits) -> None:
        self.X, self.n_codes, self.targets, self.limits = X, n_codes, targets, limits
        self.ranking = DenseRanking(X, n_codes) if isinstance(X, np.ndarray) else SparseRanking(X)
        self._columns = self.ranking.varying.astype(np.int32)
        # Constant columns are never drawn, but they use up their share of the draws.
        share = min(limits.n_draws / X.shape[1], 1)
        self._n_draws = max(math.ceil(share * len(self._columns) - 1e-9), 1)
        self._n_keys = int(n_codes.max()) + 1
        self._idle: list[_Workspace] = []
        self._values, self._gain_unit = targets.values, math.log(2) if limits.uses_logs else 1.0
        if not len(targets.edges):
            scale = _scale_of(targets.values)
            self._values = targets.values * scale
            self._gain_unit = scale if limits.uses_logs else min(scale, 1e150) ** 2

    def grow(self, weights: Array, seeds: Array, is_alone: bool = False) -> Trees:
        """Grow a tree for each seed and row of weights. One that is alone uses all threads."""
        scaled = weights * _scale_of(weights)
        places = np.flatnonzero(scaled > 0)
        bounds = np.searchsorted(places, np.arange(len(seeds) + 1) * weights.shape[1])
        rows = (places % weights.shape[1] if len(seeds) > 1 else places).astype(np.int32)
        roots = np.zeros((len(seeds), grow.NODE_WIDTH), np.int64)
        roots[:, grow.START], roots[:, grow.STOP] = bounds[:-1], bounds[1:]
        roots[:, grow.TREE], roots[:, grow.SEED] = np.arange(len(seeds)), seeds
        shared = rows, scaled, np.empty(len(rows), np.int32)
        rules = self._rules(len(rows), float(scaled.sum()) / len(seeds), is_alone)
        with self._workspace() as space:
            if is_alone and len(rows) > rules.survey_above and not rules.is_best_first:
                least = max(rules.least_to_split, rules.survey_above + 1)
                top = self._grow_from(roots, shared, rules._replace(least_to_split=least), space)
                nodes, members = self._finish_subtrees(*top, shared, rules)
            else:
                nodes, members = self._grow_from(roots, shared, rules, space)
            return self._as_trees(nodes, members, roots[:, grow.DETAIL], rows, weights)

    def _rules(self, n_rows: int, weight: float, is_alone: bool) -> Rules:
        limits, row_cost = self.limits, self._n_draws * self.ranking.cost_per_value + 1
        large = int(2 * grow.BUDGET / row_cost) + 1
        if is_alone:
            large = min(large, max(n_rows // 16, int(_WORTH_SHARING / row_cost) + 1))
        return Rules(
            uses_logs=int(limits.uses_logs),
            by_ratio=int(limits.criterion == "gain_ratio"),
            is_shuffled=int(limits.is_shuffled),
            n_draws=self._n_draws,
            most_depth=limits.most_depth,
            is_best_first=int(limits.most_leaves > 0),
            most_leaves=limits.most_leaves or n_rows,
            least_to_split=max(limits.least_to_split, 2 * limits.least_rows),
            least_rows=limits.least_rows,
            least_weight=limits.least_weight_share * weight,
            least_gain=limits.least_decrease * weight * len(self._values) * self._gain_unit,
            survey_above=large,
        )

    def _grow_from(
        self, roots: Array, shared: tuple, rules: Rules, space: _Workspace
    ) -> tuple[Array, Array]:
        """Return the nodes of each root in turn, itself first, and their lists of categories."""
        rows, weights, part_stops = shared
        counts, members = np.zeros(grow.MEMBERS + 1, np.int64), np.empty(0, np.int32)
        status = grow.PAUSED
        while status != grow.FINISHED:
            checkpoint()
            if len(members) <= (needed := counts[grow.MEMBERS] + self._n_keys):
                members = np.resize(members, 4 * needed)
            tree = Growth(
                roots, space.nodes, counts, rows, weights, part_stops, members, space.heap
            )
            turn = Turn(0, 0, rules.n_draws, 0)
            if status == grow.NEEDS_SURVEY:
                found = self._survey(tree, rules)
                space.scratch.found[: len(found)] = found
                turn = Turn(0, rules.n_draws, rules.n_draws, len(found))
            status = _run(space, tree, rules, turn)
        return space.nodes[: counts[grow.NODES]], members[: counts[grow.MEMBERS]]

    def _survey(self, tree: Growth, rules: Rules) -> Array:
        def search(draws: slice) -> Array:
            checkpoint()
            with self._workspace() as space:
                n_found = _run(space, tree, rules, Turn(1, draws.start, draws.stop, 0))
                return space.scratch.found[:n_found].copy()

        node = tree.nodes[tree.counts[grow.EXAMINED]]
        column_cost = (node[grow.STOP] - node[grow.START]) * self.ranking.cost_per_value
        size = min(-(-rules.n_draws // thread_count()), int(grow.BUDGET / column_cost) + 1)
        return np.vstack(run_all(search, slices(0, rules.n_draws, size)))

    def _finish_subtrees(
        self, top: Array, members: Array, shared: tuple, rules: Rules
    ) -> tuple[Array, Array]:
        sizes = top[:, grow.STOP] - top[:, grow.START]
        is_open = (sizes <= rules.survey_above) & (sizes >= rules.least_to_split)
        roots = np.flatnonzero(is_open & (top[:, grow.DEPTH] < rules.most_depth))
        roots = roots[np.argsort(-sizes[roots], stable=True)]

        def subtree(root: int) -> tuple[Array, Array]:
            with self._workspace() as space:
                nodes, members = self._grow_from(top[[root]], shared, rules, space)
                return nodes.copy(), members

        grown = run_all(subtree, roots.tolist())
        all_nodes, all_members, n_nodes, n_members = [top], [members], len(top), len(members)
        for root, (nodes, members) in zip(roots, grown, strict=True):
            nodes[:, grow.CHILD] += (n_nodes - 1) * (nodes[:, grow.CHILD] > 0)
            nodes[:, grow.DETAIL] += n_members * (nodes[:, grow.RULE] >= tree_layout.SET_LISTED)
            top[root] = nodes[0]
            all_nodes.append(nodes[1:])
            all_members.append(members)
            n_nodes, n_members = n_nodes + len(nodes) - 1, n_members + len(members)
        return np.concatenate(all_nodes), np.concatenate(all_members)

    @contextlib.contextmanager
    def _workspace(self) -> Iterator[_Workspace]:
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._new_workspace()
        yield space
        self._idle.append(space)

    def _new_workspace(self) -> _Workspace:
        n_rows, width = self.X.shape[0], self.targets.width
        has_classes, n_keys = len(self.targets.edges) > 0, self._n_keys
        n_slots = FIRST_SLOT + (width if has_classes else 2 * width)
        if (n_cells := n_slots * (n_keys + 2 * COPIES * WIDTH)) >= 2**31:
            raise ValueError(
                f"{width:,} classes or outputs and {n_keys - 1:,} categories in a column are too "
                "many for a tree. If y holds measurements, use a regressor."
            )
        require_memory(8 * n_cells, "Counting each class in each category")
        shape = len(self._values) + 2, n_rows + n_slots + _PADDING

        def new_entries() -> Entries:
            keys, cells = np.empty((2, shape[1]), np.int32)
            return Entries(keys, np.empty(shape, np.int32), np.empty(shape), cells)

        entries, sums = new_entries(), aligned_zeros((COPIES, n_slots, WIDTH), np.float64)
        cuts, gains = aligned_zeros((2, WIDTH), np.float64)
        scratch = Scratch(
            columns=self._columns.copy(),
            found=np.empty((len(self._columns), grow.FOUND_WIDTH)),
            entries=entries,
            gathered=new_entries() if self.ranking.is_sparse else entries,
            table=Table(sums[0], sums, cuts, gains, np.empty((width + 1, 3))),
            sorter=new_sorter(shape[1]),
        )
        by_key = np.zeros((COPIES if n_keys <= WIDTH else 1, n_slots, n_keys + MOST_LANES))
        tally = Tally(by_key[0], by_key, *np.empty((2, n_keys), np.int32))
        categories = Categories(self.n_codes, int(self.limits.is_multiway), tally)
        return _Workspace(
            self.ranking.source(shape[0], n_slots),
            categories if n_keys > 1 else NoCategories(),
            Labels(self._values, np.zeros((1, n_slots, 5)))
            if has_classes
            else Values(self._values),
            scratch,
            nodes=np.empty((2 * max(n_rows, BATCH_ROWS), grow.NODE_WIDTH), np.int64),
            heap=np.empty((n_rows, 2)),
        )

    def _as_trees(
        self, raw: Array, members: Array, first_members: Array, rows: Array, weights: Array
    ) -> Trees:
        """Number each tree's nodes, values and lists from its own start."""
        owners, is_leaf = raw[:, grow.TREE].copy(), raw[:, grow.CHILD] == 0
        bounds = np.searchsorted(owners, np.arange(len(weights) + 1))
        nodes, rules = np.empty(len(raw), NODE), (raw[:, grow.RULE] * ~is_leaf).astype(np.uint8)
        nodes["child"] = np.where(is_leaf, np.arange(len(raw)), raw[:, grow.CHILD]) - bounds[owners]
        nodes["column"] = raw[:, grow.COLUMN] * ~is_leaf
        details = raw[:, grow.DETAIL] - first_members[owners] * (rules >= tree_layout.SET_LISTED)
        nodes["threshold"] = np.where(is_leaf, np.inf, details.view(np.float64))
        cuts = np.flatnonzero(~is_leaf & (rules <= tree_layout.MISSING_RIGHT))
        nodes["threshold"][cuts] = self._thresholds(raw, cuts)

        ends = np.flatnonzero(is_leaf | (rules == tree_layout.MULTIWAY))
        starts, stops = raw[:, grow.START][ends], raw[:, grow.STOP][ends]
        values = np.zeros((len(ends), self.targets.width))
        sums = leaves.Ends(starts, stops, owners[ends], rows, weights, np.empty(len(ends)), values)
        end_slots, impurities = np.arange(len(ends), dtype=np.int32), np.empty(0)
        if has_classes := len(self.targets.edges) > 0:
            values = values[: leaves.class_shares(sums, self.targets.values, end_slots)].copy()
        else:
            impurities = np.empty(len(ends))
            leaves.means(sums, self.targets.values, int(self.limits.uses_logs), impurities)
        value_bounds = np.searchsorted(ends[end_slots >= 0], bounds)
        slots, of_leaves = np.zeros(len(raw), np.int32), is_leaf[ends]
        slots[ends] = end_slots - value_bounds[sums.trees] * (end_slots >= 0)
        joined = Tree(
            nodes,
            values,
            members.copy(),
            rules,
            slots,
            sizes=(stops - starts)[of_leaves].astype(np.int32),
            weights=narrowed(sums.weights[of_leaves]),
            impurities=impurities,
            kept_targets=np.empty((0, self.targets.width)),
            kept_shares=np.empty(0, np.float32),
        )
        leaf_bounds, empty = np.searchsorted(ends[of_leaves], bounds), np.zeros_like(bounds)
        columns = Tree(
            nodes=bounds,
            values=value_bounds,
            members=np.append(first_members, len(members)),
            rules=bounds,
            slots=bounds,
            sizes=leaf_bounds,
            weights=leaf_bounds,
            impurities=empty if has_classes else leaf_bounds,
            kept_targets=empty,
            kept_shares=empty,
        )
        table = np.ascontiguousarray(np.array(columns, np.int64).T)
        return Trees(joined, table, self.X.shape[1], self.targets.edges, self.limits.uses_logs)

    def _thresholds(self, raw: Array, cuts: Array) -> Array:
        if not len(cuts):
            return np.empty(0)
        below, above = (
            self.X[raw[:, row][cuts], raw[:, grow.COLUMN][cuts]].astype(np.float64)
            for row in (grow.DETAIL, grow.ROW_ABOVE)
        )
        middle = below / 2 + above / 2
        # With NaN on one side, the split parts the missing values from all others.
        middle = np.where(np.isnan(above), np.inf, np.where(middle < above, middle, below))
        return np.where(np.isnan(below), -np.inf, middle)


def _run(space: _Workspace, tree: Growth, rules: Rules, turn: Turn) -> int:
    return grow.grow(space.source, space.categories, space.target, rules, tree, space.scratch, turn)


def _scale_of(values: Array) -> float:
    """Return the power of two that brings values near 1, so that squares stay in range."""
    return 2.0 ** min(-math.frexp(max(values.max(), -values.min()))[1], 1000)


def narrowed(values: Array) -> Array:
    narrow = np.minimum(values, 1e38).astype(np.float32)
    return narrow if np.array_equal(narrow, values) else values
