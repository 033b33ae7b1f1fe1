"""How bad an answer is. Each takes a fitted model, or a metric's result, and its sample."""

import numpy as np

from .tasks import dense


def error_rate(model, sample):
    return np.mean(model.predict(sample.held) != sample.truth)


def unexplained(model, sample):
    return np.mean((model.predict(sample.held) - sample.truth) ** 2) / sample.truth.var()


def inertia(model, sample):
    return model.inertia_ / len(model.labels_)


def merge_heights(model, sample):
    return model.distances_.mean()


def surprise(model, sample):
    return -model.score(sample.held)


def reconstruction(model, sample):
    rebuilt = model.inverse_transform(model.transform(sample.held))
    return np.mean((dense(rebuilt) - dense(sample.held)) ** 2)


def missed_neighbours(model, sample):
    """The share of results that are farther than the true k-th, by brute force on 200 queries."""
    X, queries = sample.arguments[0], sample.held[:200]
    found = (model.search if hasattr(model, "search") else model.kneighbors)(queries, 10)[1]
    if hasattr(X, "toarray"):
        squares = dense(X.multiply(X).sum(1)).ravel()
    else:
        X = np.asarray(X, "f8")
        squares = np.einsum("ij,ij->i", X, X)
    missed = []
    for query, ids in zip(dense(queries).astype("f8"), found, strict=True):
        distances = squares - 2 * (X @ query)
        missed.append(distances[ids] > np.partition(distances, 9)[9] + 1e-6 * squares.mean())
    return np.mean(missed)


def checksum(result, sample):
    """For a job with one right answer. It is no loss: a change either way is a fault."""
    if hasattr(result, "transform"):
        result = result.transform(sample.held[:100])
    parts = [dense(part) for part in (result if isinstance(result, tuple) else [result])]
    return sum(np.sqrt(np.mean(np.square(p[np.isfinite(p)], dtype="f8"))) for p in parts)
