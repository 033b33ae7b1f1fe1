"""The choice among the kinds of index."""

import math
from typing import Any

from fastml._core import frames, params
from fastml.index._approximate import GraphIndex, IVFIndex, LSHIndex
from fastml.index._base import Index
from fastml.index._exact import FlatIndex, InvertedIndex, KDTreeIndex
from fastml.index._input import Source, read_source
from fastml.index._metrics import Metric, find_metric


def build_index(
    X: Any,
    metric: str = "euclidean",
    recall: float = 1.0,
    ids: Any = None,
    *,
    p: float | None = None,
    one_at_a_time: bool = False,
) -> Index:
    """Build the kind of index that suits the shape and sparsity of X, the metric and the recall.

    `recall` is the share of the true neighbours that searches must find; the default is exact.
    `one_at_a_time` says that queries will come singly and not in batches.
    See `Index` for the other parameters.
    """
    params.SHARE.check("recall", recall)
    params.BOOLEAN.check("one_at_a_time", one_at_a_time)
    source = read_source(X, find_metric(metric, p))
    return build_kind(choose_kind(source, recall, one_at_a_time), source, ids, recall)


def build_kind(kind: type[Index], source: Source, ids: Any, recall: float) -> Index:
    index = kind.__new__(kind)
    index._start(source, ids, recall)
    return index


def choose_kind(source: Source, recall: float, one_at_a_time: bool) -> type[Index]:
    """An approximate kind searches exactly by itself wherever that is faster."""
    metric, (n_rows, n_columns) = source.metric, source.X.shape
    if frames.is_sparse(source.X) or metric.dense is None:
        return LSHIndex if recall < 1 and metric.name == "jaccard" else InvertedIndex
    if suits_tree(metric, n_rows, n_columns):
        return KDTreeIndex
    for kind in (GraphIndex if one_at_a_time else IVFIndex, LSHIndex) if recall < 1 else ():
        if metric.name in kind.metrics:
            return kind
    return FlatIndex


def suits_tree(metric: Metric, n_rows: int, n_columns: int) -> bool:
    """Whether a tree beats a scan, as measured on normal noise."""
    # Boxes fit some metrics better than others, and a general power has no fast scan.
    factor = {"manhattan": 0.9, "chebyshev": 1.5, "minkowski": 3}.get(metric.name, 1)
    most_columns = factor * max(8, 0.6 * math.log2(n_rows + 1))
    return metric.suits_trees and metric.embedded_columns(n_columns) <= most_columns
