"""Replace subtrees by leaves: where validation rows do no worse, or where leaves cost too much."""

import heapq
from typing import Any

import numpy as np

from fastml._drivers.growing import Targets, narrowed
from fastml._drivers.tree_summary import Summary, summarise, summed_downwards, summed_upwards
from fastml._drivers.trees import Tree, Trees
from fastml._kernels import tree_layout, tree_sums
from fastml._runtime.kinds import Array


def prune_by_validation(trees: Trees, X: Any, targets: Targets, weights: Array) -> Tree:
    """Remove the subtree whose removal helps most, until any removal would hurt.

    A removal takes its benefit from each node above it, which had no more, so those are never
    removed afterwards (the higher node wins a tie). The subtrees that go are therefore the highest
    whose benefit is at least 0 and at least that of any node below them, which one pass finds.
    """
    summary, ends = summarise(trees), trees.ends(X)[0]
    compare = _hits_gained if len(targets.edges) else _squares_saved
    steps: Any = sum(
        compare(summary, ends, targets, output, weights) for output in range(len(targets.values))
    )
    benefits = summed_upwards(summary.parents, steps) - steps
    highest = np.where(trees[0].is_leaf, 0.0, benefits)
    tree_sums.raise_to_highest_below(summary.parents, highest)
    rounding = 1e-12 * summed_upwards(summary.parents, abs(steps))
    return _collapsed(trees, summary, benefits >= highest - rounding)


def _hits_gained(
    summary: Summary, ends: Array, targets: Targets, output: int, weights: Array
) -> Array:
    """Return what each node's rows would gain by taking its parent's answer for its own."""
    low, high = targets.edges[output : output + 2]
    codes, nodes = targets.values[output] - low, np.arange(len(summary.parents))
    is_known, width = codes >= 0, high - low
    cells = ends[is_known] * width + codes[is_known]
    counts = np.bincount(cells, weights[is_known], len(nodes) * width).reshape(-1, width)
    counts, answers = summed_upwards(summary.parents, counts), summary.values[:, low:high].argmax(1)
    return counts[nodes, answers[summary.parents]] - counts[nodes, answers]


def _squares_saved(
    summary: Summary, ends: Array, targets: Targets, output: int, weights: Array
) -> Array:
    """As `_hits_gained`. Each output counts by its share of R^2."""
    means = summary.values[:, output] - summary.values[0, output]
    truth = targets.values[output] - summary.values[0, output]
    counts, totals = (
        summed_upwards(summary.parents, np.bincount(ends, each, len(means)))
        for each in (weights, weights * truth)
    )
    change = means[summary.parents] - means
    spread = weights @ (truth - totals[0] / counts[0]) ** 2 if len(targets.values) > 1 else 1
    return change * (2 * (totals - counts * means) - change * counts) / (spread or 1)


def prune_by_cost(trees: Trees, alpha: float) -> Tree:
    """Return the smallest subtree that minimises its impurity plus alpha for each leaf."""
    summary = summarise(trees)
    # An alpha from the path removes its own subtree, whatever the rounding.
    profits = summary.gains / summary.weights[0] - alpha * (1 + 1e-10) * _extra_leaves(summary)
    tree_sums.add_profits_upwards(summary.parents, profits)
    return _collapsed(trees, summary, profits <= 0)


def _extra_leaves(summary: Summary) -> Array:
    return (np.bincount(summary.parents[1:], minlength=len(summary.parents)) - 1).clip(0)


def cost_path(trees: Trees) -> tuple[Array, Array]:
    """Return the alphas at which subtrees go, weakest first, and the impurity after each.

    From the bottom up, a node takes with it those below that would otherwise outlast it.
    """
    summary = summarise(trees)
    gains, extras = (summary.gains / summary.weights[0]).tolist(), _extra_leaves(summary).tolist()
    parents, heaps = summary.parents.tolist(), {}  # type: list[int], dict[int, list]
    for node in np.flatnonzero(extras)[::-1].tolist():
        heap, gain, extra = heaps.pop(node, []), gains[node], extras[node]
        while heap and -heap[0][0] >= gain / extra:
            _, more_gain, more_extra = heapq.heappop(heap)
            gain, extra = gain + more_gain, extra + more_extra
        heapq.heappush(heap, (-gain / extra, gain, extra))
        smaller, larger = sorted([heap, heaps.get(parents[node], [])], key=len)
        for entry in smaller:
            heapq.heappush(larger, entry)
        heaps[parents[node]] = larger
    steps = np.array([(0, 0, 0), *sorted(heaps.get(0, []), reverse=True)], float)
    leaves = trees[0].is_leaf
    of_leaves = summary.impurities[leaves] @ summary.weights[leaves] / summary.weights[0]
    return abs(steps[:, 0]), of_leaves + np.cumsum(steps[:, 1])


def _collapsed(trees: Trees, summary: Summary, is_cut: Array) -> Tree:
    tree, has_classes = trees[0], len(trees.edges) > 0
    is_cut = is_cut | tree.is_leaf
    is_kept = summed_downwards(summary.parents, is_cut) == is_cut
    numbers, leaves = np.cumsum(is_kept) - 1, is_kept & is_cut
    nodes, rules, is_leaf = tree.nodes[is_kept], tree.rules[is_kept], is_cut[is_kept]
    nodes["child"] = np.where(is_leaf, np.arange(len(nodes)), numbers[nodes["child"]])
    nodes["threshold"][is_leaf], nodes["column"][is_leaf], rules[is_leaf] = np.inf, 0, 0

    values = summary.values[is_kept]
    is_pure = (np.count_nonzero(values, axis=1) == 1) & has_classes
    has_values = (is_leaf | (rules == tree_layout.MULTIWAY)) & ~is_pure
    return tree._replace(
        nodes=nodes,
        values=values[has_values],
        rules=rules,
        slots=np.where(is_pure, ~values.argmax(1), np.cumsum(has_values) - 1).astype(np.int32),
        sizes=summary.sizes[leaves].astype(np.int32),
        weights=narrowed(summary.weights[leaves]),
        impurities=np.empty(0) if has_classes else summary.impurities[leaves],
    )
