"""Portable vector operations for kernels. lowering.py holds their machine code.

A vector fills two registers of the target. Arithmetic, comparison, `abs` and `^ | & ~` work
lane by lane, and a number beside a vector is copied to each lane in the vector's type. The
lane-wise functions here take plain numbers too. Offsets count elements from the start of a
C-contiguous array, whatever its rank, and are checked only in debug mode.
"""

from typing import Any, TypeAlias

import numpy as np

from fastml._runtime import target
from fastml._runtime.kernel import operation
from fastml._runtime.kinds import Array

Vector: TypeAlias = Any

# The lanes of `load_doubles`. They are the same on every CPU, and so is the order of a sum.
DOUBLES = 8
# No target has more lanes, so a buffer that is padded to this suits them all.
MOST_LANES = 32
# The bytes of a cache line.
LINE = 64
# Factors that make up for rounding to float32, so that a bound stays a bound.
UP, DOWN = 1 + 2.0**-21, 1 - 2.0**-21


def lanes_of(dtype: Any) -> int:
    """Return the number of lanes in a vector of this 32-bit or 64-bit type."""
    return target.current().register_bits // (4 * np.dtype(dtype).itemsize)


@operation
def lanes(array: Array) -> Any:
    """Return `lanes_of(array.dtype)` as a compile-time constant."""


@operation
def load(array: Array, offset: int) -> Vector:
    """Read one vector."""


@operation
def load_doubles(array: Array, offset: int) -> Vector:
    """Read DOUBLES elements of any type, as float64."""


@operation
def splat(array: Array, offset: int) -> Vector:
    """Read one element into every lane."""


@operation
def store(array: Array, offset: int, vector: Vector) -> None:
    """Write a vector, converted to the array's type."""


@operation
def prefetch(array: Array, offset: int) -> None:
    """Hint that an element will be read soon. It may be out of bounds."""


@operation
def zeros(array: Array) -> Vector:
    """Return a vector of zeros in the array's type."""


@operation
def lane_numbers(array: Array) -> Vector:
    """Return 0, 1, 2 and so on, in the array's type."""


@operation
def convert(vector: Vector, array: Array) -> Vector:
    """Return the vector in the array's floating-point type."""


@operation
def zero_doubles() -> Vector:
    """Return zeros in the type of `load_doubles`."""


@operation
def fma(a: Vector, b: Vector, c: Vector) -> Vector:
    """Return a * b + c, fused where the CPU can."""


@operation
def minimum(a: Vector, b: Vector) -> Vector:
    """Return `a if a < b else b`."""


@operation
def maximum(a: Vector, b: Vector) -> Vector:
    """Return `a if a > b else b`."""


@operation
def select(mask: Vector, a: Vector, b: Vector) -> Vector:
    """Return `a if mask else b`, without a branch."""


@operation
def count_if(mask: Vector, total: Vector) -> Vector:
    """Return `total + 1 if mask else total`."""


@operation
def sqrt(a: Vector) -> Vector:
    """Return the square root."""


@operation
def power(a: Vector, exponent: float) -> Vector:
    """Return a ** exponent."""


@operation
def popcount(a: Vector) -> Vector:
    """Count the set bits."""


@operation
def slide(before: Vector, vector: Vector) -> Vector:
    """Move each lane up by one, with the last lane of `before` in the first."""


@operation
def reduce_sum(vector: Vector) -> Any:
    """Add the lanes, by halves."""


@operation
def reduce_min(vector: Vector) -> Any:
    """Return the smallest lane."""


@operation
def reduce_max(vector: Vector) -> Any:
    """Return the largest lane."""


@operation
def bits(mask: Vector) -> Any:
    """Return an int in which bit i is lane i of a comparison."""


@operation
def lowest_bit(word: int) -> Any:
    """Return the position of the lowest set bit of a non-zero int."""


@operation
def unsigned(index: Any) -> Any:
    """Mark an index as not negative, which spares Numba's test for counting from the end."""


@operation
def zero_byte_sums() -> Vector:
    """Return empty sums for `add_byte_products`."""


@operation
def add_byte_products(sums: Vector, unsigned_words: Vector, signed_words: Vector) -> Vector:
    """Add the dot product of the four uint8 and the four int8 in each int32 lane.

    Where the target sums bytes in pairs, each half of a lane has a 16-bit sum of its own. The
    signed bytes must then lie within +-64, and the sums may wrap as long as they end within range.
    """


@operation
def byte_totals(sums: Vector) -> Vector:
    """Return the sums of `add_byte_products` as one int32 for each lane."""


@operation
def nibble_products(codes: Array, offset: int, signed: Array, low: int, high: int) -> Vector:
    """Return eight int32 that add up to a dot product, on every target.

    It is that of the low halves of LINE uint8 with the int8 from `low`, and of their high halves
    with the int8 from `high`.
    """
