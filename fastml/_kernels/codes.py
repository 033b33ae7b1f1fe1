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
    minimum,
    reduce_max,
    reduce_sum,
    sqrt,
    store,
    unsigned,
    zeros,
)

# A row with a greater square could overflow float32. It gets an infinite error, so no bound holds.
LARGEST_SQUARE = 1e30
# Rows go through each stage this many at a time, so that the waits of one hide in the next.
STAGE_ROWS = 8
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
    true_squares: Output


class Scratch(NamedTuple):
    """Some rows' values and their bytes, padded with zeros to whole vectors."""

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
        tile(self.term, codes, chosen, panel, 0, out, column)

    @helper
    def step(self, values: Array) -> float:
        return 1.0

    @helper
    def quantise(self, values: Array, square: float, step: float, to: Output) -> tuple:
        """Return the square of the coded row and its distance from the true one."""
        return square, 0.0

    @helper
    def code(self, row: Array, scratch: Scratch, i: int, j: int) -> float:
        """Return column j of the finished codes."""
        return scratch.values[i, j]


class RawCoder(Coder):
    """Passes rows through, for counts of mismatches: rounding can only lower such a count."""

    @helper
    def quantise(self, values: Array, square: float, step: float, to: Output) -> tuple:
        return 0.0, 0.0

    @helper
    def code(self, row: Array, scratch: Scratch, i: int, j: int) -> float:
        return row[j]


class GapCoder(Coder):
    """For rows with missing values. `out` has a second set of columns, for the counts."""

    @helper
    def compare(self, codes: Array, chosen: Array, panel: Array, out: Output, column: int) -> None:
        tile(self.term, codes, chosen, panel, 0, out, column)
        tile(PRESENT, codes, chosen, panel, 0, out, column + lanes(out))
        for i in range(len(chosen)):
            at = i * out.shape[1] + column
            store(out, at, sqrt(load(out, at) * codes.shape[1] / load(out, at + lanes(out))))


class ByteCoder(Coder):
    @helper
    def quantise(self, values: Array, square: float, step: float, to: Output) -> tuple:
        squares = errors = zeros(values)
        for j in range(0, len(values), lanes(values)):
            whole = fma(load(values, j), 1 / step, _ROUNDER) - _ROUNDER
            store(to, j, whole + self.zero)
            lost = fma(whole, -step, load(values, j))
            squares, errors = fma(whole, whole, squares), fma(lost, lost, errors)
        return reduce_sum(squares) * 1.0 * step * step, sqrt(reduce_sum(errors)) * 1.0

    @helper
    def code(self, row: Array, scratch: Scratch, i: int, j: int) -> float:
        return scratch.words[i, j]

    @helper
    def step(self, values: Array) -> float:
        """Return the finest step that keeps the codes within their limits."""
        peaks, worst = zeros(values), 0.0
        for start in range(0, len(values), 4 * PAIRED_RUN):
            squares = zeros(values)
            for j in range(start, minimum(start + 4 * PAIRED_RUN, len(values)), lanes(values)):
                peaks = maximum(peaks, abs(load(values, j)))
                squares = fma(load(values, j), load(values, j), squares)
            first = squares * load(_FIRST_OF_PAIR, 0)
            worst = maximum(worst, maximum(reduce_sum(first), reduce_sum(squares - first)))
        step = maximum(
            reduce_max(peaks) * (1 / self.largest), sqrt(worst) * (1 / self.largest_norm)
        )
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
    encode_rows(metric, screen, X, scratch, out)


@helper
def encode_rows(metric: Metric, screen: Screen, X: Array, scratch: Scratch, out: Coded) -> None:
    coder, slack = screen.coder, screen.bound.slack
    for first in range(0, len(X), STAGE_ROWS):
        count = minimum(STAGE_ROWS, len(X) - first)
        for i in range(count):
            row, values = X[unsigned(first + i)], scratch.values[i]
            stretch = metric.stretch(row)
            for j in range(len(row)):
                values[j] = (row[j] * stretch - screen.centre[j]) * screen.scale
        for i in range(count):
            at, values = unsigned(first + i), scratch.values[i]
            out.true_squares[at], out.errors[at] = _square(values), screen.least_error
            if out.true_squares[at] > LARGEST_SQUARE:
                out.true_squares[at], out.errors[at] = 0.0, math.inf
                for j in range(len(values)):
                    values[j] = 0
            out.steps[at] = coder.step(values)
        for i in range(count):
            at = unsigned(first + i)
            out.squares[at], error = coder.quantise(
                scratch.values[i], out.true_squares[at], out.steps[at], scratch.bytes[i]
            )
            out.errors[at] += error * (1 + slack)
        for i in range(count):
            row, codes = X[unsigned(first + i)], out.codes[unsigned(first + i)]
            for j in range(len(codes)):
                codes[j] = coder.code(row, scratch, i, j)


@helper
def _square(values: Array) -> float:
    """Missing values count as zero."""
    squares = zeros(values)
    for j in range(0, len(values), lanes(values)):
        squares = squares + maximum(load(values, j) * load(values, j), 0)
    return reduce_sum(squares)
