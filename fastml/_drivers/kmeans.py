"""k-means from start to end: the change of variables, the starts, and the best of several runs.

Under the cosine metric, rows and centres have unit length, and 1 - cos is half their squared
distance. A row of zeros is at distance 1 from every centre and pulls on none.
"""

from __future__ import annotations  # or np.random would be imported at once

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers.lloyd import Clustering, Settings, lloyd
from fastml._drivers.points import DensePoints, Points, SparsePoints
from fastml._drivers.seeding import kmeans_plus_plus
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory


class Space:
    """Rows in the coordinates in which k-means works."""

    def __init__(self, X: Any, n_centres: int, on_sphere: bool) -> None:
        require_memory(64 * n_centres * X.shape[1], f"{n_centres} centres of {X.shape[1]} columns")
        self.on_sphere, self.dtype = on_sphere, X.dtype
        self.origin: Array | None = None
        self.is_zero = np.zeros(0, bool)
        if on_sphere:
            X, self.is_zero = _unit_rows(X)
        self.points: Points
        if isinstance(X, np.ndarray):
            self.points = DensePoints(X, n_centres)
        else:
            if not on_sphere:
                X, self.origin = _centre_full_columns(X)
            self.points = SparsePoints(X)

    def inward(self, centres: Array) -> Array:
        centres = np.ascontiguousarray(centres, np.float64)
        if self.on_sphere:
            return _unit_rows(centres)[0]
        return centres if self.origin is None else centres - self.origin

    def fit(
        self,
        weights: Array,
        k: int,
        init: str | Callable[[], Array],
        n_init: int,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Clustering:
        weights, fixed = self._without_zero_rows(weights)
        if not weights.any():
            raise ValueError("Every row of X that has weight is zero, so none has a direction.")
        runs = (
            lloyd(self.points, weights, self._start(weights, k, init, rng), settings, rng)
            for _ in range(n_init)
        )
        centres, labels, inertia, history = min(runs, key=lambda run: run.inertia)
        if self.origin is not None or self.on_sphere:
            # Label by the centres as the user will hold them, so that predict agrees.
            centres = centres if self.origin is None else centres + self.origin
            centres = centres.astype(np.float32 if self.dtype == np.float32 else np.float64)
            labels = self.labels(centres)
        return Clustering(centres, labels, self._total(inertia, fixed), self._total(history, fixed))

    def labels(self, centres: Array) -> Array:
        labels = self.points.nearest(self.inward(centres))
        if self.on_sphere:
            labels[self.is_zero] = 0
        return labels

    def distances(self, centres: Array) -> Array:
        if not self.on_sphere:
            return self.points.distances(self.inward(centres), np.sqrt)
        distances = self.points.distances(self.inward(centres), lambda squares: squares / 2)
        distances[self.is_zero] = 1
        return distances

    def inertia(self, centres: Array, weights: Array) -> float:
        weights, fixed = self._without_zero_rows(weights)
        squares = self.points.own_squares(self.labels(centres), self.inward(centres))
        return self._total(float((weights * squares).sum()), fixed)

    def _start(self, weights: Array, k: int, init: Any, rng: np.random.Generator) -> Array:
        if callable(init):
            return self.inward(init())
        if init == "k-means++":
            return self.points.take(kmeans_plus_plus(self.points, weights, k, rng))
        repeats = bool(np.count_nonzero(weights) < k)
        return self.points.take(rng.choice(len(weights), k, repeats, weights / weights.sum()))

    def _without_zero_rows(self, weights: Array) -> tuple[Array, float]:
        if not self.is_zero.any():
            return weights, 0.0
        return weights * ~self.is_zero, float(weights[self.is_zero].sum())

    def _total(self, squares: Any, fixed: float) -> Any:
        return squares / 2 + fixed if self.on_sphere else squares


def _unit_rows(X: Any) -> tuple[Any, Array]:
    """Return rows of unit length, and which of them are zero instead."""
    is_dense = isinstance(X, np.ndarray)
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if is_dense:
        norms = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=np.float64))
    else:
        norms = np.sqrt(X.astype(np.float64).power(2).sum(axis=1))
    divisors = np.where(norms > 0, norms, 1)
    if is_dense:
        return np.divide(X, divisors[:, None], out=np.empty(X.shape, dtype)), norms == 0
    values = (X.data / np.repeat(divisors, np.diff(X.indptr))).astype(dtype)
    return type(X)((values, X.indices, X.indptr), X.shape), norms == 0


def _centre_full_columns(X: Any) -> tuple[Any, Array | None]:
    """Centre the columns that are far from zero for their spread. They are mostly stored anyway."""
    if X.nnz * 2 <= X.shape[0]:
        return X, None
    counts = np.bincount(X.indices, minlength=X.shape[1])
    full = np.flatnonzero(counts * 2 > X.shape[0])
    if len(full):
        values = X[:, full].astype(np.float64).toarray()
        middles = np.median(values, axis=0)
        is_far = np.abs(middles) > 100 * np.median(np.abs(values - middles), axis=0)
        full, middles = full[is_far], middles[is_far]
    if len(full) == 0:
        return X, None
    origin = np.zeros(X.shape[1])
    origin[full] = middles
    n_rows = X.shape[0]
    parts = np.tile(middles, n_rows), np.tile(full, n_rows), np.arange(n_rows + 1) * len(full)
    return X.astype(np.float64) - type(X)(parts, X.shape), origin
