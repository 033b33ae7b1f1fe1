"""Slow, plain twins of the kernels, in float64."""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal


def dense(X):
    return X.toarray() if sp.issparse(X) else np.asarray(X)


def distances(X, Q, metric="euclidean", p=None):
    X = dense(X).astype(float)
    rows = [_to_one(X, q, metric, p) for q in dense(Q).astype(float)]
    return np.array(rows, float).reshape(len(rows), len(X))


def _to_one(X, q, metric, p):
    gaps = np.abs(X - q)
    match metric:
        case "euclidean":
            return np.sqrt((gaps**2).sum(1))
        case "sqeuclidean":
            return (gaps**2).sum(1)
        case "manhattan":
            return gaps.sum(1)
        case "chebyshev":
            return gaps.max(1)
        case "minkowski":
            return (gaps**p).sum(1) ** (1 / p)
        case "inner_product":
            return -(X * q).sum(1)
        case "cosine":
            norms, norm = np.sqrt((X * X).sum(1)), np.sqrt((q * q).sum())
            units = X / np.where(norms, norms, 1)[:, None]
            return np.where(norms * norm, ((units - q / (norm or 1)) ** 2).sum(1) / 2, 1)
        case "jaccard":
            a, b = X != 0, q != 0
            return (a != b).sum(1) / np.maximum((a | b).sum(1), 1)
        case "hamming":
            return (gaps != 0).sum(1)
        case "hamming_packed":
            return np.unpackbits(X.astype(np.uint8) ^ q.astype(np.uint8), axis=1).sum(1)
        case "nan_euclidean":
            present = np.isfinite(gaps).sum(1)
            squares = np.nansum(gaps**2, 1) * len(q) / np.maximum(present, 1)
            return np.where(present, np.sqrt(squares), np.inf)
        case "haversine":
            halves = np.sin(gaps / 2) ** 2
            share = halves[:, 0] + np.cos(X[:, 0]) * np.cos(q[0]) * halves[:, 1]
            return 2 * np.arcsin(np.sqrt(share.clip(0, 1)))
    raise ValueError(metric)


def assert_nearest(found, table, ids, k, exact=False, atol=0.0):
    """Hold a search to a table of true distances, whose columns have these ascending ids.

    With `exact` the ids must be the oracle's, ties included. Without, rows whose distances differ
    only by rounding may swap.
    """
    got_distances, got_ids = found
    real = min(k, len(ids))
    assert got_ids.shape == got_distances.shape == (len(table), k)
    assert (got_ids[:, real:] == -1).all() and np.isinf(got_distances[:, real:]).all()
    got_distances, got_ids = got_distances[:, :real], got_ids[:, :real]
    order = np.argsort(table, axis=1, kind="stable")[:, :real]
    wanted = np.take_along_axis(table, order, 1)
    rtol = 1e-6 if got_distances.dtype == np.float32 else 1e-11
    assert_allclose(got_distances, wanted, rtol, atol)
    if exact:
        assert_array_equal(got_ids, ids[order])
    else:
        assert np.isin(got_ids, ids).all() and np.diff(np.sort(got_ids)).all()
        assert_allclose(
            np.take_along_axis(table, ids.searchsorted(got_ids), 1), wanted, 1e-11, atol
        )


def lloyd(X, weights, centres, n_iter):
    """Return centres, labels, and the distortion after each update. No cluster may empty."""
    X, centres, history = dense(X).astype(float), centres.astype(float), []
    for _ in range(n_iter):
        labels = distances(X, centres).argmin(0)
        for c in range(len(centres)):
            own = labels == c
            centres[c] = X[own][0] + np.average(X[own] - X[own][0], 0, weights[own])
        history.append(weights @ ((X - centres[labels]) ** 2).sum(1))
    return centres, distances(X, centres).argmin(0), history
