"""Maximise sum_i w_i log sum_c pi_c N(x_i; mu_c, S_c) by EM (Dempster, Laird and Rubin, 1977).

The likelihood is unbounded where a component collapses, so by default each S_c is kept above a
diagonal floor. Raising its eigenvalues to that floor is the exact M step under the constraint.
"""

from __future__ import annotations  # or np.random would be imported at once

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastml._drivers import gaussians
from fastml._drivers.covariances import factorised
from fastml._drivers.gaussians import Mixture, Statistics
from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import Settings
from fastml._drivers.parts import Parts
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.progress import progress_bar

# The floor is this, but within these shares of the column's variance inside the first clusters.
_FLOOR, _LEAST_SHARE, _MOST_SHARE = 1e-6, 1e-10, 1e-6
KMEANS = Settings(max_iter=300, tol=1e-4, empty_cluster="farthest", on_sphere=False, verbose=False)


class Options(NamedTuple):
    kind: str
    ridge: float | None  # added to the variances, in place of a floor
    start: str
    n_init: int
    max_iter: int
    tol: float
    verbose: bool


class Given(NamedTuple):
    """The parts of the start that the user chose, shaped as in a Mixture."""

    weights: Array | None
    means: Array | None
    covariances: Array | None
    floors: Array | None


class Fit(NamedTuple):
    model: Mixture
    history: list[float]  # of the mean log-likelihood
    converged: bool
    floors: Array


class Rows(NamedTuple):
    parts: Parts  # each a pair of X and its weights
    width: int
    weight: float
    first_statistics: Callable[..., Statistics]  # takes what `_first_statistics` does after weights


def rows_here(X: Array, weights: Array) -> Rows:
    first = functools.partial(_first_statistics, X, weights)
    return Rows(Parts((X, weights)), X.shape[1], weights.sum(), first)


def fit_mixture(
    rows: Rows, k: int, given: Given, options: Options, rng: np.random.Generator
) -> Fit:
    width = rows.width
    size = 80 * k * width * (width if options.kind in ("full", "tied") else 1)
    require_memory(size, f"{k} components of {width:,} columns")
    floors, runs = given.floors, []
    with blas.one_thread():
        for _ in range(options.n_init if given.means is None else 1):
            found = rows.first_statistics(k, given.means, options, rng)
            floors = _floors(found) if floors is None else floors
            shares, means, covariances = _estimate(found, options)
            model = _regularised(
                shares if given.weights is None else given.weights,
                means if given.means is None else given.means,
                covariances if given.covariances is None else given.covariances,
                _floors_of_kind(floors, options),
            )
            runs.append(_climb(model, rows, floors, options))
            runs = [max(runs, key=lambda run: run.history[-1])]
    return runs[0]


def _gather(part: tuple[Array, Array], model: Mixture) -> Statistics:
    return gaussians.gather(model, *part)


def _climb(model: Mixture, rows: Rows, floors: Array, options: Options) -> Fit:
    history: list[float] = []
    start, previous, total = model, model, rows.weight
    with progress_bar("Gaussian mixture", max(options.max_iter, 1), options.verbose) as advance:
        while True:
            found = rows.parts.merged(Statistics.merge, _gather, model)
            gain = found.log_likelihood / total - (history[-1] if history else -np.inf)
            if gain < 0 and options.ridge and previous is start:  # which may lack the ridge
                history, gain = [], np.inf
            if gain < 0:  # through rounding or the ridge
                return Fit(previous, history, True, floors)
            history.append(found.log_likelihood / total)
            if options.max_iter:
                estimate = _estimate(found, options)
                previous, model = model, _regularised(*estimate, _floors_of_kind(floors, options))
            advance(1)
            if gain < options.tol or len(history) >= options.max_iter:
                return Fit(model, history, bool(gain < options.tol), floors)


def _estimate(found: Statistics, options: Options) -> tuple[Array, Array, Array]:
    """Return weights, means and covariances."""
    masses, scatters = found.masses, found.scatters
    if options.kind == "tied":
        covariances = scatters.sum(axis=0, keepdims=True) / masses.sum()
    else:
        covariances = (scatters.T / np.where(masses > 0, masses, 1)).T
        if not masses.all():
            covariances[masses == 0] = scatters.sum(axis=0) / masses.sum()
    if options.kind == "spherical":
        covariances[:] = covariances.mean(axis=1, keepdims=True)
    _diagonals(covariances)[:] += options.ridge or 0
    return masses / masses.sum(), found.means, covariances


def _diagonals(spreads: Array) -> Array:
    return spreads if spreads.ndim == 2 else np.einsum("cjj->cj", spreads)


def _floors(found: Statistics) -> Array:
    total, origin = found.masses.sum(), found.means[found.masses.argmax()]
    within = _diagonals(found.scatters).sum(axis=0) / total
    between = found.masses @ (found.means - origin) ** 2 / total
    rounding = (1e-15 * origin) ** 2 + 1e-26 * between
    variances = np.where(within > rounding, within, np.where(between > rounding, between, 0))
    variances[variances == 0] = min(variances.max() or 1, 1)
    return np.clip(_FLOOR, _LEAST_SHARE * variances, _MOST_SHARE * variances)


def _floors_of_kind(floors: Array, options: Options) -> Array:
    if options.ridge is not None:  # only a zero variance needs more
        floors = np.minimum(floors * _FLOOR, options.ridge / 2 or np.inf)
    return np.full_like(floors, floors.min()) if options.kind == "spherical" else floors


def _regularised(weights: Array, means: Array, covariances: Array, floors: Array) -> Mixture:
    return Mixture(weights, means, *factorised(covariances, floors))


def _first_statistics(
    X: Array,
    weights: Array,
    k: int,
    means: Array | None,
    options: Options,
    rng: np.random.Generator,
) -> Statistics:
    is_missing = gaps_of(X)
    labels = None
    if means is None:
        rows, own = (X, weights) if is_missing is None else _without_gaps(X, is_missing, weights, k)
        space = Space(rows, k, False)
        if options.start == "kmeans":
            means, labels, *_ = space.fit(own, k, "k-means++", 1, KMEANS, rng)
        elif options.start == "random":
            means, labels = space.mean(own).repeat(k, 0), rng.permutation(len(X)) % k
        else:
            means = space.start(
                own, k, "k-means++" if options.start == "k-means++" else "random", rng
            )
    return gather_by_centres(X, weights, is_missing, means, labels, options)


def gaps_of(X: Array) -> Array | None:
    return np.isnan(X) if np.isnan(X.min()) else None


def gather_by_centres(
    X: Array,
    weights: Array,
    is_missing: Array | None,
    means: Array,
    labels: Array | None,
    options: Options,
) -> Statistics:
    """Gather each row in the component of its label or nearest centre, which fills its gaps."""
    means, k = means.astype(float), len(means)
    if is_missing is not None:
        if labels is None or options.start == "kmeans":
            labels = gaussians.score(
                _round(means, np.ptp(means, axis=0).max() ** 2 or 1), X, True
            ).labels
        X = np.where(is_missing, means.astype(X.dtype)[labels], X)
    elif labels is None:
        labels = Space(X, k, False).labels(means)
    is_diagonal = options.kind in ("diag", "spherical")
    spreads = np.ones_like(means) if is_diagonal else np.eye(X.shape[1])[None]
    model = Mixture(np.ones(k), means, spreads, spreads, spreads)
    return gaussians.gather(model, X, weights, labels.astype(np.int32))


def _round(means: Array, variance: float) -> Mixture:
    variances = np.full_like(means, variance)
    return Mixture(np.ones(len(means)), means, variances, variances**-0.5, 1 / variances)


def are_enough(n_whole: int, n_rows: int, k: int) -> bool:
    return n_whole >= max(10 * k, n_rows / 10)


def _without_gaps(X: Array, is_missing: Array, weights: Array, k: int) -> tuple[Array, Array]:
    """Return the complete rows if there are enough, and else all rows with means in their gaps."""
    is_whole = ~is_missing.any(axis=1) & (weights > 0)
    if are_enough(is_whole.sum(), len(X), k):
        return X[is_whole], weights[is_whole]
    means = weights @ np.where(is_missing, 0, X) / (weights @ ~is_missing)
    return np.where(is_missing, means.astype(X.dtype), X), weights
