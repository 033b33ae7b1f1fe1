"""Give each row the label of its nearest centre by all the distances, with nothing to prepare.

Rows are read once, as they are stored. The centres are the lanes.
"""

import math
from typing import NamedTuple

from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.distances import fold
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    bits,
    load_doubles,
    lowest_bit,
    minimum,
    popcount,
    prefetch,
    reduce_min,
    select,
    store,
    unsigned,
    zero_doubles,
)

# The rows that share each read of the centres.
GROUP = 4
# No value within this of a centre that is as close to zero is past the limit.
SAFE_DISTANCE = LARGEST_VALUE / 4


class Strided(NamedTuple):
    """Row i has values[i * row_step + j * column_step] in column j."""

    values: Array
    row_step: int
    column_step: int
    ahead: int  # from a value to one that is wanted soon


class Scratch(NamedTuple):
    squares: Output  # from each row of a group to the centres, padded to whole vectors
    row: Output


@kernel
def pack(centres: Array, panels: Output) -> None:
    """Lay the centres out by panel, column and lane. No row is near the spare lanes."""
    for c in range(len(panels) * DOUBLES):
        for j in range(centres.shape[1]):
            panels[c // DOUBLES, j, c % DOUBLES] = centres[c, j] if c < len(centres) else math.inf


@kernel
def assign(
    X: Strided, first: int, centres: Array, panels: Array, scratch: Scratch, labels: Output
) -> int:
    """Label the rows from `first` on. Return how many are not within SAFE_DISTANCE of a centre."""
    n_unsafe, slack = 0, 1 + (len(scratch.row) + 8) * 2.0**-51
    for top in range(0, len(labels), GROUP):
        for p in range(len(panels)):
            _measure(X, first + top, first + len(labels) - 1, panels, p, scratch.squares)
        for i in range(minimum(GROUP, len(labels) - top)):
            label, square, n_close = find_least(scratch.squares, i, slack)
            n_unsafe += not square < SAFE_DISTANCE * SAFE_DISTANCE
            if n_close != 1:  # the order of a sum may tell, so take that of the other routes
                for j in range(len(scratch.row)):
                    scratch.row[j] = X.values[(first + top + i) * X.row_step + j * X.column_step]
                label = nearest_centre(scratch.row, centres)
            labels[unsigned(top + i)] = label
    return n_unsafe


@helper
def _measure(X: Strided, top: int, final: int, panels: Array, p: int, out: Output) -> None:
    """A ragged group repeats the final row."""
    r0, r1 = top * X.row_step, minimum(top + 1, final) * X.row_step
    r2, r3 = minimum(top + 2, final) * X.row_step, minimum(top + 3, final) * X.row_step
    t0 = t1 = t2 = t3 = zero_doubles()
    ahead, pace = r0 + X.ahead, select(X.column_step == 1, GROUP, X.column_step)
    for j in range(panels.shape[1]):
        prefetch(X.values, ahead + j * pace)
        centres, at = load_doubles(panels, (p * panels.shape[1] + j) * DOUBLES), j * X.column_step
        t0 = SQUARE.add(t0, X.values[unsigned(r0 + at)] * 1.0, centres)
        t1 = SQUARE.add(t1, X.values[unsigned(r1 + at)] * 1.0, centres)
        t2 = SQUARE.add(t2, X.values[unsigned(r2 + at)] * 1.0, centres)
        t3 = SQUARE.add(t3, X.values[unsigned(r3 + at)] * 1.0, centres)
    store(out, p * DOUBLES, t0)
    store(out, p * DOUBLES + out.shape[1], t1)
    store(out, p * DOUBLES + 2 * out.shape[1], t2)
    store(out, p * DOUBLES + 3 * out.shape[1], t3)


@helper
def find_least(squares: Array, i: int, slack: float) -> tuple[int, float, int]:
    """Return the first place in row i within `slack` times its least, that least, and how many."""
    width, lowest = squares.shape[1], zero_doubles() + math.inf
    if width == DOUBLES:  # where the loops would cost more than their work
        least = reduce_min(load_doubles(squares, i * DOUBLES))
        close = bits(load_doubles(squares, i * DOUBLES) <= least * slack)
        return lowest_bit(close | 1 << DOUBLES - 1), least, popcount(close)
    for c in range(0, width, DOUBLES):
        lowest = minimum(load_doubles(squares, i * width + c), lowest)
    least, place, n_close = reduce_min(lowest), 0, 0
    for c in range(width - DOUBLES, -1, -DOUBLES):
        close = bits(load_doubles(squares, i * width + c) <= least * slack)
        place = select(close != 0, c + lowest_bit(close | 1 << DOUBLES), place)
        n_close += popcount(close)
    return place, least, n_close


@subroutine
def nearest_centre(row: Array, centres: Array) -> int:
    winner, best = 0, math.inf
    for label in range(len(centres)):
        square = fold(SQUARE, row, centres[label])
        if square < best:
            winner, best = label, square
    return winner
