"""Probabilities from decisions between pairs of classes.

Each pair has Platt's sigmoid, 1 / (1 + exp(slope * decision + offset)), fitted on held-out
decisions. The pairs are joined by the second method of Wu, Lin and Weng (2004).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers.kernel_values import Kernel
from fastml._drivers.svm_machine import Machine, pair_numbers
from fastml._runtime.kinds import Array

N_FOLDS = 5
_LEAST_PROBABILITY = 1e-7
# The offset of a pair in which one class has no weight.
_CERTAIN = 50.0


def calibrate(
    train: Callable[[Array], Any],
    X: Any,
    kernel: Kernel,
    codes: Array,
    k: int,
    weights: Array,
    rng: "np.random.Generator",
) -> tuple[Array, Array]:
    """Return each pair's slope and offset. `train` takes a mask of the rows to learn from."""
    folds, numbers = _assign_folds(codes, weights > 0, rng), pair_numbers(k)[codes]
    decisions = np.zeros(numbers.shape)
    for fold in range(N_FOLDS):
        if len(held := np.flatnonzero(folds == fold)):
            support, counts, coefs, outcomes, linear_weights = train(folds != fold)
            rows, vectors = X[held], linear_weights
            if kernel.name == "precomputed":
                rows = rows[:, support]
            elif kernel.name != "linear":
                vectors = X[support]
            machine = Machine(vectors, kernel, coefs, counts, outcomes.intercept, 1.0)
            found = machine.apply(rows, np.transpose, len(outcomes.intercept))
            decisions[held] = np.take_along_axis(found, numbers[held], axis=1)
    is_first = np.arange(k - 1) >= codes[:, None]
    is_lone = folds < 0  # these rows count as lying on their margins
    decisions[is_lone] = np.where(is_first[is_lone], 1, -1)
    entries = decisions.ravel(), numbers.ravel(), is_first.ravel(), np.repeat(weights, k - 1)
    slopes, offsets = _fit_sigmoids(*entries, k * (k - 1) // 2)
    is_absent = np.bincount(codes, weights, k) == 0
    firsts, seconds = is_absent[np.stack(np.triu_indices(k, 1))]
    return slopes * ~(firsts | seconds), np.select(
        [firsts, seconds], [_CERTAIN, -_CERTAIN], offsets
    )


def _assign_folds(codes: Array, is_used: Array, rng: "np.random.Generator") -> Array:
    """Deal each class's rows out over the folds. The only row of a class is never held out."""
    order = rng.permutation(np.flatnonzero(is_used))
    order = order[np.argsort(codes[order], kind="stable")]
    folds = np.full(len(codes), -1)
    folds[order] = np.where(
        np.bincount(codes[order])[codes[order]] > 1, np.arange(len(order)) % N_FOLDS, -1
    )
    return folds


def _fit_sigmoids(
    decisions: Array, pairs: Array, is_first: Array, weights: Array, n_pairs: int
) -> tuple[Array, Array]:
    """Fit all sigmoids at once by damped Newton steps. Each argument has one entry per decision."""

    def total(values: Array | float) -> Array:
        return np.bincount(pairs, weights * values, n_pairs)

    def losses(line: Array) -> Array:
        scores = line[0, pairs] * x + line[1, pairs]
        return total(np.logaddexp(0, scores) - (1 - targets) * scores)

    n_first, n_second = total(is_first), total(~is_first)
    targets = np.where(is_first, (1 - 1 / (n_first + 2))[pairs], (1 / (n_second + 2))[pairs])
    counts = np.maximum(n_first + n_second, 1e-300)
    centres = total(decisions) / counts
    spreads = np.sqrt(total((decisions - centres[pairs]) ** 2) / counts) + 1e-9
    x = (decisions - centres[pairs]) / spreads[pairs]
    line = np.stack([np.zeros(n_pairs), np.log((n_second + 1) / (n_first + 1))])
    loss = losses(line)
    for _ in range(100):
        chances = _sigmoid(line[0, pairs] * x + line[1, pairs])
        errors, curves = targets - chances, chances * (1 - chances)
        by_slope, by_offset, ridge = total(errors * x) / counts, total(errors) / counts, 1e-10
        xx, x1 = total(curves * x * x) / counts + ridge, total(curves * x) / counts
        ones = total(curves) / counts + ridge
        step = np.stack([ones * by_slope - x1 * by_offset, xx * by_offset - x1 * by_slope])
        step /= xx * ones - x1 * x1
        if (step[0] * by_slope + step[1] * by_offset).max() < 1e-13:
            break
        while (is_worse := (trial := losses(line - step)) > loss * (1 + 1e-12)).any():
            step[:, is_worse] /= 2
        line, loss = line - step, trial
    return line[0] / spreads, line[1] - line[0] * centres / spreads


def _sigmoid(scores: Array) -> Array:
    return 1 / (1 + np.exp(np.minimum(scores, 700)))


def probabilities(decisions: Array, slopes: Array, offsets: Array, k: int) -> Array:
    """Return chances[row, class], given decisions[pair, row]."""
    first_wins = _sigmoid(decisions.T * slopes + offsets)
    if k == 2:
        return np.hstack([first_wins, _sigmoid(-decisions.T * slopes - offsets)])
    first_wins = first_wins.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    firsts, seconds = np.triu_indices(k, 1)
    wins = np.zeros((len(first_wins), k, k))
    wins[:, firsts, seconds], wins[:, seconds, firsts] = first_wins, 1 - first_wins
    # Minimise the sum of (p[i] wins[j, i] - p[j] wins[i, j])^2. Adding 1 to each entry of the
    # matrix scales the solution, and keeps the matrix regular when the pairs agree exactly.
    matrix = 1 - wins * wins.transpose(0, 2, 1)
    matrix[:, range(k), range(k)] += np.square(wins).sum(axis=1)
    chances = np.linalg.solve(matrix, np.ones((k, 1)))[..., 0].clip(0)
    return chances / chances.sum(axis=1, keepdims=True)
