"""Linear classification with few non-zero weights: over w and b, minimise

    |w|_1 + |b| / intercept_scaling + sum(costs * max(0, 1 - targets * (X @ w + b))^2).

That is a generalised linear model's problem, with another loss.
"""

from typing import Any

import numpy as np

from fastml._drivers import glm
from fastml._drivers.families import LINKS, Family
from fastml._drivers.glm_problem import Model, Problem, Sample
from fastml._drivers.likelihoods import OneScore
from fastml._runtime import blas
from fastml._runtime.kinds import Array

# The curvature that a row beyond its margin is said to have, which keeps the Hessian regular.
_LEAST_CURVATURE = 1e-9


class _SquaredHinge(Family):
    def deviance(self, y: Array, means: Array) -> Array:
        return 2 * np.square(np.maximum(1 - y * means, 0))

    def derivatives(self, y: Array, means: Array) -> tuple[Array, Array]:
        shortfalls = np.maximum(1 - y * means, 0)
        return -2 * y * shortfalls, 2.0 * (shortfalls > 0) + _LEAST_CURVATURE


def with_intercept(X: Any, scaling: float) -> Any:
    """Append the intercept as a column, since it is penalised like the others."""
    column = np.full((X.shape[0], 1), scaling, X.dtype)
    if isinstance(X, np.ndarray):
        return np.hstack([X, column])
    import scipy.sparse as sp

    return sp.hstack([X, sp.csr_array(column)], "csr")


def solve(X: Any, targets: Array, costs: Array, settings: Any, weights: Array) -> tuple[int, bool]:
    """Fill in the weights. Return the number of iterations, and whether they sufficed."""
    model = Model(OneScore(_SquaredHinge(), LINKS["identity"]), False, 0.0, 1.0)
    problem = Problem(Sample(X, targets, costs, None), model)
    with blas.one_thread():
        found = glm.fit(problem, glm.Settings("auto", settings.max_iter, settings.tol**0.5))
    weights[:] = found.params[0]
    weights[-1] *= settings.intercept_scaling
    return found.n_iter, found.converged
