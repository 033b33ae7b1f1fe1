"""Approximate search through an inverted file, on byte codes.

A score is the squared distance less the probe's own square, or twice the negated inner product.
Each probe first scans its nearest lists until it has k rows. It then takes further lists while
(the gap from the last score) * sqrt(their number) is within a margin. That takes fewer rows
than a fixed number or a fixed gap. The margin grows with the k-th distance, so hard probes and
filtered ones look further. Those lists are scanned once, for all the probes that chose them.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.codes import Coded
from fastml._kernels.collect import Visibility
from fastml._kernels.distances import fold
from fastml._kernels.picking import append_bits, pop_least
from fastml._kernels.shortlist import Shortlist
from fastml._kernels.terms import PAIRED_RUN, PORTABLE_BYTES, PRODUCT, SQUARE, ZERO_CODES
from fastml._kernels.tile import BATCH, TILE_ROWS, tile
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    MOST_LANES,
    add_byte_products,
    bits,
    byte_totals,
    convert,
    fma,
    lanes,
    load,
    lowest_bit,
    maximum,
    minimum,
    popcount,
    prefetch,
    reduce_min,
    select,
    splat,
    store,
    unsigned,
    zero_byte_sums,
    zeros,
)

# The probes whose scores for every centre are held at a time.
GROUP = 2 * TILE_ROWS
FOLD = 256
# How much a second list is penalised for missing a row in the same direction as its first.
_SPILL_PENALTY = 1.0
_SPILL_CANDIDATES = 7


class Panels(NamedTuple):
    """Coded rows, MOST_LANES to a panel on every target. Padding has an infinite bias."""

    codes: Array
    scales: Array
    biases: Array


class Lists(NamedTuple):
    centres: Panels
    entries: Panels
    rows: Array  # of each entry
    starts: Array  # of each list, in panels
    sizes: Array


class Margins(NamedTuple):
    """Probe p's margin is fixed[p] + share * (its k-th score)."""

    k: int
    fixed: Array
    share: float


class Scratch(NamedTuple):
    chosen: Output
    scores: Output  # by probe of a group, and centre
    minima: Output
    totals: Output
    limits: Output  # and the steps, of the probes in a batch
    steps: Output
    wanted: Output  # by list: a bit for each probe


class Search(NamedTuple):
    lists: Lists
    visibility: Visibility
    probes: Coded
    shortlist: Shortlist
    scratch: Scratch


@subroutine
def _score_centres(
    centres: Panels, probes: Coded, first: int, count: int, scratch: Scratch
) -> None:
    scores, width = scratch.scores, lanes(scratch.scores)
    for i in range(count):
        scratch.chosen[i] = first + i
    for at in range(0, scores.shape[1], width):
        _products(centres.codes, at, probes.codes, scratch.chosen[:count], scratch.totals)
        scales, biases = load(centres.scales, at), load(centres.biases, at)
        for i in range(count):
            totals = load(scratch.totals, i * width) * scales
            store(
                scores,
                i * scores.shape[1] + at,
                fma(totals, splat(probes.steps, first + i), biases),
            )


@helper
def _products(panels: Array, at: int, probes: Array, chosen: Array, totals: Output) -> None:
    panel, lane = panels[at // MOST_LANES], at % MOST_LANES
    if len(chosen) > 2:
        tile(PORTABLE_BYTES, probes, chosen, panel, lane, totals, 0)
        return
    for i in range(len(chosen)):  # the tile would do the work of six
        total, depth = zeros(totals), len(panel)
        for first in range(0, depth, PAIRED_RUN):
            sums = offsets = zero_byte_sums()
            for j in range(first, minimum(first + PAIRED_RUN, depth)):
                signed = load(panel, j * MOST_LANES + lane)
                sums = add_byte_products(sums, splat(probes, chosen[i] * depth + j), signed)
                offsets = add_byte_products(offsets, zeros(panel) + ZERO_CODES, signed)
            total = total + convert(byte_totals(sums - offsets), totals)
        store(totals, i * lanes(totals), total)


@kernel
def choose_lists(job: Search, margins: Margins, start: int, stop: int) -> int:
    """Scan the first lists of these probes and mark the rest. Return the entries in all of them."""
    scratch, n_lists, entries = job.scratch, len(job.lists.sizes), 0
    for first in range(start, stop, GROUP):
        count = minimum(GROUP, stop - first)
        _score_centres(job.lists.centres, job.probes, first, count, scratch)
        for p in range(first, first + count):
            scores, minima = scratch.scores[p - first], scratch.minima
            last = following = _fold_minima(scores, minima)
            scratch.chosen[0] = p
            while following < math.inf and job.shortlist.score(p, margins.k - 1) == math.inf:
                last = following
                nearest, following = _pop_nearest(scores, minima, following)
                entries += _scan_list(job, minimum(nearest, n_lists - 1), 1)
            kth = job.shortlist.score(p, margins.k - 1)
            limit = last + _widest_gap(minima, last, margins.fixed[p] + margins.share * kth)
            for at in range(0, len(scores) if kth < math.inf else 0, lanes(scores)):
                found = bits(load(scores, at) <= minimum(limit, 1e38))
                while found:
                    which = minimum(at + lowest_bit(found), n_lists - 1)
                    scratch.wanted[which, p // 32] |= 1 << p % 32
                    entries += job.lists.sizes[which]
                    found &= found - 1
    return entries


@helper
def _fold_minima(scores: Array, minima: Output) -> float:
    """Set minima[j] to the least of scores[j::FOLD], and return the least of all."""
    least = zeros(scores) + math.inf
    for j in range(0, FOLD, lanes(scores)):
        lowest = zeros(scores) + math.inf
        for at in range(j, len(scores), FOLD):
            lowest = minimum(load(scores, at), lowest)
        store(minima, j, lowest)
        least = minimum(lowest, least)
    return reduce_min(least)


@helper
def _pop_nearest(scores: Output, minima: Output, least: float) -> tuple[int, float]:
    """Strike out the list that has the least score. Return it, and the next least score."""
    j, following = pop_least(minima, least)
    nearest, rest = -1, np.float32(math.inf)
    for at in range(j, len(scores), FOLD):
        if nearest < 0 and scores[at] == least:
            nearest, scores[at] = at, math.inf
        rest = minimum(scores[at], rest)
    minima[j] = rest
    return maximum(nearest, 0), minimum(following, rest)


@helper
def _widest_gap(minima: Array, last: float, margin: float) -> float:
    """Solve gap * sqrt(lists within it) = margin. The minima stand in for the lists."""
    low, high = 0.0, maximum(margin, 0.0)
    for _ in range(9):
        gap, count = (low + high) / 2, 1
        for j in range(0, FOLD, lanes(minima)):
            count += popcount(bits(load(minima, j) <= last + gap))
        is_within = gap * gap * count <= margin * margin
        low, high = select(is_within, gap, low), select(is_within, high, gap)
    return high


@kernel
def scan_lists(job: Search, start: int, stop: int) -> None:
    """Scan these lists for the probes that chose them."""
    wanted, n_probes = job.scratch.wanted, len(job.probes.codes)
    for which in range(start, stop):
        count = 0
        for word in range(wanted.shape[1]):
            count = append_bits(
                wanted[which, word] + 0, 32 * word, n_probes, job.scratch.chosen, count
            )
        if count:
            _scan_list(job, which, count)


@subroutine
def _scan_list(job: Search, which: int, count: int) -> int:
    lists, scratch, shortlist = job.lists, job.scratch, job.shortlist
    entries, totals, width = lists.entries, scratch.totals, lanes(scratch.totals)
    start, panel_words = lists.starts[which] * MOST_LANES, entries.codes.shape[1] * MOST_LANES
    for first in range(0, count, BATCH):
        chosen = scratch.chosen[first : minimum(first + BATCH, count)]
        limits, steps = scratch.limits, scratch.steps
        for i in range(len(chosen)):
            limits[i] = shortlist.limit(chosen[i])
            steps[i] = job.probes.steps[chosen[i]]
        for at in range(start, start + lists.sizes[which], width):
            ahead = at // width * (panel_words * width // MOST_LANES) + panel_words
            for word in range(0, panel_words * width // MOST_LANES if first == 0 else 0, 16):
                prefetch(entries.codes, ahead + word)
            _products(entries.codes, at, job.probes.codes, chosen, totals)
            scales, biases = load(entries.scales, at), load(entries.biases, at)
            for i in range(len(chosen)):
                scores = fma(load(totals, i * width) * scales, splat(steps, i), biases)
                found = bits(splat(limits, i) > scores)
                if found:
                    store(totals, i * width, scores)
                    while found:
                        lane, found = lowest_bit(found), found & (found - 1)
                        row = lists.rows[unsigned(at + lane)] + 0
                        if job.visibility.shows(row):
                            shortlist.offer(chosen[i], row, totals[i, lane])
                    limits[i] = shortlist.limit(chosen[i])
    return lists.sizes[which] + 0


@kernel
def place_rows(
    centres: Panels, values: Array, points: Array, coded: Coded, scratch: Scratch, out: Output
) -> None:
    """Give each row its nearest list, and a second that errs in another direction.

    This is SOAR (Sun et al., 2023), among the nearest few. A row on its centre gets -1.
    """
    for first in range(0, len(points), GROUP):
        count = minimum(GROUP, len(points) - first)
        _score_centres(centres, coded, first, count, scratch)
        for i in range(first, first + count):
            out[i, 0], out[i, 1] = _two_lists(
                points[i], values, scratch.scores[i - first], scratch.minima
            )


@helper
def _two_lists(point: Array, values: Array, scores: Output, minima: Output) -> tuple[int, int]:
    nearest, least = _pop_nearest(scores, minima, _fold_minima(scores, minima))
    own, second, best = values[nearest], -1, math.inf
    residual = fold(SQUARE, point, own)
    for _ in range(_SPILL_CANDIDATES if residual > 1e-6 * fold(PRODUCT, own, own) else 0):
        if not least < math.inf:
            break
        which, least = _pop_nearest(scores, minima, least)
        distance = fold(SQUARE, point, values[which])
        along = (residual + distance - fold(SQUARE, own, values[which])) / 2
        loss = distance + _SPILL_PENALTY * along * along / residual
        if loss < best:
            second, best = which, loss
    return nearest, second
