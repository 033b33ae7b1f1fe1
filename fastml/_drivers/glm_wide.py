"""Each class's block of the Hessian, inverted through the rows where those are the fewer.

Under an L2 penalty a block is l2 I + Z' C Z, for centred rows Z with curvatures C. Woodbury's
identity inverts it by a matrix of rows by rows, without those that have lost their curvature.
"""

import functools

import numpy as np

from fastml._drivers import linear
from fastml._drivers.glm_curvature import Detail, Inverse, factoring_cost, own_curvatures, solved
from fastml._drivers.glm_problem import Objective, Problem
from fastml._drivers.row_products import row_products
from fastml._kernels.linear import dense_lengths
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_all, slices

# The identity loses as many digits as the rows' curvature has over the penalty's.
_MOST_STIFFNESS = 1e12
# Where a row has so many times the penalty's curvature, cheaper steps only lead astray.
_WEAK_PENALTY = 100
# The values in a centred copy of some columns.
_COPY_SIZE = 1 << 22
# The Python around one block, in nanoseconds.
_BLOCK_COST = 100_000


def by_rows(problem: Objective, most_factors: int) -> "ByRows | None":
    """Return this way to the inverse, if it suits a problem that has been evaluated."""
    # Each of several classes soon keeps only a part of the rows.
    n_scores, l2 = problem.shape[0], problem.model.l2
    most_rows = min(problem.n_columns * min(n_scores, 2), (most_factors / n_scores) ** 0.5)
    if not (isinstance(problem, Problem) and problem.is_dense and problem.n_rows < most_rows):
        return None
    lengths = np.empty(problem.n_rows)
    dense_lengths(problem.sample.X, problem.centre, np.ones(problem.n_columns), lengths)
    if not (curvature := (lengths @ own_curvatures(problem)).max()) < _MOST_STIFFNESS * l2:
        return None
    return ByRows(problem, is_needed=curvature > _WEAK_PENALTY * l2 * problem.n_rows)


class ByRows(Detail):
    """After the first time, its cost is that of the latest factors."""

    def __init__(self, problem: Problem, is_needed: bool) -> None:
        self.problem, self.is_needed, n_scores = problem, is_needed, problem.shape[0]
        products = 0.022 * problem.n_rows**2 * problem.n_columns
        self.fixed_cost = n_scores * factoring_cost(problem.n_rows) + products
        self.cost_per_row, self.most_rows, self.least_scale = 0, 0, None

    @functools.cached_property
    def _products(self) -> Array:
        X, centre = self.problem.sample.X, self.problem.centre
        parts = slices(0, len(centre), _COPY_SIZE // len(X))
        return functools.reduce(np.add, (row_products(X[:, own] - centre[own]) for own in parts))

    def _factor(self, curvatures: Array, shares: Array) -> tuple[Array, Array, Array]:
        """Return the rows that count, the roots of their curvatures, and the factor."""
        products, l2 = self._products, self.problem.model.l2
        shifts = products @ shares
        shifts -= shifts @ shares / 2
        sizes = curvatures * (products.diagonal() - 2 * shifts)
        # Rows are left out for as long as they add up to no more than the penalty.
        order = sizes.argsort()
        rows = np.sort(order[min(np.count_nonzero(sizes[order].cumsum() < l2), len(order) - 1) :])
        roots, matrix = np.sqrt(np.maximum(curvatures[rows], 0)), products[rows].take(rows, 1)
        matrix -= shifts[rows]
        matrix -= shifts[rows, None]
        matrix *= roots
        matrix *= roots[:, None]
        rounding = 1e-14 * curvatures @ products.diagonal()
        np.fill_diagonal(matrix, matrix.diagonal() + max(l2, rounding))
        return rows, roots, np.linalg.cholesky(matrix.T, upper=True).T  # SciPy's holds the GIL

    def build(self, _: Objective, n_drawn: float) -> Inverse:
        """As in `diagonal`, rows are centred on their mean under the curvature."""
        problem, curvatures = self.problem, own_curvatures(self.problem).T.copy()
        X, centre, everything = problem.sample.X, problem.centre, slice(0, problem.n_rows)
        totals, has_intercept = (
            np.maximum(curvatures.sum(axis=1), 1e-300),
            problem.model.has_intercept,
        )
        shares = curvatures / totals[:, None] * has_intercept
        means = linear.weighted_sums(X, everything, shares.T.copy(), centre)
        self._products  # noqa: B018 (made once, before the threads want it)
        factors = run_all(lambda k: self._factor(curvatures[k], shares[k]), range(len(totals)))
        counts = [len(rows) for rows, _, _ in factors]
        self.fixed_cost = sum(_BLOCK_COST + factoring_cost(count) for count in counts)
        self.cost_per_step = problem.n_rows * problem.row_cost + 2 * sum(n**2 for n in counts)

        def inverse(gradient: Array) -> Array:
            coef, levels = problem.parts(gradient)
            coef = coef - means * levels[:, None]
            scores = linear.scores(X, coef, -np.einsum("ij,ij->i", means, coef), centre=centre)
            pulls = np.zeros_like(scores)
            for k, (rows, roots, lower) in enumerate(factors):
                pulls[rows, k] = roots * solved(lower, roots * scores[rows, k])
            pulls -= shares.T * pulls.sum(axis=0)
            coef = (coef - linear.weighted_sums(X, everything, pulls, centre)) / problem.model.l2
            if not has_intercept:
                return coef
            return np.column_stack([coef, levels / totals - np.einsum("ij,ij->i", means, coef)])

        return inverse
