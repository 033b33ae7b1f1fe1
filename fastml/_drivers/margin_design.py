"""The rows of a linear support vector machine, and the products that its solvers need."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers import linear, moments
from fastml._drivers.block_sums import sum_blocks
from fastml._kernels import margin_rows
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

# A column whose values lie this many times their range from 0 is centred.
_FAR = 30
# A column that is so many times the usual one would drown the others.
_UNEVEN = 1000


def solve_cost(size: int) -> float:
    """Return the nanoseconds that it takes to build and solve a dense system."""
    return size**3 / 60 + 10 * size**2


class Design:
    """X, less `centre`, with a column of ones."""

    def __init__(self, X: Any, centre: Array | None = None) -> None:
        self.n_rows, self.n_columns = X.shape
        if not isinstance(X, np.ndarray) and 3 * X.nnz > self.n_rows * self.n_columns:
            X = X.toarray()
        self.X = X
        self.centre = np.zeros(self.n_columns) if centre is None else centre
        self.is_dense = isinstance(X, np.ndarray)
        self.rows: margin_rows.Rows
        if self.is_dense:
            self.rows, self.row_length = margin_rows.DenseRows(self.X), self.n_columns
        else:
            starts, columns = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False)
            self.rows = margin_rows.SparseRows(Csr(starts, columns, X.data), self.n_columns)
            self.row_length = X.nnz / self.n_rows
        self.row_cost = 5 + self.row_length * (0.6 if self.is_dense else 1.2)

    @functools.cached_property
    def centred(self) -> "Design":
        """The same rows, copied and centred if the offset of some column would cost digits."""
        X, sample = self.X, self.X[:: self.n_rows // 64 + 1]
        if self.is_dense:
            low, high = sample.min(axis=0), sample.max(axis=0)
        else:
            low, high = sample.min(axis=0).toarray().ravel(), sample.max(axis=0).toarray().ravel()
        is_far = np.abs(low) > _FAR * (high.astype(np.float64) - low)
        if not is_far.any():
            return self
        centre = np.where(is_far, low, 0)
        moved = X - centre if self.is_dense else moments.shifted(X, centre)
        return Design(moved, centre.astype(np.float64))

    @functools.cached_property
    def can_rotate(self) -> bool:
        """Whether mixing the dense columns would leave each of them its digits."""
        sizes = np.maximum(self.X.max(axis=0), -self.X.min(axis=0)).astype(np.float64)
        is_even = sizes.any() and sizes.max() < _UNEVEN * np.median(sizes[sizes > 0])
        return bool(is_even) and not self.centred.centre.any()

    @functools.cached_property
    def in_own_span(self) -> tuple["Design", Array]:
        """Dense rows in an orthonormal basis of their span, and that basis.

        Weights outside the span would only add to the penalty.
        """
        basis, upper = np.linalg.qr(self.X.T.astype(np.float64))
        return Design(upper.T.copy()), basis

    def multiply(self, weights: Array, out: Array) -> None:
        coef, intercept = weights[None, : self.n_columns], weights[self.n_columns :]
        fill = linear.scorer(self.X, coef, intercept, None)
        run_blocks(lambda rows: fill(rows, out[rows, None]), self.n_rows, self.row_cost)

    def _sum(
        self, kernel: Callable[..., None], chosen: Array, factors: Array, *more: Array
    ) -> Array:
        def add(block: slice) -> tuple[Array]:
            total = np.zeros(self.n_columns + 1)
            kernel(self.rows, chosen[block], factors[block], *more, total)
            return (total,)

        return sum_blocks(add, len(chosen), self.row_cost * (1 + len(more)), self.n_columns)[0]

    def sum_rows(self, chosen: Array, factors: Array) -> Array:
        return self._sum(margin_rows.add_rows, chosen, factors)

    def sum_projections(self, chosen: Array, factors: Array, way: Array) -> Array:
        """Return `sum_outer_products` times a vector."""
        return self._sum(margin_rows.add_projections, chosen, factors, way)

    def sum_squares(self, factors: Array) -> Array:
        """Return the diagonal of `sum_outer_products`, given a factor for every row."""
        means, variances = moments.column_moments(self.X, factors) if factors.any() else (0, 0)
        return np.append(np.zeros(self.n_columns) + variances + means**2, 1) * factors.sum()

    def sum_outer_products(self, chosen: Array, factors: Array) -> Array:
        total = np.zeros((self.n_columns + 1,) * 2)
        if len(chosen):
            origin = np.zeros((1, self.n_columns))
            sums, total[:-1, :-1] = moments.cross_products(self.X, factors, origin, chosen=chosen)
            total[-1, :-1], total[:-1, -1], total[-1, -1] = sums[0], sums[0], factors.sum()
        return total
