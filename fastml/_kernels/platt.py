"""Platt's sigmoid, 1 / (1 + exp(slope * decision + offset)), by damped Newton steps."""

from typing import NamedTuple

from fastml._kernels.elementary import exp, log1p
from fastml._runtime.kernel import kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum

_RIDGE = 1e-10


class Entries(NamedTuple):
    """Standardised decisions, their wanted chances, and weights that add up to 1 in each pair."""

    decisions: Array
    targets: Array
    weights: Array


@kernel
def fit_sigmoids(entries: Entries, starts: Array, lines: Output) -> None:
    """Improve lines[p], the slope and offset for the entries from starts[p] to starts[p + 1]."""
    for p in range(len(lines)):
        slope, offset, least = lines[p, 0], lines[p, 1], 1e300
        for _ in range(200):
            loss, by_slope, by_offset, decrement = _newton(
                entries, starts[p], starts[p + 1], slope, offset
            )
            if loss > least * (1 + 1e-12):
                slope, offset = (slope + lines[p, 0]) / 2, (offset + lines[p, 1]) / 2
                continue
            lines[p, 0], lines[p, 1], least = slope, offset, loss
            if not decrement > 1e-13:
                break
            slope, offset = slope - by_slope, offset - by_offset


@subroutine
def _newton(
    entries: Entries, first: int, stop: int, slope: float, offset: float
) -> tuple[float, float, float, float]:
    """Return the loss, the two parts of the step to subtract, and Newton's decrement."""
    loss, by_slope, by_offset, xx, x1, ones = 0.0, 0.0, 0.0, _RIDGE, 0.0, _RIDGE
    for i in range(first, stop):
        x, target, weight = entries.decisions[i], entries.targets[i], entries.weights[i]
        score = slope * x + offset
        odds = exp(-abs(score))
        chance = (odds if score > 0 else 1.0) / (1 + odds)
        loss += weight * (maximum(score, 0.0) + log1p(odds) - (1 - target) * score)
        error, curve = weight * (target - chance), weight * chance * (1 - chance)
        by_slope, by_offset = by_slope + error * x, by_offset + error
        xx, x1, ones = xx + curve * x * x, x1 + curve * x, ones + curve
    determinant = xx * ones - x1 * x1
    a = (ones * by_slope - x1 * by_offset) / determinant
    b = (xx * by_offset - x1 * by_slope) / determinant
    return loss, a, b, a * by_slope + b * by_offset
