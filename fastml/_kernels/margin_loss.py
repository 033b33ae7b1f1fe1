"""The losses of linear support vector machines, as functions of residual = target - decision.

A row's share is the slope of its loss, and its dual coefficient is its cost times its share. A
hinge is rounded over a `width` about an anchor, the share that the row had before.
"""

import math
from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    fma,
    load_doubles,
    maximum,
    minimum,
    reduce_sum,
    select,
    store,
    zero_doubles,
)

# The width at which the formula for a share gives the slope of a square.
SQUARE_WIDTH = 0.5
# The factor on the width of a rounded hinge, each time that the anchors move.
NARROWING = 0.25


class Loss(NamedTuple):
    """Unless it is two-sided, only a residual with its target's sign costs anything."""

    epsilon: float
    is_two_sided: int
    is_squared: int

    @helper
    def limits(self, target: Vector) -> tuple[Vector, Vector]:
        """Return the least and the greatest share."""
        none = target - target
        cap = none + (math.inf if self.is_squared else 1.0)
        if self.is_two_sided:
            return -cap, cap
        return select(target < 0, -cap, none), select(target < 0, none, cap)

    @helper
    def beyond(self, residual: Vector) -> Vector:
        """Return the part of a residual that lies outside the tube."""
        return residual - minimum(maximum(residual, -self.epsilon), self.epsilon)

    @helper
    def share(self, target: Vector, shifted: Vector, steepness: float) -> tuple[Vector, Vector]:
        """Return the share at residual + width * anchor, and whether the loss is curved there."""
        least, greatest = self.limits(target)
        free = self.beyond(shifted) * steepness
        is_curved = (free > least) & (free < greatest) & (abs(shifted) >= self.epsilon)
        return minimum(maximum(free, least), greatest), is_curved

    @helper
    def value_and_gap(
        self, target: Vector, residual: Vector, share: Vector
    ) -> tuple[Vector, Vector]:
        """Return the loss, and what the row adds to the duality gap, both for a cost of 1."""
        error = self.beyond(residual)
        error = abs(error) if self.is_two_sided else maximum(error * target, 0)
        gain = share * residual - abs(share) * self.epsilon
        if self.is_squared:
            return error * error, error * error + share * share * 0.25 - gain
        return error, error - gain


class State(NamedTuple):
    """One value for each row, padded with zeros to whole vectors."""

    targets: Array
    costs: Array
    residuals: Output
    # How much each residual falls for a whole step.
    speeds: Array
    anchors: Output
    shares: Output
    # The change in each dual coefficient, and the cost if the loss is curved there, or else 0.
    changes: Output
    curvatures: Output


@kernel
def advance(
    loss: Loss, state: State, first: int, stop: int, step: float, widths: Array, sums: Output
) -> None:
    """Take a step, and sum the losses and gaps. If the width changes, the anchors move first."""
    old_width, width = widths[0], widths[1]
    values = gaps = zero_doubles()
    for i in range(first, stop, DOUBLES):
        target, cost = load_doubles(state.targets, i), load_doubles(state.costs, i)
        residual = fma(load_doubles(state.speeds, i), -step, load_doubles(state.residuals, i))
        anchor = load_doubles(state.anchors, i)
        if width != old_width:
            anchor = loss.share(target, fma(anchor, old_width, residual), 1 / old_width)[0]
            store(state.anchors, i, anchor)
        share, is_curved = loss.share(target, fma(anchor, width, residual), 1 / width)
        store(state.residuals, i, residual)
        store(state.changes, i, (share - load_doubles(state.shares, i)) * cost)
        store(state.shares, i, share)
        store(state.curvatures, i, select(is_curved, cost, 0))
        value, gap = loss.value_and_gap(target, residual, share)
        values, gaps = fma(cost, value, values), fma(cost, gap, gaps)
    sums[0], sums[1] = reduce_sum(values), reduce_sum(gaps)


@kernel
def probe(
    loss: Loss, state: State, first: int, stop: int, step: float, width: float, sums: Output
) -> None:
    """At a step, find the rise in slope, the curvature, and the height above the first tangent."""
    slopes = curvatures = heights = zero_doubles()
    for i in range(first, stop, DOUBLES):
        speed = load_doubles(state.speeds, i)
        residual = fma(speed, -step, load_doubles(state.residuals, i))
        shifted = fma(load_doubles(state.anchors, i), width, residual)
        share, is_curved = loss.share(load_doubles(state.targets, i), shifted, 1 / width)
        cost, first_share = load_doubles(state.costs, i), load_doubles(state.shares, i)
        slopes = fma(cost * speed, first_share - share, slopes)
        curvatures = fma(select(is_curved, cost * speed, 0), speed, curvatures)
        height = (share - first_share) * fma(share + first_share, -width / 2, shifted)
        heights = fma(cost, fma(abs(first_share) - abs(share), loss.epsilon, height), heights)
    sums[0], sums[1] = reduce_sum(slopes), reduce_sum(curvatures) / width
    sums[2] = reduce_sum(heights)
