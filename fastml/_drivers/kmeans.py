"""k-means from start to end: the change of variables, the starts, and the best of several runs.

Under the cosine metric, rows and centres have unit length, and 1 - cos is half their squared
distance. A row of zeros is at distance 1 from every centre and pulls on none.
"""

from __future__ import annotations  # or np.random would be imported at once

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers.lloyd import Clustering, Clusters, Settings, converge, lloyd, no_sums
from fastml._drivers.points import DensePoints, Points, SparsePoints
from fastml._drivers.seeding import kmeans_plus_plus
from fastml._drivers.sparse_rows import used_columns
from fastml._kernels import sparse_centres
from fastml._kernels.cluster_sums import Members
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory


class Space:
    """Rows in the coordinates in which k-means works."""

    def __init__(self, X: Any, n_centres: int, on_sphere: bool, narrows: bool = True) -> None:
        """`narrows` lets sparse rows go without their unused columns."""
        self.on_sphere, self.n_columns = on_sphere, X.shape[1]
        self.is_zero = np.zeros(0, bool)
        self.columns: Array | None = None
        if on_sphere:
            X, self.is_zero = unit_rows(X)
        self.points: Points
        if isinstance(X, np.ndarray):
            self.points = DensePoints(X, n_centres)
        else:
            if narrows and X.nnz < 16 * self.n_columns:  # else the centres are little of the work
                columns, renumbered = used_columns(X)
                if 2 * len(columns) < self.n_columns:
                    # One more column, of zeros, stands for all the unused ones.
                    self.columns = columns
                    X = type(X)((X.data, renumbered, X.indptr), (X.shape[0], len(columns) + 1))
            self.points = SparsePoints(X)
        self.dtype = np.float32 if X.dtype == np.float32 else np.float64
        size = n_centres * (48 * X.shape[1] + 4 * self.n_columns)
        require_memory(size, f"{n_centres} centres of {self.n_columns} columns")

    def inward(self, centres: Array) -> Array:
        if self.columns is not None:
            outside = np.empty(len(centres))
            sparse_centres.squares_outside(centres, self.columns, outside)
            centres = np.column_stack([centres.take(self.columns, 1), np.sqrt(outside)])
        centres = np.ascontiguousarray(centres, np.float64)
        return unit_rows(centres)[0] if self.on_sphere else centres

    def _outward(self, centres: Array) -> Array:
        if self.columns is None:
            return centres.astype(self.dtype)
        whole = np.zeros((len(centres), self.n_columns), self.dtype)
        for row, centre in zip(whole, centres, strict=True):  # quicker than one index in two axes
            row[self.columns] = centre[:-1]
        return whole

    def fit(
        self,
        weights: Array,
        k: int,
        init: str | Callable[[], Array],
        n_init: int,
        settings: Settings,
        rng: np.random.Generator,
    ) -> Clustering:
        weights, fixed = self.without_zero_rows(weights)
        require_direction(weights.any())
        settings = self._own(settings)
        runs = (
            lloyd(self.points, weights, self.start(weights, k, init, rng), settings, rng)
            for _ in range(n_init)
        )
        centres, labels, inertia, history = min(runs, key=lambda run: run.inertia)
        centres = self._outward(centres)
        if self.on_sphere or self.columns is not None:
            labels = self.labels(centres)  # by the centres as the user holds them, as predict will
        return Clustering(
            centres, labels, self.objective(inertia, fixed), self.objective(history, fixed)
        )

    def centres(
        self, weights: Array, k: int, init: str, settings: Settings, rng: np.random.Generator
    ) -> Array:
        """Make one Euclidean run, without measuring its result."""
        start = self.start(weights, k, init, rng)
        return self._outward(
            converge(Clusters(self.points, weights), start, self._own(settings), rng)[0]
        )

    def _own(self, settings: Settings) -> Settings:
        """The tolerance is relative to the mean variance of all the user's columns."""
        return settings._replace(tol=settings.tol * self.points.n_columns / self.n_columns)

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

    def inertia(self, centres: Array, weights: Array, labels: Array | None = None) -> float:
        weights, fixed = self.without_zero_rows(weights)
        labels = self.labels(centres) if labels is None else labels
        squares = self.points.own_squares(labels, self.inward(centres))
        return self.objective(float((weights * squares).sum()), fixed)

    def mean(self, weights: Array) -> Array:
        """Return the weighted mean of the rows, as one centre."""
        points, n_rows = self.points, self.points.n_rows
        anchor = points.anchors(points.take(np.array([weights.argmax()])))
        sums = no_sums(*anchor.shape)
        points.add(Members(np.arange(n_rows), np.zeros(n_rows, np.int32), weights), anchor, sums)
        return self._outward(anchor + sums.offsets / sums.weights)

    def start(self, weights: Array, k: int, init: Any, rng: np.random.Generator) -> Array:
        if callable(init):
            return self.inward(init())
        if init == "k-means++":
            return self.points.take(kmeans_plus_plus(self.points, weights, k, rng))
        repeats = bool(np.count_nonzero(weights) < k)
        return self.points.take(rng.choice(len(weights), k, repeats, weights / weights.sum()))

    def without_zero_rows(self, weights: Array) -> tuple[Array, float]:
        if not self.is_zero.any():
            return weights, 0.0
        return weights * ~self.is_zero, float(weights[self.is_zero].sum())

    def objective(self, squares: Any, fixed: float) -> Any:
        return squares / 2 + fixed if self.on_sphere else squares


def require_direction(has_weight: Any) -> None:
    if not has_weight:
        raise ValueError("Every row of X that has weight is zero, so none has a direction.")


def unit_rows(X: Any) -> tuple[Any, Array]:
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
