"""Weighted sums of rows by cluster, in float64, and distances from sparse rows to centres."""

from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    fma,
    load_doubles,
    minimum,
    prefetch,
    select,
    store,
    unsigned,
    zero_doubles,
)

# Relative to the squares that were subtracted, a smaller squared distance is only rounding.
_NOISE = 1e-14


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
        sums.weights[label] += weight
        for at in range(X.starts[row], X.starts[row + 1]):
            value = X.values[at] * 1.0
            sums.squares[label] += weight * value * value
            sums.offsets[label, X.columns[at]] += weight * value


@kernel
def sparse_squares(X: Csr, first: int, by_column: Array, squares: Array, out: Output) -> None:
    """Set out[i, c] to the squared distance from row first + i to centre by_column[:, c].

    The centres are padded to a multiple of DOUBLES.
    """
    width = out.shape[1]
    for i in range(len(out)):
        start, stop, square = X.starts[first + i], X.starts[first + i + 1], 0.0
        for at in range(start, stop):
            square = fma(X.values[unsigned(at)] * 1.0, X.values[unsigned(at)], square)
        for c in range(0, width, 3 * DOUBLES):  # a ragged end repeats the last vector
            d, e = minimum(c + DOUBLES, width - DOUBLES), minimum(c + 2 * DOUBLES, width - DOUBLES)
            to_c = to_d = to_e = zero_doubles()
            for at in range(start, stop):
                value, column = X.values[unsigned(at)], X.columns[unsigned(at)] * width
                to_c = fma(load_doubles(by_column, column + c), value, to_c)
                to_d = fma(load_doubles(by_column, column + d), value, to_d)
                to_e = fma(load_doubles(by_column, column + e), value, to_e)
            store(out, i * width + c, _distances(to_c, load_doubles(squares, c) + square))
            store(out, i * width + d, _distances(to_d, load_doubles(squares, d) + square))
            store(out, i * width + e, _distances(to_e, load_doubles(squares, e) + square))


@helper
def _distances(products: Vector, squares: Vector) -> Vector:
    distances = fma(products, -2, squares)
    return select(distances > squares * _NOISE, distances, 0)
