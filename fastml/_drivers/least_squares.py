"""Least squares: minimise sum_i w_i |y_i - b - B'x_i|^2 + alpha |B|^2, with the least |B| if tied.

The normal equations come first. Where their condition would cost digits, the answer is refined with
residuals in double the precision; where that could not converge, the rows are factored by QR.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fastml._drivers import linear
from fastml._drivers import normal_equations as normal
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.moments import Moments, moments, near_means
from fastml._drivers.normal_equations import NO_SCATTER, Factor, Totals
from fastml._drivers.parts import Parts
from fastml._kernels import residuals
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified, require_memory
from fastml._runtime.pool import checkpoint, run_all, run_blocks, slices
from fastml._runtime.vector import DOUBLES

# Condition numbers of the scaled normal matrix: for a solution as it is, and for one to refine.
_SAFE, _REFINABLE = 1e6, 1e10
# With fewer values than this, refining costs next to nothing.
_FEW_VALUES = 20_000
_MOST_REFINEMENTS = 8
# A sum of squares that is a smaller share of the terms that made it has lost too many digits.
_CANCELLED = 1e-7
# The values in a dense copy of some rows, and the most runs of such copies.
_COPY_SIZE, _MOST_RUNS = 1 << 16, 16
_BAND = 192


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


class Solution(NamedTuple):
    coef: Array  # by column and target
    intercept: Array
    squared_errors: Array
    rank: int | None = None
    totals: Totals | None = None
    costs: Array | None = (
        None  # of iterative solvers: half the objective at the start and each step
    )
    converged: bool = True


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
    batch = batch if batch.root is not None else _by_qr(data, batch)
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
    return _squares(data, coef.T, centre[: len(coef)], centre[len(coef) :])


def _squares(data: AnyData, vectors: Array, centre: Array, levels: Array | None = None) -> Array:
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


def _rooted(data: AnyData, totals: Totals) -> Totals:
    """Columns that are exactly dependent, as full sets of dummies are, need no QR."""
    if math.prod(data.shape) > _FEW_VALUES and (guess := normal.guess_dependence(totals, _SAFE)):
        centre = totals.moments.mean[: totals.n_columns]
        is_right = len(guess.allowed) and (
            (np.sqrt(_squares(data, guess.combinations, centre)) <= guess.allowed).all()
        )
        if is_right:
            rooted = totals._replace(root=guess.root)
            return rooted._replace(moments=totals.moments._replace(scatter=NO_SCATTER))
    return _by_qr(data, totals)


def _by_qr(data: AnyData, totals: Totals) -> Totals:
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


def _row_products(rows: Array) -> Array:
    """Return rows @ rows.T. Threads share the columns of a few rows, and else bands of the rows."""
    (count, width), size = rows.shape, len(rows) ** 2
    if count < 3 * _BAND:
        return sum_blocks(lambda part: (rows[:, part] @ rows[:, part].T,), width, size / 50, size)[
            0
        ]
    products = np.empty((count, count))

    def fill(band: slice) -> None:
        before = slice(band.start)
        products[band, band] = rows[band] @ rows[band].T
        np.matmul(rows[band], rows[before].T, out=products[band, before])
        products[before, band] = products[band, before].T

    run_all(fill, slices(0, count, _BAND)[::-1])
    return products


def _fit_dual(data: Data, totals: Totals, alphas: Array) -> Solution | None:
    """Solve wide data through the products of its rows, if those are well conditioned."""
    rows, width = totals.any_root(data.centred), totals.n_columns
    if rows.size < _FEW_VALUES:
        return None
    with blas.one_thread():
        products = _row_products(rows[:, :width])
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
        gradient, errors = _exact_gradient(data, np.vstack([coef, intercept]), targets)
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


def _exact_gradient(data: AnyData, coef: Array, targets: Array) -> tuple[Array, Array]:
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
