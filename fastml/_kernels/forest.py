"""Disjoint sets of rows, as a forest of parents, and the merges that join them."""

import math
from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, select, unsigned


class Merges(NamedTuple):
    """Each merge names any one row of each of its two clusters."""

    ends: Output
    heights: Output


@helper
def _root(parents: Output, row: int) -> int:
    while parents[unsigned(row)] != row:
        parents[unsigned(row)] = parents[unsigned(parents[unsigned(row)])]
        row = parents[unsigned(row)]
    return row


@kernel
def join(links: Merges, parents: Output, made: Merges) -> int:
    """Make the links that join two sets, and return how many. Each row then names its lowest."""
    count = 0
    for i in range(len(links.ends)):
        a, b = _root(parents, links.ends[i, 0]), _root(parents, links.ends[i, 1])
        if a != b:
            parents[maximum(a, b)] = minimum(a, b)
            made.ends[count, 0], made.ends[count, 1] = links.ends[i, 0], links.ends[i, 1]
            made.heights[count] = links.heights[i]
            count += 1
    for row in range(len(parents)):
        parents[row] = parents[unsigned(parents[row])]
    return count


@kernel
def number_clusters(merges: Merges, parents: Output, matrix: Output) -> None:
    """Fill SciPy's linkage matrix, in which merge i makes cluster n + i."""
    n = len(matrix) + 1
    for i in range(len(matrix)):
        a, b = _root(parents, merges.ends[i, 0]), _root(parents, merges.ends[i, 1])
        parents[a] = parents[b] = n + i
        size = (matrix[a - n, 3] if a >= n else 1.0) + (matrix[b - n, 3] if b >= n else 1.0)
        matrix[i, 0], matrix[i, 1] = minimum(a, b), maximum(a, b)
        matrix[i, 2], matrix[i, 3] = merges.heights[i], size


@kernel
def offer_neighbours(
    distances: Array, rows: Array, groups: Array, is_enclosed: Output, best: Merges
) -> None:
    """Lower each group's best link to the nearest outsider among its rows' listed neighbours."""
    for row in range(len(rows)):
        if is_enclosed[row]:
            continue
        group, least, nearest = unsigned(groups[row]), math.inf, -1
        for j in range(rows.shape[1]):
            other = rows[row, j]
            is_better = (groups[unsigned(other)] != groups[row]) & (distances[row, j] < least)
            least = select(is_better, distances[row, j], least)
            nearest = select(is_better, other, nearest)
        is_enclosed[row] = nearest < 0
        if least < best.heights[group]:
            best.ends[group, 0], best.ends[group, 1], best.heights[group] = row, nearest, least
