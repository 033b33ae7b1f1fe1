"""Factor analysis: maximise the likelihood of N(mean, W W' + diag(psi)), on standardised columns.

Each step is EM (Rubin and Thayer, 1982) in its parameter-expanded form (Liu, Rubin and Wu, 1998),
and needs only the product of the correlation matrix with W. Steps are extrapolated by SQUAREM
(Varadhan and Roland, 2008), and an extrapolation that would lower the likelihood is dropped.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import principal, singular
from fastml._kernels.inverse_root import inverse_root
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.progress import progress_bar

# Of a column's variance. The likelihood is unbounded where some columns determine another.
_LEAST_NOISE = 1e-10
_NOISE_OF_CONSTANTS = 1e-12
_MOST_GRAM = 4000


class Factors(NamedTuple):
    mean: Array
    loadings: Array  # one row for each factor, in the columns' own units
    noise: Array
    regression: Array  # of the factors on the centred columns
    history: list[float]
    converged: bool


class Options(NamedTuple):
    tol: float
    max_iter: int
    first_noise: Array | None
    rotation: str | None


def factor_analysis(X: Any, weights: Array | None, k: int | None, options: Options) -> Factors:
    (weight, n_rows), width = principal.totals(X, weights), X.shape[1]
    k = min(k or width, principal.most_components(n_rows, weight, width))
    is_tall = width <= min(X.shape[0], _MOST_GRAM if isinstance(X, np.ndarray) else 600 + 8 * k)
    (mean, variances), scales, operand, gram = principal.centre(X, weights, True, is_tall)
    varies = variances > 0
    # Small weights shrink the likelihood, and must not end the fit early.
    unit = min(weight / n_rows, 1)
    options = options._replace(tol=options.tol * unit)

    def correlate(vectors: Array) -> Array:
        return (operand.normal(vectors) if gram is None else gram @ vectors) / weight

    squares, axes = singular.decompose(operand, k, gram)
    starts = [_pca_start(squares[:k] / weight, axes[:, :k], varies)]
    with blas.one_thread():
        if options.first_noise is not None:
            noise = np.maximum(options.first_noise / scales**2, _LEAST_NOISE)
            starts[0][:, -1] = np.log(noise) * varies
        elif gram is not None and k < varies.sum() and width <= singular.SMALL:
            starts.append(_residual_start(gram / weight, k, varies))
        step = _Steps(correlate, varies * 1.0, weight, np.eye(k))
        runs = [_climb(step, start, options) for start in starts]
        # Rounding must not choose between runs that reached the same peak.
        is_better = runs[-1][1][-1] > runs[0][1][-1] + max(options.tol, 1e-6 * unit)
        state, history, converged = runs[-1 if is_better else 0]
        loadings = _rotated(state[:, :-1], np.exp(state[:, -1]), options.rotation)
        scaled = loadings / np.exp(state[:, -1])
        regression = np.linalg.solve(np.eye(k) + scaled @ loadings.T, scaled) / scales
    noise = np.where(varies, np.exp(state[:, -1]) * variances, _NOISE_OF_CONSTANTS)
    log_volume = np.log(np.where(varies, variances, noise)).sum() + width * math.log(math.tau)
    history = [each - weight * float(log_volume) / 2 for each in history]
    return Factors(mean, loadings * scales, noise, regression, history, converged)


def _pca_start(values: Array, axes: Array, varies: Array) -> Array:
    """Probabilistic PCA (Tipping and Bishop, 1999), which has the same noise in all columns."""
    count, n_left = varies.sum(), varies.sum() - len(values)
    noise = (count - values.sum()) / n_left if n_left > 0 else values[count - 1] / 2
    noise = max(noise, _LEAST_NOISE)
    loadings = axes * np.sqrt(np.maximum(values - noise, values / 100))
    return np.column_stack([loadings, np.full(len(axes), math.log(noise))]) * varies[:, None]


def _residual_start(correlation: Array, k: int, varies: Array) -> Array:
    """Noise in proportion to what the other columns leave unexplained (Joreskog, 1967)."""
    precision = np.linalg.inv(correlation + 1e-8 * np.eye(len(correlation)))
    roots = np.sqrt((1 - k / 2 / varies.sum()) / precision.diagonal())
    values, axes = singular.eigenpairs(correlation / roots / roots[:, None])
    loadings = roots[:, None] * axes[:, :k] * np.sqrt(np.maximum(values[:k] - 1, 0.01))
    return np.column_stack([loadings, 2 * np.log(roots)]) * varies[:, None]


class _Steps(NamedTuple):
    """A state is W with log(psi) as its last column."""

    correlate: Callable[[Array], Array]
    variances: Array  # 1, or 0 for a constant column
    weight: float
    identity: Array

    def __call__(self, state: Array) -> tuple[float, Array]:
        """Return the log-likelihood, up to a constant, and the next state."""
        loadings, log_noise = state[:, :-1], state[:, -1]
        precisions = np.exp(-log_noise)
        scaled = loadings * precisions[:, None]
        root, expansion = np.empty((2, *self.identity.shape))
        # Given a row, the factors have the covariance root' root.
        inverse_root(self.identity + loadings.T @ scaled, root)
        log_determinant = log_noise.sum() - 2 * np.log(root.diagonal()).sum()
        whitened = scaled @ root.T
        across = self.correlate(whitened)
        scatter = whitened.T @ across
        misfit = self.variances @ precisions - scatter.trace()
        likelihood = -self.weight / 2 * (log_determinant + misfit)

        inverse_root(root.T @ (scatter + self.identity) @ root, expansion)
        following = np.empty_like(state)
        loadings = following[:, :-1] = across @ (root @ expansion.T)
        noise = np.maximum(1 - np.einsum("ij,ij->i", loadings, loadings), _LEAST_NOISE)
        following[:, -1] = np.log(noise)
        return float(likelihood), following


def _climb(step: _Steps, state: Array, options: Options) -> tuple[Array, list[float], bool]:
    (likelihood, first), longest, n_slow = step(state), 4.0, 0
    history: list[float] = []
    with progress_bar("factor analysis", options.max_iter) as advance:
        while len(history) < options.max_iter and n_slow < 2:
            plain_likelihood, second = step(first)
            move, bend = first - state, second - 2 * first + state
            ratio = np.vdot(move, move) / (np.vdot(bend, bend) or 1)
            length = min(max(math.sqrt(ratio), 1), longest)
            leap = state + 2 * length * move + length**2 * bend
            leap[:, -1] = leap[:, -1].clip(math.log(_LEAST_NOISE), 0)
            landing = step(leap)[1]
            best = *step(landing), landing
            longest *= 4 if length == longest else 1
            if not best[0] >= plain_likelihood:
                best, longest = (plain_likelihood, second, first), max(length / 4, 1)
            n_slow = n_slow + 1 if best[0] - likelihood < options.tol else 0
            if best[0] > likelihood:
                likelihood, first, state = best
            history.append(likelihood)
            advance(1)
    return state, history, n_slow > 0


def _rotated(loadings: Array, noise: Array, rotation: str | None) -> Array:
    """Return rows of loadings, strongest first."""
    loadings = loadings @ np.linalg.eigh(loadings.T @ (loadings / noise[:, None]))[1][:, ::-1]
    if rotation is not None:
        loadings = _orthomax(loadings, 1.0 if rotation == "varimax" else 0.0)
        loadings = loadings[:, np.argsort(-(loadings**2).sum(axis=0), kind="stable")]
    return singular.signed(loadings.T)


def _orthomax(loadings: Array, gamma: float) -> Array:
    """Maximise the spread of the squares, by turning towards the gradient (Jennrich, 2001)."""
    turned, best = loadings, 0.0
    for _ in range(1000):
        gradient = loadings.T @ (turned * (turned**2 - gamma * (turned**2).mean(axis=0)))
        left, values, right = np.linalg.svd(gradient)
        if values.sum() <= best * (1 + 1e-13):
            break
        turned, best = loadings @ (left @ right), values.sum()
    return turned
