"""Fit a model for each number of clusters or components, and say which number the data suggest."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from fastml._core import params
from fastml._core.matrices import check_matrix
from fastml._runtime.kinds import Array

_MOST_BY_DEFAULT = 12


class Scree(NamedTuple):
    ks: Array
    distortions: Array
    elbow: int


class BicCurve(NamedTuple):
    ks: Array
    bics: Array
    best: int


def kmeans_scree(
    X: Any, ks: Iterable[int] | None = None, *, sample_weight: Any = None, **options: Any
) -> Scree:
    """Return the numbers of clusters, the k-means distortion (`inertia_`) of each, and the elbow.

    The elbow is where the logarithm of the distortion lies farthest below the straight line between
    its ends, so let `ks` run well past it. The default is 1 to 12. `options` go to KMeans, with
    `n_init=3` by default, since one poor run would put a false bend in the curve.
    """
    from fastml.cluster import KMeans

    X = check_matrix(X, keep_bytes=True)
    counts = _counts(ks, X.shape[0], 3)
    found = np.zeros(len(counts))
    for at, k in enumerate(counts.tolist()):
        settings: dict[str, Any] = {"n_init": 3 if k > 1 else 1} | options
        found[at] = KMeans(k, **settings).fit(X, sample_weight=sample_weight).inertia_
        if found[at] == 0:  # every distinct row has its own cluster
            break
    return Scree(counts, found, _elbow(counts, found))


def _elbow(ks: Array, distortions: Array) -> int:
    if (is_exact := distortions <= 1e-24 * distortions[0]).any():
        return int(ks[is_exact.argmax()])
    logs = np.log(distortions)
    return int(ks[(np.interp(ks, ks[[0, -1]], logs[[0, -1]]) - logs).argmax()])


def bic_curve(X: Any, ks: Iterable[int] | None = None, **options: Any) -> BicCurve:
    """Return the numbers of components, the BIC of a Gaussian mixture of each, and the best.

    The Bayesian information criterion is -2 log-likelihood + parameters * log(rows), so the lowest
    is best. `ks` is by default 1 to 12, and `options` go to GaussianMixture.
    """
    from fastml.mixture import GaussianMixture

    X = check_matrix(X)
    counts = _counts(ks, X.shape[0], 1)
    bics = np.array([GaussianMixture(k, **options).fit(X).bic(X) for k in counts.tolist()])
    return BicCurve(counts, bics, int(counts[bics.argmin()]))


def _counts(ks: Any, n_rows: int, fewest: int) -> Array:
    if ks is None:
        ks = range(1, min(_MOST_BY_DEFAULT, max(n_rows // 3, fewest)) + 1)
    listed = list(ks) if isinstance(ks, Iterable) else []
    if not all(map(params.integer(1).accepts, listed)) or len(set(listed)) < fewest:
        raise ValueError(f"ks must list at least {fewest} ints, as range(1, 13) does; got {ks!r}.")
    if max(listed) > n_rows:
        raise ValueError(f"ks goes up to {max(listed)}, and X has only {n_rows} rows.")
    return np.unique(listed)
