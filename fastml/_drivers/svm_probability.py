"""Probabilities from decisions between pairs of classes.

Each pair has Platt's sigmoid, 1 / (1 + exp(slope * decision + offset)), fitted on held-out
decisions. The pairs are joined by the second method of Wu, Lin and Weng (2004).
"""

from collections.abc import Callable

import numpy as np

from fastml._drivers.svm_machine import pair_numbers
from fastml._kernels import platt
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

N_FOLDS = 5
_LEAST_PROBABILITY = 1e-7
# The offset of a pair in which one class has no weight.
_CERTAIN = 50.0


def calibrate(
    held_out_decisions: Callable[[Array], Array],
    codes: Array,
    k: int,
    weights: Array,
    rng: "np.random.Generator",
) -> tuple[Array, Array]:
    """Return each pair's slope and offset. `held_out_decisions` takes the fold of each row."""
    folds = _assign_folds(codes, weights > 0, rng)
    decisions, numbers = held_out_decisions(folds), pair_numbers(k)[codes]
    is_first = np.arange(k - 1) >= codes[:, None]
    is_lone = folds < 0  # these rows count as lying on their margins
    decisions[is_lone] = np.where(is_first[is_lone], 1, -1)
    is_absent, classes = np.bincount(codes, weights, k) == 0, np.arange(k)
    firsts, seconds = (is_absent[each] for each in np.nonzero(classes[:, None] < classes))
    is_walkover = firsts | seconds
    decisions[is_walkover[numbers]] = 0
    entries = decisions.ravel(), numbers.ravel(), is_first.ravel(), np.repeat(weights, k - 1)
    slopes, offsets = _fit_sigmoids(*entries, len(firsts))
    offsets[seconds], offsets[firsts] = -_CERTAIN, _CERTAIN
    return slopes * ~is_walkover, offsets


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
    """Return each pair's slope and offset. Each array has one entry for each decision."""

    def total(values: Array) -> Array:
        return np.bincount(pairs, values, n_pairs)

    # Weights are counts of rows, unless they are too small for that, as when they add up to 1.
    n_first, n_second = (
        np.maximum(total(weights * side), total((weights > 0) & side))
        for side in (is_first, ~is_first)
    )
    targets = np.where(is_first, (1 - 1 / (n_first + 2))[pairs], (1 / (n_second + 2))[pairs])
    shares = weights / np.maximum(total(weights), 1e-300)[pairs]
    centres = total(shares * decisions)
    x = decisions - centres[pairs]
    spreads = np.sqrt(total(shares * x * x)) + 1e-9
    order = np.argsort(pairs, kind="stable")
    entries = platt.Entries((x / spreads[pairs])[order], targets[order], shares[order])
    starts, lines = np.searchsorted(pairs[order], np.arange(n_pairs + 1)), np.zeros((n_pairs, 2))

    def work(block: slice) -> None:
        platt.fit_sigmoids(entries, starts[block.start :], lines[block])

    run_blocks(work, n_pairs, 200 * len(pairs) / n_pairs)
    return lines[:, 0] / spreads, lines[:, 1] - lines[:, 0] * centres / spreads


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
