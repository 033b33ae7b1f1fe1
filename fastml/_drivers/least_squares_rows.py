"""The data of a least-squares problem, and the passes over its rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers import normal_equations as normal
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.moments import Moments, moments, near_means
from fastml._drivers.normal_equations import NO_SCATTER, Totals
from fastml._drivers.parts import Parts
from fastml._kernels import residuals
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified, require_memory
from fastml._runtime.pool import checkpoint, run_all, run_blocks, slices
from fastml._runtime.vector import DOUBLES

# The values in a dense copy of some rows, and the most runs of such copies.
_COPY_SIZE, _MOST_RUNS = 1 << 16, 16


class Data(NamedTuple):
    X: Any
    Y: Array  # float64, with one column for each target
    weights: Array | None
    centred: bool  # whether there is an intercept

    def weights_of(self, rows: slice) -> Array:
        return np.ones(len(self.Y[rows])) if self.weights is None else self.weights[rows]

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def parts(self) -> Parts:
        return Parts(self)


class SplitData(NamedTuple):
    parts: Parts  # each a Data
    shape: tuple[int, int]
    centred: bool


AnyData = Data | SplitData


def summarise(data: Data, is_final: bool = True) -> Totals:
    """Return the scatter of tall data, and the centred rows themselves of wide data."""
    (n_rows, width), precision = data.X.shape, float(np.finfo(data.X.dtype).eps)
    if n_rows > width:
        found = (is_final and _float32_moments(data)) or moments(data.X, data.weights, extra=data.Y)
        return Totals(found, None, width, precision)
    require_memory(32 * n_rows * width, f"Least squares on {n_rows:,} rows of {width:,} columns")
    parts, weights = (densified(data.X), data.Y), data.weights_of(slice(None))
    anchors, shares = (
        [near_means(part, weights)[0] for part in parts],
        weights[:, None] / weights.sum(),
    )
    shifts = [
        linear.weighted_sums(part, slice(n_rows), shares, own)
        for part, own in zip(parts, anchors, strict=True)
    ]
    means = Moments(
        weights.sum(keepdims=True), np.hstack(anchors)[None], np.hstack(shifts), NO_SCATTER
    )
    rows = np.empty((n_rows, means.anchors.shape[1]))
    run_blocks(lambda block: _centre(data, means, block, rows[block]), n_rows, 2.0 * width)
    return Totals(means, rows, width, precision)


def _float32_moments(data: Data) -> Moments | None:
    """Multiply float32 columns in float32, where that gives coefficients as precise as they are.

    That takes many rows, over which rounding averages out, and columns that are far from dependent.
    """
    (n_rows, width), X = data.X.shape, data.X
    n_sampled = max(20 * width, 2000)

    def is_benign(found: Moments) -> bool:
        scatter = found.scatter[:width, :width]
        return bool((scatter.diagonal() > 0).all()) and normal.cholesky(scatter)[1] < 50

    is_eligible = X.dtype == np.float32 and data.centred and n_rows > 20 * n_sampled
    if not (is_eligible and is_benign(moments(X[np.arange(0, n_rows, n_rows // n_sampled)]))):
        return None
    found = moments(X, data.weights, extra=data.Y, single=True)
    return found if is_benign(found) else None


def _centre(data: Data, means: Moments, rows: slice, out: Array) -> Array:
    """Write these rows and their targets, less the means and times the roots of the weights."""
    width = data.X.shape[1]
    np.subtract(densified(data.X[rows]), means.anchors[:, :width], out=out[:, :width])
    out[:, width:] = data.Y[rows] - means.anchors[:, width:]
    out -= means.shifts
    if data.weights is not None:
        out *= np.sqrt(data.weights[rows, None])
    return out


def sums_of_squares(
    data: AnyData, vectors: Array, centre: Array, levels: Array | None = None
) -> Array:
    """Return the sums of squares of (X - centre) @ vectors.T, less Y - levels if given."""
    weight, sums, squares = data.parts.total(_powers, vectors, centre, levels)
    # The rounding of the centre moves every value alike.
    return np.maximum(squares - sums**2 / weight * (data.centred or levels is None), 0)


def _powers(data: Data, vectors: Array, centre: Array, levels: Array | None) -> tuple:
    fill = linear.scorer(data.X, np.ascontiguousarray(vectors), np.zeros(len(vectors)), centre)

    def add(rows: slice) -> tuple[Array, Array]:
        fill(rows, values := np.empty((rows.stop - rows.start, len(vectors))))
        values -= 0 if levels is None else data.Y[rows] - levels
        weighted = values if data.weights is None else values * data.weights[rows, None]
        return np.einsum("ij->j", weighted), np.einsum("ij,ij->j", weighted, values)

    sums, squares = sum_blocks(
        add, len(data.Y), linear.row_cost(data.X, len(vectors)), len(vectors)
    )
    return len(data.Y) if data.weights is None else data.weights.sum(), sums, squares


def by_qr(data: AnyData, totals: Totals) -> Totals:
    means = totals.moments._replace(scatter=NO_SCATTER)
    return totals._replace(moments=means, root=data.parts.merged(_stacked, _root_about, means))


def _stacked(*roots: Array) -> Array:
    return normal.compressed(np.vstack(roots))


def _root_about(data: Data, means: Moments) -> Array:
    width = means.anchors.shape[1]
    size = max(_COPY_SIZE // width, 4 * width)

    def factor(run: slice) -> Array:
        root = np.zeros((0, width))
        for rows in slices(run.start, run.stop, size):
            checkpoint()
            copy = _centre(data, means, rows, np.empty((rows.stop - rows.start, width)))
            root = normal.compressed(np.vstack([root, copy]))
        return root

    with blas.one_thread():
        roots = run_all(
            factor, slices(0, len(data.Y), max(4 * size, -(-len(data.Y) // _MOST_RUNS)))
        )
    return _stacked(*roots)


def exact_gradient(data: AnyData, coef: Array, targets: Array) -> tuple[Array, Array]:
    """Return [X 1]'W r and the sums of w r^2, for the residuals r of these targets."""
    terms, errors = zip(*data.parts.each(_gradient_terms, coef, targets), strict=True)
    gradient = np.array([math.fsum(row.tolist()) for row in np.hstack(terms)])
    return gradient.reshape(len(targets), -1).T, np.sum(errors, axis=0)


def _gradient_terms(data: Data, coef: Array, targets: Array) -> tuple[Array, Array]:
    """Each row of the first result has the terms of one exact sum."""
    by_target, size = (
        np.ascontiguousarray(coef.T),
        linear.padded(_COPY_SIZE // 2 // len(coef) + 1, 64),
    )

    def add(block: slice) -> tuple[Array, Array]:
        sums, errors = np.zeros((len(targets), len(coef), 2, DOUBLES)), np.zeros(len(targets))
        length = min(size, linear.padded(block.stop - block.start, DOUBLES)) + DOUBLES
        copy = np.zeros((len(coef) + 3, length))
        columns, (y, weights, found) = copy[:-3], copy[-3:]
        columns[-1] = 1
        for rows in slices(block.start, block.stop, size):
            count = rows.stop - rows.start
            columns[:-1, :count] = densified(data.X[rows]).T
            weights[:count], weights[count:] = data.weights_of(rows), 0
            for place, target in enumerate(targets):
                y[:count] = data.Y[rows, target]
                residuals.add_gradient(columns, y, weights, by_target[target], found, sums[place])
                errors[place] += np.einsum("i,i,i", weights, found, found)
        return sums.reshape(len(targets) * len(coef), -1), errors

    parts = run_blocks(add, len(data.Y), len(coef) * (1.0 + len(targets)), size)
    return np.hstack([sums for sums, _ in parts]), np.sum([errors for _, errors in parts], axis=0)
