"""One number for each row, by which rows can be sorted whatever order they came in."""

from typing import Any

import numpy as np

from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks


def row_keys(X: Any) -> Array:
    """Project on a fixed direction that no lattice of rows is likely to be square to."""
    direction = np.sin(np.arange(1.0, X.shape[1] + 1))
    if not isinstance(X, np.ndarray):
        return X @ direction
    return np.concatenate(
        run_blocks(lambda rows: np.einsum("ij,j->i", X[rows], direction), len(X), 3 + X.shape[1])
    )


def stable_order(keys: Array) -> Array:
    """Return np.argsort(keys, kind="stable"), by NumPy's vectorised sorts, which are not stable."""
    order = np.argsort(keys)
    is_new = np.diff(keys[order]) != 0
    if is_new.all():
        return order
    return np.sort(np.append(0, np.cumsum(is_new)) * len(keys) + order) % len(keys)
