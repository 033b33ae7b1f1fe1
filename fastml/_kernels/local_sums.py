"""Sums of products under Gaussian weights around a query, over the leaves of a KD-tree.

Points are measured from the one that is nearest to the query, and their weights are shares of that
one's. So nothing underflows or cancels, however far the query lies.
"""

from typing import NamedTuple

from fastml._kernels.elementary import exp
from fastml._kernels.kd_build import LEAF, middle
from fastml._kernels.kd_search import Tree
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    load_doubles,
    maximum,
    minimum,
    reduce_sum,
    store,
    zero_doubles,
)

# A leaf is skipped when all its weights are below e to the minus this.
NEGLIGIBLE = 30.0


class Queries(NamedTuple):
    anchors: Array
    gaps: Array  # each query less its anchor
    own: Array  # the place in the tree of a point whose weight is replaced, or -1
    own_weights: Array


class Scratch(NamedTuple):
    nodes: Output
    terms: Output  # for a leaf: ones, its columns less the anchor, and its targets
    weights: Output
    totals: Output  # as the result, with a vector for each entry


@kernel
def fill_sums(
    tree: Tree, values: Array, queries: Queries, sharpness: float, scratch: Scratch, out: Output
) -> None:
    """Set out[q, j, k], for k >= j, to the weighted sum of terms j and k.

    `values` has each leaf's weights and then its targets. `sharpness` is 1 / (2 tau^2).
    """
    for q in range(len(out)):
        anchor, gap = queries.anchors[q], queries.gaps[q]
        for at in range(0, scratch.totals.size, DOUBLES):
            store(scratch.totals, at, zero_doubles())
        scratch.nodes[0, 0], scratch.nodes[0, 1], waiting = 0, len(tree.leaves), 1
        while waiting:
            waiting -= 1
            low, high = scratch.nodes[waiting, 0], scratch.nodes[waiting, 1]
            if high - low == 1:
                _weigh(tree.leaves, low, anchor, gap, sharpness, scratch)
                _add_leaf(
                    values,
                    low,
                    queries.own[q] - low * LEAF,
                    queries.own_weights[q],
                    out.shape[1],
                    scratch,
                )
                continue
            at = middle(low, high)
            for child in range(2):
                if _least_excess(tree.corners[at, child], anchor, gap) * sharpness <= NEGLIGIBLE:
                    scratch.nodes[waiting, 0] = at if child else low
                    scratch.nodes[waiting, 1] = high if child else at
                    waiting += 1
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                out[q, j, k] = reduce_sum(
                    load_doubles(scratch.totals, (j * out.shape[2] + k) * DOUBLES)
                )


@helper
def _least_excess(corners: Array, anchor: Array, gap: Array) -> float:
    """Return the squared distance from the query to a box, less that to the anchor."""
    total = 0.0
    for j in range(len(anchor)):
        nearest = minimum(maximum(gap[j], corners[0, j] - anchor[j]), corners[1, j] - anchor[j])
        total += nearest * (nearest - 2 * gap[j])
    return total


@helper
def _weigh(
    leaves: Array, leaf: int, anchor: Array, gap: Array, sharpness: float, scratch: Scratch
) -> None:
    for lane in range(0, LEAF, DOUBLES):
        excess = zero_doubles()
        for j in range(len(anchor)):
            moved = load_doubles(leaves, (leaf * len(anchor) + j) * LEAF + lane) - anchor[j]
            store(scratch.terms, (1 + j) * LEAF + lane, moved)
            excess = fma(moved, moved - 2 * gap[j], excess)
        store(scratch.weights, lane, maximum(minimum(excess * -sharpness, 0.0), -200.0))
    for lane in range(0, LEAF, DOUBLES):
        store(scratch.weights, lane, exp(load_doubles(scratch.weights, lane)))


@helper
def _add_leaf(
    values: Array, leaf: int, own: int, own_weight: float, n_inputs: int, scratch: Scratch
) -> None:
    terms, weights, first = scratch.terms, scratch.weights, leaf * values.shape[1] * LEAF
    is_here = 0 <= own < LEAF
    replaced = own_weight * weights[own] if is_here else 0.0
    for lane in range(0, LEAF, DOUBLES):
        store(weights, lane, load_doubles(weights, lane) * load_doubles(values, first + lane))
    if is_here:
        weights[own] = replaced
    for at in range(LEAF, values.shape[1] * LEAF, DOUBLES):
        store(terms, (n_inputs - 1) * LEAF + at, load_doubles(values, first + at))
    for j in range(n_inputs):
        a = load_doubles(weights, 0) * load_doubles(terms, j * LEAF)
        b = load_doubles(weights, DOUBLES) * load_doubles(terms, j * LEAF + DOUBLES)
        c = load_doubles(weights, 2 * DOUBLES) * load_doubles(terms, j * LEAF + 2 * DOUBLES)
        d = load_doubles(weights, 3 * DOUBLES) * load_doubles(terms, j * LEAF + 3 * DOUBLES)
        for k in range(j, len(terms)):
            at, to = k * LEAF, (j * len(terms) + k) * DOUBLES
            total = fma(a, load_doubles(terms, at), load_doubles(scratch.totals, to))
            total = fma(b, load_doubles(terms, at + DOUBLES), total)
            total = fma(c, load_doubles(terms, at + 2 * DOUBLES), total)
            store(scratch.totals, to, fma(d, load_doubles(terms, at + 3 * DOUBLES), total))
