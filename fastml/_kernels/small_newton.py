"""The method of _drivers/margin_newton.py in one call, for so few rows that Python would dominate.

It has no guard against offsets, but it claims success only on the evidence of the duality gap.
"""

from typing import NamedTuple

from fastml._kernels.margin_loss import NARROWING, Loss, State, advance, probe
from fastml._kernels.short_rows import add, dot
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import sqrt


class Scratch(NamedTuple):
    # The Hessian's rows, and then the direction of steepest descent.
    system: Output
    # The sum of the rows' outer products, each times the curvature that it was `counted` with.
    products: Output
    counted: Output
    speeds: Output
    widths: Output
    sums: Output


@kernel
def solve(
    X: Array, loss: Loss, state: State, weights: Output, scratch: Scratch, tol: float, most: int
) -> int:
    """Start from zero weights. Return the number of steps, or -1 if `most` do not reach `tol`."""
    system, _, _, speeds, widths, sums = scratch
    way, step = system[len(weights)], 0.0
    for n_steps in range(most + 1):
        advance(loss, state, 0, len(speeds), step, widths, sums)
        widths[0], gap = widths[1], sums[1]
        _gather(X, state, widths[0], weights, scratch)
        if gap + dot(way, way) / 2 <= tol * (sums[0] + dot(weights, weights) / 2):
            return n_steps
        decrement = _solve_in_place(system)
        if not decrement > 0:
            break
        for i in range(len(X)):
            speeds[i] = dot(X[i], way)
        step = 1.0
        for _ in range(30):
            probe(loss, state, 0, len(speeds), step, widths[0], sums)
            rise = sums[0] + step * dot(way, way)
            is_lower = sums[2] + step * step * dot(way, way) / 2 < step * decrement
            if rise <= decrement or (rise <= 1.1 * decrement and is_lower):
                break
            newton = step - (rise - decrement) / (sums[1] + dot(way, way))
            step = max(newton, step * decrement / rise)
        add(step, way, weights)
        if decrement <= 0.3 * gap and not loss.is_squared:
            widths[1] *= NARROWING
    return -1


@helper
def _gather(X: Array, state: State, width: float, weights: Array, scratch: Scratch) -> None:
    size, system, products = len(weights), scratch.system, scratch.products
    for j in range(size):
        system[size, j] = -weights[j]
    for i in range(len(X)):
        if state.shares[i]:
            add(state.costs[i] * state.shares[i], X[i], system[size])
        change = state.curvatures[i] - scratch.counted[i]
        if change:
            scratch.counted[i] = state.curvatures[i]
            for j in range(size):
                add(change * X[i, j], X[i], products[j, : j + 1])
    for j in range(size):
        for k in range(j + 1):
            system[j, k] = products[j, k] / width + (j == k)


@helper
def _solve_in_place(system: Output) -> float:
    """Factor by Cholesky, turn the last row into Newton's step, and return their product."""
    size = system.shape[1]
    for j in range(size):
        system[j, j] = sqrt(system[j, j] - dot(system[j, :j], system[j]))
        for i in range(j + 1, size + 1):
            system[i, j] = (system[i, j] - dot(system[j, :j], system[i])) / system[j, j]
    way = system[size]
    decrement = dot(way, way)
    for j in range(size - 1, -1, -1):
        way[j] /= system[j, j]
        add(-way[j], system[j], way[:j])
    return decrement
