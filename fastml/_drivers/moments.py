"""Weighted means and centred cross-products of columns, in one pass and without a copy.

Rows are summed as differences from an anchor near their mean, so an offset costs no digits, and a
constant column has a scatter of exactly zero. X is a checked matrix, dense or sparse.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.block_sums import sum_blocks
from fastml._kernels import gram
from fastml._kernels.gram import TILE_COLUMNS, Rows
from fastml._kernels.sparse import as_csr
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import checkpoint, slices
from fastml._runtime.vector import lanes_of

# Wider rows outgrow the tile's cache, and go to BLAS.
_WIDEST_TILED = 320
_TILED_ROWS, _BLAS_ROWS = 128, 1024
# Sparse rows with a larger share of values are quicker as dense ones.
_DENSEST_SPARSE = 0.2
# A mean square that is so many times the variance has cost too many digits.
_FAR = 16
_ANCHOR_ROWS = 64
_NO_WEIGHTS, _NO_GROUPS, _NO_EXTRA = np.zeros(0), np.zeros(0, np.int32), np.zeros((0, 0))


class Moments(NamedTuple):
    """The moments of groups of rows. Without groups there is one, and `mean` is its mean."""

    weights: Array  # the total of each group
    anchors: Array
    shifts: Array  # each group's mean less its anchor, kept apart to lose no digits in a merge
    scatter: Array  # the sum of w (x - m)(x - m)', where m is the mean of the row's group

    @property
    def weight(self) -> float:
        return float(self.weights.sum())

    @property
    def means(self) -> Array:
        return self.anchors + self.shifts

    @property
    def mean(self) -> Array:
        origin = self.anchors[self.weights.argmax()]
        return origin + self.weights @ (self.anchors - origin + self.shifts) / self.weight

    def gaps(self, other: "Moments") -> Array:
        """Return the rows G for which G'G is what a merge adds to the two scatters."""
        product = self.weights * _ratio(other.weights, self.weights + other.weights)
        return np.sqrt(product)[:, None] * self._distances(other)

    def _distances(self, other: "Moments") -> Array:
        return (other.anchors - self.anchors) + (other.shifts - self.shifts)

    def merged_means(self, other: "Moments") -> tuple[Array, Array, Array]:
        """Return the weights, anchors and shifts of both sets of rows together."""
        weights, is_new = self.weights + other.weights, (self.weights == 0)[:, None]
        shifts = self.shifts + _ratio(other.weights, weights)[:, None] * self._distances(other)
        anchors = np.where(is_new, other.anchors, self.anchors)
        return weights, anchors, np.where(is_new, other.shifts, shifts)

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows (Chan, Golub and LeVeque's update)."""
        gaps = self.gaps(other)
        return Moments(*self.merged_means(other), self.scatter + other.scatter + gaps.T @ gaps)


def _ratio(a: Array, b: Array) -> Array:
    return a / np.where(b > 0, b, 1)


def moments(
    X: Any,
    weights: Array | None = None,
    *,
    groups: Array | None = None,
    n_groups: int = 1,
    extra: Array | None = None,
    single: bool = False,
) -> Moments:
    """Return the moments of the columns of X, and after them of the dense columns `extra`.

    `groups` numbers each row's group from 0. With `single`, batches of centred rows are multiplied
    in float32 and added in float64, which is twice as fast and good to about 1e-7. NaN or infinity
    in a row of positive weight comes out on the diagonal of the scatter.
    """
    n_rows, n_dense = X.shape[0], X.shape[1] * isinstance(X, np.ndarray)
    width = X.shape[1] + (0 if extra is None else extra.shape[1])
    require_memory(32 * width**2, f"The cross-products of {width:,} columns")
    if groups is None:
        totals = np.array([n_rows if weights is None else weights.sum()], float)
    else:
        groups = np.ascontiguousarray(groups, np.int32)
        totals = np.bincount(groups, weights, n_groups).astype(float)
    anchors = np.zeros((len(totals), width))
    if n_dense:
        anchors[:, :n_dense] = near_means(X, weights, groups, len(totals))
    if extra is not None:
        extra = np.ascontiguousarray(extra, float)
        anchors[:, X.shape[1] :] = near_means(extra, weights, groups, len(totals))

    origin = np.zeros(width)
    with np.errstate(invalid="ignore", over="ignore"):
        for is_last in (False, True):
            sums, products = cross_products(X, weights, anchors, groups, extra, single)
            shifts = _ratio(sums, totals[:, None])
            squares, excess = products.diagonal().copy(), (sums * shifts).sum(axis=0)
            if single and not _suits_float32(squares, totals.sum()):
                return moments(X, weights, groups=groups, n_groups=n_groups, extra=extra)
            if is_last or not (is_far := squares > _FAR * (squares - excess)).any():
                break
            if n_dense:
                anchors += shifts
            else:  # sparse columns move for all groups alike
                columns = slice(X.shape[1])
                means = sums.sum(axis=0) / totals.sum()
                origin[columns] = _on_a_value(X, weights, np.where(is_far, means, 0)[columns])
                X = shifted(X, origin[columns])
                anchors[:, columns.stop :] += shifts[:, columns.stop :]
        between = sums / np.sqrt(np.where(totals > 0, totals, 1))[:, None]
        with blas.one_thread() if len(between) > 1 else contextlib.nullcontext():
            products -= between.T @ between if len(between) > 1 else between.T * between
    np.fill_diagonal(products, np.maximum(products.diagonal(), 0))
    return Moments(totals, anchors + origin, shifts, products)


def _suits_float32(squares: Array, weight: float) -> bool:
    """Whether no product can have overflowed, or underflowed in a way that matters."""
    return bool(squares.max() / max(weight, 1) > 1e-20 and squares.max() < 1e37) and not (
        ((squares > 0) & (squares < 1e-25 * max(weight, 1))).any()
    )


def near_means(
    X: Array, weights: Array | None, groups: Array | None = None, n_groups: int = 1
) -> Array:
    """Return the mean of a few dense rows of each group. For a constant column it is exact."""
    if groups is None:
        rows = np.arange(0, len(X), -(-len(X) // _ANCHOR_ROWS))
        if weights is not None and not len(rows := rows[weights[rows] > 0]):
            rows = np.array([weights.argmax()])
        sample = X[rows].astype(float)
        with np.errstate(invalid="ignore", over="ignore"):
            return sample[:1] + (sample - sample[0]).sum(axis=0) / len(rows)
    rows = np.arange(len(X)) if weights is None else np.flatnonzero(weights)
    members = np.zeros(n_groups, np.intp)
    members[groups[rows]] = rows
    anchors = X[members].astype(float)
    rows = rows[:: -(-len(rows) // (16 * n_groups))]
    sums, own = np.zeros_like(anchors), groups[rows]
    with np.errstate(invalid="ignore", over="ignore"):
        np.add.at(sums, own, X[rows] - anchors[own])
        return anchors + sums / (np.bincount(own, minlength=n_groups) + 1)[:, None]


def _on_a_value(X: Any, weights: Array | None, means: Array) -> Array:
    """Move means that are within rounding of one row's values onto them, as constants must be."""
    row = 0 if weights is None else int(weights.argmax())
    values = X[row : row + 1].toarray()[0]
    return np.where(abs(values - means) <= 1e-10 * abs(means), values, means)


def shifted(X: Any, origin: Array) -> Any:
    """Return sparse rows less an origin, which should be zero except in well-filled columns."""
    if not len(columns := np.flatnonzero(origin)):
        return X
    n_rows, size = X.shape[0], X.shape[0] * len(columns)
    kind = X.indices.dtype if size < 2**31 else np.int64
    starts = np.arange(0, size + 1, len(columns), dtype=kind)
    parts = np.tile(origin[columns], n_rows), np.tile(columns.astype(kind), n_rows), starts
    return X - type(X)(parts, X.shape)


def cross_products(
    X: Any,
    weights: Array | None,
    anchors: Array,
    groups: Array | None = None,
    extra: Array | None = None,
    single: bool = False,
    chosen: Array | None = None,
) -> tuple[Array, Array]:
    """Return the sums of w (x - anchor) by group, and the sum of w (x - anchor)(x - anchor)'.

    If only some rows are `chosen`, the weights are theirs. Anchors of sparse columns must be zero.
    """
    width, dtype = anchors.shape[1], np.float32 if single else np.float64
    if chosen is None and weights is not None and not weights.all():
        chosen = np.flatnonzero(weights)
        weights = weights[chosen]
    is_sparse = _filling(X) < _DENSEST_SPARSE
    groups, extra = _NO_GROUPS if groups is None else groups, _NO_EXTRA if extra is None else extra

    def add(block: slice) -> tuple[Array, Array]:
        numbers = np.arange(block.start, block.stop) if chosen is None else chosen[block]
        own = _NO_WEIGHTS if weights is None else weights[block]
        rows = Rows(numbers, own, groups, anchors, extra)
        if is_sparse:
            sums, products = np.zeros(anchors.shape), np.zeros((width, width))
            gram.add_sparse_products(as_csr(X), X.shape[1], rows, sums, products)
            return sums, products
        multiply = _tiled_products if width <= _WIDEST_TILED else _blas_products
        return multiply(*_as_dense(X, rows), dtype)

    cost = product_cost(X, width - X.shape[1]) * (0.6 if single else 1)
    count = X.shape[0] if chosen is None else len(chosen)
    with contextlib.nullcontext() if width <= _WIDEST_TILED else blas.one_thread():
        sums, products = sum_blocks(add, count, cost, width**2 + anchors.size)
    sums = sums if is_sparse or len(groups) else products[width : width + 1]
    whole = np.empty((width, width))
    gram.mirror(np.ascontiguousarray(products), whole)
    return sums[:, :width].copy(), whole


def _filling(X: Any) -> float:
    return 1.0 if isinstance(X, np.ndarray) else X.nnz / X.shape[0] / X.shape[1]


def product_cost(X: Any, n_extra: int = 0) -> float:
    """Return the nanoseconds that the cross-products of one row take."""
    if _filling(X) < _DENSEST_SPARSE:
        return 10 + 0.6 * (_filling(X) * X.shape[1] + n_extra) ** 2
    width = X.shape[1] + n_extra
    return 10 + width * (0.5 + 0.022 * width)


def _as_dense(X: Any, rows: Rows) -> tuple[Array, Rows]:
    if isinstance(X, np.ndarray):
        return X, rows
    groups, extra = (part[rows.chosen] if len(part) else part for part in (rows.groups, rows.extra))
    renumbered = rows._replace(chosen=np.arange(len(rows.chosen)), groups=groups, extra=extra)
    return X[rows.chosen].toarray(), renumbered


def _tiled_products(X: Array, rows: Rows, dtype: Any) -> tuple[Array, Array]:
    n_groups, width = len(rows.anchors) * bool(len(rows.groups)), rows.anchors.shape[1]
    stride = linear.packed_width(width + 1, dtype)
    packed = aligned_zeros((min(_TILED_ROWS, len(rows.chosen)) + 1, stride), dtype)
    totals = aligned_zeros((n_groups + width + 1 + TILE_COLUMNS, stride), float)
    sums, products = totals[:n_groups], totals[n_groups:]
    spill = np.empty(TILE_COLUMNS * lanes_of(dtype), dtype)
    gram.add_products(X, rows, packed, spill, sums, products)
    return sums, products


def _blas_products(X: Array, rows: Rows, dtype: Any) -> tuple[Array, Array]:
    n_groups, width = len(rows.anchors) * bool(len(rows.groups)), rows.anchors.shape[1]
    stride = linear.packed_width(width + 1, dtype)
    packed = aligned_zeros((min(_BLAS_ROWS, len(rows.chosen)), stride), dtype)
    sums, products = np.zeros((n_groups, stride)), np.zeros((width + 1, width + 1))
    for part in slices(0, len(rows.chosen), _BLAS_ROWS):
        checkpoint()
        gram.pack(
            X, rows._replace(chosen=rows.chosen[part], weights=rows.weights[part]), packed, sums
        )
        batch = packed[: part.stop - part.start, : width + 1]
        products += batch.T @ batch
    return sums, products


class Columns(NamedTuple):
    """The weighted mean and variance of each column, without their cross-products."""

    means: Array
    variances: Array


def column_moments(X: Any, weights: Array) -> Columns:
    """NaN or infinity in any row comes out in the variances."""
    if isinstance(X, np.ndarray):
        return _columns_about(X, weights, near_means(X, weights)[0])
    found = _columns_about(X, weights, np.zeros(X.shape[1]))
    if not (origin := far_origin(X, weights, found)).any():
        return found
    means, variances = _columns_about(shifted(X, origin), weights, np.zeros(X.shape[1]))
    return Columns(origin + means, variances)


def far_origin(X: Any, weights: Array, columns: Columns) -> Array:
    """Return the means of the sparse columns that must be centred in earnest, and else zeros."""
    is_far = columns.means**2 > _FAR * columns.variances
    origin = np.where(is_far, columns.means, 0)
    return _on_a_value(X, weights, origin) if is_far.any() else origin


def centring(X: Any, weights: Array, columns: Columns, wanted: bool) -> tuple[Any, Array, Array]:
    """Return rows, a centre for the products with them, and the origin that both amount to."""
    zeros = np.zeros(X.shape[1])
    if not wanted:
        return X, zeros, zeros
    if isinstance(X, np.ndarray):
        return X, columns.means, columns.means
    origin = far_origin(X, weights, columns)
    return shifted(X, origin), zeros, origin


def _columns_about(X: Any, weights: Array, centre: Array) -> Columns:
    def add(rows: slice) -> tuple[Array, Array]:
        return linear.weighted_powers(X, rows, weights[rows, None], centre)

    with np.errstate(invalid="ignore", over="ignore"):
        sums, squares = sum_blocks(add, X.shape[0], linear.row_cost(X, 2), 2 * X.shape[1])
        shifts, squares = np.concatenate([sums, squares]) / weights.sum()
        return Columns(centre + shifts, np.maximum(squares - shifts**2, 0))
