"""Byte codes that are kept beside dense rows, so that a small batch reads a quarter as much."""

import numpy as np

from fastml._drivers import screening
from fastml._drivers.screening import Measure
from fastml._kernels import scan, scan_panels
from fastml._kernels.codes import Screen
from fastml._kernels.collect import Collector
from fastml._kernels.scan import Rows
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import lanes_of


class KeptCodes:
    def __init__(self, measure: Measure, floats: Screen, X: Array) -> None:
        self.measure, screen = measure, screening.byte_screen(floats)
        lanes, depth = lanes_of(np.int32), -(-X.shape[1] // 4)
        panels = aligned_zeros((-(-len(X) // lanes), depth, lanes), np.int32)
        terms = scan.Terms(*aligned_zeros((3, len(panels) * lanes), np.float32))

        def fill(rows: slice) -> None:
            coded = screening.encode_rows(measure, screen, X[rows])
            panels[rows.start // lanes : -(-rows.stop // lanes)] = screening.pack_panels(
                coded.codes
            )
            scan_panels.fill_row_terms(screen, coded, scan.Terms(*(part[rows] for part in terms)))

        run_blocks(fill, len(X), 30 + X.shape[1], lanes)
        self.kept = scan_panels.RowPanels(screening.for_probes(screen), panels, terms)
        self.idle: list[scan_panels.ProbeScratch] = []  # allocating takes longer than a small scan

    def scan(self, rows: Rows, probes: Array, collector: Collector) -> int:
        try:
            work = self.idle.pop()
        except IndexError:
            work = self._scratch()
        metric = self.measure.metric
        rescored = scan_panels.scan_panels(metric, self.kept, rows, probes, work, collector)
        self.idle.append(work)
        return rescored

    def finder(self, rows: Rows) -> scan_panels.PanelFinder:
        return scan_panels.PanelFinder(self.measure.metric, self.kept, rows, self._scratch())

    def _scratch(self) -> scan_panels.ProbeScratch:
        return scan_panels.ProbeScratch(
            screening.encoding_scratch(len(self.kept.screen.centre)),
            screening.allocate_codes(self.measure, self.kept.screen, 1),
            aligned_zeros((scan_panels.SPAN,), np.float32),
        )
