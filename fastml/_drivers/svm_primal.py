"""The problem of svm_dual.py for the linear kernel, solved for the weights instead.

That takes time linear in the rows, and still works where columns differ so much in scale that
float64 cannot hold their kernel matrix.
"""

from typing import Any

import numpy as np

from fastml._drivers import moments
from fastml._drivers.margin_design import Design
from fastml._drivers.margin_newton import MOST_FACTORED_COLUMNS, Newton
from fastml._drivers.svm_dual import Outcome, Problem, Settings
from fastml._kernels import smo
from fastml._kernels.margin_loss import Loss
from fastml._runtime import blas
from fastml._runtime.kinds import Array

_MOST_STEPS = 1000


def can_solve(X: Any, settings: Settings) -> bool:
    """`max_iter` counts steps of the dual solver, so it rules this one out."""
    return X.shape[1] <= MOST_FACTORED_COLUMNS and settings.max_iter < 0


def _costs_to_try(X: Any, costs: Array) -> list[Array]:
    """A soft margin that no row falls short of is the hard one, so raise C until that is so."""
    if np.isfinite(costs).all():
        return [costs]
    variances = moments.column_moments(X, np.ones(len(costs))).variances
    powers = np.log10(variances[variances > 1e-200]) if variances.max() > 1e-200 else np.zeros(1)
    return [np.full(len(costs), 10**p) for p in np.arange(2 - powers.max(), 13 - powers.min(), 3)]


def solve(X: Any, problem: Problem, tol: float) -> tuple[Array, Outcome, Array]:
    """Return the dual coefficients, the outcome and the weights."""
    targets, lower, upper, epsilon = problem
    design, loss = Design(X), Loss(epsilon, int(lower[0] == -upper[0]), 0)
    for costs in _costs_to_try(X, np.maximum(upper, -lower)):
        weights, (shares, fitted) = np.zeros(X.shape[1] + 1), np.zeros((2, len(costs)))
        newton = Newton(design.centred, loss, targets, costs, np.inf)
        # No row adds more to the duality gap than the total, which so bounds each violation.
        with blas.one_thread():
            n_steps, _ = newton.solve(
                weights, shares, min(1e-9, tol / 10 / len(costs)), _MOST_STEPS
            )
        if np.abs(shares).max() < 1:
            break
    design.multiply(weights, fitted)
    coefs, summary = shares * costs, np.empty(2)
    smo.summarise(smo.Dual(coefs, targets - fitted, lower, upper, epsilon), summary)
    norm_square = np.square(weights[:-1]).sum()
    objective = (coefs * targets - epsilon * np.abs(coefs)).sum() - norm_square / 2
    intercept = weights[-1] + summary[0]
    gap = summary[1] if newton.is_balanced(1e-5) else np.inf
    return coefs, Outcome(intercept, n_steps, gap, norm_square, objective), weights[:-1]
