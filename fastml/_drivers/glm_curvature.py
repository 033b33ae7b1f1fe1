"""The Hessian of a generalised linear model at its latest point, in three degrees of detail.

The whole of it, one block for each class, or its diagonal. On many rows the first two come from
a sample, drawn by each row's share of the curvature.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from fastml._drivers import linear
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.glm_problem import Objective, Problem
from fastml._drivers.likelihoods import ClassScores
from fastml._drivers.moments import cross_products
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_all

# Multiplies a gradient by an inverse Hessian.
Inverse = Callable[[Array], Array]
# A smaller share of the largest curvature is rounding.
_SINGULAR = 1e-14
# A class whose chances all round to 0 or 1 would else take a step too long to search along.
_LEAST_CURVATURE = 1e-20
# Along a tie the gradient is rounding, which this curvature is too large to amplify.
_TIE_CURVATURE = 1e-4
# The Python around one matrix of cross-products, in nanoseconds.
_CALL_COST = 60_000


def own_curvatures(problem: Problem) -> Array:
    """Return the second derivative of each row's weighted loss in each of its scores."""
    likelihood, state = problem.model.likelihood, problem.state
    if not isinstance(likelihood, ClassScores):
        return state
    if (stiffness := likelihood.stiffness(state)) is None:
        found = 1 - state
    else:
        found = stiffness * (1 - 2 * state) + (state * stiffness).sum(axis=1, keepdims=True)
    found *= state
    np.maximum(found, _LEAST_CURVATURE, out=found)
    found *= problem.sample.weights[:, None]
    return found


def weighted_products(problem: Problem, weights: Array, threshold: float, number: int = 0) -> Array:
    """Return the sum of w z z' over rows z with their 1. Rows under the threshold are sampled."""
    if weights.min() < 0:
        parts = (
            weighted_products(problem, np.maximum(s * weights, 0), threshold, number)
            for s in (1, -1)
        )
        return np.subtract(*parts)
    rows, width = None, problem.n_columns
    if threshold:
        rows, chances = problem.draw(weights, threshold, number)
        weights = weights[rows] / chances
    sums, products = cross_products(problem.sample.X, weights, problem.centre[None], chosen=rows)
    if not problem.model.has_intercept:
        return products
    matrix = np.empty((width + 1, width + 1))
    matrix[:-1, :-1], matrix[-1, -1] = products, weights.sum()
    matrix[-1, :-1] = matrix[:-1, -1] = sums[0]
    return matrix


def hessian(problem: Objective, n_drawn: float = np.inf) -> Array:
    """Return the Hessian of the loss and the L2 penalty, from about so many rows."""
    n_scores, width = problem.shape
    require_memory(24 * (n_scores * width) ** 2, f"The Hessian of {n_scores * width:,} parameters")
    threshold = _threshold(problem, n_drawn) / min(n_scores, 2)
    return _penalised(problem, problem.pieces.total(loss_hessian, threshold)[0])


def _threshold(problem: Objective, n_drawn: float) -> float:
    return problem.pieces.total(_all_curvature)[0] / n_drawn if n_drawn < np.inf else 0.0


def _all_curvature(problem: Problem) -> tuple[float]:
    return (own_curvatures(problem).sum(),)


def loss_hessian(problem: Problem, threshold: float) -> tuple[Array]:
    (n_scores, width), likelihood = problem.shape, problem.model.likelihood
    if not isinstance(likelihood, ClassScores):
        return (weighted_products(problem, problem.state[:, 0], threshold),)
    means, stiffness = problem.state.T.copy(), likelihood.stiffness(problem.state)
    means *= np.sqrt(problem.sample.weights)

    def couple(pair: tuple[int, ...]) -> Array:
        weights = means[pair[0]] * means[pair[1]]
        if stiffness is not None:
            weights *= stiffness[:, pair].sum(axis=1)
        return weighted_products(problem, weights, threshold, pair[0] * n_scores + pair[1])

    pairs = list(itertools.combinations(range(n_scores), 2))
    matrix = np.zeros((n_scores, width, n_scores, width))
    for (a, b), block in zip(pairs, _each(problem, couple, pairs, threshold), strict=True):
        matrix[a, :, b] = matrix[b, :, a] = -block
        matrix[a, :, a] += block
        matrix[b, :, b] += block
    return (matrix.reshape(n_scores * width, -1),)


def _each(problem: Problem, work: Callable, items: list, threshold: float) -> list:
    if threshold:
        problem.boosts  # noqa: B018 (made once, before the threads want it)
    return _threaded(problem, work, items)


def _threaded(problem: Objective, work: Callable, items: list) -> list:
    is_large = problem.n_rows * problem.n_columns**2 > 1e7
    return run_all(work, items) if is_large else list(map(work, items))


def _penalised(problem: Objective, matrix: Array) -> Array:
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    diagonal += problem.model.l2 * (np.arange(len(matrix)) % problem.shape[1] < problem.n_columns)
    return matrix


def _scaled(matrix: Array) -> tuple[Array, Array]:
    """Return the matrix with a unit diagonal, and the scales, which are 0 for empty columns."""
    diagonal = matrix.diagonal()
    scales = np.divide(
        1, np.sqrt(abs(diagonal)), out=np.zeros(len(matrix)), where=diagonal > 1e-300
    )
    if not np.isfinite(diagonal).all():
        raise ValueError("The curvature of the loss overflows. Rescale X, y or the weights.")
    scaled = matrix * scales
    scaled *= scales[:, None]
    np.fill_diagonal(scaled, 1)
    return scaled, scales


def inverse_of(
    matrix: Array, period: int = 0, exact: Callable[[], Inverse] | None = None
) -> Inverse:
    """If there are intercepts, one ends each `period` parameters.

    A singular matrix from a sample may just lack some rows, so the `exact` way is taken instead.
    """
    scaled, scales = _scaled(matrix)
    lower, failed = lapack.dpotrf(scaled.T, lower=True, clean=False, overwrite_a=True)
    is_singular = failed or lower.diagonal().min() ** 2 < 1000 * _SINGULAR
    if exact and (is_singular or not scales.all()):
        return exact()
    if is_singular:
        return _singular_inverse(matrix, period)
    return lambda g: (scales * solved(lower, scales * g.ravel())).reshape(g.shape)


def solved(lower: Array, vector: Array) -> Array:
    """Solve by a Cholesky factor. LAPACK's routine is made for many vectors, and slow on one."""
    return blas.dtrsv(lower, blas.dtrsv(lower, vector, lower=True), lower=True, trans=True)


def _singular_inverse(matrix: Array, period: int) -> Inverse:
    """Return an inverse under which steps stay out of the ties between columns.

    Columns are centred first, so that the origin does not decide which tied solution is reached.
    """
    size, means = len(matrix), np.zeros(period or len(matrix))
    if period:
        sums = matrix.reshape(-1, period, size // period, period)[:, -1].trace(0, 0, 1)
        means[:-1] = sums[:-1] / max(sums[-1], 1e-300)

    def centre(rows: Array) -> Array:
        blocks = rows.reshape(-1, len(means))
        return (blocks - blocks[:, -1:] * means).reshape(rows.shape)

    centred = centre(centre(matrix).T)
    is_flat = centred.diagonal() <= 100 * _SINGULAR * matrix.diagonal()
    centred[is_flat], centred[:, is_flat] = 0, 0
    scaled, scales = _scaled(centred)
    least = max(4 * _SINGULAR, size * np.finfo(float).eps)
    upper, order, rank, _ = lapack.dpstrf(scaled.T, least, overwrite_a=True)
    # The matrix is span' diag(pivots^2) span, and pivoting has left `span` well conditioned.
    pivots, order = upper.diagonal()[:rank].copy(), order - 1
    span = np.triu(upper[:rank]) / pivots[:, None]
    overlaps = span @ span.T
    np.fill_diagonal(overlaps, overlaps.diagonal() * (1 + _SINGULAR))
    lower = lapack.dpotrf(overlaps.T, lower=True, clean=False, overwrite_a=True)[0]

    def inverse(gradient: Array) -> Array:
        slopes, step = (scales * centre(gradient.ravel()))[order], np.empty(size)
        along = solved(lower, span @ slopes)
        within = solved(lower, along / pivots**2) - along / _TIE_CURVATURE
        step[order] = within @ span + slopes / _TIE_CURVATURE
        blocks = (scales * step).reshape(-1, len(means))
        blocks[:, -1] -= blocks @ means
        return blocks.reshape(gradient.shape)

    return inverse


def whole(problem: Objective, n_drawn: float) -> Inverse:
    matrix, (n_scores, width) = hessian(problem, n_drawn), problem.shape
    if n_scores > 1:
        # Moving all classes alike changes no mean. Curvature along that move changes no step.
        blocks = matrix.reshape(n_scores, width, n_scores, width)
        least = matrix.diagonal().reshape(n_scores, width).mean(axis=0) / n_scores
        blocks[:, np.arange(width), :, np.arange(width)] += least[:, None, None]
    exact = functools.partial(whole, problem, np.inf) if n_drawn < np.inf else None
    return inverse_of(matrix, width * problem.model.has_intercept, exact)


def by_class(problem: Objective, n_drawn: float) -> Inverse:
    threshold, codes = _threshold(problem, n_drawn), list(range(problem.shape[0]))
    # Each is let go once it has been factored.
    matrices = dict(enumerate(problem.pieces.total(_class_products, codes, threshold)))

    def invert(matrix: Array, exact: Callable[[], Inverse] | None = None) -> Inverse:
        period = len(matrix) * problem.model.has_intercept
        return inverse_of(_penalised(problem, matrix), period, exact)

    def of_class(code: int) -> Inverse:
        def exact() -> Inverse:
            return invert(problem.pieces.total(_class_products, [code], 0.0)[0])

        return invert(matrices.pop(code), exact if threshold else None)

    inverses = _threaded(problem, of_class, codes)
    return lambda g: np.array([inverse(row) for inverse, row in zip(inverses, g, strict=True)])


def _class_products(problem: Problem, codes: list[int], threshold: float) -> tuple[Array, ...]:
    curvatures = own_curvatures(problem).T

    def products(code: int) -> Array:
        return weighted_products(problem, curvatures[code].copy(), threshold)

    return tuple(_each(problem, products, codes, threshold))


def _column_powers(problem: Problem) -> tuple[Array, ...]:
    curvatures, X = own_curvatures(problem), problem.sample.X

    def add(rows: slice) -> tuple[Array, Array]:
        return linear.weighted_powers(X, rows, curvatures[rows], problem.centre)

    size = 2 * int(np.prod(problem.shape))
    return curvatures.sum(axis=0), *sum_blocks(add, problem.n_rows, problem.row_cost, size)


def diagonal(problem: Objective, n_drawn: float) -> Inverse:
    """Each column is scaled about its mean under the curvature, which keeps the intercept apart."""
    totals, sums, squares = problem.pieces.total(_column_powers)
    totals = np.maximum(totals, 1e-300)[:, None]
    means = sums / totals * problem.model.has_intercept
    spreads = np.maximum(squares - sums * means, _SINGULAR * squares) + problem.model.l2
    sizes = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-300)
    if not problem.model.has_intercept:
        return lambda g: g * sizes

    def inverse(gradient: Array) -> Array:
        step = np.empty_like(gradient)
        coef = np.multiply(means, -gradient[:, -1:], out=step[:, :-1])
        coef += gradient[:, :-1]
        coef *= sizes
        step[:, -1] = gradient[:, -1] / totals[:, 0] - np.einsum("ij,ij->i", means, coef)
        return step

    return inverse


@dataclass(eq=False)
class Detail:
    """A way to the inverse Hessian, and its cost in nanoseconds."""

    build: Callable[[Objective, float], Inverse]
    fixed_cost: float
    cost_per_row: float
    most_rows: float  # that a sample could draw
    # It cannot truly be too large by more than the inverse of this. None takes it as it is.
    least_scale: float | None
    cost_per_step: float = 0.0  # of using it, where that is more than a pass

    def cost(self, n_drawn: float) -> float:
        return self.fixed_cost + self.cost_per_row * min(n_drawn, self.most_rows)


def factoring_cost(side: float) -> float:
    return side**2 * (5 + side / 120)


def details(problem: Objective) -> tuple[Detail, Detail, Detail]:
    """Return the diagonal, the blocks and the whole."""
    (n_scores, width), n_rows = problem.shape, problem.n_rows
    size, per_row = n_scores * width, problem.product_cost

    def dense(build: Callable, n_products: int, n_matrices: int) -> Detail:
        factoring = n_matrices * factoring_cost(size / n_matrices)
        fixed = n_products * (_CALL_COST + 4 * width**2 + 2 * n_rows) + factoring
        return Detail(build, fixed, per_row, n_rows * n_products, 0.5 / n_matrices)

    scaling = Detail(
        diagonal, n_rows * problem.row_cost * (0.5 + 0.3 * n_scores) + 10 * size, 0, 0, 0.1 / size
    )
    return (
        scaling,
        dense(by_class, n_scores, n_scores),
        dense(whole, max(1, n_scores * (n_scores - 1) // 2), 1),
    )
