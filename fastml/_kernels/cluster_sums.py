"""Weighted sums of rows by cluster, in float64, and distances from sparse rows to centres."""

from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import fma, prefetch, unsigned

# Relative to the squares that were subtracted, a smaller squared distance is only rounding.
_NOISE = 1e-14


class Sums(NamedTuple):
    """For each cluster, the sums of w, w |x - anchor|^2 and w (x - anchor)."""

    weights: Output
    squares: Output
    offsets: Output


class Members(NamedTuple):
    """Rows to add to clusters. A negative weight takes a row out."""

    rows: Array
    labels: Array
    weights: Array


@kernel
def add_dense(X: Array, members: Members, anchors: Array, sums: Sums) -> None:
    for i in range(len(members.rows)):
        if i + 8 < len(members.rows):
            prefetch(X, members.rows[i + 8] * X.shape[1])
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
        sums.weights[label] += weight
        for at in range(X.starts[row], X.starts[row + 1]):
            value = X.values[at] * 1.0
            sums.squares[label] += weight * value * value
            sums.offsets[label, X.columns[at]] += weight * value


@kernel
def sparse_squares(X: Csr, first: int, by_column: Array, squares: Array, out: Output) -> None:
    """Set out[i, c] to the squared distance from row first + i to centre by_column[:, c]."""
    for i in range(len(out)):
        products, square = out[i], 0.0
        for c in range(len(products)):
            products[c] = 0
        stop = X.starts[first + i + 1]
        for at in range(X.starts[first + i], stop):
            if at + 8 < len(X.columns):
                prefetch(by_column, X.columns[at + 8] * len(products))
            value, centres = X.values[at] * 1.0, by_column[unsigned(X.columns[at])]
            square += value * value
            for c in range(len(products)):
                products[c] = fma(value, centres[c], products[c])
        for c in range(len(products)):
            distance = square + squares[c] - 2 * products[c]
            products[c] = distance if distance > _NOISE * (square + squares[c]) else 0.0
