"""Merge the cheapest pair of centroids again and again, from a table of their squared distances.

Each cluster keeps a lower bound on its cheapest merge, and is measured again only when that bound
is the least of all (Muellner, 2011).
"""

import math
from typing import NamedTuple

from fastml._kernels.centroid_merges import MEDIAN, WARD
from fastml._kernels.forest import Merges
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Output
from fastml._runtime.vector import maximum


class Table(NamedTuple):
    squares: Output  # inf on the diagonal, and towards clusters that have merged
    sizes: Output
    shares: Output  # as in Outsiders
    nearest: Output
    bounds: Output

    @helper
    def cost(self, a: int, b: int) -> float:
        return self.squares[a, b] / (self.shares[a] + self.shares[b])


@kernel
def merge_all(method: int, table: Table, made: Merges) -> None:
    count, n = 0, len(table.sizes)
    while count < n - 1:
        a = 0
        for c in range(n):
            if table.bounds[c] < table.bounds[a]:
                a = c
        b = table.nearest[a]
        if table.cost(a, b) <= table.bounds[a]:
            made.ends[count, 0], made.ends[count, 1], made.heights[count] = a, b, table.cost(a, b)
            count += 1
            _merge(method, table, a, b)
        table.bounds[a] = math.inf
        for c in range(n):
            if table.cost(a, c) < table.bounds[a]:
                table.nearest[a], table.bounds[a] = c, table.cost(a, c)


@helper
def _merge(method: int, table: Table, a: int, b: int) -> None:
    """Merge b into a (Lance and Williams, 1967)."""
    squares, size = table.squares, table.sizes[a] + table.sizes[b]
    pull = 0.5 if method == MEDIAN else table.sizes[b] / size
    inside = pull * (1 - pull) * squares[a, b]
    for c in range(len(squares)):
        square = maximum((1 - pull) * squares[a, c] + pull * squares[b, c] - inside, 0.0)
        squares[a, c] = squares[c, a] = square
        squares[c, b] = math.inf
    table.sizes[a], table.bounds[b] = size, math.inf
    if method == WARD:
        table.shares[a] = 1 / size
