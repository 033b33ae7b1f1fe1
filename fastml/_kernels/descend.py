"""Send rows down trees.

A batch of rows takes one step together, with no branch, so their loads overlap. A leaf is its own
child. Every few steps, the rows that no longer move leave the batch.
"""

from typing import NamedTuple

from fastml._kernels.sparse import Csr
from fastml._kernels.tree_layout import MULTIWAY, SET_LISTED, SET_OF_BITS
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import bits, lanes, load, lowest_bit, maximum, minimum, select, unsigned

BATCH = 256
# What to do where a row ends.
ADD_VALUES, ADD_VOTE, NOTE_NODE = range(3)
# The columns of Forest.starts: where each tree begins in the arrays of that kind.
NODES, VALUES, MEMBERS = range(3)
# The lines of Task.batch: for each row that moves, its node now and a step ago, its place in the
# batch and its offset in X; and for each place, where its row ended.
_NOW, _BEFORE, _OWNERS, _OFFSETS, _ENDS = range(5)


class Nodes(NamedTuple):
    """Three views of records: a threshold or an integer detail, a column and a first child."""

    thresholds: Array
    details: Array
    links: Array
    rules: Array
    members: Array

    @helper
    def part(self, starts: Array, tree: int) -> "Nodes":
        """For helpers only: under njit, a kernel would release arrays that it never acquired."""
        first, stop = starts[tree, NODES], starts[tree + 1, NODES]
        return Nodes(
            self.thresholds[2 * first : 2 * stop],
            self.details[2 * first : 2 * stop],
            self.links[4 * first : 4 * stop],
            self.rules[first:stop],
            self.members[starts[tree, MEMBERS] : starts[tree + 1, MEMBERS]],
        )

    @helper
    def column(self, node: int) -> int:
        return self.links[unsigned(4 * node + 2)]

    @helper
    def child(self, node: int) -> int:
        return self.links[unsigned(4 * node + 3)]

    @helper
    def follow(self, node: int, value: float) -> int:
        """Return the node to which this value leads."""
        rule, detail = self.rules[unsigned(node)], self.details[unsigned(2 * node)]
        if rule >= SET_LISTED:
            place = _place(self.members, detail, int(value) + 1 if 0 <= value < 2.0**31 else 0)
            if rule == MULTIWAY:
                return self.child(node) + place if place >= 0 else node + 0
            return self.child(node) + (place >= 0)
        # A rule for missing values is a set too: MISSING_RIGHT has the bit of their key.
        key = int(maximum(minimum(62.0, abs(value)) + 1, 0.0))
        is_set = rule == SET_OF_BITS
        is_above = (value > self.thresholds[unsigned(2 * node)]) & (rule < SET_OF_BITS)
        return self.child(node) + (((detail & -int(is_set) | rule & 1) >> key & 1) | is_above)


class Forest(NamedTuple):
    starts: Array
    nodes: Nodes
    slots: Array  # for a node where rows end: its row of values, or ~class if that has them all
    values: Array


class Task(NamedTuple):
    action: int
    is_plain: int  # only thresholds are met, and no NaN
    edges: Array  # of each output's classes among the values
    totals: Output  # rows x values
    ends: Output  # trees x rows
    batch: Output


@subroutine
def _place(members: Array, start: int, key: int) -> int:
    """Return a key's place in a list, or -1."""
    at, size = start + 1, members[start] + 0
    while size > 1:
        half = size >> 1
        at, size = select(members[unsigned(at + half)] <= key, at + half, at), size - half
    return at - start - 1 if members[at] == key else -1


@subroutine
def _step(
    X: Array, stride: int, nodes: Nodes, is_plain: int, offsets: Array, old: Array, new: Output
) -> None:
    if is_plain:
        for i in range(len(offsets)):
            node = old[i]
            value = X[unsigned(offsets[i] + nodes.column(node) * stride)]
            new[i] = nodes.child(node) + (value > nodes.thresholds[unsigned(2 * node)])
    else:
        for i in range(len(offsets)):
            value = X[unsigned(offsets[i] + nodes.column(old[i]) * stride)]
            new[i] = nodes.follow(old[i], value * 1.0)


@helper
def _descend(X: Array, stride: int, count: int, forest: Forest, tree: int, task: Task) -> None:
    """Note where each row of the batch ends. Its cells in X are `stride` apart from its offset."""
    nodes, is_plain, batch = forest.nodes.part(forest.starts, tree), task.is_plain, task.batch
    now, before, owners = batch[_NOW], batch[_BEFORE], batch[_OWNERS]
    offsets, ends = batch[_OFFSETS], batch[_ENDS]
    for i in range(count):
        now[i], owners[i] = 0, i
    while count:
        for _ in range(3):
            _step(X, stride, nodes, is_plain, offsets[:count], now, before)
            _step(X, stride, nodes, is_plain, offsets[:count], before, now)
        n_moving = 0
        for first in range(0, count, 64):
            moving = 0
            for at in range(0, 64, lanes(now)):
                moving |= bits(load(now, first + at) != load(before, first + at)) << at
            inside = -1 if count - first >= 64 else (1 << count - first) - 1
            ended, moving = ~moving & inside, moving & inside
            while ended:
                i = unsigned(first + lowest_bit(ended))
                ends[unsigned(owners[i])], ended = now[i], ended & (ended - 1)
            while moving:
                i, to = unsigned(first + lowest_bit(moving)), unsigned(n_moving)
                now[to], owners[to], offsets[to] = now[i], owners[i], offsets[i]
                moving, n_moving = moving & (moving - 1), n_moving + 1
        count = n_moving


@helper
def likeliest(shares: Array, start: int, stop: int) -> int:
    best = start
    for code in range(start + 1, stop):
        best = code if shares[code] > shares[best] else best
    return best


@subroutine
def _record(forest: Forest, tree: int, rows: Array, task: Task) -> None:
    ends = task.batch[_ENDS, : len(rows)]
    if task.action == NOTE_NODE:
        for i in range(len(ends)):
            task.ends[tree, rows[i]] = ends[i]
        return
    slots = forest.slots[forest.starts[tree, NODES] :]
    values, totals, own = (
        forest.values[forest.starts[tree, VALUES] :],
        task.totals,
        task.batch[_NOW],
    )
    for i in range(len(ends)):
        own[i] = slots[unsigned(ends[i])]
    for i in range(len(ends)):
        row, slot = unsigned(rows[i]), own[i]
        if slot < 0:
            totals[row, unsigned(~slot)] += 1.0
        elif task.action == ADD_VOTE:
            for output in range(len(task.edges) - 1):
                code = likeliest(values[slot], task.edges[output], task.edges[output + 1])
                totals[row, code] += 1.0
        else:
            for j in range(values.shape[1]):
                totals[row, j] += values[unsigned(slot), j]


@kernel
def descend_dense(
    X: Array, width: int, origin: int, rows: Array, forest: Forest, task: Task
) -> None:
    """X is flat, and begins with row `origin`."""
    for tree in range(len(forest.starts) - 1):
        for first in range(0, len(rows), BATCH):
            some = rows[first : first + BATCH]
            for i in range(len(some)):
                task.batch[_OFFSETS, i] = (some[i] - origin) * width
            _descend(X, 1, len(some), forest, tree, task)
            _record(forest, tree, some, task)


@kernel
def descend_sparse(
    X: Csr, dense: Output, size: int, rows: Array, forest: Forest, task: Task
) -> None:
    """`dense` is zeros, for columns x `size` rows. Rows at one node then read one cache line."""
    first = 0
    while first < len(rows):
        some = rows[first : first + size]
        _scatter(X, some, True, size, dense)
        for tree in range(len(forest.starts) - 1):
            for i in range(len(some)):
                task.batch[_OFFSETS, i] = i
            _descend(dense, size, len(some), forest, tree, task)
            _record(forest, tree, some, task)
        _scatter(X, some, False, size, dense)
        first += size


@helper
def _scatter(X: Csr, rows: Array, is_shown: bool, stride: int, dense: Output) -> None:
    for i in range(len(rows)):
        for at in range(X.starts[rows[i]], X.starts[rows[i] + 1]):
            dense[X.columns[at] * stride + i] = X.values[at] if is_shown else 0.0


@kernel
def count_faults(forest: Forest, n_columns: int) -> int:
    """Count the nodes that would lead a row out of bounds or round in circles."""
    faults = 0
    for tree in range(len(forest.starts) - 1):
        faults += _faults_of(forest, tree, n_columns)
    return faults


@helper
def _faults_of(forest: Forest, tree: int, n_columns: int) -> int:
    faults, starts = 0, forest.starts
    nodes, slots = forest.nodes.part(starts, tree), forest.slots[starts[tree, NODES] :]
    n_values, members = starts[tree + 1, VALUES] - starts[tree, VALUES], nodes.members
    for node in range(len(nodes.rules)):
        rule, detail, child = nodes.rules[node], nodes.details[2 * node], nodes.child(node)
        n_children = 2
        if rule >= SET_LISTED:
            if not (0 <= detail < len(members) and 0 < members[detail] < len(members) - detail):
                return 1
            n_children = members[detail] if rule == MULTIWAY else 2
        is_leaf = (child == node) & (rule == 0) & (nodes.thresholds[2 * node] > 1e300)
        is_inner = (node < child) & (child + n_children <= len(nodes.rules))
        has_value = (-forest.values.shape[1] <= slots[node]) & (slots[node] < n_values)
        has_column = (nodes.column(node) >= 0) & (nodes.column(node) < n_columns)
        can_end = is_leaf | (rule == MULTIWAY)
        faults += not ((is_leaf | is_inner) & has_column & (has_value | (not can_end)))
    return faults
