"""Send sparse rows down trees, a batch at a time.

A batch is spread out by column, so that rows at one node read few cache lines. They then move side
by side, as dense rows do. But where nearly every test meets a zero, trees are long chains that most
rows follow together. Those rows move as sets, and only one with a value in a node's column is read.
"""

from typing import NamedTuple

from fastml._kernels.descend import NOW, OFFSETS, Cells, Forest, Task, descend_batch, record_ends
from fastml._kernels.sparse import Csr
from fastml._kernels.tree_layout import MISSING_RIGHT
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import lowest_bit, unsigned

# A set of rows is the bits of an int.
SET_SIZE = 64


class Spread(NamedTuple):
    """The values and the holders are zero between uses."""

    values: Output  # columns x `size` rows, flat
    size: int
    is_plain: int
    holders: Output  # the set that has a value in each column; empty unless rows move as sets
    waiting: Output  # a stack of nodes, each with the set that has reached it


@kernel
def descend_sparse(
    X: Csr, origin: int, spread: Spread, rows: Array, forest: Forest, task: Task
) -> None:
    """X begins with row `origin`."""
    cells, first = Cells(spread.values, spread.size, spread.is_plain), 0
    for i in range(spread.size):
        task.batch[OFFSETS, i] = i
    while first < len(rows):
        some = rows[first : first + spread.size]
        _scatter(X, origin, some, True, spread)
        for tree in range(len(forest.starts) - 1):
            if len(spread.holders):
                _descend_as_sets(spread, len(some), forest, tree, task.batch[NOW])
            else:
                descend_batch(cells, len(some), forest, tree, task.batch)
            record_ends(forest, tree, some, task)
        _scatter(X, origin, some, False, spread)
        first += spread.size


@helper
def _scatter(X: Csr, origin: int, rows: Array, is_shown: bool, spread: Spread) -> None:
    for i in range(len(rows)):
        for at in range(X.starts[rows[i] - origin], X.starts[rows[i] - origin + 1]):
            column, value = X.columns[unsigned(at)], X.values[unsigned(at)]
            spread.values[unsigned(column * spread.size + i)] = value if is_shown else 0.0
            if len(spread.holders):
                others = spread.holders[unsigned(column)]
                spread.holders[unsigned(column)] = others | 1 << i if is_shown else 0


@subroutine
def _descend_as_sets(spread: Spread, count: int, forest: Forest, tree: int, ends: Output) -> None:
    """Each set follows the way of zeros, and leaves behind the rows that turn off it.

    The tree must have thresholds alone.
    """
    nodes, waiting, top = forest.nodes.part(forest.starts, tree), spread.waiting, 1
    waiting[0, 0], waiting[0, 1] = 0, -1 if count == SET_SIZE else (1 << count) - 1
    while top:
        top -= 1
        node, here = waiting[unsigned(top), 0], waiting[unsigned(top), 1]
        while here:
            child, column = nodes.child(node), nodes.column(node)
            if child == node:
                break
            threshold = nodes.thresholds[unsigned(2 * node)]
            zero_is_right, held = threshold < 0, spread.holders[unsigned(column)] & here
            if held:
                leaving, gap_is_right = 0, nodes.rules[unsigned(node)] == MISSING_RIGHT
                while held:
                    i = lowest_bit(held)
                    value = spread.values[unsigned(column * spread.size + i)]
                    is_right = (value > threshold) | ((value != value) & gap_is_right)
                    leaving, held = leaving | (is_right != zero_is_right) << i, held & (held - 1)
                waiting[unsigned(top), 0] = child + 1 - zero_is_right
                waiting[unsigned(top), 1] = leaving
                top, here = top + (leaving != 0), here ^ leaving
            node = child + zero_is_right
        while here:
            ends[unsigned(lowest_bit(here))] = node
            here &= here - 1
