"""The metrics by name: how each reads its input, what the kernels compute, and the final step."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._core import categories, frames, params
from fastml._core.categories import Codebooks
from fastml._core.matrices import as_numbers, check_matrix, check_shape
from fastml._drivers import screening
from fastml._drivers.screening import Measure
from fastml._kernels import overlaps, sphere
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified

_SKIP_GAPS = 'Fill in the missing values, or use metric="nan_euclidean", which skips them.'
# NumPy takes these faster than Python's floats, which counts for one query.
_HALF, _FOUR = np.array(0.5), np.array(4.0)


def unchanged(values: Any) -> Any:
    return values


class Metric(NamedTuple):
    name: str
    dense: Measure | None
    sparse: overlaps.InnerProduct | None = None
    suits_trees: bool = False
    finish: Callable[[Array], Array] = unchanged  # from a reduced distance to the true one
    reduce: Callable[[float], float] = unchanged  # and back
    p: float | None = None

    def read(self, data: Any, name: str, books: Codebooks, learn: bool, is_first: bool) -> Any:
        """Return a checked matrix with the user's columns."""
        if self.name == "hamming":
            if frames.is_sparse(data):
                data = densified(check_matrix(data, name, least_rows=0))
            return categories.encode(data, name, books, learn, is_first)
        if self.name == "hamming_packed":
            return _checked_bytes(data, name)
        if_missing = None if self.name == "nan_euclidean" else _SKIP_GAPS
        return check_matrix(data, name, if_missing=if_missing, keep_bytes=True, least_rows=0)

    def embed(self, X: Array, name: str) -> Array:
        """Return the dense rows that the kernels compare."""
        if self.name == "haversine":
            return _unit_vectors(X, name)
        if self.name == "hamming_packed":
            return _words(X)
        return X

    def embedded_columns(self, n_columns: int) -> int:
        return {"haversine": 3, "hamming_packed": -(-n_columns // 4)}.get(self.name, n_columns)


def _checked_bytes(data: Any, name: str) -> Array:
    X = as_numbers(data, name)
    check_shape(X.shape, name, 0)
    fits = X.dtype.itemsize == 1 or ((X >= 0) & (X <= 255) & (X % 1 == 0)).all()
    if X.dtype == bool or not fits:
        raise ValueError(
            f'metric="hamming_packed" takes bytes, as np.packbits({name}, axis=1) makes them. '
            'For one value in each column, use metric="hamming".'
        )
    return np.ascontiguousarray(X, np.uint8)


def _words(X: Array) -> Array:
    if X.shape[1] % 4:
        X = np.concatenate([X, np.zeros((len(X), -X.shape[1] % 4), np.uint8)], axis=1)
    return X.view(np.int32)


def _unit_vectors(X: Array, name: str) -> Array:
    if X.shape[1] != 2:
        raise ValueError(f"haversine needs latitude and longitude, but {name} has shape {X.shape}.")
    vectors = np.empty((len(X), 3))
    if not sphere.unit_vectors(np.ascontiguousarray(X, np.float64), vectors):
        raise ValueError(
            f"haversine takes latitude and then longitude, in radians, and {name} is out of that "
            "range. Convert degrees with np.radians."
        )
    return vectors


def _arc(chord_squares: Array) -> Array:
    arcs = np.arcsin(np.sqrt(np.minimum(chord_squares, _FOUR)) * _HALF)
    arcs += arcs
    np.putmask(arcs, np.isinf(chord_squares), chord_squares)
    return arcs


def _chord_square(arc: float) -> float:
    return (2 * math.sin(arc / 2)) ** 2 if arc < math.pi else math.inf


def _square(distance: float) -> float:
    return distance * distance


_METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", screening.EUCLIDEAN, overlaps.Euclidean(), True, np.sqrt, _square),
        Metric("sqeuclidean", screening.EUCLIDEAN, overlaps.Euclidean(), True),
        Metric("manhattan", screening.MANHATTAN, overlaps.Manhattan(), True),
        Metric("chebyshev", screening.CHEBYSHEV, None, True),
        Metric("haversine", screening.EUCLIDEAN, None, True, _arc, _chord_square),
        Metric("cosine", screening.COSINE, overlaps.Cosine()),
        Metric("inner_product", screening.INNER_PRODUCT, overlaps.InnerProduct()),
        Metric("jaccard", None, overlaps.Jaccard()),
        Metric("hamming", screening.HAMMING),
        Metric("hamming_packed", screening.PACKED_HAMMING),
        Metric("nan_euclidean", screening.NAN_EUCLIDEAN, None, False, np.sqrt, _square),
    )
}
_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan", "infinity": "chebyshev"}
_BY_POWER = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}
# Up to this power, float64 holds the powers of all that float32 can.
_LARGE_POWER = 6
NAMES = params.one_of(*_METRICS, "minkowski", *_ALIASES)


def find_metric(name: str, p: float | None = None) -> Metric:
    NAMES.check("metric", name)
    if name != "minkowski":
        params.NONE.check(f'p belongs to metric="minkowski", so with {name!r} it', p)
        return _METRICS[_ALIASES.get(name, name)]
    power = 2 if p is None else p
    params.POSITIVE.check("p", power)
    if power in _BY_POWER:
        return _METRICS[_BY_POWER[power]]
    if power > _LARGE_POWER:
        return Metric(name, screening.minkowski(power, True), suits_trees=True, p=float(power))
    return Metric(
        name,
        screening.minkowski(power, False),
        suits_trees=True,
        finish=lambda totals: totals ** (1 / power),
        reduce=lambda radius: float(np.float64(radius) ** power),
        p=float(power),
    )
