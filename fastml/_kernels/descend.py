"""Send rows down trees.

Twelve rows take their steps side by side, with no branch, so their loads overlap. A leaf is its own
child. Every few steps, the rows that have arrived leave the batch.
"""

import math
from typing import Any, NamedTuple

from fastml._kernels.radix import bit_length
from fastml._kernels.tree_layout import MULTIWAY, SET_LISTED, SET_OF_BITS
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import lowest_bit, maximum, minimum, select, unsigned

BATCH = 384
# What to do where a row ends.
ADD_VALUES, ADD_VOTE, NOTE_NODE = range(3)
# The columns of Forest.starts: where each tree begins in the arrays of that kind.
NODES, VALUES, MEMBERS = range(3)
# The lines of Task.batch: for each row its node, its node a round ago and its offset among the
# cells; and the list of the rows that move.
NOW, _BEFORE, OFFSETS, _MOVING = range(4)
BATCH_SHAPE = 4, BATCH + 12
# The bits of a mark that stand for a node's rule. Those above stand for its detail.
RULE_BITS = 2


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


class Cells(NamedTuple):
    """Those of a row lie `stride` apart from its offset."""

    values: Array
    stride: int
    is_plain: int  # only thresholds are met, and no NaN

    @helper
    def step(self, nodes: Nodes, node: int, offset: int) -> int:
        value = self.values[unsigned(offset + nodes.column(node) * self.stride)]
        if self.is_plain:  # with "not", x86 adds the carry of the comparison
            return nodes.child(node) + (not value <= nodes.thresholds[unsigned(2 * node)])
        return nodes.follow(node, value * 1.0)

    @helper
    def advance(self, nodes: Nodes, count: int, n_steps: int, batch: Output) -> None:
        """Each case gets a loop of its own, in which the constants cost nothing."""
        if self.is_plain and self.stride == 1:
            _advance(Cells(self.values, 1, 1), nodes, count, n_steps, batch)
        elif self.is_plain:
            _advance(Cells(self.values, self.stride, 1), nodes, count, n_steps, batch)
        else:
            _advance(Cells(self.values, self.stride, 0), nodes, count, n_steps, batch)


class MarkedCells(NamedTuple):
    """Cells prepared for many trees that have no lists.

    A category has the value NaN, and as its mark the bit of its key. A number has the mark
    MISSING_RIGHT if it is missing, and else 0.
    """

    values: Array
    marks: Array

    @helper
    def step(self, nodes: Nodes, node: int, offset: int) -> int:
        at, own = unsigned(offset + nodes.column(node)), unsigned(2 * node)
        wanted = nodes.details[own] << RULE_BITS | nodes.rules[unsigned(node)]
        is_above = self.values[at] > nodes.thresholds[own]
        return nodes.child(node) + (is_above | (self.marks[at] & wanted != 0))

    @helper
    def advance(self, nodes: Nodes, count: int, n_steps: int, batch: Output) -> None:
        _advance(self, nodes, count, n_steps, batch)


@helper
def _four(values: Array, places: Array, first: int) -> tuple[int, int, int, int]:
    return (
        values[unsigned(places[unsigned(first)])] + 0,
        values[unsigned(places[unsigned(first + 1)])] + 0,
        values[unsigned(places[unsigned(first + 2)])] + 0,
        values[unsigned(places[unsigned(first + 3)])] + 0,
    )


@helper
def _put_four(values: Output, places: Array, first: int, four: tuple) -> None:
    values[unsigned(places[unsigned(first)])] = four[0]
    values[unsigned(places[unsigned(first + 1)])] = four[1]
    values[unsigned(places[unsigned(first + 2)])] = four[2]
    values[unsigned(places[unsigned(first + 3)])] = four[3]


@helper
def _step_four(cells: Any, nodes: Nodes, now: tuple, offsets: tuple) -> tuple[int, int, int, int]:
    return (
        cells.step(nodes, now[0], offsets[0]),
        cells.step(nodes, now[1], offsets[1]),
        cells.step(nodes, now[2], offsets[2]),
        cells.step(nodes, now[3], offsets[3]),
    )


@helper
def _advance(cells: Any, nodes: Nodes, count: int, n_steps: int, batch: Output) -> None:
    now, offsets, moving = batch[NOW], batch[OFFSETS], batch[_MOVING]
    if count == 1:
        row = unsigned(moving[0])
        for _ in range(n_steps):
            now[row] = cells.step(nodes, now[row] + 0, offsets[row] + 0)
        return
    for i in range(count, count + 11):
        moving[i] = moving[count - 1]
    for first in range(0, count, 12):
        a, a_offsets = _four(now, moving, first), _four(offsets, moving, first)
        b, b_offsets = _four(now, moving, first + 4), _four(offsets, moving, first + 4)
        c, c_offsets = _four(now, moving, first + 8), _four(offsets, moving, first + 8)
        for _ in range(n_steps):
            a = _step_four(cells, nodes, a, a_offsets)
            b = _step_four(cells, nodes, b, b_offsets)
            c = _step_four(cells, nodes, c, c_offsets)
        _put_four(now, moving, first, a)
        _put_four(now, moving, first + 4, b)
        _put_four(now, moving, first + 8, c)


@subroutine
def descend_batch(cells: Any, count: int, forest: Forest, tree: int, batch: Output) -> None:
    """Move each row of the batch to where it ends."""
    nodes = forest.nodes.part(forest.starts, tree)
    now, before, moving = batch[NOW], batch[_BEFORE], batch[_MOVING]
    for i in range(count):
        now[i], before[i], moving[i] = 0, 0, i
    n_steps = 5 * bit_length(len(nodes.rules) >> 1) >> 2  # about the depth of most leaves
    while count:
        cells.advance(nodes, count, n_steps, batch)
        n_moving = 0
        for first in range(0, count, 64):
            goes_on = 0
            for i in range(minimum(64, count - first)):
                row = unsigned(moving[unsigned(first + i)])
                goes_on |= ((nodes.child(now[row]) != now[row]) & (before[row] != now[row])) << i
                before[row] = now[row]
            while goes_on:
                moving[unsigned(n_moving)] = moving[unsigned(first + lowest_bit(goes_on))]
                goes_on, n_moving = goes_on & (goes_on - 1), n_moving + 1
        count, n_steps = n_moving, 5


@helper
def likeliest(shares: Array, start: int, stop: int) -> int:
    best = start
    for code in range(start + 1, stop):
        best = code if shares[code] > shares[best] else best
    return best


@subroutine
def record_ends(forest: Forest, tree: int, rows: Array, task: Task) -> None:
    ends = task.batch[NOW, : len(rows)]
    if task.action == NOTE_NODE:
        for i in range(len(ends)):
            task.ends[tree, rows[i]] = ends[i]
        return
    slots = forest.slots[forest.starts[tree, NODES] :]
    values, totals, own = (
        forest.values[forest.starts[tree, VALUES] :],
        task.totals,
        task.batch[_BEFORE],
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
    cells: Any, width: int, origin: int, rows: Array, forest: Forest, task: Task
) -> None:
    """The cells begin with row `origin`."""
    for tree in range(len(forest.starts) - 1):
        for first in range(0, len(rows), BATCH):
            some = rows[first : first + BATCH]
            for i in range(len(some)):
                task.batch[OFFSETS, i] = (some[i] - origin) * width
            descend_batch(cells, len(some), forest, tree, task.batch)
            record_ends(forest, tree, some, task)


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
        is_leaf = (child == node) & (rule == 0) & (nodes.thresholds[2 * node] == math.inf)
        is_inner = (node < child) & (child + n_children <= len(nodes.rules))
        has_value = (-forest.values.shape[1] <= slots[node]) & (slots[node] < n_values)
        has_column = (nodes.column(node) >= 0) & (nodes.column(node) < n_columns)
        can_end = is_leaf | (rule == MULTIWAY)
        faults += not ((is_leaf | is_inner) & has_column & (has_value | (not can_end)))
    return faults
