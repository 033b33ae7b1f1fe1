"""Exact search for a few probes, over rows whose byte codes are kept as panels."""

from typing import NamedTuple

from fastml._kernels.codes import Coded, Scratch, Screen, encode_rows
from fastml._kernels.collect import Collector
from fastml._kernels.distances import Metric
from fastml._kernels.scan import Rows, Terms, facts, put, survivors_of
from fastml._kernels.terms import ZERO_CODES
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    add_byte_products,
    byte_totals,
    convert,
    lanes,
    load,
    lowest_bit,
    minimum,
    splat,
    store,
    zero_byte_sums,
    zeros,
)

# The rows whose totals are held at a time.
SPAN = 1024


class RowPanels(NamedTuple):
    screen: Screen  # the one for probes
    panels: Array
    terms: Terms


class ProbeScratch(NamedTuple):
    scratch: Scratch
    coded: Coded
    totals: Output


@kernel
def fill_row_terms(screen: Screen, coded: Coded, terms: Terms) -> None:
    for i in range(len(coded.codes)):
        put(terms, i, screen.bound.for_row(*facts(coded, i), 0.0))


@kernel
def scan_panels(
    metric: Metric,
    kept: RowPanels,
    rows: Rows,
    probes: Array,
    work: ProbeScratch,
    collector: Collector,
) -> int:
    """rows.start begins a panel. Return how many pairs were re-scored."""
    screen, width, rescored = kept.screen, lanes(work.totals), 0
    for p in range(len(probes)):
        encode_rows(metric, screen, probes[p : p + 1], work.scratch, work.coded)
        summary = metric.summary(probes[p])
        terms = _terms(metric, screen, work.coded, collector.limit(p))
        for start in range(rows.start, rows.stop, SPAN):
            stop = minimum(start + SPAN, rows.stop)
            panels = kept.panels[start // width : (stop + width - 1) // width]
            _products(panels, work.coded.codes[0], screen.coder.term.run, work.totals)
            for first in range(start, stop, width):
                totals = load(work.totals, first - start)
                survivors = survivors_of(totals, kept.terms, first, *terms)
                while survivors:
                    row = first + lowest_bit(survivors)
                    survivors &= survivors - 1
                    if row < stop and rows.visibility.shows(row):
                        rescored += 1
                        distance = metric.distance(rows.X[row], probes[p], summary)
                        if collector.wants(p, row, distance):
                            collector.keep(p, row, distance)
                            terms = _terms(metric, screen, work.coded, collector.limit(p))
    return rescored


@helper
def _terms(metric: Metric, screen: Screen, coded: Coded, limit: float) -> tuple:
    return screen.bound.for_probe(*facts(coded, 0), metric.in_code_units(limit, screen.scale))


@helper
def _products(panels: Array, probe: Array, run: int, totals: Output) -> None:
    depth, width, first = len(probe), lanes(panels), 0
    while first < depth:
        last, offsets = minimum(first + run, depth), zero_byte_sums()
        for j in range(first, last):
            offsets = add_byte_products(offsets, zeros(panels) + ZERO_CODES, splat(probe, j))
        for i in range(len(panels)):
            sums = 0 - offsets
            for j in range(first, last):
                sums = add_byte_products(
                    sums, load(panels, (i * depth + j) * width), splat(probe, j)
                )
            products = convert(byte_totals(sums), totals)
            store(totals, i * width, load(totals, i * width) + products if first else products)
        first = last


class PanelFinder(NamedTuple):
    metric: Metric
    kept: RowPanels
    rows: Rows
    work: ProbeScratch

    @helper
    def find(self, probe: Array, nearest: Collector) -> bool:
        scan_panels(self.metric, self.kept, self.rows, probe, self.work, nearest)
        return True
