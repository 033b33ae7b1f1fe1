"""The statistics of every node of a tree, worked out from those of its leaves."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.trees import Tree, Trees
from fastml._kernels import tree_sums
from fastml._runtime.kinds import Array


class Summary(NamedTuple):
    parents: Array  # the root is its own
    sizes: Array
    weights: Array
    values: Array
    impurities: Array
    gains: Array  # by how much each node's split lowers the weighted impurity


def parents_of(tree: Tree) -> Array:
    inner = np.flatnonzero(~tree.is_leaf)
    firsts, parents = np.zeros((2, len(tree.nodes)), np.int64)
    children = tree.nodes["child"][inner]
    firsts[children], parents[children] = children, inner
    return parents[np.maximum.accumulate(firsts)]


def summed_upwards(parents: Array, values: Array) -> Array:
    """Return for each node the sum over it and all below it."""
    table = np.array(values, np.float64, order="C")
    tree_sums.sum_upwards(parents, table.reshape(len(parents), -1))
    return table


def summed_downwards(parents: Array, values: Array) -> Array:
    """Return for each node the sum of some ints over it and all above it."""
    sums = values.astype(np.int64)
    tree_sums.sum_downwards(parents, sums)
    return sums


def depths_of(parents: Array) -> Array:
    return summed_downwards(parents, np.ones(len(parents))) - 1


def summarise(trees: Trees, number: int = 0) -> Summary:
    tree, has_classes = trees[number], len(trees.edges) > 0
    parents, leaves = parents_of(tree), np.flatnonzero(tree.is_leaf)
    slots, own = tree.slots[leaves], np.zeros((len(leaves), tree.values.shape[1]))
    own[slots >= 0] = tree.values[slots[slots >= 0]]
    own[slots < 0, ~slots[slots < 0]] = 1

    origin = 0.0 if has_classes or trees.uses_logs else own[0]
    table = np.zeros((len(parents), 2 + own.shape[1]))
    table[leaves] = np.column_stack(
        [tree.sizes, tree.weights, tree.weights[:, None] * (own - origin)]
    )
    table = summed_upwards(parents, table)
    weights, shifted = table[:, 1], table[:, 2:] / table[:, 1:2]
    values = shifted + origin
    values[leaves] = own

    n_outputs = len(trees.edges) - 1 if has_classes else own.shape[1]
    if trees.uses_logs:
        unit = math.log(2) if has_classes else 1
        terms = (_x_log_ratio(values, values[parents]) - values + values[parents]) / unit
    else:
        terms = (shifted - shifted[parents]) ** 2
    gains = np.bincount(parents, weights * terms.sum(1), len(parents)).clip(0) / n_outputs
    risks = gains.copy()
    if not has_classes:
        risks[leaves] = tree.impurities * weights[leaves]
    else:
        parts = -_x_log_ratio(own, 1.0) / math.log(2) if trees.uses_logs else own * (1 - own)
        risks[leaves] = parts.sum(1) * weights[leaves] / n_outputs
    impurities = summed_upwards(parents, risks) / weights + 0.0
    return Summary(parents, table[:, 0].astype(np.intp), weights, values, impurities, gains)


def _x_log_ratio(x: Array, y: Any) -> Array:
    return x * np.log(np.divide(x, y, out=np.ones_like(x), where=x > 0))


def importances(trees: Trees, number: int = 0) -> Array:
    """Return each column's share of all that the splits gain."""
    gains = np.bincount(
        trees[number].nodes["column"], summarise(trees, number).gains, trees.n_columns
    )
    return gains / (gains.sum() or 1)


def paths(tree: Tree, ends: Array) -> Any:
    """Return a CSR matrix that marks the nodes on the way to each end."""
    import scipy.sparse as sp

    parents = parents_of(tree)
    starts = np.append(0, np.cumsum(depths_of(parents)[ends] + 1))
    nodes = np.empty(starts[-1], np.int32)
    tree_sums.list_paths(parents, ends, starts, nodes)
    return sp.csr_matrix((np.ones(len(nodes), np.intp), nodes, starts), (len(ends), len(parents)))
