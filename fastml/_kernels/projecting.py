"""Project byte-coded rows on byte-coded axes."""

import math
from typing import NamedTuple

from fastml._kernels.byte_tiles import byte_products
from fastml._kernels.codes import Coded, Scratch, Screen, encode_rows
from fastml._kernels.distances import Metric
from fastml._kernels.tile import BATCH
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import lanes


class Axes(NamedTuple):
    panels: Array
    steps: Array


@kernel
def project(coded: Coded, chosen: Array, axes: Axes, totals: Output, out: Output) -> None:
    for first in range(0, len(chosen), BATCH):
        batch = chosen[first : first + BATCH]
        for p in range(len(axes.panels)):
            byte_products(coded.codes, batch, axes.panels[p], 0, totals, p * lanes(axes.panels))
        for i in range(len(batch)):
            products, to, step = totals[i], out[first + i], coded.steps[first + i]
            for j in range(len(to)):
                to[j] = products[j] * axes.steps[j] * step


class Encoder(NamedTuple):
    """Codes one row at a time."""

    metric: Metric
    screen: Screen
    scratch: Scratch
    coded: Coded

    @helper
    def encode(self, row: Array) -> None:
        encode_rows(self.metric, self.screen, row, self.scratch, self.coded)


class Projector(NamedTuple):
    """Projects one row at a time."""

    encoder: Encoder
    axes: Axes
    first: Array  # [0]
    totals: Output
    point: Output

    @helper
    def project(self, row: Array) -> float:
        """Return the square before the projection, or inf if it is too far out for float32."""
        coded = self.encoder.coded
        self.encoder.encode(row)
        project(coded, self.first, self.axes, self.totals, self.point)
        return coded.true_squares[0] * 1.0 if coded.errors[0] < math.inf else math.inf
