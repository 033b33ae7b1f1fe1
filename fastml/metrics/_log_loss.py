"""How good predicted probabilities are."""

import warnings
from typing import Any

import numpy as np

from fastml._core import params
from fastml._drivers import tallies
from fastml._runtime.kinds import Array
from fastml.metrics._inputs import (
    as_indicators,
    columns_of,
    read_labels,
    read_numbers,
    read_weights,
)


def log_loss(
    y_true: Any,
    y_proba: Any,
    *,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
) -> float:
    """Return the mean of -log(the probability given to the true class), or else its sum.

    `y_proba` has a column for each class, or is the probability of the second of two. `labels`
    lists those classes, sorted, and is needed where `y_true` lacks some. Probabilities are kept
    one machine epsilon from 0 and 1.
    """
    params.BOOLEAN.check("normalize", normalize)
    truth = read_labels(y_true, "y_true")
    chances = read_numbers(y_proba, "y_proba", len(truth))
    weights = read_weights(sample_weight, len(truth))
    codes = _true_columns(truth, labels, max(chances[0].size, 2))
    eps = float(np.finfo(chances.dtype if chances.dtype.kind == "f" else float).eps)

    def add(rows: slice) -> Array:
        block, strays = chances[rows], 0
        if not (block.min() >= 0 and block.max() <= 1 + 4 * eps):
            at = tuple(np.argwhere(~((block >= 0) & (block <= 1 + 4 * eps)))[0])
            found = "NaN (a missing value)" if np.isnan(block[at]) else block[at]
            raise ValueError(
                f"y_proba must hold probabilities, but has {found} in row {rows.start + at[0]}."
            )
        if block.ndim == 1:
            own = np.abs(np.subtract(block, codes[rows] == 0, dtype=float))
        else:
            cells = np.arange(0, block.size, block.shape[1]) + codes[rows]
            own = block.take(cells).astype(float, copy=False)
            strays = (abs(np.einsum("ij->i", block) - 1.0) > eps**0.5).sum()
        logs = np.log(own.clip(eps, 1 - eps, out=own), out=own)
        return np.array([-tallies.weighted_sum(logs, weights, rows), strays])

    loss, n_strays = tallies.add_up(add, chances)
    if n_strays:
        warnings.warn("The y_proba values do not sum to one in every row.", stacklevel=2)
    total = len(truth) if weights is None else weights.sum()
    return float(loss / total if normalize else loss)


def _true_columns(truth: Array, labels: Any, n_columns: int) -> Array:
    if truth.ndim == 1:
        return columns_of(truth, labels, n_columns, "y_proba")
    flags = as_indicators(truth, "y_true")
    if flags.shape[1] != n_columns or (np.count_nonzero(flags, axis=1) != 1).any():
        raise ValueError(f"A matrix y_true must have {n_columns} columns, and one 1 in each row.")
    return flags.argmax(axis=1)
