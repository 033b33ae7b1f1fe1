"""The median, the most frequent value or another statistic of what is present in each column."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

# Given the values that are present, which it may reorder, and a number of further zeros.
Statistic = Callable[[Array, int], float]
# Columns of up to so many rows are sorted together sooner than they are partitioned in turn.
_SHORT = 1000


def of_columns(statistic: Statistic, X: Any, *, threads: bool = True) -> Array:
    """Return the statistic of each column, or 0 for one that has no values."""
    (n_rows, width), is_dense = X.shape, isinstance(X, np.ndarray)
    X, found = X if is_dense else X.tocsc(), np.zeros(width)

    def measure(columns: slice) -> None:
        for j in range(columns.start, columns.stop):
            stored = X[:, j].copy() if is_dense else X.data[X.indptr[j] : X.indptr[j + 1]]
            values, n_zeros = stored[stored == stored], n_rows - len(stored)
            if len(values) or n_zeros:
                found[j] = statistic(values, n_zeros)

    is_long = X.size > 5000 * width  # with short columns, threads would only wait for the GIL
    run_blocks(measure, width, 10 * X.size / width if threads and is_long else 0)
    return found


def with_zeros(values: Array, n_zeros: int) -> Array:
    return np.append(values, np.zeros(n_zeros, values.dtype)) if n_zeros else values


def medians(X: Any) -> Array:
    if not isinstance(X, np.ndarray) or len(X) > _SHORT:
        return of_columns(_median, X)

    def measure(columns: slice) -> Array:
        block = np.sort(X[:, columns].T.copy())  # NaN goes last
        counts = np.count_nonzero(block == block, axis=1)
        middles = np.take_along_axis(block, np.column_stack([counts - 1, counts]) // 2, 1)
        return np.where(counts > 0, middles.mean(axis=1, dtype=float), 0)

    return np.concatenate(run_blocks(measure, X.shape[1], 10 * len(X)))


def _median(values: Array, n_zeros: int) -> float:
    count = len(values) + n_zeros
    if n_zeros > len(values):
        return 0.0
    values = with_zeros(values, n_zeros)
    values.partition(count // 2)
    upper = float(values[count // 2])
    return upper if count % 2 else (float(values[: count // 2].max()) + upper) / 2


def most_frequent(values: Array, n_zeros: int) -> float:
    """Of values that tie, the least is returned."""
    if n_zeros > len(values):
        return 0.0
    values = with_zeros(values, n_zeros)
    values.sort()
    edges = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1], [True]]))
    return float(values[edges[(edges[1:] - edges[:-1]).argmax()]])
