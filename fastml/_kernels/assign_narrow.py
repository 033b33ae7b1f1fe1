"""Give each row the label of its nearest centre, exactly, when rows have few columns.

Here the rows are the lanes of the tile, so no step reduces across a vector. Each row keeps one
number: a lower bound on how much nearer its own centre is than any other (Hamerly, 2010).
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.assign_direct import nearest_centre
from fastml._kernels.codes import LARGEST_SQUARE, Screen
from fastml._kernels.picking import append_bits
from fastml._kernels.terms import PRODUCT
from fastml._kernels.tile import tile
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    DOWN,
    UP,
    bits,
    fma,
    lanes,
    load,
    load_doubles,
    maximum,
    minimum,
    prefetch,
    select,
    splat,
    sqrt,
    store,
    unsigned,
    zeros,
)


class Centres(NamedTuple):
    values: Array
    codes: Array  # times -2
    biases: Array
    labels: Array  # 0, 1, 2 and so on
    numbers: Array  # the same, as float32
    losses: Array  # what the last moves can have taken from the lead of a row with this label


class Scratch(NamedTuple):
    open_rows: Output
    gathered: Output  # by column and lane, in the type of the rows
    panel: Output
    totals: Output
    results: Output  # labels, then leads


@kernel
def assign(
    screen: Screen, X: Array, centres: Centres, labels: Output, leads: Output, scratch: Scratch
) -> None:
    """`leads` is padded to whole vectors."""
    count, width = 0, lanes(scratch.panel)
    for row in range(len(X)):
        leads[row] = (leads[row] - centres.losses[unsigned(labels[row])]) * np.float32(DOWN)
    for first in range(0, len(X), width):
        count = append_bits(
            bits(~(load(leads, first) > 0)), first, len(X), scratch.open_rows, count
        )
    for first in range(0, count, width):
        rows = scratch.open_rows[first : minimum(first + width, count)]
        for lane in range(0, width, 4):
            _gather_four(X, scratch.open_rows, first + lane, count - 1, scratch.gathered, lane)
        for ahead in range(first + width, minimum(first + 2 * width, count)):
            prefetch(X, scratch.open_rows[unsigned(ahead)] * X.shape[1])
        _score_lanes(screen, centres, scratch)
        for lane in range(len(rows)):
            at = unsigned(rows[lane])
            labels[at], leads[at] = scratch.results[0, lane], scratch.results[1, lane]
            if not leads[at] > 0:
                labels[at] = nearest_centre(X[at], centres.values)


@helper
def _gather_four(X: Array, rows: Array, first: int, final: int, out: Output, lane: int) -> None:
    a, b = (
        X[unsigned(rows[unsigned(minimum(first, final))])],
        X[unsigned(rows[unsigned(minimum(first + 1, final))])],
    )
    c, d = (
        X[unsigned(rows[unsigned(minimum(first + 2, final))])],
        X[unsigned(rows[unsigned(minimum(first + 3, final))])],
    )
    for j in range(X.shape[1]):
        out[j, lane], out[j, lane + 1], out[j, lane + 2], out[j, lane + 3] = a[j], b[j], c[j], d[j]


@helper
def _score_lanes(screen: Screen, centres: Centres, scratch: Scratch) -> None:
    panel, width = scratch.panel, lanes(scratch.panel)
    for j in range(len(panel)):
        for at in range(j * width, (j + 1) * width, DOUBLES):
            store(panel, at, (load_doubles(scratch.gathered, at) - screen.centre[j]) * screen.scale)
    squares = zeros(panel)
    for j in range(len(panel)):
        squares = fma(load(panel, j * width), load(panel, j * width), squares)
    tile(PRODUCT, centres.codes, centres.labels, panel, 0, scratch.totals, 0)

    best = second = zeros(panel) + math.inf
    winners = zeros(panel)
    for c in range(len(centres.labels)):
        scores = load(scratch.totals, c * width) + splat(centres.biases, c)
        winners = select(best > scores, splat(centres.numbers, c), winners)
        second = minimum(second, maximum(best, scores))
        best = minimum(best, scores)

    # Scores are lower bounds. |c|^2 <= 2 |x|^2 + 2 |x - c|^2 turns the best into an upper one.
    slack = screen.bound.slack
    upper = sqrt(fma(squares, 1 + 6 * slack, best)) * (UP + 6 * slack) + 2 * screen.least_error
    lower = sqrt(fma(squares, 1 - slack, second)) * DOWN
    store(scratch.results, 0, winners)
    store(scratch.results, width, select(squares <= LARGEST_SQUARE, lower - upper, 0))
