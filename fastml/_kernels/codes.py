"""Rows recoded for the tile, as bytes or as float32, each with a bound on what the coding lost."""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.bounds import Bound
from fastml._kernels.distances import Metric
from fastml._kernels.terms import PAIRED_RUN, PRESENT, Term
from fastml._kernels.tile import tile
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    MOST_LANES,
    fma,
    lanes,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    select,
    sqrt,
    store,
    zeros,
)

# A row with a greater square could overflow float32. It gets an infinite error, so no bound holds.
_LARGEST_SQUARE = 1e30
_SMALLEST_STEP = 1e-15
# Adding and then subtracting this rounds a float32 to a whole number.
_ROUNDER = 1.5 * 2**23
# Marks the columns whose byte products go to the first of a lane's two 16-bit sums.
_FIRST_OF_PAIR = np.resize(np.array([1, 1, 0, 0], np.float32), MOST_LANES)


class Coded(NamedTuple):
    """Row i, once centred and scaled, is within errors[i] of steps[i] * codes[i]."""

    codes: Output
    steps: Output
    squares: Output  # of steps[i] * codes[i]
    errors: Output


class Scratch(NamedTuple):
    """One row's values and its bytes, padded with zeros to whole vectors."""

    values: Output
    bytes: Output
    words: Output  # the same memory as `bytes`


class Coder(NamedTuple):
    """Codes rows as float32."""

    term: Term
    # These are for bytes: the code of zero, the largest code, and the largest norm of the codes
    # that go into one 16-bit sum. By Cauchy-Schwarz, two norms under 181 keep that sum in range.
    zero: int = 0
    largest: float = 0.0
    largest_norm: float = math.inf

    @helper
    def compare(self, codes: Array, chosen: Array, panel: Array, out: Output, column: int) -> None:
        tile(self.term, codes, chosen, panel, out, column)

    @helper
    def write(self, row: Array, square: float, scratch: Scratch, codes: Output) -> tuple:
        """Code scratch.values, and return the step, the square and the error."""
        for j in range(len(codes)):
            codes[j] = scratch.values[j]
        return 1.0, square, 0.0


class RawCoder(Coder):
    """Passes rows through, for counts of mismatches: rounding can only lower such a count."""

    @helper
    def write(self, row: Array, square: float, scratch: Scratch, codes: Output) -> tuple:
        for j in range(len(codes)):
            codes[j] = row[j]
        return 1.0, 0.0, 0.0


class GapCoder(Coder):
    """For rows with missing values. `out` has a second set of columns, for the counts."""

    @helper
    def compare(self, codes: Array, chosen: Array, panel: Array, out: Output, column: int) -> None:
        tile(self.term, codes, chosen, panel, out, column)
        tile(PRESENT, codes, chosen, panel, out, column + lanes(out))
        for i in range(len(chosen)):
            at = i * out.shape[1] + column
            store(out, at, sqrt(load(out, at) * codes.shape[1] / load(out, at + lanes(out))))


class ByteCoder(Coder):
    @helper
    def write(self, row: Array, square: float, scratch: Scratch, codes: Output) -> tuple:
        step = np.float32(self.finest_step(scratch.values))
        squares = errors = zeros(scratch.values)
        for j in range(0, len(scratch.values), lanes(scratch.values)):
            values = load(scratch.values, j)
            whole = values * (1 / step) + _ROUNDER - _ROUNDER
            store(scratch.bytes, j, whole + self.zero)
            squares = fma(whole, whole, squares)
            lost = values - whole * step
            errors = fma(lost, lost, errors)
        for j in range(len(codes)):
            codes[j] = scratch.words[j]
        return step * 1.0, reduce_sum(squares) * 1.0 * step * step, sqrt(reduce_sum(errors) * 1.0)

    @helper
    def finest_step(self, values: Array) -> float:
        peaks, worst = zeros(values), 0.0
        for start in range(0, len(values), 4 * PAIRED_RUN):
            squares = zeros(values)
            for j in range(start, min(start + 4 * PAIRED_RUN, len(values)), lanes(values)):
                peaks = maximum(peaks, abs(load(values, j)))
                squares = fma(load(values, j), load(values, j), squares)
            first = squares * load(_FIRST_OF_PAIR, 0)
            worst = maximum(worst, maximum(reduce_sum(first), reduce_sum(squares - first)))
        step = maximum(reduce_max(peaks) / self.largest, sqrt(worst) / self.largest_norm)
        return maximum(step, _SMALLEST_STEP)


class Screen(NamedTuple):
    """How rows are coded, and how their totals bound the true distances."""

    coder: Coder
    bound: Bound
    centre: Array
    scale: float
    least_error: float


@kernel
def encode(metric: Metric, screen: Screen, X: Array, scratch: Scratch, out: Coded) -> None:
    values = scratch.values
    for i in range(len(X)):
        row = X[i]
        stretch = metric.stretch(row)
        for j in range(len(row)):
            values[j] = (row[j] * stretch - screen.centre[j]) * screen.scale
        squares = zeros(values)
        for j in range(0, len(values), lanes(values)):
            vector = load(values, j)
            squares = select(vector == vector, fma(vector, vector, squares), squares)
        square, least_error = reduce_sum(squares) * 1.0, screen.least_error
        if square > _LARGEST_SQUARE:
            square, least_error = 0.0, math.inf
            for j in range(len(row)):
                values[j] = 0
        out.steps[i], out.squares[i], error = screen.coder.write(row, square, scratch, out.codes[i])
        out.errors[i] = error + screen.bound.slack * error + least_error
