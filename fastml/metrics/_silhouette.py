"""How well rows sit in their clusters."""

from typing import Any

import numpy as np

from fastml._core import params, targets
from fastml._core.matrices import check_matrix
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.metrics._inputs import read_labels

_METRIC = params.Rule("the name of a metric", lambda name: isinstance(name, str)) | params.CALLABLE


def silhouette_samples(X: Any, labels: Any, *, metric: Any = "euclidean", **kwds: Any) -> Array:
    """Return each row's silhouette: near 1 deep inside its cluster, below 0 if nearer another.

    A row that is alone in its cluster has 0. `metric` is "euclidean", "manhattan", "cosine",
    "haversine", one of SciPy's names, a function of two rows, or "precomputed" for a square matrix
    of distances. `kwds` go to the metric, apart from `n_jobs`.
    """
    X, labels = _read(X, labels, metric)
    return _measure(X, labels, metric, kwds)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """Return the mean of `silhouette_samples`.

    The time grows with the square of the rows. `sample_size` keeps only so many, drawn at random.
    """
    (params.integer(1) | params.NONE).check("sample_size", sample_size)
    params.RANDOM_STATE.check("random_state", random_state)
    X, labels = _read(X, labels, metric)
    if sample_size is not None and sample_size < len(labels):
        rows = params.permutation(len(labels), random_state)[:sample_size]
        X, labels = X[np.ix_(rows, rows)] if metric == "precomputed" else X[rows], labels[rows]
    return float(_measure(X, labels, metric, kwds).mean())


def _read(X: Any, labels: Any, metric: Any) -> tuple[Any, Array]:
    _METRIC.check("metric", metric)
    X = check_matrix(X)
    if metric == "precomputed":
        X = densified(X)
        if X.shape[0] != X.shape[1]:
            raise ValueError(f"A precomputed matrix of distances must be square; got {X.shape}.")
        if abs(X.diagonal()).max() > 100 * np.finfo(X.dtype).eps * abs(X[0]).max():
            raise ValueError(
                "The precomputed distance matrix contains non-zero elements on the diagonal. "
                "Use np.fill_diagonal(X, 0)."
            )
    return X, targets.single_output(read_labels(labels, "labels", X.shape[0]), "labels")


def _measure(X: Any, labels: Array, metric: Any, options: dict[str, Any]) -> Array:
    from fastml.metrics._distances import silhouettes

    classes, codes = targets.encode_labels(labels, "labels")
    if not 1 < len(classes) < len(codes):
        raise ValueError(
            f"Number of labels is {len(classes)}. Valid values are 2 to n_samples - 1 (inclusive)."
        )
    params.N_JOBS.check("n_jobs", n_jobs := options.pop("n_jobs", None))
    with jobs_context(n_jobs):
        return silhouettes(X, codes, metric, options)
