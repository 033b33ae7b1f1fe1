"""Scenes for indexes.

A kernel does not depend on the size or width of an index. So a narrow and a wide one of the same
class, metric and row type take every route, even those that a real one takes on rare data alone.
"""

import copy
from typing import Any

import numpy as np

from fastml._deploy.inputs import Form, clumps
from fastml._drivers.graph_building import _reach_all
from fastml._kernels.graph_walk import DEGREE
from fastml.index import FlatIndex, GraphIndex, Index, KDTreeIndex
from fastml.index._approximate import _LEAST_ROWS, ApproximateIndex

# One query, a few, and enough for the tile. Asking again makes a flat index keep its codes.
_BATCHES = (1, 300, 8, 8, 8, 1, 1)
# Few enough for the hash tables of so small an index, and enough for a scan.
_EFFORTS = (1, 20)


def stand_in(cls: type[Index], metric: str, p: float | None, X: Any) -> Index:
    return cls(X, metric, **({"p": p} if p else {}))


def rehearse_index(
    cls: type[Index], metric: str, p: float | None, form: Form, asked_in: list[Form]
) -> None:
    """Build, change, restore and search indexes whose rows have this form."""
    n_rows = _LEAST_ROWS if issubclass(cls, ApproximateIndex) else 1200
    for width in (2,) if metric == "haversine" else (4, 16):
        X = clumps(n_rows, width, 0.4 if form.index_dtype or metric == "jaccard" else 1)[0]
        X = X / 64 if metric == "haversine" else X.round() if metric == "hamming_packed" else X
        X[-20:] = X[0]  # copies have routes of their own
        index = copy.deepcopy(stand_in(cls, metric, p, form.of(X)))
        for other in asked_in:
            if not (other.index_dtype and metric == "hamming_packed"):
                _search(index, other.of(X[:300]))
        index.add(form.of(X[:20]))
        index.remove([0])
        _search(index, form.of(X[:300]))
    if cls is KDTreeIndex and metric != "haversine":  # a tree that prunes too little is scanned
        rehearse_index(FlatIndex, metric, p, form, asked_in)
    if cls is GraphIndex:  # only awkward rows leave a node out of reach, so here is one
        edges = np.arange(2, dtype=np.int32)[:, None].repeat(DEGREE, 1)
        _reach_all(edges, np.zeros(1, np.int32), np.arange(2))


def _search(index: Index, Q: Any) -> None:
    efforts = _EFFORTS if isinstance(index, ApproximateIndex) else ()
    goals: list[Any] = [{"recall": 1.0}, *({"effort": effort} for effort in efforts)]
    for count in _BATCHES:
        index.radius_search(Q[:count], 0.0)
        for goal in goals:
            index.search(Q[:count], **goal)
            index._one(Q[:count], 10, dtype=np.float64, **goal)  # as the neighbour estimators do
    for allowed in 20, 1000:
        index.search(Q[:8], allow=np.arange(allowed))
