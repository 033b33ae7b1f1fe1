"""What one column adds to the comparison of two rows. `add` takes vectors or plain numbers."""

from typing import NamedTuple

from fastml._runtime.kernel import helper
from fastml._runtime.kinds import Array
from fastml._runtime.vector import (
    Vector,
    add_byte_products,
    byte_totals,
    count_if,
    fma,
    load,
    maximum,
    minimum,
    popcount,
    power,
    reduce_max,
    reduce_sum,
    zero_byte_sums,
    zeros,
)

# The columns that a tile sums before it stores its totals. So much of a panel stays in L1.
RUN = 128
# For bytes that are summed in 16-bit pairs, a run is this many words of four columns.
PAIRED_RUN = 32
# Four unsigned bytes that each stand for zero, as an int32.
ZERO_CODES = 0x80808080 - 2**32


class Term(NamedTuple):
    """The product of the two values. Subclasses change what they must."""

    exponent: float = 1.0  # read by the two powers alone
    run: int = RUN

    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return fma(a, b, total)

    @helper
    def join(self, first: Vector, second: Vector) -> Vector:
        """Combine the totals of two sets of columns."""
        return first + second

    @helper
    def join_lanes(self, totals: Vector) -> float:
        return reduce_sum(totals)

    @helper
    def start(self, panel: Array, lane: int, first: int, last: int) -> Vector:
        """Return the totals from which a tile starts on these columns of a panel."""
        return zeros(panel)

    @helper
    def finish(self, totals: Vector) -> Vector:
        return totals


class Square(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return fma(a - b, a - b, total)


class Absolute(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + abs(a - b)


class Power(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + power(abs(a - b), self.exponent)


class LargePower(Term):
    """Keeps the norm itself as the total, since its power would overflow or underflow."""

    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return self.join(total, abs(a - b))

    @helper
    def join(self, first: Vector, second: Vector) -> Vector:
        larger = maximum(first, second)
        share = minimum(first, second) / maximum(larger, 1e-300)
        return larger * power(1 + power(share, self.exponent), 1 / self.exponent)

    @helper
    def join_lanes(self, totals: Vector) -> float:
        largest = reduce_max(totals)
        shares = power(totals / maximum(largest, 1e-300), self.exponent)
        return largest * power(reduce_sum(shares), 1 / self.exponent)


class Largest(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return maximum(total, abs(a - b))

    @helper
    def join(self, first: Vector, second: Vector) -> Vector:
        return maximum(first, second)

    @helper
    def join_lanes(self, totals: Vector) -> float:
        return reduce_max(totals)


class Mismatch(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return count_if(a != b, total)


class BitMismatch(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + popcount(a ^ b)


class SquareIfPresent(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return total + maximum((a - b) * (a - b), 0)


class Present(Term):
    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return count_if(a - b == a - b, total)


class ByteProduct(Term):
    """The product of words of four codes: offset by 128 in the rows, and signed in the panel."""

    @helper
    def add(self, total: Vector, a: Vector, b: Vector) -> Vector:
        return add_byte_products(total, a, b)

    @helper
    def start(self, panel: Array, lane: int, first: int, last: int) -> Vector:
        offsets = zero_byte_sums()
        for word in range(first, last):
            signed = load(panel, word * panel.shape[1] + lane)
            offsets = add_byte_products(offsets, zeros(panel) + ZERO_CODES, signed)
        return 0 - offsets

    @helper
    def finish(self, totals: Vector) -> Vector:
        return byte_totals(totals)


PRODUCT, SQUARE, PRESENT = Term(), Square(), Present()
PORTABLE_BYTES = ByteProduct(run=PAIRED_RUN)
