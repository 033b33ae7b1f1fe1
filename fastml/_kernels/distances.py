"""Exact distances between two dense rows, summed in float64 and in one fixed order.

These are reduced distances: in the order of the true ones, but before any final root.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.terms import PRESENT, PRODUCT, SQUARE, Term
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    load_doubles,
    popcount,
    select,
    sqrt,
    zero_doubles,
)

# Below this, 1 - cos has lost too many digits, and the unit vectors are subtracted instead.
NEARLY_PARALLEL = 1e-6
# What rounding leaves of the cosine distance between parallel rows.
PARALLEL = 1e-30
_IS_NEW = np.repeat([0.0, 1.0], DOUBLES)


@helper
def fold(term: Term, a: Array, b: Array) -> float:
    """Return the term's total over all columns."""
    if len(a) < DOUBLES:
        total = 0.0
        for j in range(len(a)):
            total = term.add(total, a[j] * 1.0, b[j] * 1.0)
        return total
    even = odd = zero_doubles()
    j, last = 0, len(a) - DOUBLES
    while j + DOUBLES <= last:
        even = term.add(even, load_doubles(a, j), load_doubles(b, j))
        odd = term.add(odd, load_doubles(a, j + DOUBLES), load_doubles(b, j + DOUBLES))
        j += 2 * DOUBLES
    if j <= last:
        even = term.add(even, load_doubles(a, j), load_doubles(b, j))
        j += DOUBLES
    if j < len(a):  # read the last columns again, and count only the new ones
        with_last = term.add(odd, load_doubles(a, last), load_doubles(b, last))
        odd = select(load_doubles(_IS_NEW, len(a) - j) > 0, with_last, odd)
    return term.join_lanes(term.join(even, odd))


class Metric(NamedTuple):
    """A distance that is the total of one term."""

    term: Term

    @helper
    def summary(self, probe: Array) -> float:
        """Return what `distance` needs to know of a probe, worked out once."""
        return 0.0

    @helper
    def distance(self, row: Array, probe: Array, summary: float) -> float:
        return fold(self.term, row, probe)

    @helper
    def stretch(self, row: Array) -> float:
        """Return the factor by which a row is multiplied before it is coded."""
        return 1.0

    @helper
    def in_code_units(self, distance: float, scale: float) -> float:
        """Convert a reduced distance to what it is between rows that were scaled."""
        return distance * scale


class Euclidean(Metric):
    @helper
    def in_code_units(self, distance: float, scale: float) -> float:
        return sqrt(distance) * scale


class NanEuclidean(Euclidean):
    """Over the columns that both rows have, weighted up to all columns; inf if there are none."""

    @helper
    def distance(self, row: Array, probe: Array, summary: float) -> float:
        present = fold(PRESENT, row, probe)
        return fold(self.term, row, probe) * len(row) / present if present else math.inf


class InnerProduct(Metric):
    @helper
    def distance(self, row: Array, probe: Array, summary: float) -> float:
        return 0.0 - fold(PRODUCT, row, probe)

    @helper
    def in_code_units(self, distance: float, scale: float) -> float:
        return distance * scale * scale


class PackedHamming(Metric):
    @helper
    def distance(self, row: Array, probe: Array, summary: float) -> float:
        total = 0
        for j in range(len(row)):
            total += popcount((row[j] ^ probe[j]) & 0xFFFFFFFF)
        return total * 1.0


class Cosine(Metric):
    """Screened as the Euclidean distance between unit vectors, which is sqrt(2 (1 - cos))."""

    @helper
    def summary(self, probe: Array) -> float:
        return fold(PRODUCT, probe, probe)

    @helper
    def distance(self, row: Array, probe: Array, summary: float) -> float:
        square = fold(PRODUCT, row, row)
        distance = cosine_distance(fold(PRODUCT, row, probe), square, summary)
        if distance < NEARLY_PARALLEL:
            return _half_chord_square(row, 1 / sqrt(square), probe, 1 / sqrt(summary))
        return distance

    @helper
    def stretch(self, row: Array) -> float:
        square = fold(PRODUCT, row, row)
        return 1 / sqrt(square) if square else 0.0

    @helper
    def in_code_units(self, distance: float, scale: float) -> float:
        return sqrt(2 * distance) * scale


@helper
def cosine_distance(product: float, row_square: float, probe_square: float) -> float:
    """A row of zeros is at distance 1 from everything."""
    if product == 0 or row_square == 0 or probe_square == 0:
        return 1.0
    if 1e-150 < abs(product) < 1e150:
        # One rounding on whole numbers, so that rows at equal angles tie exactly.
        cosine = sqrt(product * product / row_square / probe_square)
    else:
        cosine = abs(product) / sqrt(row_square) / sqrt(probe_square)
    if product > 0:
        return 1 - cosine
    return 1 + cosine if cosine < 1 else 2.0


@subroutine
def _half_chord_square(a: Array, a_factor: float, b: Array, b_factor: float) -> float:
    total = 0.0
    for j in range(len(a)):
        total = SQUARE.add(total, a[j] * a_factor, b[j] * b_factor)
    return total / 2 if total > PARALLEL else 0.0


@kernel
def squares_to_own_centre(X: Array, labels: Array, centres: Array, out: Output) -> None:
    for i in range(len(X)):
        out[i] = fold(SQUARE, X[i], centres[labels[i]])
