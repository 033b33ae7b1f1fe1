"""Replace a matrix's values by integer keys in the same order, once for all trees."""

from typing import Any

import numpy as np

from fastml._drivers.sorting import argsort, new_sorter
from fastml._kernels import ranks
from fastml._kernels.split_entries import DenseColumns, SparseColumns, SparseKeys
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks


class DenseRanking:
    is_sparse = False

    def __init__(self, X: Array, n_codes: Array) -> None:
        n_rows, n_columns = X.shape
        require_memory(X.nbytes + X.size, "Ranking X")
        # Only one of the two is touched for each column.
        narrow, wide = (np.empty((n_columns, n_rows), dtype) for dtype in (np.uint8, np.int32))
        out = ranks.Ranks(narrow, wide, *np.empty((2, n_columns), np.int64))
        group = min(max(n_columns // 12, 1), 16)  # columns that are read in one pass over X

        def rank(block: slice) -> None:
            buffer, sorter = np.empty((group, n_rows)), new_sorter(n_rows)
            for first in range(block.start, block.stop, group):
                part = buffer[: block.stop - first]
                ranks.rank_columns(X, first, part, part.view(np.int64), n_codes, out, sorter)

        run_blocks(rank, n_columns, 10 * n_rows, group)
        self.varying = np.flatnonzero(out.n_keys > 1)
        self.cost_per_value = 1.0
        self._source = DenseColumns(*out)

    def source(self, n_channels: int, n_slots: int) -> DenseColumns:
        return self._source


class SparseRanking:
    """All columns share one ranking, which 0 is part of."""

    is_sparse = True

    def __init__(self, X: Any) -> None:
        is_present = X.data == X.data
        order, sorted_keys = argsort(np.append(X.data[is_present], 0.0))
        ranked = np.empty(len(order), np.int32)
        ranked[order] = np.cumsum(np.append(True, sorted_keys[1:] != sorted_keys[:-1]))
        keys = np.zeros(X.nnz, np.int32)
        keys[is_present], self._zero_key = ranked[:-1], int(ranked[-1])
        by_row = type(X)((keys, X.indices, X.indptr), X.shape)
        by_column = by_row.tocsc()
        self._shape, self._by_row, self._by_column = X.shape, _parts(by_row), _parts(by_column)

        lengths = np.diff(by_column.indptr)
        used, firsts = np.flatnonzero(lengths), by_column.indptr[:-1][lengths > 0]
        low, high = (end.reduceat(by_column.data, firsts) for end in (np.minimum, np.maximum))
        has_zeros = lengths[used] < X.shape[0]
        self.varying = used[(low != high) | (has_zeros & (low != self._zero_key))]
        self.cost_per_value = 4 * X.nnz / (X.shape[0] * max(len(self.varying), 1))

    def source(self, n_channels: int, n_slots: int) -> SparseColumns:
        """Return a view with scratch of its own, for one thread."""
        n_rows, n_columns = self._shape
        return SparseColumns(
            self._by_row,
            self._by_column,
            self._zero_key,
            state=np.zeros(3, np.int64),
            places=np.zeros(n_rows, np.int32),
            heads=np.zeros(n_columns, np.int32),
            links=np.empty((len(self._by_row.keys) // 3 + 1, 4), np.int32),
            stored=np.empty(n_rows, np.int32),
            totals=np.empty((n_channels, n_slots)),
        )


def _parts(matrix: Any) -> SparseKeys:
    indices = matrix.indices.astype(np.int32, copy=False)
    return SparseKeys(matrix.indptr.astype(np.int64), indices, matrix.data)
