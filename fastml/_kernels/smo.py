"""Sequential minimal optimisation (Platt), with the second-order choice of Fan, Chen and Lin.

A coefficient gains `rise` for each unit that it goes up, and loses `fall` for each that it goes
down. Since they add up to 0, they are optimal when no rise is above any fall.
"""

import math
from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    load_doubles,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    select,
    store,
    zero_doubles,
)

# A pair with less curvature than this counts as having this much.
_FLAT = 1e-100


class Dual(NamedTuple):
    """The state of the problem in _drivers/svm_dual.py: residuals are targets - K @ coefs."""

    coefs: Output
    residuals: Output
    lower: Array
    upper: Array
    epsilon: float

    @helper
    def rise_cost(self, i: int) -> float:
        cost = select(self.coefs[i] >= 0, self.epsilon, -self.epsilon)
        return select(self.coefs[i] < self.upper[i], cost, math.inf)

    @helper
    def fall_cost(self, i: int) -> float:
        cost = select(self.coefs[i] <= 0, self.epsilon, -self.epsilon)
        return select(self.coefs[i] > self.lower[i], cost, math.inf)

    @helper
    def ceiling(self, i: int) -> float:
        """Return how high a coefficient can go at its present cost."""
        return 0.0 if self.epsilon > 0 and self.coefs[i] < 0 else self.upper[i]

    @helper
    def floor(self, i: int) -> float:
        return 0.0 if self.epsilon > 0 and self.coefs[i] > 0 else self.lower[i]


@kernel
def rate(dual: Dual, rises: Output, falls: Output) -> None:
    for i in range(len(rises)):
        rises[i] = dual.residuals[i] - dual.rise_cost(i)
        falls[i] = dual.residuals[i] + dual.fall_cost(i)


@helper
def intercept_and_gap(dual: Dual) -> tuple[float, float]:
    """Return the intercept, and how far the highest rise is above the lowest fall."""
    highest, lowest, total, n_free = -math.inf, math.inf, 0.0, 0
    for i in range(len(dual.coefs)):
        rise, fall = dual.residuals[i] - dual.rise_cost(i), dual.residuals[i] + dual.fall_cost(i)
        highest, lowest = maximum(rise, highest), minimum(fall, lowest)
        if dual.rise_cost(i) == -dual.fall_cost(i):
            total, n_free = total + rise, n_free + 1
    return total / n_free if n_free else (highest + lowest) / 2, highest - lowest


@kernel
def summarise(dual: Dual, out: Output) -> None:
    out[0], out[1] = intercept_and_gap(dual)


@kernel
def optimise(gram: Array, dual: Dual, scratch: Output, tol: float, most_steps: int) -> int:
    """Step until no rise is `tol` above a fall, and return the number of steps.

    The rows of `gram`, and the five of `scratch`, are padded with finite values to whole vectors.
    """
    size, stride, coefs = len(dual.coefs), gram.shape[1], dual.coefs
    width = (size + DOUBLES - 1) // DOUBLES * DOUBLES
    residuals, rise_costs, fall_costs = scratch[0], scratch[1], scratch[2]
    diagonal, numbers = scratch[3], scratch[4]
    for i in range(width):
        numbers[i], rise_costs[i], fall_costs[i] = i, math.inf, math.inf
    for i in range(size):
        residuals[i], diagonal[i] = dual.residuals[i], gram[i, i]
        rise_costs[i], fall_costs[i] = dual.rise_cost(i), dual.fall_cost(i)

    steps, up, down, moved_up, moved_down = 0, 0, 0, 0.0, 0.0
    while True:
        rises, falls, places = zero_doubles() - math.inf, zero_doubles() + math.inf, zero_doubles()
        for j in range(0, width, DOUBLES):
            updated = fma(
                load_doubles(gram, up * stride + j), -moved_up, load_doubles(residuals, j)
            )
            updated = fma(load_doubles(gram, down * stride + j), moved_down, updated)
            store(residuals, j, updated)
            these = updated - load_doubles(rise_costs, j)
            places = select(these > rises, load_doubles(numbers, j), places)
            rises = maximum(these, rises)
            falls = minimum(updated + load_doubles(fall_costs, j), falls)
        rise = reduce_max(rises)
        if steps == most_steps or not rise - reduce_min(falls) > tol:
            break
        up = int(reduce_min(select(rises == rise, places, size - 1)))

        gains, places = zero_doubles(), zero_doubles()
        for j in range(0, width, DOUBLES):
            slopes = rise - (load_doubles(residuals, j) + load_doubles(fall_costs, j))
            both = load_doubles(diagonal, j) + diagonal[up]
            curvatures = maximum(fma(load_doubles(gram, up * stride + j), -2, both), _FLAT)
            these = slopes * abs(slopes) / curvatures
            places = select(these > gains, load_doubles(numbers, j), places)
            gains = maximum(these, gains)
        if not reduce_max(gains) > 0:
            break
        down = int(reduce_min(select(gains == reduce_max(gains), places, size - 1)))

        curvature = maximum(diagonal[up] + diagonal[down] - 2 * gram[up, down], _FLAT)
        ceiling, floor = dual.ceiling(up), dual.floor(down)
        room_up, room_down = ceiling - coefs[up], coefs[down] - floor
        step = (rise - residuals[down] - fall_costs[down]) / curvature
        step = minimum(step, minimum(room_up, room_down))
        raised = ceiling if step == room_up else minimum(coefs[up] + step, ceiling)
        lowered = floor if step == room_down else maximum(coefs[down] - step, floor)
        moved_up, moved_down = raised - coefs[up], coefs[down] - lowered
        coefs[up], coefs[down] = raised, lowered
        rise_costs[up], fall_costs[up] = dual.rise_cost(up), dual.fall_cost(up)
        rise_costs[down], fall_costs[down] = dual.rise_cost(down), dual.fall_cost(down)
        steps += 1
    for i in range(size):
        dual.residuals[i] = residuals[i]
    return steps
