"""Count pairs of true and predicted labels, in blocks that stay in the cache."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._runtime.kinds import Array

_BLOCK_VALUES = 1 << 16


def add_up(work: Callable[[slice], Any], like: Array, size: int = 1) -> Any:
    """Return the sum of `work(rows)`, which is `size` numbers, over blocks of an array's rows."""
    width = like[0].size if like.ndim == 2 else 1
    most_rows = max(_BLOCK_VALUES // width, 1)
    return sum_blocks(lambda rows: (work(rows),), len(like), 2 * width, size, most_rows)[0]


def weighted_sum(values: Array, weights: Array | None, rows: slice) -> Any:
    """Sum a block along its last axis. BLAS is avoided, since it would start threads."""
    if weights is not None:
        return np.einsum("...i,i", values, weights[rows])
    return np.count_nonzero(values) if values.dtype == bool else values.sum(axis=-1)


def matches(truth: Any, predicted: Any, weights: Array | None) -> tuple[float, float]:
    """Return the weight of the rows in which every output is right, and that of all rows."""
    if not isinstance(truth, np.ndarray):
        n_wrong = np.diff((truth != predicted).indptr)
        truth, predicted = n_wrong, np.zeros_like(n_wrong)

    def count(rows: slice) -> Array:
        is_right = truth[rows] == predicted[rows]
        is_right = is_right if truth.ndim == 1 else is_right.all(axis=1)
        return np.array([weighted_sum(flags, weights, rows) for flags in (is_right, ~is_right)])

    right, wrong = add_up(count, truth).tolist()
    return float(right), float(right + wrong)


def pair_table(truth: Array, predicted: Array, n_codes: int, weights: Array | None) -> Array:
    """Return the weight of each pair of a true and a predicted code."""

    def count(rows: slice) -> Array:
        pairs = np.multiply(truth[rows], n_codes, dtype=np.intp)
        pairs += predicted[rows]
        return np.bincount(pairs, None if weights is None else weights[rows], n_codes**2)

    return add_up(count, truth, n_codes**2).reshape(n_codes, n_codes)


def class_totals(truth: Array, predicted: Array, n_codes: int, weights: Array | None) -> Array:
    """Return, for each code, the weight rightly given it, that truly of it, and that given it."""
    if n_codes <= 64:
        table = pair_table(truth, predicted, n_codes, weights)
        return np.array([table.diagonal(), table.sum(axis=1), table.sum(axis=0)])

    def count(rows: slice) -> Array:
        own = None if weights is None else weights[rows]
        right = np.where(truth[rows] == predicted[rows], truth[rows], np.intp(n_codes))
        codes = right, truth[rows], predicted[rows]
        return np.array([np.bincount(each, own, n_codes + 1)[:-1] for each in codes])

    return add_up(count, truth, 3 * n_codes)
