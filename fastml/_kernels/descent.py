"""Take rows down a tree of centres, to the nearest child at each node."""

import math
from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.sparse_centres import Centres, by_products
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import minimum, prefetch, select, unsigned


class DensePairs(NamedTuple):
    X: Array
    centres: Array

    @helper
    def fetch(self, row: int) -> None:
        for j in range(0, minimum(self.X.shape[1], 64), 8):
            prefetch(self.X, row * self.X.shape[1] + j)

    @helper
    def square(self, row: int, centre: int) -> float:
        return fold(SQUARE, self.X[unsigned(row)], self.centres[unsigned(centre)])


class SparsePairs(NamedTuple):
    X: Csr
    centres: Centres

    @helper
    def fetch(self, row: int) -> None:
        for at in range(self.X.starts[row], self.X.starts[row + 1] + 7, 8):
            prefetch(self.X.values, at)
            prefetch(self.X.columns, at)

    @helper
    def square(self, row: int, centre: int) -> float:
        return by_products(self.X, row, self.centres, centre)


class Branches(NamedTuple):
    first_children: Array
    n_children: Array
    n_centres: int  # the tree may come from a file, so children are checked against this
    levels: int


@kernel
def descend(
    pairs: DensePairs | SparsePairs, tree: Branches, rows: Array, nodes: Output, squares: Output
) -> None:
    """Move each row down from its node, and note its squared distance to where it ends."""
    for _ in range(tree.levels):  # level by level, since one row's steps wait on each other
        is_done = True
        for i in range(len(rows)):
            pairs.fetch(rows[minimum(i + 8, len(rows) - 1)])
            first, count = tree.first_children[nodes[i]], tree.n_children[nodes[i]]
            if first >= 0 and 0 < count <= tree.n_centres - first:
                nearest, least, is_done = first, math.inf, False
                for child in range(first, first + count):
                    square = pairs.square(rows[i], child)
                    nearest, least = select(square < least, child, nearest), minimum(square, least)
                nodes[i], squares[i] = nearest, least
        if is_done:
            break
