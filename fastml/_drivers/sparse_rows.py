"""Rearrange sparse rows in steps that are short enough for Ctrl-C."""

from typing import Any

import numpy as np

from fastml._kernels.sparse import Csr
from fastml._kernels.sparse_centres import mark_columns, renumber
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks


def used_columns(X: Any) -> tuple[Array, Array]:
    """Return the columns that hold a value, and each value's column among those."""
    if X.shape[1] > 4 * X.nnz:
        columns, renumbered = np.unique(X.indices, return_inverse=True)
        return columns.astype(np.int64), renumbered.astype(np.int32)
    is_used, renumbered = np.zeros(X.shape[1], bool), np.empty(X.nnz, np.int32)
    run_blocks(lambda part: mark_columns(X.indices[part], is_used), X.nnz, 1)
    numbers = np.cumsum(is_used, dtype=np.int32) - 1
    run_blocks(lambda part: renumber(X.indices[part], numbers, renumbered[part]), X.nnz, 1)
    return np.flatnonzero(is_used), renumbered


def take_rows(rows: Csr, positions: Any) -> Csr:
    """Copy some rows, at the cost of those alone."""
    firsts, lengths = rows.starts[:-1][positions], rows.starts[1:][positions]
    lengths = lengths - firsts
    starts = np.append(0, np.cumsum(lengths))
    entries = np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], lengths)
    return Csr(starts, rows.columns[entries], rows.values[entries])
