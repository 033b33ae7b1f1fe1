"""Scores to probabilities, means and classes."""

from fastml._kernels.elementary import exp
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    load_doubles,
    lowest_bit,
    maximum,
    minimum,
    select,
    store,
    unsigned,
)

# The rows that go through all the steps of a softmax together, in L1.
BATCH = 64


@helper
def logistic(score: Vector, decay: Vector) -> Vector:
    """Return 1 / (1 + e^-score), given decay = e^-|score|."""
    return select(score < 0.0, decay, 1.0) / (1.0 + decay)


@kernel
def fill_both_sides(scores: Array, out: Output) -> None:
    """Set out[i] to the logistic function of -scores[i] and of scores[i], to the last digit."""
    for i in range(len(scores)):
        score = scores[i] * 1.0
        decay = exp(-abs(score))
        out[i, 0], out[i, 1] = logistic(-score, decay), logistic(score, decay)


@helper
def exponentiate(values: Output, start: int, stop: int) -> None:
    """Replace the elements from offset `start` to `stop` of a flat array by their exponentials."""
    while start + DOUBLES <= stop:
        store(values, start, exp(load_doubles(values, start)))
        start += DOUBLES
    for at in range(start, stop):
        values[unsigned(at)] = exp(values[unsigned(at)] * 1.0)


@kernel
def exp_in_place(scores: Output) -> None:
    exponentiate(scores, 0, len(scores))


@kernel
def find_largest(scores: Array, best: Output) -> None:
    """Set best[i] to the first column with the row's largest score. There may be 64 columns.

    A running choice would compile to branches that cannot be foreseen, so bits mark the columns.
    """
    last = scores.shape[1] - 1
    for i in range(len(scores)):
        largest, marks = scores[i, last], 1 << last
        for k in range(last):
            largest = maximum(largest, scores[i, k])
        for k in range(last):
            marks |= (scores[i, k] == largest) << k
        best[i] = lowest_bit(marks)


@helper
def subtract_largest(values: Output, start: int, stop: int) -> None:
    largest = values[unsigned(start)]
    for at in range(start + 1, stop):
        largest = maximum(largest, values[unsigned(at)])
    for at in range(start, stop):
        values[unsigned(at)] -= largest


@helper
def normalise(values: Output, start: int, stop: int) -> float:
    """Divide by the sum, and return it."""
    total = 0.0
    for at in range(start, stop):
        total += values[unsigned(at)]
    factor = 1 / total
    for at in range(start, stop):
        values[unsigned(at)] *= factor
    return total


@kernel
def softmax_in_place(scores: Output, width: int) -> None:
    """`scores` is flat, and holds rows of this width."""
    n_rows = len(scores) // maximum(width, 1)
    for first in range(0, n_rows, BATCH):
        last = minimum(first + BATCH, n_rows)
        for i in range(first, last):
            subtract_largest(scores, i * width, (i + 1) * width)
        exponentiate(scores, first * width, last * width)
        for i in range(first, last):
            normalise(scores, i * width, (i + 1) * width)
