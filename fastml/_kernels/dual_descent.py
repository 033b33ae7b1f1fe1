"""Coordinate descent on the dual of a linear support vector machine (Hsieh and others, 2008)."""

import math
from typing import NamedTuple

from fastml._kernels.margin_loss import SQUARE_WIDTH, Loss
from fastml._kernels.margin_rows import AHEAD, Rows
from fastml._kernels.shuffling import shuffle
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Output
from fastml._runtime.vector import maximum, minimum, prefetch

# The columns of the table of rows. A row's values lie together, since rows come in random order.
TARGET, COST, SHARE, SQUARE = range(4)
# The entries of `counts`, and of `sums`, with which a call goes on where the last one ended.
POSITION, N_ACTIVE, N_KEPT, N_VISITS, SEED = range(5)
GAP, DUAL, WORST, CUT_OFF = range(4)
# Going so far past each optimum saves about a quarter of the passes. A slow problem wants more.
_OVERSHOOT, _LATE_OVERSHOOT, _MANY_PASSES = 1.4, 1.65, 30


class Descent(NamedTuple):
    table: Output
    # The rows that are still visited come first.
    order: Output
    weights: Output
    counts: Output
    sums: Output
    intercept_square: float
    must_fetch: int  # 0 if the rows stay in the cache


@kernel
def descend(rows: Rows, loss: Loss, state: Descent, tol: float, visits: int) -> int:
    """Visit so many rows. Return 1 once a pass over all finds a gap under `tol` times the dual."""
    order, counts, sums = state.order, state.counts, state.sums
    while visits > 0:
        first, n_active = counts[POSITION], counts[N_ACTIVE]
        if first == 0:
            counts[SEED] = shuffle(order, 1, n_active, counts[SEED])
            counts[N_KEPT], sums[GAP], sums[WORST] = 0, 0, 0
        stop, n_kept = minimum(first + visits, n_active), counts[N_KEPT]
        overshoot = _OVERSHOOT if counts[N_VISITS] < _MANY_PASSES * len(order) else _LATE_OVERSHOOT
        for k in range(first, stop):
            if state.must_fetch:
                later = order[minimum(k + 2 * AHEAD, n_active - 1)]
                rows.fetch_start(later)
                prefetch(state.table, 4 * later)
                rows.fetch(order[minimum(k + AHEAD, n_active - 1)])
            if _visit(rows, loss, state, order[k], 1 / overshoot):
                order[k], order[n_kept] = order[n_kept], order[k]
                n_kept += 1
        visits -= stop - first
        counts[N_VISITS] += stop - first
        counts[POSITION], counts[N_KEPT] = stop % n_active, n_kept
        if stop == n_active:
            counts[N_ACTIVE], sums[CUT_OFF] = n_kept, sums[WORST]
            if sums[GAP] <= tol * sums[DUAL] and n_active == len(order):
                return 1
            if sums[GAP] <= tol * sums[DUAL] or n_kept == 0:
                counts[N_ACTIVE] = len(order)
    return 0


@helper
def _visit(rows: Rows, loss: Loss, state: Descent, i: int, slackening: float) -> bool:
    """Improve one row's share. Return False if it seems settled at a bound."""
    entry, sums = state.table[i], state.sums
    target, cost, share = entry[TARGET], entry[COST], entry[SHARE]
    residual = target - rows.dot(i, state.weights)
    sums[GAP] += cost * loss.value_and_gap(target, residual, share)[1]
    if entry[SQUARE] == 0:
        entry[SQUARE] = maximum(cost * (rows.square(i) + state.intercept_square), 1e-100)
    own = SQUARE_WIDTH if loss.is_squared else 0.0
    curvature = entry[SQUARE] + own
    lax = curvature * slackening
    moved = loss.share(target, residual + (lax - own) * share, 1 / lax)[0]
    if moved == share:
        rise = residual - (loss.epsilon if share >= 0 else -loss.epsilon)
        fall = residual + (loss.epsilon if share <= 0 else -loss.epsilon)
        least, greatest = loss.limits(target)
        slack = minimum(
            -rise if share < greatest else math.inf, fall if share > least else math.inf
        )
        return slack - own * abs(share) <= sums[CUT_OFF]
    change, entry[SHARE] = moved - share, moved
    rows.add(i, cost * change, state.intercept_square, state.weights)
    gain = change * (residual - own * share - curvature * change / 2)
    sums[DUAL] += cost * (gain - loss.epsilon * (abs(moved) - abs(share)))
    sums[WORST] = maximum(sums[WORST], abs(change) * curvature)
    return True
