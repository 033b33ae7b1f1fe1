"""Approximate search through an inverted file, on byte codes.

A score is the squared distance less the probe's own square, or twice the negated inner product.
A probe takes its nearest lists until they hold k rows that it may see, and more for every hidden
row. It then takes further lists while (the gap from the last score) * sqrt(their number) is within
a margin. That takes fewer rows than a fixed number or a fixed gap. The margin grows with that last
distance, so hard probes and filtered ones look further. Each list is scanned once, for all the
probes that chose it.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.byte_tiles import byte_products
from fastml._kernels.codes import Coded
from fastml._kernels.collect import Visibility
from fastml._kernels.distances import fold
from fastml._kernels.picking import append_bits, pop_least
from fastml._kernels.projecting import Encoder, Projector
from fastml._kernels.shortlist import Shortlist
from fastml._kernels.terms import PRODUCT, SQUARE
from fastml._kernels.tile import BATCH, TILE_ROWS
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    MOST_LANES,
    bits,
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
    sqrt,
    store,
    unsigned,
    zeros,
)

# The probes whose scores for every centre are held at a time.
GROUP = 2 * TILE_ROWS
FOLD = 128
# Each visible entry makes up for this many hidden ones. A few strays among hidden rows do not show
# that a probe has reached the rows that it may see.
_HIDDEN_PER_VISIBLE = 12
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
    k: int
    share: float  # of the last distance
    is_product: int  # then the probe's norm stands in for that


class Scratch(NamedTuple):
    chosen: Output
    scores: Output  # by probe of a group, and centre
    minima: Output
    totals: Output


class Search(NamedTuple):
    lists: Lists
    visibility: Visibility
    wanted: Output  # by list: a bit for each probe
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
    byte_products(probes, chosen, panels[at // MOST_LANES], at % MOST_LANES, totals, 0)


@kernel
def choose_lists(job: Search, heads: Coded, squares: Array, margins: Margins, offset: int) -> int:
    """Mark the lists of the probes from `offset` on, and return the entries in all of them."""
    scratch, n_lists, entries = job.scratch, len(job.lists.sizes), 0
    for first in range(0, len(heads.codes), GROUP):
        count = minimum(GROUP, len(heads.codes) - first)
        _score_centres(job.lists.centres, heads, first, count, scratch)
        for p in range(first, first + count):
            scores, minima = scratch.scores[p - first], scratch.minima
            last = following = _fold_minima(scores, minima)
            missing = 2 * margins.k * _HIDDEN_PER_VISIBLE  # a row can be in two lists
            while following < math.inf and missing > 0:
                last = following
                nearest, following = _pop_nearest(scores, minima, following)
                entries += _want(job, minimum(nearest, n_lists - 1), offset + p)
                missing = _still_missing(job, minimum(nearest, n_lists - 1), missing)
            basis = 4 * sqrt(squares[p]) if margins.is_product else squares[p] + last
            limit = last + _widest_gap(minima, last, margins.share * basis)
            for at in range(0, len(scores), lanes(scores)):
                found = bits(load(scores, at) <= minimum(limit, 1e38))
                while found:
                    entries += _want(job, minimum(at + lowest_bit(found), n_lists - 1), offset + p)
                    found &= found - 1
    return entries


@helper
def _want(job: Search, which: int, probe: int) -> int:
    job.wanted[which, probe >> 5] |= 1 << (probe & 31)
    return job.lists.sizes[which]


@helper
def _still_missing(job: Search, which: int, missing: int) -> int:
    """Count down for the entries of a list that may be found, and up for the others."""
    size, start = job.lists.sizes[which], job.lists.starts[which] * MOST_LANES
    if len(job.visibility.hidden_from) == 0:
        return missing - size * _HIDDEN_PER_VISIBLE
    for at in range(start, start + size):
        missing += 1 - (_HIDDEN_PER_VISIBLE + 1) * job.visibility.shows(job.lists.rows[at])
        if missing <= 0:
            break
    return missing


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
    for _ in range(8):
        gap, count = (low + high) / 2, 1
        for j in range(0, FOLD, lanes(minima)):
            count += popcount(bits(load(minima, j) <= last + gap))
        is_within = gap * gap * count <= margin * margin
        low, high = select(is_within, gap, low), select(is_within, high, gap)
    return high


class Probes(NamedTuple):
    codes: Array
    steps: Array
    limits: Output  # those of the shortlist, close together
    shortlist: Shortlist


@kernel
def scan_lists(job: Search, probes: Probes, start: int, stop: int) -> None:
    """Scan these lists for the probes that chose them."""
    wanted, chosen = job.wanted, job.scratch.chosen
    for which in range(start, stop):
        count = 0
        for word in range(wanted.shape[1]):
            count = append_bits(
                wanted[which, word] + 0, 32 * word, len(probes.codes), chosen, count
            )
        for first in range(0, count, BATCH):
            _scan_list(job, probes, which, chosen[first : minimum(first + BATCH, count)])


@subroutine
def _scan_list(job: Search, probes: Probes, which: int, chosen: Array) -> None:
    lists, entries, totals = job.lists, job.lists.entries, job.scratch.totals
    start, width, depth = lists.starts[which] * MOST_LANES, lanes(totals), entries.codes.shape[1]
    for at in range(start, start + lists.sizes[which], width):
        for word in range(0, depth * width, 16):
            prefetch(entries.codes, (at + MOST_LANES) * depth + word)
        prefetch(lists.rows, at + MOST_LANES)
        _products(entries.codes, at, probes.codes, chosen, totals)
        scales, biases, hit = load(entries.scales, at), load(entries.biases, at), 0
        for i in range(len(chosen)):
            scores = fma(load(totals, i * width) * scales, splat(probes.steps, chosen[i]), biases)
            store(totals, i * width, scores)
            hit |= (bits(splat(probes.limits, chosen[i]) > scores) != 0) << i
        while hit:
            i, hit = lowest_bit(hit), hit & (hit - 1)
            p = chosen[unsigned(i)]
            found = bits(splat(probes.limits, p) > load(totals, i * width))
            while found:
                lane, found = lowest_bit(found), found & (found - 1)
                row = lists.rows[unsigned(at + lane)] & 0x7FFFFFFF
                if job.visibility.shows(row):
                    probes.shortlist.offer(p, row, totals[unsigned(i), unsigned(lane)])
            probes.limits[unsigned(p)] = probes.shortlist.limit(p)


class Prober(NamedTuple):
    """Fills the shortlist of one probe at a time."""

    projector: Projector
    encoder: Encoder
    heads: Coded  # the same memory as the encoder's
    margins: Margins
    job: Search
    limits: Output

    @helper
    def fill(self, probe: Array, best: Shortlist) -> bool:
        job, coded = self.job, self.encoder.coded
        if self.projector.project(probe) == math.inf:
            return False
        self.encoder.encode(self.projector.point)
        choose_lists(job, self.heads, self.projector.encoder.coded.true_squares, self.margins, 0)
        self.limits[0] = math.inf
        probes, first = Probes(coded.codes, coded.steps, self.limits, best), self.projector.first
        for which in range(len(job.wanted)):
            if job.wanted[which, 0]:
                job.wanted[which, 0] = 0
                _scan_list(job, probes, which, first)
        return True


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
