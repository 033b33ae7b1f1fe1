"""Means and variances of the values that are present in each column, and passes that use them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._kernels import columnwise
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

_NO_WEIGHTS = np.zeros(0)
_SAMPLE_ROWS = 64
# A squared distance from the centre to the mean that is so many variances has cost too many digits.
_FAR = 16.0
# Each pass brings the centre some twelve digits nearer. One is usual.
_MOST_PASSES = 8


class Present(NamedTuple):
    """A column that has no values has a weight, a mean and a variance of 0."""

    weights: Array
    means: Array
    variances: Array

    def is_within(self, limit: float) -> bool:
        """Whether the moments are too small for any value to have been past the limit."""
        extremes = self.means.max(), -self.means.min(), self.variances.max() ** 0.5
        return all(extreme < limit / 1e6 for extreme in extremes)

    def merge(self, other: "Present") -> "Present":
        weights, gaps = self.weights + other.weights, other.means - self.means
        share = other.weights / np.where(weights > 0, weights, 1)
        variances = (1 - share) * (self.variances + share * gaps * gaps) + share * other.variances
        return Present(weights, self.means + share * gaps, variances)


def present_moments(X: Any, weights: Array | None = None) -> Present:
    """A constant column has a variance of exactly 0. Infinity comes out in the variances."""
    centre = np.zeros(X.shape[1])
    if isinstance(X, np.ndarray) and len(X) > 4 * _SAMPLE_ROWS:
        rows = np.arange(0, len(X), len(X) // _SAMPLE_ROWS)
        centre = present_moments(X[rows], None if weights is None else weights[rows]).means
    found = np.empty((3, len(centre)))
    for _ in range(_MOST_PASSES):
        totals = _totals(X, _NO_WEIGHTS if weights is None else weights, centre)
        if not columnwise.finish_moments(np.ascontiguousarray(totals), _FAR, centre, found):
            break
    return Present(*found)


def _totals_by_column(X: Any, weights: Array, centre: Array) -> Array:
    whole = float(weights.cumsum()[-1] if len(weights) else X.shape[0])
    totals = np.empty((X.shape[1], 3))

    def add(part: slice) -> None:
        block = Csr(X.indptr[part.start : part.stop + 1], X.indices, X.data)
        columnwise.add_present_columns(block, weights, whole, centre[part], totals[part])

    run_blocks(add, X.shape[1], 3 + 2 * X.nnz / X.shape[1])
    return totals


def _totals(X: Any, weights: Array, centre: Array) -> Array:
    if not isinstance(X, np.ndarray) and X.format == "csc":
        return _totals_by_column(X, weights, centre)

    def add(rows: slice) -> tuple[Array]:
        if isinstance(X, np.ndarray):
            totals = np.zeros((3, width))
            columnwise.add_present(X[rows], weights[rows], centre, totals)
            return (totals.T,)
        block = Csr(X.indptr[rows.start : rows.stop + 1], X.indices, X.data)
        totals = np.zeros((width, 4))
        columnwise.add_present_sparse(block, weights[rows], centre, totals)
        return (totals,)

    n_rows, width = X.shape
    cost = 3 + X.size / n_rows * (0.6 if isinstance(X, np.ndarray) else 3)
    with np.errstate(invalid="ignore", over="ignore"):
        return sum_blocks(add, n_rows, cost, 3 * width)[0]


def mapped(kernel: Callable[..., int], X: Array, *arguments: Any) -> tuple[Array, int]:
    """Run `standardise` or `fill_gaps` on dense rows. Return the result, and the kernel's count."""
    out = np.empty(X.shape, X.dtype)
    counts = run_blocks(lambda rows: kernel(X[rows], *arguments, out[rows]), len(X), 2 + X.shape[1])
    return out, sum(counts)


def mapped_sparse(X: Any, operation: int, by_column: Array) -> Any:
    """Return a copy of a CSR or CSC matrix in which each value has met its column's number."""
    values, indices, columns = np.empty_like(X.data), np.empty_like(X.indices), X.indices
    if X.format == "csc":
        columns = np.arange(X.shape[1], dtype=indices.dtype).repeat(np.diff(X.indptr))

    def run(part: slice) -> None:
        indices[part] = X.indices[part]
        columnwise.change_entries(X.data[part], columns[part], operation, by_column, values[part])

    run_blocks(run, X.nnz, 2)
    return type(X)((values, indices, X.indptr.copy()), X.shape)


def restored(X: Array, means: Array, scales: Array) -> Array:
    out = np.empty(X.shape, X.dtype)
    run_blocks(lambda rows: columnwise.restore(X[rows], means, scales, out[rows]), *X.shape)
    return out
