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
from fastml._kernels.terms import SQUARE
from fastml._kernels.tile import BATCH
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    bits,
    fma,
    lane_numbers,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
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
# Factors that make up for rounding to float32.
_UP, _DOWN = 1 + 2.0**-21, 1 - 2.0**-21


class Centres(NamedTuple):
    values: Array
    shifts: Array  # how far each centre has moved since the last call
    places: Array  # where each label is among the lanes of all panels
    labels: Array  # the label at each place
    panels: Array  # by group
    scales: Array  # by place
    biases: Array  # by place; inf for padding
    drifts: Array  # the largest shift in each group
    errors: Array  # the largest coding error in each group


class Bounds(NamedTuple):
    labels: Output
    upper: Output
    lower: Output  # by page, group and row


class Scratch(NamedTuple):
    least: Output  # each row's lowest bound
    squares: Output  # each open row's exact squared distance to its own centre
    open_rows: Output
    chosen: Output
    totals: Output
    minima: Output


@kernel
def assign(
    screen: Screen, X: Array, coded: Coded, centres: Centres, bounds: Bounds, scratch: Scratch
) -> int:
    """Update the labels of one block of pages. Return how many pairs were re-scored in vain."""
    wasted = 0
    for page in range(len(bounds.lower)):
        first, lower = page * PAGE, bounds.lower[page]
        n_open = _open_rows(screen.scale, X, first, centres, bounds, lower, scratch)
        for group in range(len(lower)):
            count = 0
            for j in range(n_open):
                row = unsigned(scratch.open_rows[j])
                scratch.chosen[unsigned(count)] = row
                count += lower[group, row % unsigned(PAGE)] <= bounds.upper[row]
            for start in range(0, count, BATCH):
                chosen = scratch.chosen[start : minimum(start + BATCH, count)]
                _screen_group(screen, coded, chosen, centres, group, bounds.labels, scratch)
                for i in range(len(chosen)):
                    row = chosen[i]
                    bound = _lower_bound(screen, coded, row, centres, group, scratch.minima[i])
                    if bound > bounds.upper[unsigned(row)]:
                        lower[group, unsigned(row - first)] = bound
                    else:
                        wasted += _settle(screen, X, coded, row, centres, group, bounds, scratch, i)
    return wasted


@helper
def _open_rows(
    scale: float,
    X: Array,
    first: int,
    centres: Centres,
    bounds: Bounds,
    lower: Output,
    scratch: Scratch,
) -> int:
    """Loosen a page's bounds by the centres' moves, and list the rows whose label may change."""
    for i in range(0, PAGE, lanes(lower)):
        least = zeros(lower) + math.inf
        for group in range(len(lower)):
            loosened = (load(lower, group * PAGE + i) - splat(centres.drifts, group)) * _DOWN
            loosened = maximum(loosened, 0)
            store(lower, group * PAGE + i, loosened)
            least = minimum(least, loosened)
        store(scratch.least, i, least)
    count = 0
    for i in range(minimum(PAGE, len(X) - first)):
        row = unsigned(first + i)
        bounds.upper[row] = (bounds.upper[row] + centres.shifts[unsigned(bounds.labels[row])]) * _UP
        scratch.open_rows[unsigned(count)] = row
        count += scratch.least[i] <= bounds.upper[row]
    still_open = 0
    for j in range(count):
        row = unsigned(scratch.open_rows[j])
        square = fold(SQUARE, X[row], centres.values[unsigned(bounds.labels[row])])
        scratch.squares[row % unsigned(PAGE)] = square
        bounds.upper[row] = sqrt(square) * scale * _UP
        scratch.open_rows[unsigned(still_open)] = row
        still_open += scratch.least[row % unsigned(PAGE)] <= bounds.upper[row]
    return still_open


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
    """Turn each chosen row's totals into scores, and find the least but for its own centre's."""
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
        least, step = zeros(totals) + math.inf, splat(coded.steps, chosen[i])
        for j in range(0, width, lanes(totals)):
            products = load(totals, i * width + j) * load(centres.scales, offset + j)
            scores = fma(products, step, load(centres.biases, offset + j))
            store(totals, i * width + j, scores)
            least = minimum(least, scores)
        scratch.minima[i] = reduce_min(least)


@helper
def _lower_bound(
    screen: Screen, coded: Coded, row: int, centres: Centres, group: int, score: float
) -> float:
    square = maximum(score + coded.squares[unsigned(row)] * (1 - screen.bound.slack), 0.0)
    bound = sqrt(square) * _DOWN - coded.errors[unsigned(row)] - centres.errors[group]
    return maximum(bound, 0.0)


@helper
def _settle(
    screen: Screen,
    X: Array,
    coded: Coded,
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
        bound = _lower_bound(screen, coded, row, centres, group, score)
        if bound > bounds.upper[row]:
            lower[group, at] = minimum(bound, lower[group, at])
            break
        place, score = _pop_least(scores, score)
        label, own = centres.labels[group * len(scores) + place], bounds.labels[row]
        square = fold(SQUARE, X[row], centres.values[label])
        if square < scratch.squares[at] or (square == scratch.squares[at] and label < own):
            bounds.labels[row], bounds.upper[row] = label, sqrt(square) * screen.scale * _UP
            label, square, scratch.squares[at] = own, scratch.squares[at], square
        else:
            wasted += 1
        losers = centres.places[label] // len(scores)
        lower[losers, at] = minimum(sqrt(square) * screen.scale * _DOWN, lower[losers, at])
    return wasted


@helper
def _pop_least(scores: Output, least: float) -> tuple[int, float]:
    """Strike out the first score that equals `least`. Return its place and the next least score."""
    place, following = 0, zeros(scores) + math.inf
    for j in range(len(scores) - lanes(scores), -1, -lanes(scores)):
        found = bits(load(scores, j) == least)
        place = select(found != 0, j + lowest_bit(found | 1 << 32), place)
    for j in range(0, len(scores), lanes(scores)):
        rest = select(lane_numbers(scores) == place - j, math.inf, load(scores, j))
        store(scores, j, rest)
        following = minimum(following, rest)
    return place, reduce_min(following)
