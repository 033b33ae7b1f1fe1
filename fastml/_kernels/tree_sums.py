"""Passes over the nodes of one tree, in which each node's parent comes before it."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum


@kernel
def sum_upwards(parents: Array, table: Output) -> None:
    """Add to each node's row those of all the nodes below it."""
    for node in range(len(parents) - 1, 0, -1):
        for j in range(table.shape[1]):
            table[parents[node], j] += table[node, j]


@kernel
def sum_downwards(parents: Array, values: Output) -> None:
    """Add to each node's value those of all the nodes above it."""
    for node in range(1, len(parents)):
        values[node] += values[parents[node]]


@kernel
def raise_to_highest_below(parents: Array, values: Output) -> None:
    for node in range(len(parents) - 1, 0, -1):
        values[parents[node]] = maximum(values[parents[node]], values[node])


@kernel
def add_profits_upwards(parents: Array, profits: Output) -> None:
    """Add to each node's profit those of its children that are above 0, from the bottom up."""
    for node in range(len(parents) - 1, 0, -1):
        profits[parents[node]] += maximum(profits[node], 0.0)


@kernel
def list_paths(parents: Array, ends: Array, starts: Array, nodes: Output) -> None:
    for i in range(len(ends)):
        node = ends[i] + 0
        for at in range(starts[i + 1] - 1, starts[i] - 1, -1):
            nodes[at], node = node, parents[node]
