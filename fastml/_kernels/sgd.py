"""Stochastic gradient descent on a linear model, one row at a time.

A table holds some fields for each column, and then for the intercept. A row touches only the
columns in which it is not zero, penalties included: those are scaled by how rarely that is.
"""

from typing import NamedTuple

import numpy as np

from fastml._kernels.elementary import exp, log
from fastml._kernels.gram import centre_row
from fastml._kernels.sgd_losses import loss_and_slope
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    fma,
    load_doubles,
    maximum,
    minimum,
    prefetch,
    reduce_sum,
    select,
    store,
    unsigned,
    zero_doubles,
)

# The coefficient; its step size; its L2 penalty; and the sum of its moves, each times the number of
# averaged steps before it, so that the average is COEF - LAG / steps.
COEF, STEP, DECAY, LAG = range(4)
# Its L1 penalty, and how much of that is still owed from above and from below (Tsuruoka, Tsujii and
# Ananiadou, 2009).
TAX, ABOVE, BELOW = range(4, 7)
# The weight of a column's non-zero values, the first of them, and the sums about that one.
MASS, ANCHOR, SUM, SQUARES = range(4)
_AHEAD = 8
_MULTIPLIER, _INCREMENT, _HALF = map(np.uint64, (6364136223846793005, 1442695040888963407, 32))


class Rule(NamedTuple):
    """The rate at step t is rate * (start + t) ** -power * (1 - fade * t)."""

    loss: int
    epsilon: float
    positive: float  # the class that counts as 1, or NaN for regression
    rate: float
    start: float
    power: float
    fade: float
    implicit: float  # 1 for steps that never overshoot, and else 0
    unseen: float  # what is left out of a row's squared length in judging that
    average_from: float
    has_l1: int


class Dense(NamedTuple):
    """The table has one row for each field."""

    X: Array
    centre: Array
    values: Output  # the row in hand, then a 1, then zeros to a whole vector

    @helper
    def read(self, order: Array, i: int, table: Array) -> tuple[int, float, float]:
        """Take a row in hand. Return its number of pieces, its score and its scaled length."""
        ahead = order[unsigned(minimum(i + _AHEAD, len(order) - 1))]
        centre_row(self.X, order[unsigned(i)], self.centre, 1.0, self.values, ahead)
        score = length = zero_doubles()
        for at in range(0, len(self.values), DOUBLES):
            values = load_doubles(self.values, at)
            score = fma(values, self.get(table, at, COEF), score)
            length = fma(values * values, self.get(table, at, STEP), length)
        return len(self.values) // DOUBLES, reduce_sum(score), reduce_sum(length)

    @helper
    def piece(self, number: int) -> tuple[int, Vector]:
        """Return a place in the table, and the row's values there."""
        return number * DOUBLES, load_doubles(self.values, number * DOUBLES)

    @helper
    def where_present(self, values: Vector, rate: float) -> Vector:
        return select(values != 0.0, zero_doubles() + rate, 0.0)

    @helper
    def get(self, table: Array, at: int, field: int) -> Vector:
        return load_doubles(table, field * len(self.values) + at)

    @helper
    def put(self, table: Output, at: int, field: int, value: Vector) -> None:
        store(table, field * len(self.values) + at, value)


class Sparse(NamedTuple):
    """The table has the fields of each column side by side, and so in one cache line."""

    X: Csr
    n_fields: int
    centred: Array  # the columns that have a centre, ending with the intercept's, which is -1
    centres: Array
    places: Output
    values: Output

    @helper
    def read(self, order: Array, i: int, table: Array) -> tuple[int, float, float]:
        X, last = self.X, len(order) - 1
        prefetch(X.starts, order[unsigned(minimum(i + _AHEAD, last))])
        ahead = order[unsigned(minimum(i + _AHEAD // 2, last))]
        gap = X.starts[unsigned(ahead)] - X.starts[unsigned(order[unsigned(i)])]
        at, stop = X.starts[unsigned(order[i])] + 0, X.starts[unsigned(order[i] + 1)] + 0
        count, score, length = 0, 0.0, 0.0
        for k in range(len(self.centred)):
            limit = self.centred[k]
            while at < stop and X.columns[unsigned(at)] < limit:
                prefetch(X.columns, at + gap)
                prefetch(X.values, at + gap)
                column, value = X.columns[unsigned(at)] + 0, X.values[unsigned(at)] * 1.0
                score, length = self.hold(table, count, column, value, score, length)
                count += value != 0
                at += 1
            value = -self.centres[k]
            if at < stop and X.columns[unsigned(at)] == limit:
                value += X.values[unsigned(at)]
                at += 1
            score, length = self.hold(table, count, limit, value, score, length)
            count += value != 0
        return count, score, length

    @helper
    def hold(
        self, table: Array, number: int, column: int, value: float, score: float, length: float
    ) -> tuple[float, float]:
        at = column * self.n_fields
        self.places[unsigned(number)], self.values[unsigned(number)] = at, value
        score = fma(value, self.get(table, at, COEF), score)
        return score, fma(value * value, self.get(table, at, STEP), length)

    @helper
    def piece(self, number: int) -> tuple[int, float]:
        return self.places[unsigned(number)], self.values[unsigned(number)]

    @helper
    def where_present(self, values: float, rate: float) -> float:
        return rate

    @helper
    def get(self, table: Array, at: int, field: int) -> float:
        return table[unsigned(at + field)]

    @helper
    def put(self, table: Output, at: int, field: int, value: float) -> None:
        table[unsigned(at + field)] = value


@helper
def _move(
    rows: Dense, table: Output, number: int, rate: float, push: float, averaged: float, has_l1: int
) -> None:
    at, values = rows.piece(number)
    before, own_rate = rows.get(table, at, COEF), rows.where_present(values, rate)
    coef = fma(values * rows.get(table, at, STEP), push, before)
    if has_l1:
        tax = own_rate * rows.get(table, at, TAX)
        above, below = rows.get(table, at, ABOVE) + tax, rows.get(table, at, BELOW) + tax
        paid = select(own_rate > 0.0, maximum(minimum(coef, above), -below), 0.0)
        rows.put(table, at, ABOVE, above - paid)
        rows.put(table, at, BELOW, below + paid)
        coef = coef - paid
    coef = coef / fma(rows.get(table, at, DECAY), own_rate, 1.0)
    rows.put(table, at, COEF, coef)
    if averaged > 0:
        rows.put(table, at, LAG, fma(coef - before, averaged, rows.get(table, at, LAG)))


@kernel
def descend(
    rows: Dense, targets: Array, order: Array, rule: Rule, done: float, table: Output, loss: Output
) -> None:
    """Step on the rows in this order, after `done` steps. Add their losses, each before its step.

    `targets` has each row's target and weight.
    """
    total, rate = 0.0, 0.0
    for i in range(len(order)):
        prefetch(targets, 2 * order[unsigned(minimum(i + _AHEAD, len(order) - 1))])
        y, weight, t = targets[unsigned(order[i]), 0], targets[unsigned(order[i]), 1], done + i
        if rule.positive == rule.positive:
            y = select(y == rule.positive, 1.0, -1.0)
        if t < 65536 or i % 16 == 0:  # by then it barely changes from one step to the next
            rate = rule.rate * exp(-rule.power * log(rule.start + t)) * (1 - rule.fade * t)
        count, score, length = rows.read(order, i, table)
        reach = rule.implicit * rate * weight * (length - rule.unseen)
        value, slope = loss_and_slope(rule.loss, score, y, rule.epsilon, reach)
        total += weight * value
        if rate > 0:
            own, averaged = rate * weight, t - rule.average_from
            for number in range(count):
                _move(rows, table, number, own, -own * slope, averaged, rule.has_l1)
    loss[0] += total


@kernel
def shuffle(order: Output, first: int, last: int, seed: int) -> None:
    """Take these steps of Fisher and Yates's shuffle, with Knuth's 64-bit generator."""
    state = unsigned(seed)
    for i in range(first, last):
        state = state * _MULTIPLIER + _INCREMENT
        j = ((state >> _HALF) * unsigned(i + 1)) >> _HALF
        order[unsigned(i)], order[j] = order[j], order[unsigned(i)]


@kernel
def tally_dense(X: Array, weights: Array, tallies: Output) -> None:
    """Add rows to the tallies, which have one row for each field."""
    masses, anchors, sums, squares = tallies[MASS], tallies[ANCHOR], tallies[SUM], tallies[SQUARES]
    for i in range(len(X)):
        row, weight = X[i], weights[i]
        for j in range(len(row)):
            own, anchor = (
                select(row[j] != 0, weight, 0.0),
                select(masses[j] > 0, anchors[j], row[j]),
            )
            gap = row[j] - anchor
            masses[j], anchors[j] = masses[j] + own, anchor
            sums[j], squares[j] = sums[j] + own * gap, squares[j] + own * gap * gap


@kernel
def tally_sparse(X: Csr, weights: Array, tallies: Output) -> None:
    """Add rows to the tallies, which have one row for each column."""
    for i in range(len(weights)):
        for at in range(X.starts[i], X.starts[i + 1]):
            value, own = X.values[unsigned(at)] * 1.0, tallies[unsigned(X.columns[unsigned(at)])]
            if value != 0:
                if own[MASS] == 0:
                    own[ANCHOR] = value
                gap = value - own[ANCHOR]
                own[MASS] += weights[i]
                own[SUM] += weights[i] * gap
                own[SQUARES] += weights[i] * gap * gap
