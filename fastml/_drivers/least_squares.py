"""Least squares: minimise sum_i w_i |y_i - b - B'x_i|^2 + alpha |B|^2, with the least |B| if tied.

The normal equations come first. Where their condition would cost digits, the answer is refined with
residuals in double the precision; where that could not converge, the rows are factored by QR.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fastml._drivers import normal_equations as normal
from fastml._drivers.least_squares_rows import AnyData, Data, by_qr, exact_gradient, sums_of_squares
from fastml._drivers.moments import Moments
from fastml._drivers.normal_equations import NO_SCATTER, Factor, Totals
from fastml._drivers.row_products import row_products
from fastml._runtime import blas
from fastml._runtime.kinds import Array

# Condition numbers of the scaled normal matrix: for a solution as it is, and for one to refine.
_SAFE, _REFINABLE = 1e6, 1e10
# With fewer values than this, refining costs next to nothing.
_FEW_VALUES = 20_000
_MOST_REFINEMENTS = 8
# A sum of squares that is a smaller share of the terms that made it has lost too many digits.
_CANCELLED = 1e-7


class Solution(NamedTuple):
    coef: Array  # by column and target
    intercept: Array
    squared_errors: Array
    rank: int | None = None
    totals: Totals | None = None
    # Of iterative solvers: half the objective at the start and at each step.
    costs: Array | None = None
    converged: bool = True


def fit(data: AnyData, totals: Totals, alphas: Array) -> Solution:
    """Solve, given the data's own totals and one alpha for each target."""
    is_wide = totals.root is not None
    if is_wide and isinstance(data, Data) and (solution := _fit_dual(data, totals, alphas)):
        return solution
    found = None
    if totals.root is None:
        found = normal.factor_scatter(totals, data.centred, alphas.min())
        if found[0].condition > _REFINABLE:
            totals, found = _rooted(data, totals), None
    solution, factors = _solve(totals, data.centred, alphas, found)
    enough = _SAFE if math.prod(data.shape) > _FEW_VALUES else 100
    for targets, factor in factors:
        if factor.condition > enough and _is_worth_refining(factor, data):
            _refine(data, solution, targets, factor, alphas[targets[0]])
        elif _has_cancelled(solution, max(_CANCELLED, 1e4 * totals.precision)):
            solution.squared_errors[:] = _squared_errors(data, totals, solution.coef)
    return solution


def extend(earlier: Totals | None, data: Data, batch: Totals, alphas: Array) -> Solution:
    """Solve for earlier rows, of which only the totals remain, together with a new batch."""
    totals = batch
    if earlier is not None:
        totals = earlier._replace(precision=max(earlier.precision, batch.precision))
        if earlier.root is None or batch.root is None:
            parts = (part.moments._replace(scatter=part.scatter(True)) for part in (earlier, batch))
            totals = totals._replace(moments=Moments.merge(*parts), root=None)
    if totals.root is None:
        found = normal.factor_scatter(totals, data.centred, alphas.min())
        if found[0].condition <= _SAFE:
            solution = _solve(totals, data.centred, alphas, found)[0]
            if not _has_cancelled(solution, _CANCELLED):
                return solution
    batch = batch if batch.root is not None else by_qr(data, batch)
    totals = batch if earlier is None else earlier.merge_roots(batch)
    return _solve(totals, data.centred, alphas, None)[0]


def _solve(
    totals: Totals, centred: bool, alphas: Array, least: tuple[Factor, Array] | None
) -> tuple[Solution, list[tuple[Array, Factor]]]:
    """`least` is what `factorise` gives for the least alpha, if that is known."""
    coef, factors = np.empty((totals.n_columns, len(alphas))), []
    for alpha in sorted(set(alphas.tolist())):
        factor, solved = least or normal.factorise(totals, centred, alpha)
        targets, least = np.flatnonzero(alphas == alpha), None
        coef[:, targets] = solved[:, targets]
        factors.append((targets, factor))
    return completed(totals, centred, coef, len(factors[0][1].upper)), factors


def completed(totals: Totals, centred: bool, coef: Array, rank: int | None = None) -> Solution:
    """Add the intercepts and the errors that go with these coefficients."""
    width, mean = totals.n_columns, totals.moments.mean
    gap = mean[width:] - mean[:width] @ coef
    if totals.root is None:
        scatter = totals.moments.scatter
        change = coef * (scatter[:width, :width] @ coef - 2 * scatter[:width, width:])
        errors = np.maximum(scatter.diagonal()[width:] + change.sum(axis=0), 0)
    else:
        errors = ((totals.root[:, width:] - totals.root[:, :width] @ coef) ** 2).sum(axis=0)
    errors += 0 if centred else totals.moments.weight * gap**2
    return Solution(coef, gap * centred, errors, rank, totals)


def _has_cancelled(solution: Solution, share: float) -> bool:
    assert solution.totals is not None
    squares, width = solution.totals.squares(), len(solution.coef)
    terms = squares[width:] + squares[:width] @ solution.coef**2
    return bool((solution.squared_errors < share * terms).any())


def _squared_errors(data: AnyData, totals: Totals, coef: Array) -> Array:
    centre = totals.moments.mean * data.centred
    return sums_of_squares(data, coef.T, centre[: len(coef)], centre[len(coef) :])


def _rooted(data: AnyData, totals: Totals) -> Totals:
    """Columns that are exactly dependent, as full sets of dummies are, need no QR."""
    if math.prod(data.shape) > _FEW_VALUES and (guess := normal.guess_dependence(totals, _SAFE)):
        centre = totals.moments.mean[: totals.n_columns]
        is_right = len(guess.allowed) and (
            (np.sqrt(sums_of_squares(data, guess.combinations, centre)) <= guess.allowed).all()
        )
        if is_right:
            rooted = totals._replace(root=guess.root)
            return rooted._replace(moments=totals.moments._replace(scatter=NO_SCATTER))
    return by_qr(data, totals)


def _fit_dual(data: Data, totals: Totals, alphas: Array) -> Solution | None:
    """Solve wide data through the products of its rows, if those are well conditioned."""
    rows, width = totals.any_root(data.centred), totals.n_columns
    if rows.size < _FEW_VALUES:
        return None
    with blas.one_thread():
        products = row_products(rows[:, :width])
    coef, errors = np.empty((width, len(alphas))), np.empty(len(alphas))
    # Centred rows add up to zero. Filling that gap in the products changes no solution.
    gap = np.append([0.0] * (not data.centred), np.sqrt(data.weights_of(slice(None))))
    products += np.outer(gap, gap * products.diagonal().mean() / (gap @ gap))
    squares = products.diagonal().copy()
    for alpha in set(alphas.tolist()):
        np.fill_diagonal(products, squares + alpha)
        if not products.diagonal().all():
            return None
        upper, condition = normal.cholesky(products)
        # Past the lower limit, float32 rows may differ by their rounding alone.
        if condition > 100 * (_REFINABLE if data.X.dtype == np.float64 else _SAFE):
            return None
        targets = np.flatnonzero(alphas == alpha)
        X, Y = rows[:, :width], rows[:, width + targets]
        duals = scipy.linalg.cho_solve((upper, False), Y, check_finite=False)
        found = X.T @ duals
        for _ in range(3 * (condition > _SAFE)):  # each round gains at least four digits
            misfit = Y - X @ found - alpha * duals
            step = scipy.linalg.cho_solve((upper, False), misfit, check_finite=False)
            duals, found = duals + step, found + X.T @ step
        coef[:, targets], errors[targets] = found, ((alpha * duals) ** 2).sum(0)
    mean = totals.moments.mean * data.centred
    return Solution(coef, mean[width:] - mean[:width] @ coef, errors, len(rows) - 1, totals)


def _is_worth_refining(factor: Factor, data: AnyData) -> bool:
    """A factor from QR has no estimate of its condition, so one is made."""
    if factor.condition < np.inf or math.prod(data.shape) <= _FEW_VALUES:
        return True
    scaled = factor.upper / np.linalg.norm(factor.upper, axis=0)
    return bool(scaled.size and scipy.linalg.lapack.dtrcon(scaled)[0] ** 2 * 100 * _SAFE < 1)


def _refine(
    data: AnyData, solution: Solution, targets: Array, factor: Factor, alpha: float
) -> None:
    """Correct a solution in place, by steps that solve for its exact gradient."""
    assert solution.totals is not None
    coef, intercept, means = solution.coef, solution.intercept, solution.totals.moments
    centre, last = means.mean[: len(coef)] * data.centred, np.inf
    for _ in range(_MOST_REFINEMENTS):
        gradient, errors = exact_gradient(data, np.vstack([coef, intercept]), targets)
        solution.squared_errors[targets] = errors
        right = gradient[:-1] - np.outer(centre, gradient[-1]) - alpha * coef[:, targets]
        step = factor.solve(right)
        if not (gain := abs((step * right).sum())) < last / 4:
            return
        gained = step * (right + alpha * (2 * coef[:, targets] + step))
        errors -= gained.sum(axis=0) + data.centred * gradient[-1] ** 2 / means.weight
        solution.squared_errors[targets] = np.maximum(errors, 0)
        coef[:, targets] += step
        intercept[targets] += data.centred * gradient[-1] / means.weight - centre @ step
        # What a step leaves is about its own size times the condition and the rounding.
        if factor.condition <= _REFINABLE or (abs(step) <= 1e-13 * abs(coef[:, targets])).all():
            return
        last = gain


def fit_positive(totals: Totals, centred: bool, alphas: Array) -> Solution:
    """Solve with no coefficient below zero, by Lawson and Hanson's active set."""
    from scipy.optimize import nnls

    root, width = totals.any_root(centred), totals.n_columns
    coef = np.zeros((width, len(alphas)))
    for target, alpha in enumerate(alphas if len(root) else ()):
        matrix = np.vstack([root[:, :width], np.sqrt(alpha) * np.eye(width * (alpha > 0), width)])
        lengths = np.linalg.norm(matrix, axis=0)
        lengths[lengths == 0] = 1
        right = np.append(root[:, width + target], np.zeros(len(matrix) - len(root)))
        coef[:, target] = nnls(matrix / lengths, right, maxiter=30 * width)[0] / lengths
    return completed(totals, centred, coef)
