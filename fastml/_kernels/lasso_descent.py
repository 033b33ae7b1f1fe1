"""Coordinate descent on the weights of the problem in _drivers/lasso_svm.py."""

from typing import NamedTuple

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
    reduce_sum,
    select,
    store,
    unsigned,
    zero_doubles,
)

# A weight of 0 whose pull is under this is left out of the short passes.
_IDLE = 0.9
# The short passes go on until the worst violation has fallen to this share.
_SHORT_SHARE = 0.1
# Going so far past each optimum saves passes.
_OVERSHOOT = 1.4


class Descent(NamedTuple):
    # For each row, padded with zeros to whole vectors: target - decision, and 2 * cost * target.
    residuals: Output
    factors: Array
    weights: Output
    # The columns that are still visited come first.
    order: Output
    # One value each, with which a call goes on where the last one ended: how many columns are
    # visited, and the violation at which these short passes end.
    n_active: Output
    goal: Output


@helper
def _curvature(factor: Vector, residual: Vector) -> Vector:
    return select(factor * residual > 0, abs(factor), 0.0)


@helper
def _surprise(factor: Vector, old: Vector, new: Vector) -> Vector:
    """Return the loss of a row that had none."""
    return select(factor * old > 0, 0.0, _curvature(factor, new) * new * new * 0.5)


class DenseColumns(NamedTuple):
    """The transpose of X, padded as the residuals are."""

    values: Array

    @helper
    def length(self, j: int) -> int:
        return self.values.shape[1] // 2  # in the time of sparse entries

    @helper
    def derivatives(self, j: int, state: Descent) -> tuple[float, float]:
        """Return how fast the loss falls as the weight rises, and its curvature."""
        column, pulls, curvatures = self.values[j], zero_doubles(), zero_doubles()
        for i in range(0, len(column), DOUBLES):
            x, residual = load_doubles(column, i), load_doubles(state.residuals, i)
            weighted = _curvature(load_doubles(state.factors, i), residual) * x
            pulls, curvatures = fma(weighted, residual, pulls), fma(weighted, x, curvatures)
        return reduce_sum(pulls), reduce_sum(curvatures)

    @helper
    def move(self, j: int, step: float, state: Descent) -> float:
        """Update the residuals, and return the loss that the derivatives did not foresee."""
        column, surprises = self.values[j], zero_doubles()
        for i in range(0, len(column), DOUBLES):
            old = load_doubles(state.residuals, i)
            new = fma(load_doubles(column, i), -step, old)
            store(state.residuals, i, new)
            surprises = surprises + _surprise(load_doubles(state.factors, i), old, new)
        return reduce_sum(surprises)


class SparseColumns(NamedTuple):
    """The transpose of X."""

    X: Csr

    @helper
    def length(self, j: int) -> int:
        return self.X.starts[j + 1] - self.X.starts[j]

    @helper
    def derivatives(self, j: int, state: Descent) -> tuple[float, float]:
        pull = curvature = 0.0
        for at in range(self.X.starts[j], self.X.starts[j + 1]):
            i, x = unsigned(self.X.columns[unsigned(at)]), self.X.values[unsigned(at)]
            weighted = _curvature(state.factors[i], state.residuals[i]) * x
            pull, curvature = pull + weighted * state.residuals[i], curvature + weighted * x
        return pull, curvature

    @helper
    def move(self, j: int, step: float, state: Descent) -> float:
        surprise = 0.0
        for at in range(self.X.starts[j], self.X.starts[j + 1]):
            i = unsigned(self.X.columns[unsigned(at)])
            old = state.residuals[i]
            state.residuals[i] = new = old - step * self.X.values[unsigned(at)]
            surprise += _surprise(state.factors[i], old, new)
        return surprise


Columns = DenseColumns | SparseColumns


@kernel
def descend(columns: Columns, state: Descent, tol: float, entries: int) -> int:
    """Pass over about so many entries. Return 1 once no column violates optimality by `tol`."""
    order = state.order
    while entries > 0:
        n_active, n_kept, worst = state.n_active[0], 0, 0.0
        for k in range(n_active):
            j = order[k]
            pull, curvature = columns.derivatives(j, state)
            entries -= columns.length(j) + 8
            weight = state.weights[j]
            if weight != 0 or abs(pull) > _IDLE:
                order[k], order[n_kept] = order[n_kept], j
                n_kept += 1
            violation = abs(pull) - 1 if weight == 0 else abs(pull - (1 if weight > 0 else -1))
            worst = maximum(violation, worst)
            if violation > _SHORT_SHARE * tol:
                _improve(columns, state, j, pull, curvature)
        if n_active == len(order):
            if worst <= tol:
                return 1
            state.goal[0] = maximum(_SHORT_SHARE * worst, tol / 2)
        state.n_active[0] = n_kept if worst > state.goal[0] else len(order)
    return 0


@kernel
def find_pulls(columns: Columns, state: Descent, out: Output) -> None:
    for j in range(len(out)):
        out[j] = columns.derivatives(j, state)[0]


@helper
def _improve(columns: Columns, state: Descent, j: int, pull: float, curvature: float) -> None:
    """Step a little past the least of the quadratic model, and halve that until it gains."""
    weight, lax = state.weights[j], maximum(curvature / _OVERSHOOT, 1e-100)
    free = lax * weight + pull
    step = (free - minimum(maximum(free, -1.0), 1.0)) / lax - weight
    for trial in range(40):
        if trial:
            columns.move(j, -step, state)
            step /= 2
        surprise = columns.move(j, step, state)
        gain = step * (pull - curvature * step / 2) + abs(weight) - abs(weight + step)
        if surprise <= maximum(gain, 0.0):
            break
    state.weights[j] = weight + step
