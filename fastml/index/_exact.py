"""The exact kinds of index, and the layouts of rows beneath every kind."""

from typing import Any

import numpy as np

from fastml._core.matrices import copy_rows
from fastml._drivers.flat import Flat
from fastml._drivers.inverted import Inverted
from fastml._drivers.kd_tree import TreeOrScan
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.index._base import Index
from fastml.index._metrics import Metric
from fastml.index._segments import Structure


class DenseRows:
    is_dense = True

    def __init__(self, metric: Metric, is_sparse: bool, owner: Index) -> None:
        if metric.dense is None or is_sparse:
            what = f"{metric.name} on sparse rows" if is_sparse else f"the metric {metric.name}"
            raise ValueError(f"{type(owner).__name__} is not for {what}. Use InvertedIndex.")
        self.metric, self.measure = metric, metric.dense

    def arrange(self, X: Any, name: str) -> Any:
        return self.metric.embed(densified(X), name)

    def owned(self, rows: Any) -> Any:
        return copy_rows(rows, rows.dtype)

    def build(self, rows: Any) -> Structure:
        return Flat(self.measure, rows)

    def restore(self, arrays: dict[str, Array], n_columns: int) -> Structure:
        return Flat.restore(self.measure, arrays, self.metric.embedded_columns(n_columns))


class TreeRows(DenseRows):
    def owned(self, rows: Any) -> Any:
        return rows  # the tree is a copy

    def build(self, rows: Any) -> Structure:
        return TreeOrScan.build(self.measure, rows)

    def restore(self, arrays: dict[str, Array], n_columns: int) -> Structure:
        return TreeOrScan.restore(self.measure, arrays, self.metric.embedded_columns(n_columns))


class SparseRows:
    is_dense = False

    def __init__(self, metric: Metric, is_sparse: bool, owner: Index) -> None:
        if metric.sparse is None:
            raise ValueError(
                f"The metric {metric.name} is not offered for sparse rows. "
                "Make them dense with X.toarray(), and use FlatIndex."
            )
        self.metric, self.overlap = metric, metric.sparse

    def arrange(self, X: Any, name: str) -> Any:
        from scipy.sparse import csr_array

        if isinstance(X, np.ndarray):
            X = csr_array(X, dtype=np.promote_types(X.dtype, np.float32))
        if self.metric.name == "jaccard":
            X = csr_array(((X.data != 0).astype(np.float32), X.indices, X.indptr), X.shape)
        return X

    def owned(self, rows: Any) -> Any:
        # The structure renumbers the columns into arrays of its own.
        return type(rows)((rows.data.copy(), rows.indices, rows.indptr), rows.shape)

    def build(self, rows: Any) -> Structure:
        return Inverted.build(self.overlap, rows)

    def restore(self, arrays: dict[str, Array], n_columns: int) -> Structure:
        return Inverted.restore(self.overlap, arrays, n_columns)


class FlatIndex(Index):
    """Exact search of dense rows in any number of dimensions. See `Index` for the interface."""

    def _layout_for(self, metric: Metric, is_sparse: bool) -> DenseRows:
        return DenseRows(metric, is_sparse, self)


class KDTreeIndex(Index):
    """Exact search of dense rows in few dimensions. See `Index` for the interface."""

    def _layout_for(self, metric: Metric, is_sparse: bool) -> TreeRows:
        layout = TreeRows(metric, is_sparse, self)
        if not metric.suits_trees:
            raise ValueError(f"KDTreeIndex is not for the metric {metric.name}. Use FlatIndex.")
        return layout


class InvertedIndex(Index):
    """Exact search of sparse rows, such as text. See `Index` for the interface."""

    def _layout_for(self, metric: Metric, is_sparse: bool) -> SparseRows:
        return SparseRows(metric, is_sparse, self)
