"""Disjoint sets of rows, as a forest of parents, and the merges that join them."""

import math
from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, unsigned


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
def label_leaves(children: Array, tops: Output, numbers: Output, labels: Output) -> None:
    """Number the clusters that these merges leave. `tops` counts up, and `numbers` is all -1."""
    for back in range(len(children)):
        i = len(children) - 1 - back
        tops[children[i, 0]] = tops[children[i, 1]] = tops[len(labels) + i]
    count = 0
    for row in range(len(labels)):
        if numbers[tops[row]] < 0:
            numbers[tops[row]], count = count, count + 1
        labels[row] = numbers[tops[row]]


class Listed(NamedTuple):
    """Each row's nearest rows, the farthest first."""

    distances: Array
    rows: Array
    counts: Output  # of those that may still be in other groups
    floors: Array  # of the distance to outsiders, once the count is 0


@kernel
def offer_listed(listed: Listed, groups: Array, best: Merges) -> None:
    """Set each group's best link to the nearest outsider that its rows list."""
    for row in range(len(groups)):
        group, count = groups[row], listed.counts[row] + 0
        while count and groups[unsigned(listed.rows[row, unsigned(count - 1)])] == group:
            count -= 1
        listed.counts[row], at, own = count, unsigned(count - 1), unsigned(group)
        if group == row:  # a group is named after its lowest row, so this comes first
            best.heights[own] = math.inf
        if count and listed.distances[row, at] < best.heights[own]:
            best.ends[own, 0], best.ends[own, 1] = row, listed.rows[row, at]
            best.heights[own] = listed.distances[row, at]


@kernel
def open_rows(listed: Listed, groups: Array, heights: Array, rows: Output) -> int:
    """List the rows that may have a better link than their group's, and return how many."""
    count = 0
    for row in range(len(groups)):
        if (listed.counts[row] == 0) & (listed.floors[row] < heights[unsigned(groups[row])]):
            rows[count], count = row, count + 1
    return count
