"""Batches of rows, made ready for stochastic gradient steps.

All that does not depend on the coefficients is done here, so that other threads can do it while one
takes the steps: fetching scattered rows, centring them, and working out their rates. A row touches
only the columns in which it is not zero. Penalties too act there alone, scaled by how rare that is.
"""

from typing import NamedTuple

from fastml._kernels.elementary import exp, log
from fastml._kernels.gram import centre_row
from fastml._kernels.linear import sparse_dot
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    fma,
    load_doubles,
    minimum,
    prefetch,
    reduce_sum,
    select,
    sqrt,
    store,
    unsigned,
    zero_doubles,
)

# A column's step size, and its L2 penalty for each row that it is in, times that size.
STEP, DECAY = range(2)
# A row's target, its weight, its rate times that, and its squared length under the step sizes.
TARGET, WEIGHT, RATE, LENGTH = range(4)
_AHEAD = 8


class Schedule(NamedTuple):
    """The rate at step t is rate * (start + t) ** -power * (1 - fade * t)."""

    rate: float
    start: float
    power: float
    fade: float

    @helper
    def set_rates(self, done: float, facts: Output) -> None:
        if self.power == 0.5:
            for i in range(len(facts)):
                facts[i, RATE] = 1 / sqrt(self.start + (done + i))
        else:
            for i in range(len(facts)):
                facts[i, RATE] = exp(-self.power * log(self.start + (done + i)))
        for i in range(len(facts)):
            facts[i, RATE] *= self.rate * (1 - self.fade * (done + i)) * facts[i, WEIGHT]


class Dense(NamedTuple):
    """A row is a run of vectors, which end with a 1 for the intercept and then zeros."""

    X: Array
    centres: Array
    sizes: Array  # by STEP or DECAY, and column
    facts: Output
    values: Output

    @helper
    def room_needed(self, order: Array) -> int:
        """Return the number of rows, if there is no room for them."""
        return len(order) if len(order) > len(self.values) else 0

    @helper
    def fill(self, order: Array) -> None:
        """Make these rows ready, and note their lengths."""
        for i in range(len(order)):
            ahead = order[unsigned(minimum(i + _AHEAD, len(order) - 1))]
            centre_row(self.X, order[i], self.centres, 1.0, self.values[i], ahead)
        for i in range(len(order)):  # later, or each load would wait for the stores that it spans
            row, length = self.values[i], zero_doubles()
            for at in range(0, len(row), DOUBLES):
                values = load_doubles(row, at)
                length = fma(values * values, load_doubles(self.sizes, at), length)
            self.facts[i, LENGTH] = reduce_sum(length)

    @helper
    def pieces(self, i: int) -> tuple[int, int]:
        return 0, self.values.shape[1] // DOUBLES

    @helper
    def score(self, i: int, coef: Array) -> float:
        total, width = zero_doubles(), self.values.shape[1]
        for at in range(0, width, DOUBLES):
            total = fma(load_doubles(self.values, i * width + at), load_doubles(coef, at), total)
        return reduce_sum(total)

    @helper
    def piece(self, i: int, number: int, rate: float) -> tuple[int, Vector, Vector, Vector]:
        """Return a column, its scaled value, its rate, and the factor by which it decays."""
        at, width = number * DOUBLES, self.values.shape[1]
        values = load_doubles(self.values, i * width + at)
        rates = select(values != 0.0, zero_doubles() + rate, 0.0)
        shrink = 1.0 / fma(load_doubles(self.sizes, DECAY * width + at), rates, 1.0)
        return at, values * load_doubles(self.sizes, at), rates, shrink

    @helper
    def get(self, array: Array, at: int) -> Vector:
        return load_doubles(array, at)

    @helper
    def put(self, array: Output, at: int, value: Vector) -> None:
        store(array, at, value)


class Sparse(NamedTuple):
    """A row is a run of entries, among them one for each centred column and for the intercept."""

    X: Csr
    centred: Array  # ends with the intercept's column, whose centre is -1
    centres: Array
    sizes: Array  # by column, and STEP or DECAY
    facts: Output
    starts: Output
    columns: Output
    values: Output
    scaled: Output
    shrinks: Output

    @helper
    def room_needed(self, order: Array) -> int:
        """Return the number of entries, if there is no room for them."""
        count = len(order) * len(self.centred)
        for row in order:
            count += self.X.starts[unsigned(row + 1)] - self.X.starts[unsigned(row)]
        return count if count > len(self.columns) else 0

    @helper
    def fill(self, order: Array) -> None:
        for i in range(len(order)):
            self.facts[i, LENGTH] = self.fill_row(order, i, self.facts[i, RATE])

    @helper
    def fill_row(self, order: Array, i: int, rate: float) -> float:
        X, ahead = self.X, order[unsigned(minimum(i + _AHEAD // 2, len(order) - 1))]
        for coming in range(X.starts[unsigned(ahead)], X.starts[unsigned(ahead + 1)] + 7, 8):
            prefetch(X.columns, coming)
            prefetch(X.values, coming)
        at, stop = X.starts[unsigned(order[i])] + 0, X.starts[unsigned(order[i] + 1)] + 0
        count, length = self.starts[i], 0.0
        for k in range(len(self.centred) - 1):
            limit, value = self.centred[k], -self.centres[k]
            while at < stop and X.columns[unsigned(at)] < limit:
                length += self.hold(
                    count, X.columns[unsigned(at)], X.values[unsigned(at)] * 1.0, rate
                )
                count, at = count + 1, at + 1
            if at < stop and X.columns[unsigned(at)] == limit:
                value, at = value + X.values[unsigned(at)], at + 1
            length += self.hold(count, limit, value, rate)
            count += 1
        for rest in range(at, stop):
            length += self.hold(
                count, X.columns[unsigned(rest)], X.values[unsigned(rest)] * 1.0, rate
            )
            count += 1
        self.starts[i + 1] = count + 1
        return length + self.hold(count, self.centred[len(self.centred) - 1], 1.0, rate)

    @helper
    def hold(self, number: int, column: int, value: float, rate: float) -> float:
        to, sizes = unsigned(number), self.sizes[unsigned(column)]
        scaled, decay = value * sizes[STEP], sizes[DECAY] if value != 0 else 0.0
        self.columns[to], self.values[to], self.scaled[to] = column, value, scaled
        self.shrinks[to] = 1 / fma(decay, rate, 1.0)
        return value * scaled

    @helper
    def pieces(self, i: int) -> tuple[int, int]:
        return self.starts[i], self.starts[i + 1]

    @helper
    def score(self, i: int, coef: Array) -> float:
        return sparse_dot(Csr(self.starts, self.columns, self.values), i, coef)

    @helper
    def piece(self, i: int, number: int, rate: float) -> tuple[int, float, float, float]:
        at = unsigned(number)
        own_rate = select(self.values[at] != 0, rate, 0.0)
        return self.columns[at] + 0, self.scaled[at], own_rate, self.shrinks[at]

    @helper
    def get(self, array: Array, at: int) -> float:
        return array[unsigned(at)]

    @helper
    def put(self, array: Output, at: int, value: float) -> None:
        array[unsigned(at)] = value


@kernel
def prepare(batch: Dense, targets: Array, order: Array, schedule: Schedule, done: float) -> int:
    """Fill a batch with these rows, which follow `done` steps; or return the room that they need.

    `targets` has each row's target and weight.
    """
    needed = batch.room_needed(order)
    if needed:
        return needed
    for i in range(len(order)):
        facts, row = batch.facts[i], unsigned(order[i])
        facts[TARGET], facts[WEIGHT] = targets[row, 0], targets[row, 1]
    schedule.set_rates(done, batch.facts[: len(order)])
    batch.fill(order)
    return 0
