"""The objective of a generalised linear model, as sums over blocks of rows.

    sum_i w_i loss(y_i, B (x_i - origin) + b + offset_i) + l2 |B|^2 / 2 + l1 |B|_1

The parameters have one row for each score: its coefficients, and then its intercept if it has one.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.likelihoods import Likelihood
from fastml._drivers.moments import centring, column_moments, near_means, product_cost
from fastml._drivers.parts import Parts
from fastml._kernels import sampling
from fastml._kernels.linear import dense_lengths
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks

# A block is read twice, the second time from the cache.
_BLOCK_BYTES = 1 << 22
_SCALE_ROWS = 1024


class Sample(NamedTuple):
    X: Any
    y: Array
    weights: Array
    offsets: Array | None  # with one column, or one for each score

    def take(self, rows: Array, weights: Array) -> "Sample":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Sample(self.X[rows], self.y[rows], weights, offsets)

    def without_columns(self) -> "Sample":
        return self._replace(X=np.zeros((len(self.y), 1)))


class Model(NamedTuple):
    likelihood: Likelihood
    has_intercept: bool
    l2: float
    l1: float


class Point(NamedTuple):
    params: Array
    objective: float
    gradient: Array  # without the L1 penalty


class Objective:
    """What the solver asks of the rows, wherever they lie. Each of `pieces` is a Problem."""

    model: Model
    origin: Array
    shape: tuple[int, int]
    n_rows: int
    n_columns: int
    # Nanoseconds for each row: in a pass, and in a matrix of cross-products.
    row_cost: float
    product_cost: float

    @property
    def pieces(self) -> Parts:
        """They hold their rows' state at the point that was evaluated last."""
        raise NotImplementedError

    def parts(self, params: Array) -> tuple[Array, Array]:
        """Return the coefficients, and the intercepts at the origin."""
        levels = params[:, -1].copy() if self.model.has_intercept else np.zeros(len(params))
        return np.ascontiguousarray(params[:, : self.n_columns]), levels

    def without_columns(self) -> "Objective":
        raise NotImplementedError

    def loss_sums(self, params: Array) -> tuple[float, Array, Array]:
        """Return the loss, and its slopes in the coefficients and in the intercepts."""
        raise NotImplementedError

    def evaluate(self, params: Array) -> Point:
        coef, (_, _, l2, l1) = params[:, : self.n_columns], self.model
        with np.errstate(invalid="ignore", over="ignore"):
            loss, sums, totals = self.loss_sums(params)
            gradient = np.empty(self.shape)
            gradient[:, -1] = totals
            np.add(sums, l2 * coef, out=gradient[:, : self.n_columns])
            penalty = l2 / 2 * np.vdot(coef, coef) + (l1 and l1 * abs(coef).sum())
        return Point(params, float(loss + penalty), gradient)

    @functools.cached_property
    def _target_sums(self) -> tuple[float, Array, Array]:
        return self.pieces.total(Problem.target_sums)

    @property
    def weight(self) -> float:
        return self._target_sums[0]

    def null_params(self) -> Array:
        """Return parameters that predict about the mean target everywhere."""
        params = np.zeros(self.shape)
        if self.model.has_intercept:
            weight, y, offsets = self._target_sums
            params[:, -1] = self.model.likelihood.level(y / weight) - offsets / weight
        return params

    def null_fit(self) -> tuple[float, Array | None]:
        """Return the objective at `null_params`, and each row's slope there if it is at hand."""
        raise NotImplementedError


class Problem(Objective):
    """Rows in this process."""

    def __init__(self, sample: Sample, model: Model, origin: Array | None = None) -> None:
        """An `origin` is given for a part of rows that have been prepared already."""
        X, self.model = sample.X, model
        self.n_rows, self.n_columns = X.shape
        self.is_dense = isinstance(X, np.ndarray)
        if origin is None and not model.has_intercept:
            origin = np.zeros(self.n_columns)
        elif origin is None and self.is_dense:
            origin = near_means(X, sample.weights)[0]
        elif origin is None:
            X, _, origin = centring(X, sample.weights, column_moments(X, sample.weights), True)
        self.sample, self.origin = sample._replace(X=X), origin
        self.centre = origin if self.is_dense else np.zeros(self.n_columns)
        n_scores = 1 if sample.y.ndim == 1 else sample.y.shape[1]
        self.shape = n_scores, self.n_columns + model.has_intercept
        require_memory(
            8 * n_scores * (2 * self.n_rows + 30 * self.n_columns), f"A fit of {n_scores:,} classes"
        )
        # What the likelihood left of each row at the latest point.
        self.state = np.empty((self.n_rows, n_scores))
        self.row_cost = 1.6 * linear.row_cost(X, n_scores) + n_scores * model.likelihood.cost
        self.product_cost, self._has_idle_rows = product_cost(X), not sample.weights.all()
        self._means: tuple[Array, Array] | None = None

    @property
    def pieces(self) -> Parts:
        return Parts(self)

    def without_columns(self) -> "Problem":
        return Problem(self.sample.without_columns(), self.model)

    def scores(self, params: Array) -> Array:
        scores = linear.scores(self.sample.X, *self.parts(params), centre=self.centre)
        return scores if self.sample.offsets is None else scores + self.sample.offsets

    def means(self, params: Array) -> Array:
        """The latest are kept, since a precision is fitted in many steps at the same means."""
        if self._means is None or not np.array_equal(self._means[0], params):
            self._means = params, self.model.likelihood.means(self.scores(params))
        return self._means[1]

    def _derive(self, rows: slice) -> tuple[float, Array]:
        """Return the loss and the slopes of rows whose scores are in `state`."""
        scores, y, weights = self.state[rows], self.sample.y[rows], self.sample.weights[rows]
        if not self._has_idle_rows:
            return self.model.likelihood.derive(scores, y, weights)
        # A row without weight may have a score that overflows.
        loss, slopes, kept = 0.0, np.zeros_like(scores), np.flatnonzero(weights)
        own, scores[:] = scores[kept], 0
        if len(kept):
            loss, slopes[kept] = self.model.likelihood.derive(own, y[kept], weights[kept])
            scores[kept] = own
        return loss, slopes

    def loss_sums(self, params: Array) -> tuple[float, Array, Array]:
        X, offsets = self.sample.X, self.sample.offsets
        coef, levels = self.parts(params)
        fill = linear.scorer(X, coef, levels, self.centre if self.is_dense else None)

        def add(rows: slice) -> tuple[float, Array, Array]:
            fill(rows, scores := self.state[rows])
            if offsets is not None:
                scores += offsets[rows]
            loss, slopes = self._derive(rows)
            return (
                loss,
                linear.weighted_sums(X, rows, slopes, self.centre),
                np.einsum("ij->j", slopes),
            )

        most_rows = _BLOCK_BYTES // X.strides[0] + 1 if self.is_dense and X.strides[0] else 0
        with np.errstate(invalid="ignore", over="ignore"):
            loss, sums, totals = sum_blocks(add, self.n_rows, self.row_cost, coef.size, most_rows)
        return loss, sums, totals

    def target_sums(self) -> tuple[float, Array, Any]:
        _, y, weights, offsets = self.sample
        shift = 0.0 if offsets is None else np.einsum("i,ij->j", weights, offsets)
        return weights.sum(), np.einsum("i,i...->...", weights, y), shift

    def null_fit(self) -> tuple[float, Array]:
        offsets, levels = self.sample.offsets, self.parts(self.null_params())[1]
        sizes = np.empty(self.n_rows)

        def add(rows: slice) -> tuple[float]:
            scores = self.state[rows]
            scores[:] = levels if offsets is None else levels + offsets[rows]
            loss, slopes = self._derive(rows)
            np.einsum("ij->i", abs(slopes), out=sizes[rows])
            return (loss,)

        cost = self.shape[0] * (4 + self.model.likelihood.cost)
        return float(sum_blocks(add, self.n_rows, cost, 1)[0]), sizes

    @functools.cached_property
    def leverages(self) -> Array:
        """The mean square of each row, in units of its columns' usual spread.

        Samples of rows favour those where it is large, and so miss no rare column. NaN or
        infinity in X comes out here.
        """
        X = self.sample.X
        if not self.is_dense:
            squared = type(X)((np.square(X.data, dtype=float), X.indices, X.indptr), X.shape)
            usual = np.bincount(X.indices, squared.data, self.n_columns) / self.n_rows
            return squared @ (1 / np.maximum(usual, 1e-300) / (np.count_nonzero(usual) or 1))
        with np.errstate(invalid="ignore", over="ignore"):
            few = X[:: -(-self.n_rows // _SCALE_ROWS)] - self.centre
            usual = np.einsum("ij,ij->j", few, few) / len(few)
            scales = 1 / np.sqrt(np.maximum(usual, 1e-60) * max(1, np.count_nonzero(usual)))
            scales[~(usual < 1e200)] = np.nan
        found = np.empty(self.n_rows)
        run_blocks(
            lambda rows: dense_lengths(X[rows], self.centre, scales, found[rows]),
            self.n_rows,
            linear.row_cost(X, 1),
        )
        return found

    @functools.cached_property
    def boosts(self) -> Array:
        return np.fmin(self.leverages, self.n_rows) / 2 + 0.5

    def draw(self, importance: Array, threshold: float, number: int = 0) -> tuple[Array, Array]:
        """Return some rows, and their chances: about importance / threshold, up to 1.

        Samples with different numbers have little in common.
        """
        rows, chances = np.empty(self.n_rows, np.int64), np.empty(self.n_rows)
        seed = 7919 * number**2 % 2**30
        count = sampling.draw(importance, self.boosts, threshold, seed, rows, chances)
        return rows[:count], chances[:count]
