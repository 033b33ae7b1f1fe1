"""Least-squares residuals and gradients in twice the precision of float64.

A number is a pair whose sum is exact: Knuth's sum and Dekker's product, which need no fused
multiply-add.
"""

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import DOUBLES, Vector, load_doubles, store, zero_doubles

_SPLITTER = 2.0**27 + 1


@helper
def _halves(a: Vector) -> tuple[Vector, Vector]:
    spread = a * _SPLITTER
    high = spread - (spread - a)
    return high, a - high


@helper
def _product(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    (a_high, a_low), (b_high, b_low), rounded = _halves(a), _halves(b), a * b
    return rounded, ((a_high * b_high - rounded) + a_high * b_low + a_low * b_high) + a_low * b_low


@helper
def _sum(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    rounded = a + b
    part = rounded - a
    return rounded, (a - (rounded - part)) + (b - part)


@kernel
def add_gradient(
    columns: Array, y: Array, weights: Array, coef: Array, residuals: Output, sums: Output
) -> None:
    """Set the residuals r = y - coef @ columns, and add w r columns[j] to the pairs in sums[j].

    Each column is a whole number of vectors. `sums` has the shape (columns, 2, DOUBLES).
    """
    length = columns.shape[1]
    for i in range(0, length, DOUBLES):
        high, low = load_doubles(y, i), zero_doubles()
        for j in range(len(columns)):
            term, error = _product(load_doubles(columns, j * length + i), -coef[j])
            high, carry = _sum(high, term)
            low = low + (error + carry)
        high, low = _sum(high, low)
        store(residuals, i, high)
        high, error = _product(high, load_doubles(weights, i))
        low = low * load_doubles(weights, i) + error
        for j in range(len(columns)):
            values, at = load_doubles(columns, j * length + i), 2 * j * DOUBLES
            term, error = _product(values, high)
            total, carry = _sum(load_doubles(sums, at), term)
            store(sums, at, total)
            rest = error + carry + values * low
            store(sums, at + DOUBLES, load_doubles(sums, at + DOUBLES) + rest)
