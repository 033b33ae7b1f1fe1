"""Linear discriminants: the class means, in coordinates that whiten the within-class covariance.

Where that covariance is singular, the directions in which the classes still differ get a variance
of their own. With enough rows it is tiny, since such a direction then parts the classes for
certain. With too few rows to span the columns, it is the average variance.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import moments, operands, principal, singular
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.moments import Moments
from fastml._drivers.parts import Parts
from fastml._kernels.checks import LARGEST_VALUE
from fastml._runtime import blas
from fastml._runtime.kinds import Array


class Labelled(NamedTuple):
    X: Array
    codes: Array
    weights: Array | None
    priors: Array

    @property
    def parts(self) -> Parts:
        return Parts(self)

    def members(self, code: int) -> "Labelled":
        rows = np.flatnonzero(self.codes == code)
        weights = None if self.weights is None else self.weights[rows]
        return Labelled(self.X.take(rows, 0), self.codes[rows], weights, self.priors)


class SplitLabelled(NamedTuple):
    parts: Parts  # each a Labelled
    priors: Array
    members: Callable[[int], "SplitLabelled"]


class Options(NamedTuple):
    shrinkage: float | str
    estimate: Callable[[Array], Array] | None  # a class's covariance, from its rows
    tol: float
    needs_matrix: bool
    pools_by_priors: bool  # instead of by the weights of the classes


class Discriminants(NamedTuple):
    means: Array
    centre: Array
    coef: Array
    offsets: Array  # the scores of the centre
    scalings: Array
    shares: Array  # of the between-class variance
    covariance: Array | None


class _Spread(NamedTuple):
    """The covariance of x / scales: `variances` along the columns of `axes`, and `rest` across."""

    scales: Array
    axes: Array
    variances: Array
    rest: float


def discriminants(data: Labelled | SplitLabelled, options: Options) -> Discriminants:
    priors, covariance, is_wide = data.priors, None, False
    if isinstance(data, Labelled) and data.X.shape[1] > len(data.X) and not options.needs_matrix:
        found, is_wide = _wide_moments(data), True
    else:
        found = data.parts.merged(Moments.merge, _class_moments)
    width = found.anchors.shape[1]
    principal.require_finite(np.abs(found.anchors) + np.abs(found.shifts), LARGEST_VALUE)
    origin = found.anchors[priors.argmax()]
    gaps = found.anchors - origin + found.shifts
    gaps -= (middle := np.einsum("c,cj->j", priors, gaps))
    gaps[found.weights == 0] = 0
    between = np.einsum("c,cj->j", priors, gaps**2)
    if is_wide:
        spread = _wide_spread(found, between, options)
    else:
        principal.require_finite(found.scatter.diagonal() / found.weight)
        covariance = _covariance(data, found, options)
        n_rows = data.parts.total(_totals)[1]
        is_spanned = n_rows - np.count_nonzero(found.weights) >= width
        spread = _spread(covariance, between, options.tol, is_spanned)

    with blas.one_thread():
        whitener = _whitener(spread, gaps, options.tol)
        whitened = gaps @ whitener
        _, values, turn = np.linalg.svd(np.sqrt(priors)[:, None] * whitened, full_matrices=False)
        count = min(len(priors) - 1, width, len(values))
        scalings = np.zeros((min(len(priors) - 1, width), width))
        scalings[:count] = (
            turn[:count] @ whitener.T * (values[:count] > 1e-13 * values[:1])[:, None]
        )
        coef = whitened @ whitener.T
    shares = np.append(values[:count] ** 2, np.zeros(len(scalings) - count))
    with np.errstate(divide="ignore"):
        offsets = np.log(priors) - (whitened**2).sum(axis=1) / 2
    scalings = (singular.signed(scalings * spread.scales) / spread.scales).T
    shares /= shares.sum() or 1
    return Discriminants(found.means, origin + middle, coef, offsets, scalings, shares, covariance)


def _class_moments(data: Labelled) -> Moments:
    return moments.moments(data.X, data.weights, groups=data.codes, n_groups=len(data.priors))


def _moments(data: Labelled) -> Moments:
    return moments.moments(data.X, data.weights)


def _totals(data: Labelled) -> tuple[float, int]:
    return principal.totals(data.X, data.weights)


def _whitener(spread: _Spread, gaps: Array, tol: float) -> Array:
    """Return a map to unit variance, on all the directions in which the classes can differ."""
    scales, axes, variances, rest = spread
    if axes.shape[1] < len(scales):
        outside = gaps / scales
        for _ in range(2):
            outside = outside - outside @ axes @ axes.T
        extra, sizes, _ = np.linalg.svd(outside.T, full_matrices=False)
        axes = np.hstack([axes, extra[:, sizes > tol]])
        variances = np.append(variances, np.full(axes.shape[1] - len(variances), rest))
    return axes / np.sqrt(variances) / scales[:, None]


def _scales(within: Array, between: Array, tol: float) -> Array:
    return principal.scales_of(np.maximum(within, tol**2 * between))


def _spread(covariance: Array, between: Array, tol: float, is_spanned: bool) -> _Spread:
    scales = _scales(covariance.diagonal(), between, tol)
    correlation = covariance / scales / scales[:, None]
    np.fill_diagonal(correlation, 1)
    variances, axes = singular.eigenpairs(correlation)
    least = max(tol**2, 1e-14 * variances[0])
    rank = np.count_nonzero(variances > least)
    return _Spread(scales, axes[:, :rank], variances[:rank], least if is_spanned else 1.0)


def _wide_moments(data: Labelled) -> Moments:
    """In place of the scatter is its root: the weighted rows less their classes' means."""
    X, codes, n_classes = data.X, data.codes, len(data.priors)
    weights = np.ones(len(X)) if data.weights is None else data.weights
    totals = np.bincount(codes, weights, n_classes)
    anchors = moments.near_means(X, weights, codes, n_classes)
    shares = (
        (codes == np.arange(n_classes)[:, None]) * weights / principal.scales_of(totals**2)[:, None]
    )
    with blas.one_thread(), np.errstate(invalid="ignore", over="ignore"):
        root = X - anchors[codes]
        root -= (shifts := shares @ root)[codes]
        root *= np.sqrt(weights)[:, None]
    return Moments(totals, anchors, shifts, root)


def _wide_spread(found: Moments, between: Array, options: Options) -> _Spread:
    root, share = found.scatter, float(options.shrinkage)
    within = np.einsum("ij,ij->j", root, root) / found.weight
    principal.require_finite(within)
    scales = _scales(within, between, options.tol)
    if is_shrunk := share > 0 and within.any():
        scales[:] = np.sqrt(within.mean())
    M = operands.operand(root, None, np.zeros(len(scales)), scales)
    squares, axes = singular.decompose(M, len(root))
    rank = np.count_nonzero(squares > options.tol**2 * found.weight)
    variances = (1 - share) * squares[:rank] / found.weight + share
    return _Spread(scales, axes[:, :rank], variances, share if is_shrunk else 1.0)


def _covariance(data: Labelled | SplitLabelled, found: Moments, options: Options) -> Array:
    covariance = found.scatter / found.weight
    if options.estimate or options.shrinkage == "auto" or options.pools_by_priors:
        variances, covariance = covariance.diagonal(), np.zeros_like(covariance)
        shares = data.priors if options.pools_by_priors else found.weights / found.weight
        for code in np.flatnonzero(shares).tolist():
            covariance += shares[code] * _class_covariance(data.members(code), variances, options)
    if options.shrinkage == "auto" or not (share := float(options.shrinkage)):
        return covariance
    return (1 - share) * covariance + share * covariance.diagonal().mean() * np.eye(len(covariance))


def _class_covariance(members: Any, variances: Array, options: Options) -> Array:
    if options.estimate:
        return options.estimate(members.X)
    found = members.parts.merged(Moments.merge, _moments)
    if options.shrinkage == "auto":
        return _ledoit_wolf(members.parts, found, variances)
    return found.scatter / found.weight


def _fourth_powers(data: Labelled, mean: Array, factors: Array) -> tuple[float, int]:
    """Return their weighted sum, and the number of rows that have weight."""
    X, weights = data.X, data.weights

    def add(rows: slice) -> tuple[float]:
        fourths = np.einsum("ij,j->i", (X[rows] - mean) ** 2, factors) ** 2
        return ((fourths if weights is None else fourths * weights[rows]).sum(),)

    (fourths,) = sum_blocks(add, len(X), 3 * len(mean), 1, most_rows=1 + 50_000 // len(mean))
    return fourths, _totals(data)[1]


def _ledoit_wolf(parts: Parts, found: Moments, pooled_variances: Array) -> Array:
    """Shrink a class's correlations by the share that Ledoit and Wolf (2004) derive."""
    covariance, mean = found.scatter / found.weight, found.means[0]
    variances = covariance.diagonal()
    factors = np.divide(1, variances, out=np.zeros(len(mean)), where=variances > 0)
    fourths, n_rows = parts.total(_fourth_powers, mean, factors)
    squares, level = (
        ((covariance * factors) * (covariance * factors).T).sum(),
        (variances > 0).mean(),
    )
    distance = squares - len(mean) * level**2
    error = (fourths / found.weight - squares) / max(found.weight, n_rows)
    share = min(max(error, 0) / distance, 1) if distance > 0 else 0
    targets = level * np.where(variances > 0, variances, pooled_variances)
    return (1 - share) * covariance + share * np.diag(targets)
