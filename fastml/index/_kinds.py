"""The kinds of index, and the choice among them."""

import math
from typing import Any

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import copy_rows, densified
from fastml._drivers.flat import Flat
from fastml._drivers.inverted import Inverted
from fastml._drivers.kd_tree import KDTree
from fastml._runtime.kinds import Array
from fastml.index._base import Index, Source, read_source
from fastml.index._metrics import Metric, find_metric
from fastml.index._segments import Structure


class _DenseIndex(Index):
    def _check_kind(self, metric: Metric, is_sparse: bool) -> None:
        if metric.dense is None or is_sparse:
            what = "sparse rows" if is_sparse else f"the metric {metric.name}"
            raise ValueError(f"{type(self).__name__} is not for {what}. Use InvertedIndex.")

    @property
    def _measure(self) -> Any:
        return self._metric.dense

    def _arrange(self, X: Any, name: str) -> Any:
        return self._metric.embed(densified(X), name)


class FlatIndex(_DenseIndex):
    """Exact search of dense rows in any number of dimensions. See `Index` for the interface."""

    def _build(self, rows: Any) -> Structure:
        return Flat(self._measure, rows)

    def _owned(self, rows: Any) -> Any:
        return copy_rows(rows, rows.dtype)

    def _restore(self, arrays: dict[str, Array]) -> Structure:
        return Flat.restore(self._measure, arrays, self._metric.embedded_columns(self.n_features))


class KDTreeIndex(_DenseIndex):
    """Exact search of dense rows in few dimensions. See `Index` for the interface."""

    def _check_kind(self, metric: Metric, is_sparse: bool) -> None:
        super()._check_kind(metric, is_sparse)
        if not metric.suits_trees:
            raise ValueError(f"KDTreeIndex is not for the metric {metric.name}. Use FlatIndex.")

    def _build(self, rows: Any) -> Structure:
        return KDTree.build(self._measure, rows)

    def _owned(self, rows: Any) -> Any:
        return rows  # the tree is a copy

    def _restore(self, arrays: dict[str, Array]) -> Structure:
        return KDTree.restore(self._measure, arrays, self._metric.embedded_columns(self.n_features))


class InvertedIndex(Index):
    """Exact search of sparse rows, such as text. See `Index` for the interface."""

    def _check_kind(self, metric: Metric, is_sparse: bool) -> None:
        if metric.sparse is None:
            raise ValueError(
                f"The metric {metric.name} is not offered for sparse rows. "
                "Make them dense with X.toarray(), and use FlatIndex."
            )

    @property
    def _overlap(self) -> Any:
        return self._metric.sparse

    def _arrange(self, X: Any, name: str) -> Any:
        from scipy.sparse import csr_array

        if isinstance(X, np.ndarray):
            X = csr_array(X, dtype=np.promote_types(X.dtype, np.float32))
        if self.metric == "jaccard":
            X = csr_array(((X.data != 0).astype(np.float32), X.indices, X.indptr), X.shape)
        return X

    def _build(self, rows: Any) -> Structure:
        return Inverted.build(self._overlap, rows)

    def _restore(self, arrays: dict[str, Array]) -> Structure:
        return Inverted.restore(self._overlap, arrays, self.n_features)


def build_index(
    X: Any,
    metric: str = "euclidean",
    recall: float = 1.0,
    ids: Any = None,
    *,
    p: float | None = None,
) -> Index:
    """Build the kind of index that suits the shape and sparsity of X, and the metric.

    `recall` is the share of the true neighbours that searches must find. Every kind is exact, so
    they find them all. See `Index` for the other parameters.
    """
    params.SHARE.check("recall", recall)
    source = read_source(X, find_metric(metric, p))
    return build_kind(choose_kind(source), source, ids)


def build_kind(kind: type[Index], source: Source, ids: Any = None) -> Index:
    index = kind.__new__(kind)
    index._start(source, ids)
    return index


def choose_kind(source: Source) -> type[Index]:
    metric, (n_rows, n_columns) = source.metric, source.X.shape
    if frames.is_sparse(source.X) or metric.dense is None:
        return InvertedIndex
    if metric.suits_trees and metric.embedded_columns(n_columns) <= _most_columns(metric, n_rows):
        return KDTreeIndex
    return FlatIndex


def _most_columns(metric: Metric, n_rows: int) -> float:
    """Return the columns up to which a tree beats a scan, as measured on normal noise."""
    # Boxes fit some metrics better than others, and a general power has no fast scan.
    factor = {"manhattan": 0.9, "chebyshev": 1.5, "minkowski": 3}.get(metric.name, 1)
    return factor * max(8, 0.6 * math.log2(n_rows + 1))
