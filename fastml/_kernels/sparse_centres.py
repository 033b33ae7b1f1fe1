"""Squared distances from sparse rows to dense centres, at the cost of the rows' own entries."""

from typing import NamedTuple

from fastml._kernels.assign_direct import find_least
from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    bits,
    fma,
    load_doubles,
    lowest_bit,
    maximum,
    minimum,
    store,
    unsigned,
    zero_doubles,
)

# Below this share of the squares that were subtracted, a distance has lost too many digits.
CANCELLED = 1e-5
# What even compensated sums leave of those squares.
_NOISE = 1e-29


class Centres(NamedTuple):
    """A centre's square is exactly squares + remainders."""

    by_column: Array  # with DOUBLES spare rows, since a vector may reach into the next ones
    squares: Output  # padded to a multiple of DOUBLES
    remainders: Output


@helper
def _two_sum(a: Vector, b: Vector) -> tuple:
    """Return a + b, and what rounding lost of it (Knuth)."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@kernel
def measure_centres(centres: Centres) -> None:
    width = centres.by_column.shape[1]
    for column in range(len(centres.by_column) - DOUBLES):
        for c in range(0, width, DOUBLES):
            values = load_doubles(centres.by_column, column * width + c)
            total, lost = _two_sum(load_doubles(centres.squares, c), values * values)
            store(centres.squares, c, total)
            store(centres.remainders, c, load_doubles(centres.remainders, c) + lost)


@subroutine
def by_differences(X: Csr, row: int, centres: Centres, c: int) -> float:
    shared, rest, remainder = 0.0, centres.squares[c], centres.remainders[c]
    for at in range(X.starts[row], X.starts[row + 1]):
        centre = centres.by_column[unsigned(X.columns[unsigned(at)]), c]
        shared += (X.values[unsigned(at)] - centre) * (X.values[unsigned(at)] - centre)
        rest, lost = _two_sum(rest, -(centre * centre))
        remainder += lost
    rest += remainder
    return shared + maximum(rest, 0.0) * (rest > _NOISE * centres.squares[c])


@subroutine
def by_products(X: Csr, row: int, centres: Centres, c: int) -> float:
    """Quicker than `by_differences`, on which it falls back where digits cancel."""
    square = product = 0.0
    for at in range(X.starts[row], X.starts[row + 1]):
        value = X.values[unsigned(at)] * 1.0
        square += value * value
        product += value * centres.by_column[unsigned(X.columns[unsigned(at)]), unsigned(c)]
    squares = centres.squares[c] + square
    if squares * CANCELLED > squares - 2 * product:
        return by_differences(X, row, centres, c)
    return squares - 2 * product


@kernel
def own_squares(X: Csr, rows: Array, labels: Array, centres: Centres, out: Output) -> None:
    for i in range(len(rows)):
        out[i] = by_differences(X, rows[i], centres, labels[i] + 0)


@kernel
def all_squares(X: Csr, first: int, centres: Centres, out: Output) -> None:
    """Set out[i, c] to the squared distance from row first + i to centre c."""
    for i in range(len(out)):
        _measure(X, first + i, centres, out, i)


@kernel
def assign(
    X: Csr, first: int, centres: Centres, scratch: Output, labels: Output, squares: Output
) -> None:
    """Find the nearest centre of each row from `first` on. `scratch` is as `out` above."""
    top = 0
    while top < len(labels):
        count = minimum(len(scratch), len(labels) - top)
        for i in range(count):
            _measure(X, first + top + i, centres, scratch, i)
        for i in range(count):
            labels[unsigned(top + i)], squares[unsigned(top + i)], _ = find_least(scratch, i, 1.0)
        top += count


@helper
def _measure(X: Csr, row: int, centres: Centres, out: Output, i: int) -> None:
    width, by_column, stride = out.shape[1], centres.by_column, centres.by_column.shape[1]
    start, stop = X.starts[unsigned(row)], X.starts[unsigned(row + 1)]
    square, to_first = 0.0, zero_doubles()
    for at in range(start, stop):
        value, column = X.values[unsigned(at)] * 1.0, X.columns[unsigned(at)] * stride
        square = fma(value, value, square)
        to_first = fma(load_doubles(by_column, column), value, to_first)
    store(out, i * width, to_first)
    for c in range(DOUBLES, width, 3 * DOUBLES):  # a ragged end repeats the last vector
        d, e = minimum(c + DOUBLES, width - DOUBLES), minimum(c + 2 * DOUBLES, width - DOUBLES)
        to_c = to_d = to_e = zero_doubles()
        for at in range(start, stop):
            value, column = X.values[unsigned(at)] * 1.0, X.columns[unsigned(at)] * stride
            to_c = fma(load_doubles(by_column, column + c), value, to_c)
            to_d = fma(load_doubles(by_column, column + d), value, to_d)
            to_e = fma(load_doubles(by_column, column + e), value, to_e)
        store(out, i * width + c, to_c)
        store(out, i * width + d, to_d)
        store(out, i * width + e, to_e)
    for c in range(0, width, DOUBLES):
        squares = load_doubles(centres.squares, c) + square
        distances = fma(load_doubles(out, i * width + c), -2, squares)
        store(out, i * width + c, distances)
        unsure = bits(squares * CANCELLED > distances)
        while unsure:
            centre = c + lowest_bit(unsure)
            out[i, centre] = by_differences(X, row, centres, centre)
            unsure &= unsure - 1


@kernel
def squares_outside(centres: Array, columns: Array, out: Output) -> None:
    """Sum each centre's squares over all but these columns, which ascend."""
    for c in range(len(centres)):
        total, start = 0.0, 0
        for j in range(len(columns) + 1):
            stop = columns[j] + 0 if j < len(columns) else centres.shape[1]
            total += fold(PRODUCT, centres[c][start:stop], centres[c][start:stop])
            start = stop + 1
        out[c] = total


@kernel
def mark_columns(columns: Array, is_used: Output) -> None:
    for column in columns:
        is_used[unsigned(column)] = True


@kernel
def renumber(columns: Array, numbers: Array, out: Output) -> None:
    for i in range(len(columns)):
        out[i] = numbers[unsigned(columns[i])]
