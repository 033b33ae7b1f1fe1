"""Standard errors and measures of fit for an unpenalised generalised linear model.

Errors come from Fisher's information. Where a precision is fitted too, they come from the observed
information of all the parameters. Classes are reported against the first.
"""

from typing import Any

import numpy as np

from fastml._drivers import glm, glm_curvature
from fastml._drivers.families import Dirichlet, Gaussian
from fastml._drivers.glm_problem import Objective, Problem
from fastml._drivers.likelihoods import OneScore
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory


def infer(problem: Objective, params: Array) -> dict[str, Any]:
    family, (n_scores, width) = problem.model.likelihood.family, problem.shape
    require_memory(24 * params.size**2, f"The Hessian of {params.size:,} parameters")
    first = width * (n_scores > 1)
    information = problem.pieces.total(_information, params)[0][first:, first:]
    contrasts = params[1:] - params[0] if n_scores > 1 else params

    # Reported parameters are linear in ours: the intercept comes first, and is at zero.
    report: Array = np.eye(width)
    if problem.model.has_intercept:
        report = np.vstack([np.append(-problem.origin, 1), report[:-1]])
    report = np.kron(np.eye(len(contrasts)), report)
    estimates = report @ contrasts.ravel()
    if isinstance(family, Dirichlet):
        information = _observed(problem, params, family, information.diagonal())
        report = np.pad(report, (0, 1))
        report[-1, -1], estimates = family.precision, np.append(estimates, family.precision)
    variances, rank = _variances(information, report)

    n_rows, (deviance,) = problem.weight, problem.pieces.total(_deviance, params)
    df, dispersion = n_rows * len(contrasts) - rank, None
    if family.has_dispersion:
        dispersion = problem.pieces.total(_pearson, params)[0] / df if df > 0 else np.nan
    spread = deviance / n_rows if isinstance(family, Gaussian) else dispersion
    (log_likelihood,) = problem.pieces.total(
        _log_likelihood, params, 1.0 if spread is None else spread
    )
    return {
        "estimates": estimates,
        "standard_errors": np.sqrt(variances * (1 if dispersion is None else dispersion)),
        "n_observations": n_rows,
        "n_parameters": rank,
        "df_residual": df,
        "dispersion": dispersion,
        "deviance": deviance,
        "null_deviance": _null_deviance(problem),
        "log_likelihood": log_likelihood,
    }


def _information(problem: Problem, params: Array) -> tuple[Array]:
    (_, y, weights, _), likelihood = problem.sample, problem.model.likelihood
    derive = likelihood.derive_expected if isinstance(likelihood, OneScore) else likelihood.derive
    problem.state[:] = problem.scores(params)
    derive(problem.state, y, weights)
    return glm_curvature.loss_hessian(problem, 0.0)


def _deviance(problem: Problem, params: Array) -> tuple[float]:
    (_, y, weights, _), family = problem.sample, problem.model.likelihood.family
    with np.errstate(all="ignore"):
        return (weights @ family.deviance(y, problem.means(params)),)


def _pearson(problem: Problem, params: Array) -> tuple[float]:
    (_, y, weights, _), means = problem.sample, problem.means(params)
    return (weights @ ((y - means) ** 2 / problem.model.likelihood.family.variance(means)),)


def _log_likelihood(problem: Problem, params: Array, dispersion: float) -> tuple[float]:
    (_, y, weights, _), family = problem.sample, problem.model.likelihood.family
    with np.errstate(all="ignore"):
        return (weights @ family.log_density(y, problem.means(params), dispersion),)


def _variances(information: Array, report: Array) -> tuple[Array, int]:
    """Return the variances of report @ parameters, NaN where undetermined, and the rank."""
    lengths = np.sqrt(abs(information.diagonal()))
    scales = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    values, vectors = np.linalg.eigh(information * scales * scales[:, None])
    is_kept, squares = values > 1e-13 * values[-1], (report * scales @ vectors) ** 2
    is_determined = squares[:, ~is_kept].sum(axis=1) < 1e-12 * squares.sum(axis=1)
    return np.where(is_determined, squares[:, is_kept] @ (1 / values[is_kept]), np.nan), int(
        is_kept.sum()
    )


def _observed(problem: Objective, params: Array, family: Dirichlet, curvatures: Array) -> Array:
    """Differentiate the gradient in the free parameters and in the precision's logarithm."""
    weight, precision = problem.weight, family.precision
    first = params.size - len(curvatures)

    def gradient(change: Array) -> Array:
        moved = params + np.append(np.zeros(first), change[:-1]).reshape(params.shape)
        family.precision = precision * np.exp(change[-1])
        slopes = problem.evaluate(moved).gradient.ravel()[first:]
        return np.append(slopes, problem.pieces.total(glm.precision_sums, moved)[0])

    sizes = 1e-4 / np.sqrt(np.append(np.where(curvatures > 0, curvatures, 1), weight) / weight)
    matrix = np.array([gradient(change) - gradient(-change) for change in np.diag(sizes)])
    family.precision = precision
    matrix /= 2 * sizes[:, None]
    return (matrix + matrix.T) / 2


def _null_deviance(problem: Objective) -> float:
    """Return the deviance of the best model without columns, at the same precision if any."""
    params = (null := problem.without_columns()).null_params()
    if problem.model.has_intercept:
        params = glm.minimise(null, glm.Settings("newton", 100, 1e-6), None).params
    return null.pieces.total(_deviance, params)[0]
