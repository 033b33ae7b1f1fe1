"""Give each row the label of its nearest centre, exactly, skipping what bounds rule out.

Centres are split into groups of near neighbours. Each row keeps an upper bound on the distance to
its own centre and, for each group, a lower bound on the distance to the others (Yinyang k-means:
Ding et al., 2015). The tile screens the groups that the bounds leave open.
Bounds are in code units.
"""

import math
from typing import NamedTuple

from fastml._kernels.codes import Coded, Screen
from fastml._kernels.distances import fold
from fastml._kernels.picking import append_bits, pop_least
from fastml._kernels.terms import SQUARE
from fastml._kernels.tile import BATCH
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOWN,
    UP,
    bits,
    fma,
    lanes,
    load,
    maximum,
    minimum,
    prefetch,
    reduce_min,
    select,
    splat,
    sqrt,
    store,
    unsigned,
    zeros,
)

# Rows are handled, and their bounds are laid out, in pages of this many.
PAGE = 512


class Centres(NamedTuple):
    values: Array
    shifts: Array  # how far each centre has moved since the last call
    places: Array  # where each label is among the lanes of all panels
    groups: Array  # the group of each label
    labels: Array  # the label at each place
    panels: Array  # by group
    scales: Array  # by place
    biases: Array  # by place; inf for padding
    reaches: Array  # by place
    drifts: Array  # the largest shift in each group


class Bounds(NamedTuple):
    labels: Output
    upper: Output  # padded to whole pages
    lower: Output  # by page, group and row


class Scratch(NamedTuple):
    least: Output  # each row's lowest bound
    squares: Output  # each open row's exact squared distance to its own centre
    terms: Output  # each open row's bias and reach
    chosen: Output
    totals: Output
    minima: Output  # each chosen row's lowest score
    floors: Output  # and the bound on its distances that follows


@kernel
def assign(
    screen: Screen, X: Array, coded: Coded, centres: Centres, bounds: Bounds, scratch: Scratch
) -> int:
    """Update the labels of one block of pages. Return how many pairs were re-scored in vain."""
    wasted = 0
    for page in range(len(bounds.lower)):
        first, lower = page * PAGE, bounds.lower[page]
        stop = minimum(first + PAGE, len(X))
        _loosen(first, stop, centres, bounds, lower, scratch)
        _tighten(
            screen,
            X,
            coded,
            _open_rows(scratch.least, bounds, first, stop, scratch),
            centres,
            bounds,
            scratch,
        )
        for group in range(len(lower)):
            count = _open_rows(lower[group], bounds, first, stop, scratch)
            for start in range(0, count, BATCH):
                chosen = scratch.chosen[start : minimum(start + BATCH, count)]
                _screen_group(screen, coded, chosen, centres, group, bounds.labels, scratch)
                for i in range(len(chosen)):
                    row = chosen[i]
                    if scratch.floors[i] > bounds.upper[unsigned(row)]:
                        lower[group, unsigned(row - first)] = scratch.floors[i]
                    else:
                        wasted += _settle(screen.scale, X, row, centres, group, bounds, scratch, i)
    return wasted


@helper
def _open_rows(lower: Array, bounds: Bounds, first: int, stop: int, scratch: Scratch) -> int:
    """Choose the rows of a page whose lower bounds rule nothing out, and return how many."""
    count = 0
    for row in range(first, stop, lanes(lower)):
        is_open = load(lower, row - first) <= load(bounds.upper, row)
        count = append_bits(bits(is_open), row, stop, scratch.chosen, count)
    return count


@helper
def _loosen(
    first: int, stop: int, centres: Centres, bounds: Bounds, lower: Output, scratch: Scratch
) -> None:
    """Widen a page's bounds by the moves of the centres."""
    for i in range(0, PAGE, lanes(lower)):
        least = zeros(lower) + math.inf
        for group in range(len(lower)):
            loosened = (load(lower, group * PAGE + i) - splat(centres.drifts, group)) * DOWN
            loosened = maximum(loosened, 0)
            store(lower, group * PAGE + i, loosened)
            least = minimum(least, loosened)
        store(scratch.least, i, least)
    for row in range(first, stop):
        at = unsigned(row)
        bounds.upper[at] = (bounds.upper[at] + centres.shifts[unsigned(bounds.labels[at])]) * UP


@helper
def _tighten(
    screen: Screen,
    X: Array,
    coded: Coded,
    count: int,
    centres: Centres,
    bounds: Bounds,
    scratch: Scratch,
) -> None:
    """Measure the chosen rows' distances to their own centres, and ready them for the screen."""
    slack, typical_error = screen.bound
    for i in range(count):
        row = unsigned(scratch.chosen[i])
        _fetch(X, scratch.chosen[minimum(i + 1, count - 1)])
        _fetch(coded.codes, scratch.chosen[i])
        at = row % unsigned(PAGE)
        scratch.squares[at] = fold(SQUARE, X[row], centres.values[unsigned(bounds.labels[row])])
        bounds.upper[row] = sqrt(scratch.squares[at]) * screen.scale * UP
        square = coded.true_squares[row]
        scratch.terms[at, 0] = square * (1 - slack)
        scratch.terms[at, 1] = -maximum(coded.errors[row] * 1.0, typical_error * sqrt(square))


@helper
def _fetch(rows: Array, row: int) -> None:
    for j in range(0, rows.shape[1], 16):
        prefetch(rows, row * rows.shape[1] + j)


@helper
def _screen_group(
    screen: Screen,
    coded: Coded,
    chosen: Array,
    centres: Centres,
    group: int,
    labels: Array,
    scratch: Scratch,
) -> None:
    """Turn totals into scores, which are lower bounds on squared distances, and find the least.

    A row's own centre is left out. The products are bounded as in `bounds.Halfspace`.
    """
    totals, panels = scratch.totals, centres.panels[group]
    width, offset = totals.shape[1], group * totals.shape[1]
    for p in range(len(panels)):
        screen.coder.compare(coded.codes, chosen, panels[p], totals, p * lanes(totals))
    for i in range(len(chosen)):
        own = unsigned(centres.places[unsigned(labels[unsigned(chosen[i])])] - offset)
        # A row whose centre is in another group writes to a spare row instead, to avoid a branch.
        inside = own < unsigned(width)
        totals[unsigned(select(inside, i, BATCH)), select(inside, own, 0)] = -math.inf
    for i in range(len(chosen)):
        row = unsigned(chosen[i])
        step, at, least = coded.steps[row], row % unsigned(PAGE), zeros(totals) + math.inf
        own_bias, reach = scratch.terms[at, 0], scratch.terms[at, 1]
        for j in range(0, width, lanes(totals)):
            products = load(totals, i * width + j) * load(centres.scales, offset + j)
            scores = fma(products, step, load(centres.biases, offset + j) + own_bias)
            scores = maximum(fma(load(centres.reaches, offset + j), reach, scores), 0)
            store(totals, i * width + j, scores)
            least = minimum(least, scores)
        scratch.minima[i] = reduce_min(least)
    for i in range(0, len(chosen), lanes(totals)):
        store(scratch.floors, i, sqrt(load(scratch.minima, i)) * DOWN)


@helper
def _settle(
    scale: float,
    X: Array,
    row: int,
    centres: Centres,
    group: int,
    bounds: Bounds,
    scratch: Scratch,
    i: int,
) -> int:
    """Re-score a group's centres, most promising first, until the rest are ruled out."""
    lower, at = bounds.lower[row // PAGE], row % PAGE
    scores, score, wasted = scratch.totals[i], scratch.minima[i], 0
    lower[group, at] = math.inf
    while score < math.inf:
        if sqrt(score) * DOWN > bounds.upper[row]:
            lower[group, at] = minimum(sqrt(score) * DOWN, lower[group, at])
            break
        place, score = pop_least(scores, score)
        if group * len(scores) + place >= len(centres.labels):  # padding, after an overflow
            continue
        label, own = centres.labels[group * len(scores) + place], bounds.labels[row]
        square = fold(SQUARE, X[row], centres.values[label])
        if square < scratch.squares[at] or (square == scratch.squares[at] and label < own):
            bounds.labels[row], bounds.upper[row] = label, sqrt(square) * scale * UP
            label, square, scratch.squares[at] = own, scratch.squares[at], square
        else:
            wasted += 1
        losers = centres.groups[label]
        lower[losers, at] = minimum(sqrt(square) * scale * DOWN, lower[losers, at])
    return wasted
