"""What one tree loses when a column's values are taken from other rows.

Only the columns on a row's path can change where it ends, so the cost does not grow with their
number.
"""

from typing import Any, NamedTuple

from fastml._kernels.descend import Forest, Nodes, likeliest
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output


class DenseCells(NamedTuple):
    X: Array

    @helper
    def at(self, row: int, column: int) -> float:
        return self.X[row, column] * 1.0


class SparseCells(NamedTuple):
    X: Csr

    @helper
    def at(self, row: int, column: int) -> float:
        X = self.X
        low, high = X.starts[row] + 0, X.starts[row + 1] + 0
        while low < high:
            middle = (low + high) >> 1
            if X.columns[middle] == column:
                return X.values[middle] * 1.0
            low, high = (middle + 1, high) if X.columns[middle] < column else (low, middle)
        return 0.0


@helper
def _end(cells: Any, nodes: Nodes, node: int, row: int, swapped: int, donor: int) -> int:
    while True:
        column = nodes.column(node)
        following = nodes.follow(node, cells.at(donor if column == swapped else row, column))
        if following == node:
            return node
        node = following


@helper
def _loss(tree: Forest, node: int, edges: Array, truth: Array, row: int) -> float:
    """With the edges of classes it is the share of wrong outputs, and else the squared error."""
    slot, loss = tree.slots[node], 0.0
    for output in range(len(truth)):
        if len(edges) == 0:
            error = tree.values[slot, output] - truth[output, row]
            loss += error * error
        elif slot < 0:
            loss += ~slot != truth[output, row]
        else:
            code = likeliest(tree.values[slot], edges[output], edges[output + 1])
            loss += code != truth[output, row]
    return loss / len(truth)


@kernel
def add_rises(
    cells: Any, tree: Forest, edges: Array, truth: Array, pairs: Array, weights: Array, out: Output
) -> None:
    """For each row and its donor in `pairs`, add the weighted rise in loss to out[0, column].

    out[1] comes as zeros, and notes the last pair for which each column was tried.
    """
    nodes = tree.nodes
    for pair in range(len(pairs)):
        row, donor, node = pairs[pair, 0], pairs[pair, 1], 0
        end = _end(cells, nodes, 0, row, -1, donor)
        loss = _loss(tree, end, edges, truth, row)
        while nodes.child(node) != node:
            column = nodes.column(node)
            own = nodes.follow(node, cells.at(row, column))
            other = nodes.follow(node, cells.at(donor, column))
            if own != other and out[1, column] != pair + 1:
                out[1, column] = pair + 1
                other = _end(cells, nodes, other, row, column, donor)
                out[0, column] += weights[row] * (_loss(tree, other, edges, truth, row) - loss)
            if node == end:
                break
            node = own
