"""Exact search by looking at every row: directly, or after the tile has screened the pairs."""

import math
from typing import NamedTuple

from fastml._kernels.codes import Coded, Screen
from fastml._kernels.collect import Collector, Visibility
from fastml._kernels.distances import Metric
from fastml._kernels.tile import BATCH
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    Vector,
    bits,
    fma,
    lanes,
    load,
    lowest_bit,
    minimum,
    select,
    unsigned,
    zeros,
)


class Rows(NamedTuple):
    """The rows X[start:stop], as far as they are visible."""

    X: Array
    start: int
    stop: int
    visibility: Visibility


class Terms(NamedTuple):
    """One side of the test in bounds.py."""

    scales: Output
    biases: Output
    reaches: Output


class Probes(NamedTuple):
    values: Array
    coded: Coded
    panels: Array
    terms: Terms


class Batch(NamedTuple):
    """Scratch for the rows that meet a panel together: BATCH of them, or a multiple."""

    chosen: Output
    terms: Terms
    totals: Output
    n_leads: int  # the rows that each probe re-scores first, since they look nearest
    leads: Output  # for each row, as bits: the probes that it is a lead of


@kernel
def scan_directly(metric: Metric, rows: Rows, probes: Array, collector: Collector) -> None:
    for start in range(rows.start, rows.stop, BATCH):
        for p in range(len(probes)):
            probe = probes[p]
            summary = metric.summary(probe)
            for row in range(start, minimum(start + BATCH, rows.stop)):
                distance = metric.distance(rows.X[row], probe, summary)
                if collector.wants(p, row, distance) and rows.visibility.shows(row):
                    collector.keep(p, row, distance)


@kernel
def scan_screened(
    metric: Metric,
    screen: Screen,
    rows: Rows,
    coded: Coded,
    probes: Probes,
    batch: Batch,
    collector: Collector,
) -> int:
    """`coded` holds the rows from rows.start on. Return how many pairs were re-scored in vain."""
    wasted, width = 0, lanes(batch.totals)
    for p in range(len(probes.values)):
        _set_limit(metric, screen, probes, p, collector.limit(p))
    at = 0
    while at < rows.stop - rows.start:
        count = 0
        while count < len(batch.chosen) and at < rows.stop - rows.start:
            if rows.visibility.shows(rows.start + at):
                limit = metric.in_code_units(collector.row_limit(rows.start + at), screen.scale)
                put(batch.terms, count, screen.bound.for_row(*facts(coded, at), limit))
                batch.chosen[count] = at
                count += 1
            at += 1
        for panel in range(len(probes.panels)):
            chosen = batch.chosen[:count]
            for start in range(0, count, BATCH):
                some, totals = chosen[start : start + BATCH], batch.totals[start:]
                screen.coder.compare(coded.codes, some, probes.panels[panel], totals, 0)
            first, flip = panel * width, -1
            if batch.n_leads:
                _mark_leads(batch, count, load(probes.terms.scales, first))
                flip = 0
            i, survivors = -1, 0
            while flip >= -1:  # the leads, and then the other rows
                if survivors:
                    p, row = first + lowest_bit(survivors), rows.start + chosen[i]
                    if p < len(probes.values):
                        wasted += _rescore(metric, screen, rows.X, row, probes, p, collector)
                    survivors &= survivors - 1
                    continue
                i, survivors = _next_survivors(batch, i + 1, count, probes.terms, first, flip)
                if not survivors:
                    i, flip = -1, flip - 1
    return wasted


@helper
def _mark_leads(batch: Batch, count: int, scales: Vector) -> None:
    """Starting with its leads spares a probe about k ln(count / k) rows that others would oust."""
    far = zeros(batch.totals) + math.inf
    cut = 0 - far
    for _ in range(batch.n_leads):
        least = far
        for i in range(count):
            score = _score(batch, i, scales)
            least = minimum(least, select(score > cut, score, far))
        cut = least
    for i in range(count):
        batch.leads[i] = bits(_score(batch, i, scales) <= cut)


@helper
def _score(batch: Batch, i: int, scales: Vector) -> Vector:
    """Return what orders the rows for each probe, roughly as their distances do."""
    totals, at = load(batch.totals, i * batch.totals.shape[1]), unsigned(i)
    return fma(totals * scales, batch.terms.scales[at], batch.terms.biases[at])


@helper
def _next_survivors(
    batch: Batch, start: int, stop: int, terms: Terms, first: int, flip: int
) -> tuple:
    """Return the next row that some probes of a panel cannot rule out, and those probes as bits.

    Only the probes that it is a lead of count, or with flip=-1 only the others.
    """
    own = batch.terms
    for i in range(start, stop):
        totals, at = load(batch.totals, i * batch.totals.shape[1]), unsigned(i)
        found = survivors_of(totals, terms, first, own.scales[at], own.biases[at], own.reaches[at])
        if found and found & (batch.leads[at] ^ flip):
            return i, found & (batch.leads[at] ^ flip)
    return stop, 0


@helper
def survivors_of(
    totals: Vector, terms: Terms, first: int, scale: float, bias: float, reach: float
) -> int:
    """Test one row against a panel, or one probe against a panel of rows, as bounds.py says."""
    scores = fma(totals * load(terms.scales, first), scale, load(terms.biases, first) + bias)
    return bits(~(scores > load(terms.reaches, first) * reach))


@helper
def _rescore(
    metric: Metric, screen: Screen, X: Array, row: int, probes: Probes, p: int, collector: Collector
) -> int:
    distance = metric.distance(X[row], probes.values[p], metric.summary(probes.values[p]))
    if not collector.wants(p, row, distance):
        return 1
    limit = collector.limit(p)
    collector.keep(p, row, distance)
    if collector.limit(p) != limit:
        _set_limit(metric, screen, probes, p, collector.limit(p))
    return 0


@helper
def _set_limit(metric: Metric, screen: Screen, probes: Probes, p: int, limit: float) -> None:
    limit = metric.in_code_units(limit, screen.scale)
    put(probes.terms, p, screen.bound.for_probe(*facts(probes.coded, p), limit))


@helper
def facts(coded: Coded, i: int) -> tuple[float, float, float]:
    return coded.steps[i] * 1.0, coded.squares[i] * 1.0, coded.errors[i] * 1.0


@helper
def put(terms: Terms, i: int, values: tuple) -> None:
    terms.scales[i], terms.biases[i], terms.reaches[i] = values


class DirectFinder(NamedTuple):
    metric: Metric
    rows: Rows

    @helper
    def find(self, probe: Array, nearest: Collector) -> bool:
        scan_directly(self.metric, self.rows, probe, nearest)
        return True
