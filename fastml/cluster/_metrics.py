"""Turn rows and the name of a metric into what agglomerative clustering reads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core.matrices import contiguous
from fastml._drivers.kmeans import unit_rows
from fastml._drivers.linkage import Coordinates, Distances
from fastml._drivers.screening import EUCLIDEAN
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_all, slices
from fastml.index._metrics import NAMES, find_metric

_STEP_VALUES = 1 << 18
_SQUARE = 256


def read_source(X: Array, metric: Any) -> Coordinates | Distances:
    if metric == "precomputed":
        _check_symmetric(X)
        step = _STEP_VALUES // len(X) + 1
        return Distances(len(X), lambda rows: X.take(rows, 0).astype(float, copy=False), step)
    X = contiguous(X, np.float64)
    if metric in ("cosine", "correlation"):
        return _directions(X, metric)
    if NAMES.accepts(metric) and (found := find_metric(metric)).suits_trees:
        assert found.dense is not None
        return Coordinates(found.embed(X, "X"), found.dense, found.finish)
    return _through_scipy(X, metric)


def _directions(X: Array, metric: str) -> Coordinates:
    """1 - cos is half the squared distance between unit vectors."""
    if metric == "correlation":
        X = X - X[:, :1]  # a constant row becomes exactly zero
        X -= X.mean(axis=1, keepdims=True)
    units, is_zero = unit_rows(X)
    if is_zero.any():
        raise ValueError(
            f"Row {is_zero.argmax()} of X is {'zero' if metric == 'cosine' else 'constant'}, so "
            f"metric={metric!r} is not defined for it. Drop it, or use another metric."
        )
    return Coordinates(units, EUCLIDEAN, lambda squares: squares / 2)


def _through_scipy(X: Array, metric: Any) -> Distances:
    between = scipy_distances(X, metric, {})
    return Distances(len(X), lambda rows: between(rows, slice(None)), _STEP_VALUES // X.size + 1)


def scipy_distances(X: Array, metric: Any, options: dict) -> Callable[[Array, Any], Array]:
    """Return a function that gives the distances from some rows to a list or slice of others."""
    from scipy.spatial.distance import cdist

    if metric == "seuclidean" and not options:
        options = {"V": np.where(np.ptp(X, axis=0) > 0, X.var(axis=0, ddof=1), 1)}
    elif metric == "mahalanobis" and not options:
        X = (X - X[0]) / np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
        options = {"VI": np.linalg.pinv(np.atleast_2d(np.cov(X.T)), 1e-12, hermitian=True)}
    numbers = np.arange(len(X))

    def between(rows: Array, others: Any) -> Array:
        distances = cdist(X[rows], X[others], metric, **options)
        distances[rows[:, None] == numbers[others]] = 0
        if not (is_finite := np.abs(distances) < 1e300).all():
            row, other = np.argwhere(~is_finite)[0]
            raise ValueError(
                f"metric={metric!r} gives {distances[row, other]} between rows {rows[row]} and "
                f"{numbers[others][other]} of X. Drop such rows, or use another metric."
            )
        return distances

    return between


def _check_symmetric(X: Array) -> None:
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"Distance matrix should be square, got matrix of shape {X.shape}.")
    tolerance = 1e-4 * np.abs(X[0]).max()

    def check(rows: slice) -> None:
        for columns in slices(rows.start, len(X), _SQUARE):
            errors = np.abs(X[rows, columns] - X[columns, rows].T)
            if errors.max() > tolerance:
                i, j = np.argwhere(errors > tolerance)[0] + [rows.start, columns.start]
                raise ValueError(
                    f"A distance matrix must be symmetric, but X[{i}, {j}] is {X[i, j]} and "
                    f"X[{j}, {i}] is {X[j, i]}. Pass (X + X.T) / 2, or fill in the other triangle."
                )

    run_all(check, slices(0, len(X), _SQUARE))
