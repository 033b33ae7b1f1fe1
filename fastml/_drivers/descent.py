"""Least squares by descent: conjugate gradients, or the plain gradient steps of the LMS rule.

Columns are centred and scaled as a change of variables, so the objective stays the user's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.least_squares import Solution, completed
from fastml._drivers.least_squares_rows import Data
from fastml._drivers.moments import centring, column_moments
from fastml._drivers.normal_equations import Totals
from fastml._runtime.kinds import Array


class Settings(NamedTuple):
    conjugate: bool
    learning_rate: float | None  # None takes the best step in each direction
    max_iter: int
    tol: float


class Quadratic(NamedTuple):
    """The cost (squares - 2 right.b + b.times(b) + alpha b.b) / 2, with one row for each target."""

    times: Callable[[Array], Array]
    diagonal: Array
    right: Array
    squares: Array


def fit_totals(totals: Totals, centred: bool, alphas: Array, settings: Settings) -> Solution:
    """Descend on the scatter, which gives the same steps as the rows at a fraction of the cost."""
    scatter, width = totals.scatter(centred), totals.n_columns
    squares, matrix = scatter.diagonal(), scatter[:width, :width]
    parts = squares[:width], scatter[width:, :width], squares[width:]
    coef, _, costs, converged = _descend(Quadratic(lambda b: b @ matrix, *parts), alphas, settings)
    return completed(totals, centred, coef.T)._replace(costs=costs, converged=converged)


def fit_rows(data: Data, alphas: Array, settings: Settings) -> Solution:
    weights, n_targets = data.weights_of(slice(None)), len(alphas)
    columns, weight = column_moments(data.X, weights), weights.sum()
    X, centre, origin = centring(data.X, weights, columns, data.centred)
    means = (columns.means - origin) * data.centred  # what is left for the sums to take out
    levels = column_moments(data.Y, weights).means * data.centred
    cost = 2 * linear.row_cost(X, n_targets)

    def transposed(values_of: Callable[[slice], Array]) -> Array:
        def add(rows: slice) -> tuple[Array, Array]:
            factors = values_of(rows) * weights[rows, None]
            return linear.weighted_sums(X, rows, factors, centre), np.einsum("ij->j", factors)

        sums, totals = sum_blocks(add, len(weights), cost, n_targets * len(means))
        return sums - np.outer(totals, means)

    def times(coef: Array) -> Array:
        fill = linear.scorer(X, coef, -coef @ means, centre)

        def predicted(rows: slice) -> Array:
            fill(rows, values := np.empty((rows.stop - rows.start, n_targets)))
            return values

        return transposed(predicted)

    diagonal = weight * (columns.variances + (0 if data.centred else columns.means**2))
    Y = data.Y - levels
    problem = Quadratic(times, diagonal, transposed(Y.__getitem__), weights @ Y**2)
    coef, errors, costs, converged = _descend(problem, alphas, settings)
    intercept = (levels - coef @ columns.means) * data.centred
    return Solution(coef.T, intercept, errors, costs=costs, converged=converged)


def _step_sizes(diagonal: Array, alphas: Array, conjugate: bool) -> Array:
    """Scaled steps lead to the least scaled norm where solutions tie. So without a penalty,
    conjugate gradients scale only the columns whose units would stall them."""
    sizes = diagonal + alphas[:, None]
    if conjugate and not alphas.all() and diagonal.any():
        typical = np.median(diagonal[diagonal > 0])
        sizes[alphas == 0] = np.where(
            (diagonal > 1e6 * typical) | (diagonal < 1e-4 * typical), diagonal, typical
        )
    return np.divide(1, sizes, out=np.zeros_like(sizes), where=diagonal > 0)


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


def _quotient(a: Array, b: Array) -> Array:
    return np.divide(a, b, out=np.zeros_like(a), where=b > 0)[:, None]


def _descend(
    problem: Quadratic, alphas: Array, settings: Settings
) -> tuple[Array, Array, Array, bool]:
    """Return the coefficients, the squared errors, the costs, and whether it converged."""
    sizes = _step_sizes(problem.diagonal, alphas, settings.conjugate)
    coef, downhill = np.zeros_like(sizes), np.array(problem.right)
    direction, slope = sizes * downhill, _dots(sizes * downhill, downhill)
    enough, objectives = settings.tol**2 * slope, problem.squares
    costs = [objectives.sum() / 2]
    while (is_moving := slope > enough).any() and len(costs) <= settings.max_iter:
        change = problem.times(direction) + alphas[:, None] * direction
        step = settings.learning_rate or _quotient(slope, _dots(direction, change))
        coef += step * is_moving[:, None] * direction
        downhill -= step * is_moving[:, None] * change
        objectives = np.maximum(problem.squares - _dots(coef, problem.right + downhill), 0)
        costs.append(objectives.sum() / 2)
        if costs[-1] > 2 * costs[0]:
            raise ValueError(
                f"Gradient descent diverged with learning_rate={settings.learning_rate}. "
                'Lower it, or leave it at "auto".'
            )
        scaled, last = sizes * downhill, slope
        slope = _dots(scaled, downhill)
        direction = scaled + _quotient(slope, last) * direction if settings.conjugate else scaled
    errors = np.maximum(objectives - alphas * _dots(coef, coef), 0)
    return coef, errors, np.array(costs), not is_moving.any()
