"""Stochastic gradient descent on a linear model, one row at a time."""

from typing import NamedTuple

from fastml._kernels.sgd_batches import (
    DECAY,
    LENGTH,
    RATE,
    STEP,
    TARGET,
    WEIGHT,
    Dense,
    Schedule,
    prepare,
)
from fastml._kernels.sgd_losses import loss_and_slope
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import fma, maximum, minimum, select, unsigned

# The weight of a column's non-zero values, their sums about an anchor, and that anchor.
MASS, SUM, SQUARES, ANCHOR = range(4)


class Rule(NamedTuple):
    loss: int
    epsilon: float
    positive: float  # the class that counts as 1, or NaN for regression
    implicit: float  # 1 for steps that never overshoot, and else 0
    unseen: float  # what is left out of a row's length in judging that
    average_from: float
    has_l1: int


class Model(NamedTuple):
    """Each array has an entry for each column, and then one for the intercept."""

    coef: Output
    # The sum of each move times the averaged steps before it. The mean is coef - lags / steps.
    lags: Output
    # The L1 penalty, and what is still owed of it from either side (Tsuruoka and others, 2009).
    above: Output
    below: Output
    taxes: Array


@kernel
def descend(batch: Dense, count: int, rule: Rule, done: float, model: Model, loss: Output) -> None:
    """Step on a batch's rows, after `done` steps. Add their losses, each from before its step."""
    total = 0.0
    for i in range(count):
        y, rate = batch.facts[i, TARGET], batch.facts[i, RATE]
        if rule.positive == rule.positive:
            y = select(y == rule.positive, 1.0, -1.0)
        reach = rule.implicit * rate * (batch.facts[i, LENGTH] - rule.unseen)
        value, slope = loss_and_slope(rule.loss, batch.score(i, model.coef), y, rule.epsilon, reach)
        total += batch.facts[i, WEIGHT] * value
        (first, last), push, averaged = batch.pieces(i), -rate * slope, done + i - rule.average_from
        if not (rule.has_l1 or averaged > 0):
            for number in range(first, last):
                at, scaled, _, shrink = batch.piece(i, number, rate)
                batch.put(model.coef, at, fma(scaled, push, batch.get(model.coef, at)) * shrink)
            continue
        for number in range(first, last if rate > 0 else first):
            at, scaled, own_rate, shrink = batch.piece(i, number, rate)
            before = batch.get(model.coef, at)
            coef = fma(scaled, push, before)
            if rule.has_l1:
                tax = own_rate * batch.get(model.taxes, at)
                above, below = batch.get(model.above, at) + tax, batch.get(model.below, at) + tax
                paid = select(own_rate > 0.0, maximum(minimum(coef, above), -below), 0.0)
                batch.put(model.above, at, above - paid)
                batch.put(model.below, at, below + paid)
                coef = coef - paid
            batch.put(model.coef, at, coef * shrink)
            if averaged > 0:
                batch.put(
                    model.lags, at, fma(coef * shrink - before, averaged, batch.get(model.lags, at))
                )
    loss[0] += total


@kernel
def prepare_and_descend(
    batch: Dense,
    targets: Array,
    order: Array,
    schedule: Schedule,
    rule: Rule,
    done: float,
    model: Model,
    loss: Output,
) -> None:
    """Step on these rows through one small batch, which must have room for any of them."""
    first = 0
    while first < len(order):
        rows = order[first : first + len(batch.facts)]
        prepare(batch, targets, rows, schedule, done + first)
        descend(batch, len(rows), rule, done + first, model, loss)
        first += len(rows)


@kernel
def set_sizes(
    steps: Array,
    shares: Array,
    damping: float,
    l2: float,
    l1: float,
    is_dense: int,
    sizes: Output,
    taxes: Output,
) -> None:
    """Set each column's step size, and its penalties for each row that it is in."""
    for j in range(len(steps)):
        step = steps[j] / (1 + steps[j] * damping)
        per_visit = step / shares[j] if shares[j] > 0 else 0.0
        taxes[j] = l1 * per_visit
        if is_dense:
            sizes[STEP, j], sizes[DECAY, j] = step, l2 * per_visit
        else:
            sizes[j, STEP], sizes[j, DECAY] = step, l2 * per_visit


@kernel
def tally_dense(X: Array, weights: Array, tallies: Output) -> None:
    """Add rows to the tallies, which have one row for each field."""
    masses, anchors, sums, squares = tallies[MASS], tallies[ANCHOR], tallies[SUM], tallies[SQUARES]
    for i in range(len(X)):
        row, weight = X[i], weights[i]
        for j in range(len(row)):
            own, gap = select(row[j] != 0, weight, 0.0), row[j] - anchors[j]
            masses[j] += own
            sums[j] += own * gap
            squares[j] += own * gap * gap


@kernel
def tally_sparse(X: Csr, weights: Array, tallies: Output) -> None:
    """Add rows to the tallies, which have one row for each column."""
    for i in range(len(weights)):
        weight = weights[i]
        for at in range(X.starts[i], X.starts[i + 1]):
            value, sums = X.values[unsigned(at)], tallies[unsigned(X.columns[unsigned(at)])]
            own, gap = select(value != 0, weight, 0.0), value - sums[ANCHOR]
            sums[MASS] += own
            sums[SUM] += own * gap
            sums[SQUARES] += own * gap * gap
