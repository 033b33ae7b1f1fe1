"""The problem of svm_dual.py for the linear kernel, solved for the weights instead.

That takes time linear in the rows, and still works where columns differ so much in scale that
float64 cannot hold their kernel matrix.
"""

from typing import Any

import numpy as np

from fastml._drivers.margin_design import Design
from fastml._drivers.margin_newton import MOST_FACTORED_COLUMNS, Newton
from fastml._drivers.svm_dual import Outcome, Problem, Settings
from fastml._kernels import smo
from fastml._kernels.margin_loss import Loss
from fastml._runtime import blas
from fastml._runtime.kinds import Array

_MOST_STEPS = 1000


def can_solve(X: Any, costs: Array, settings: Settings) -> bool:
    """`max_iter` counts steps of the dual solver, so it rules this one out."""
    is_soft = bool(np.isfinite(costs).all())
    return is_soft and X.shape[1] <= MOST_FACTORED_COLUMNS and settings.max_iter < 0


def solve(X: Any, problem: Problem, tol: float) -> tuple[Array, Outcome, Array]:
    """Return the dual coefficients, the outcome and the weights."""
    targets, lower, upper, epsilon = problem
    costs, design = np.maximum(upper, -lower), Design(X)
    loss = Loss(epsilon, int(lower[0] == -upper[0]), 0)
    weights, shares, fitted = np.zeros(X.shape[1] + 1), np.zeros(len(costs)), np.empty(len(costs))
    newton = Newton(design.centred, loss, targets, costs, np.inf)
    # No row adds more to the duality gap than the total, which so bounds each violation.
    with blas.one_thread():
        n_steps, _ = newton.solve(weights, shares, min(1e-9, tol / 10 / len(costs)), _MOST_STEPS)
    design.multiply(weights, fitted)
    coefs, summary = shares * costs, np.empty(2)
    smo.summarise(smo.Dual(coefs, targets - fitted, lower, upper, epsilon), summary)
    norm_square = np.square(weights[:-1]).sum()
    objective = (coefs * targets - epsilon * np.abs(coefs)).sum() - norm_square / 2
    intercept = weights[-1] + summary[0]
    return coefs, Outcome(intercept, n_steps, summary[1], norm_square, objective), weights[:-1]
