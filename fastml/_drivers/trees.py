"""Fitted trees as plain arrays, and the journeys of rows down them.

Only leaves keep statistics. Those of the other nodes follow from them (tree_summary.py).
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastml._kernels import descend, tree_layout
from fastml._kernels.checks import count_outside
from fastml._kernels.descend import Cells, Forest, MarkedCells, Nodes, Task
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import WORTH_A_THREAD, run_all, run_with_progress, slices

# A categorical split has an integer detail in the bits of its threshold. A leaf is its own child,
# with an infinite threshold.
NODE = np.dtype([("threshold", np.float64), ("column", np.int32), ("child", np.int32)])
_NO_TOTALS, _NO_ENDS = np.empty((0, 0)), np.empty((0, 0), np.int32)
_STEP_COST = 2
_BLOCK_VALUES = 2**21
_SPARSE_BATCH = 112
# Sparse rows move as sets if they fill less than this share of the columns that are tested.
_FULLEST_FOR_SETS = 0.02
_WORTH_MARKING = 256

# Does a task for some rows, which lie in a block.
_Walker = Callable[[slice, Array, Task], None]


class Tree(NamedTuple):
    nodes: Array
    values: Array  # shares of classes, or means of outputs
    members: Array  # lists of categories
    rules: Array  # for each node: a constant of tree_layout
    slots: Array  # for each node where rows can end: its row of values, or ~class
    sizes: Array  # for each leaf: its rows,
    weights: Array  # their weight,
    impurities: Array  # and in regression their impurity
    kept_targets: Array  # the rows of the impure leaves, one leaf after another, for quantiles
    kept_shares: Array

    @property
    def is_leaf(self) -> Array:
        return self.nodes["child"] == np.arange(len(self.nodes))

    @property
    def details(self) -> Array:
        return self.nodes["threshold"].view(np.int64)


def _end_to_end(parts: Sequence[Array]) -> Array:
    """NumPy copies records field by field, and plain bytes twenty times faster."""
    if parts[0].dtype != NODE:
        return np.concatenate(parts)
    return np.concatenate([part.view(np.uint8) for part in parts]).view(NODE)


def _as_forest(joined: Tree, starts: Array) -> Forest:
    views = (joined.nodes.view(dtype) for dtype in (np.float64, np.int64, np.int32))
    nodes = Nodes._make((*views, joined.rules, joined.members))
    return Forest(starts, nodes, joined.slots, joined.values)


class Trees:
    """Trees laid end to end.

    `edges` bound each output's classes among the values, and are empty in regression. `uses_logs`
    says whether impurity is entropy or Poisson deviance.
    """

    def __init__(
        self, joined: Tree, starts: Array, n_columns: int, edges: Array, uses_logs: bool
    ) -> None:
        self.joined, self.starts, self.n_columns = joined, starts, n_columns
        self.edges, self.uses_logs = edges, uses_logs
        self.forest = _as_forest(joined, starts)
        last_rule = joined.rules.max()
        self._has_only_thresholds = bool(last_rule <= tree_layout.MISSING_RIGHT)
        self._has_lists = bool(last_rule >= tree_layout.SET_LISTED)
        self._row_cost = _STEP_COST * (len(joined.nodes) // len(self) + 8).bit_length() * len(self)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        lengths = np.vstack([np.diff(part.starts, axis=0) for part in parts])
        return parts[0]._joined([part.joined for part in parts], lengths)

    def like(self, trees: Sequence[Tree]) -> Self:
        """Return other trees for the same columns and targets."""
        return self._joined(trees, np.array([[len(part) for part in tree] for tree in trees]))

    def _joined(self, trees: Sequence[Tree], lengths: Array) -> Self:
        starts = np.zeros((len(lengths) + 1, len(Tree._fields)), np.int64)
        np.cumsum(lengths, axis=0, out=starts[1:])
        joined = Tree._make(map(_end_to_end, zip(*trees, strict=True))) if trees[1:] else trees[0]
        return type(self)(joined, starts, self.n_columns, self.edges, self.uses_logs)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, number: int) -> Tree:
        bounds = zip(self.joined, self.starts[number], self.starts[number + 1], strict=True)
        return Tree._make(part[start:stop] for part, start, stop in bounds)

    def each(self) -> list[Tree]:
        return [self[number] for number in range(len(self))]

    def state(self) -> dict[str, Any]:
        names = ("starts", "n_columns", "edges", "uses_logs")
        return self.joined._asdict() | {name: getattr(self, name) for name in names}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Whatever the state holds, no kernel will be led out of bounds."""
        joined = Tree._make(np.asarray(state[name]) for name in Tree._fields)
        starts, edges = np.asarray(state["starts"]), np.asarray(state["edges"])
        lengths, width = np.diff(starts, axis=0), joined.values.shape[1]
        indexed = (*joined[:5], starts, edges)
        is_sound = (
            [part.dtype for part in indexed] == [NODE, "f8", "i4", "u1", "i4", "i8", "i8"]
            and [part.ndim for part in indexed] == [1, 2, 1, 1, 1, 2, 1]
            and not starts[0].any()
            and starts[-1].tolist() == [len(part) for part in joined]
            and (starts >= 0).all()
            and (lengths >= 0).all()
            and lengths[:, descend.NODES].min() > 0
            and len(joined.nodes) == len(joined.rules) == len(joined.slots)
            and width > 0
            and (len(edges) == 0 or (edges[[0, -1]].tolist() == [0, width] and edges.min() >= 0))
            and (np.diff(edges) > 0).all()
        )
        trees = cls(joined, starts, int(state["n_columns"]), edges, bool(state["uses_logs"]))
        if not is_sound or descend.count_faults(trees.forest, trees.n_columns):
            raise ValueError("its trees are not consistent")
        return trees

    def totals(self, X: Any, votes: bool = False) -> Array:
        """Return each row's sum of values, or of votes, over the trees."""
        require_memory(8 * X.shape[0] * self.joined.values.shape[1], "The predictions")
        totals = np.zeros((X.shape[0], self.joined.values.shape[1]))
        self.add_totals(X, None, votes, totals)
        return totals

    def add_totals(self, X: Any, is_chosen: Array | None, votes: bool, totals: Array) -> None:
        action = descend.ADD_VOTE if votes else descend.ADD_VALUES
        self._descend(X, is_chosen, action, totals, _NO_ENDS)

    def ends(self, X: Any, is_chosen: Array | None = None) -> Array:
        """Return the node at which each row ends, as trees x rows."""
        require_memory(4 * len(self) * X.shape[0], "The leaves of these rows")
        ends = np.zeros((len(self), X.shape[0]), np.int32)
        self._descend(X, is_chosen, descend.NOTE_NODE, _NO_TOTALS, ends)
        return ends

    @functools.cached_property
    def _set_columns(self) -> Array:
        columns = self.joined.nodes["column"][self.joined.rules == tree_layout.SET_OF_BITS]
        return np.flatnonzero(np.bincount(columns))

    def _marked(self, X: Array) -> MarkedCells:
        values, marks, sets = X.astype(np.float64), np.isnan(X).astype(np.int64), self._set_columns
        keys = np.fmax(values[:, sets] + 1, 0).clip(max=tree_layout.SET_BITS).astype(np.int64)
        marks[:, sets] = (keys < tree_layout.SET_BITS) << (keys + descend.RULE_BITS)
        values[:, sets] = np.nan
        return MarkedCells(values.reshape(-1), marks.reshape(-1))

    def _is_plain(self, values: Array, n_rows: int) -> int:
        """Whether the quicker steps will do. They do not pay for a search of long rows."""
        pays = len(values) <= 4 * self._row_cost * n_rows
        return int(self._has_only_thresholds and pays and not count_outside(values, np.inf, 1))

    def _dense_walker(self, X: Array) -> _Walker:
        """X is in C or Fortran order."""
        n_rows, width = X.shape
        if not X.flags.c_contiguous:
            by_column = X.T.reshape(-1)
            whole = Cells(by_column, n_rows, self._is_plain(by_column, n_rows))
            return lambda _, rows, task: descend.descend_dense(whole, 1, 0, rows, self.forest, task)
        marks_pay = not self._has_lists and n_rows >= _WORTH_MARKING and len(self) >= 2 * width

        def walk(block: slice, rows: Array, task: Task) -> None:
            values = X[block].reshape(-1)
            plain = self._is_plain(values, block.stop - block.start)
            cells = self._marked(X[block]) if marks_pay and not plain else Cells(values, 1, plain)
            descend.descend_dense(cells, width, block.start, rows, self.forest, task)

        return walk

    @functools.cached_property
    def _on_tested_columns(self) -> tuple[Forest, Array, int]:
        """The trees on renumbered columns, each column's new number, and how many there are.

        All that no node tests become column 0, so a batch of wide sparse rows is small when dense.
        """
        nodes, is_tested = _end_to_end([self.joined.nodes]), np.zeros(self.n_columns, bool)
        is_tested[nodes["column"]] = True
        tested, numbers = np.flatnonzero(is_tested), np.zeros(self.n_columns, np.int32)
        numbers[tested] = 1 + np.arange(len(tested))
        nodes["column"] = numbers[nodes["column"]]
        return (
            _as_forest(self.joined._replace(nodes=nodes), self.starts),
            numbers,
            len(tested) + 1,
        )

    def _sparse_walker(self, X: Any) -> _Walker:
        from fastml._kernels.descend_sparse import SET_SIZE, Spread, descend_sparse

        forest, numbers, width = self._on_tested_columns
        as_sets = self._has_only_thresholds and X.nnz < _FULLEST_FOR_SETS * X.shape[0] * width
        most_rows = min(2 * _BLOCK_VALUES // width + 1, SET_SIZE if as_sets else _SPARSE_BATCH)

        def walk(block: slice, rows: Array, task: Task) -> None:
            starts = X.indptr[block.start : block.stop + 1].astype(np.int64)
            entries, count = slice(starts[0], starts[-1]), len(starts) - 1
            part = Csr(starts - starts[0], numbers.take(X.indices[entries]), X.data[entries])
            spread = Spread(
                values=np.zeros(width * min(most_rows, count), X.dtype),
                size=min(most_rows, count),
                is_plain=self._is_plain(part.values, count),
                holders=np.zeros(width if as_sets else 0, np.int64),
                waiting=np.empty((SET_SIZE, 2), np.int64),
            )
            descend_sparse(part, block.start, spread, rows, forest, task)

        return walk

    def _descend(
        self, X: Any, is_chosen: Array | None, action: int, totals: Array, ends: Array
    ) -> None:
        (n_rows, width), is_dense = X.shape, isinstance(X, np.ndarray)
        if width != self.n_columns:
            raise ValueError(f"X has {width} columns, and the trees know of {self.n_columns}.")
        walk = self._dense_walker(X) if is_dense else self._sparse_walker(X)

        def work(block: slice) -> None:
            rows = np.arange(block.start, block.stop)
            task = Task(action, self.edges, totals, ends, np.empty(descend.BATCH_SHAPE, np.int32))
            walk(block, rows if is_chosen is None else rows[is_chosen[block]], task)

        stored = min(width, 4 * self._row_cost) if is_dense else X.nnz // n_rows + 1
        row_cost = self._row_cost + stored / 2
        # Offsets within a block of dense rows have 32 bits.
        most_rows = max(2**31 // width, 1) if is_dense else n_rows
        if n_rows * row_cost < WORTH_A_THREAD and n_rows <= most_rows:
            work(slice(0, n_rows))
            return
        # Each block reads all the trees, so blocks are as large as the cache and Ctrl-C allow.
        size = 1 + min(n_rows // 4, _BLOCK_VALUES // stored, int(4e7 / row_cost), most_rows - 1)
        if len(self) > 1:
            run_with_progress(work, slices(0, n_rows, size), "Predicting")
        else:
            run_all(work, slices(0, n_rows, size))
