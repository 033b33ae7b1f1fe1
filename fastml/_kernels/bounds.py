"""Proofs, from the tile's total alone, that a pair is too far apart to matter.

Each side of a pair has three numbers: a scale, a bias and a reach. The pair is beyond its limit if

    bias + bias' + scale * scale' * total - reach * reach' > 0.

Overflow makes that -inf or NaN, so the pair is kept. Limits are in code units. `slack` is a
relative bound on all the float32 rounding, in the codes, the tile and this test.
"""

from typing import NamedTuple

from fastml._runtime.kernel import helper
from fastml._runtime.vector import maximum, sqrt


class Bound(NamedTuple):
    """For totals that are themselves distances."""

    slack: float
    typical_error: float  # of a coded row, relative to its norm

    @helper
    def for_row(self, step: float, square: float, error: float, limit: float) -> tuple:
        return 1.0, -(limit + error + self.slack * sqrt(square)), 0.0

    @helper
    def for_probe(self, step: float, square: float, error: float, limit: float) -> tuple:
        return 1 - self.slack, -(limit + error + self.slack * sqrt(square)), 0.0


class Ball(Bound):
    """For Euclidean distances from products: |a - b| >= |coded a - coded b| - error - error'."""

    @helper
    def for_row(self, step: float, square: float, error: float, limit: float) -> tuple:
        reach = (limit + error) * (1 + self.slack)
        return step, square * (1 - self.slack) - reach * reach, reach

    @helper
    def for_probe(self, step: float, square: float, error: float, limit: float) -> tuple:
        _, bias, reach = self.for_row(step, square, error, limit)
        return -2 * step, bias, 2 * reach


class Halfspace(Bound):
    """For negated products: a . b <= coded a . coded b + error |b| + |a| error'."""

    @helper
    def for_row(self, step: float, square: float, error: float, limit: float) -> tuple:
        return step, 0.0, maximum(error, self.typical_error * sqrt(square))

    @helper
    def for_probe(self, step: float, square: float, error: float, limit: float) -> tuple:
        norm = sqrt(square)
        reach = norm + error + (error + self.slack * norm) / self.typical_error
        return -step, -limit, reach * (1 + self.slack)
