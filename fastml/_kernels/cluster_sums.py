"""Weighted sums of rows by cluster, in float64."""

from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT, SQUARE
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    minimum,
    prefetch,
    unsigned,
)


class Sums(NamedTuple):
    """For each cluster, the sums of w, w |x - anchor|^2 and w (x - anchor)."""

    weights: Output
    squares: Output
    offsets: Output


class Members(NamedTuple):
    """Rows to add to clusters. A negative weight takes a row out."""

    rows: Output
    labels: Output
    weights: Output


@kernel
def list_moves(first: int, labels: Array, known: Output, weights: Array, moves: Members) -> int:
    """Bring `known` up to `labels`, listing two entries for each change. Return how many."""
    at = 0
    for i in range(len(labels)):
        if labels[i] != known[i]:
            for label, weight in (labels[i], weights[i]), (known[i], -weights[i]):
                to, at = unsigned(at), at + 1
                moves.rows[to], moves.labels[to], moves.weights[to] = first + i, label, weight
            known[i] = labels[i]
    return at


@kernel
def add_dense(X: Array, members: Members, anchors: Array, sums: Sums) -> None:
    for i in range(len(members.rows)):
        prefetch(X, members.rows[minimum(i + 16, len(members.rows) - 1)] * X.shape[1])
        label, weight = members.labels[i], members.weights[i]
        row, anchor, offsets = X[members.rows[i]], anchors[label], sums.offsets[label]
        sums.weights[label] += weight
        sums.squares[label] += weight * fold(SQUARE, row, anchor)
        for j in range(len(row)):
            offsets[j] += weight * (row[j] - anchor[j])


@kernel
def add_sparse(X: Csr, members: Members, sums: Sums) -> None:
    """The anchors are zero."""
    for i in range(len(members.rows)):
        row, label, weight = members.rows[i], members.labels[i], members.weights[i]
        offsets, square = sums.offsets[label], 0.0
        for at in range(X.starts[row], X.starts[row + 1]):
            value = X.values[unsigned(at)] * 1.0
            square += value * value
            offsets[unsigned(X.columns[unsigned(at)])] += weight * value
        sums.weights[label] += weight
        sums.squares[label] += weight * square


@kernel
def row_products(first: Array, second: Array, out: Output) -> None:
    for i in range(len(out)):
        out[i] = fold(PRODUCT, first[i], second[i])
