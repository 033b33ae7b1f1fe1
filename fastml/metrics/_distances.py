"""Choose how the silhouette gets its distances, from the name of a metric."""

from typing import Any

import numpy as np

from fastml._core.matrices import contiguous
from fastml._drivers import silhouette
from fastml._drivers.cosine_silhouette import cosine_silhouettes
from fastml._drivers.linkage import Coordinates
from fastml._drivers.pairwise import SquaresTo
from fastml._drivers.sparse_rows import used_columns
from fastml._kernels.terms import SQUARE, Absolute, Largest, Mismatch
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.cluster._metrics import read_source, scipy_distances

# The term of each column, and whether the distance is the root of the total.
_TERMS = {
    **dict.fromkeys(["euclidean", "l2"], (SQUARE, True)),
    "sqeuclidean": (SQUARE, False),
    **dict.fromkeys(["manhattan", "cityblock", "l1"], (Absolute(), False)),
    "chebyshev": (Largest(), False),
    "hamming": (Mismatch(), False),  # a count, but no unit changes a silhouette
}
_BY_POWER = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
# Sparse rows with a larger share of values are quicker as dense ones.
_DENSEST_SPARSE = 0.2


def silhouettes(X: Any, codes: Array, metric: Any, options: dict[str, Any]) -> Array:
    if metric == "precomputed":
        return silhouette.from_matrix(lambda rows: _not_negative(X[rows]), codes)
    if metric == "minkowski" and options.keys() <= {"p"} and options.get("p", 2) in _BY_POWER:
        metric, options = _BY_POWER[options.get("p", 2)], {}
    if options or metric not in (*_TERMS, "cosine"):
        return _by_other_metric(contiguous(densified(X), np.float64), codes, metric, options)
    if metric in ("chebyshev", "hamming") or X.size > _DENSEST_SPARSE * X.shape[0] * X.shape[1]:
        X = densified(X)
    if not isinstance(X, np.ndarray) and X.shape[1] > X.nnz > 0:
        columns, renumbered = used_columns(X)
        X = type(X)((X.data, renumbered, X.indptr), (len(codes), len(columns)))
    if metric == "cosine":
        return cosine_silhouettes(X, codes)
    return silhouette.from_coordinates(X, codes, *_TERMS[metric])


def _not_negative(distances: Array) -> Array:
    lowest, rounding = distances.min(), 100 * np.finfo(distances.dtype).eps
    if lowest < 0 and lowest < -rounding * distances.max():
        raise ValueError(f"A precomputed distance must not be negative, but one is {lowest}.")
    return np.maximum(distances, 0) if lowest < 0 else distances


def _by_other_metric(X: Array, codes: Array, metric: Any, options: dict[str, Any]) -> Array:
    if options or metric not in ("correlation", "haversine"):
        return silhouette.from_pairs(scipy_distances(X, metric, options), codes, 2 + X.shape[1])
    source = read_source(X, metric)
    assert isinstance(source, Coordinates)
    points, _, finish = source
    if metric == "correlation":
        return cosine_silhouettes(points, codes)
    return silhouette.from_pairs(lambda a, b: finish(SquaresTo(points[b])(points[a])), codes, 20)
