from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.targets import check_weights
from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import Clustering, Settings
from fastml._runtime.kinds import Array
from fastml.cluster._centres import START_RULES, StartedModel, require_rows, warn_of_few_clusters


class KMeans(StartedModel):
    """k-means: minimise the weighted sum of squared distances from rows to their nearest centres.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        The first centres. A callable is called as `init(X, n_clusters, random_state=...)`.
    n_init : int or "auto"
        The best of this many runs is kept. "auto" is 1, or 10 for "random" and callables.
    max_iter : int
    tol : float
        A run ends when the centres' squared moves add up to at most `tol` times the mean variance
        of the columns, and they lowered the inertia by a share of at most `10 * tol`.
    verbose : int or bool
        Whether to show a progress bar.
    random_state : int, Generator, RandomState or None
    copy_x : bool
        A hint. X is never changed.
    algorithm : "lloyd" or "elkan"
        A hint. Bounds always skip what they can, with the answer of plain Lloyd.
    metric : "euclidean" or "cosine"
        With "cosine", centres have unit length and the objective is the sum of 1 - cos.
    empty_cluster : "farthest", "random" or "drop"
        A cluster that loses all its rows moves to the row that is farthest from its centre, moves
        to a random row, or is dropped, which leaves fewer than `n_clusters` centres.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        The objective.
    inertia_history_ : array of shape (n_iter_,)
        The objective (the distortion) after each iteration of the best run.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **START_RULES,
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "copy_x": params.BOOLEAN,
        "algorithm": params.one_of("lloyd", "elkan"),
        "metric": params.one_of("euclidean", "cosine"),
        "empty_cluster": params.one_of("farthest", "random", "drop"),
    }
    inertia_history_: Array
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        metric: str = "euclidean",
        empty_cluster: str = "farthest",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.empty_cluster = empty_cluster

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. In the objective, a weight counts as that many copies of a row."""
        self._check_params()
        names = frames.column_names(X)
        X, k = check_matrix(X, keep_bytes=True), int(self.n_clusters)
        require_rows(X.shape[0], k)
        weights, rng = check_weights(sample_weight, X.shape[0]), params.make_rng(self.random_state)
        settings = self._settings()
        space = Space(X, k, settings.on_sphere)
        return self._keep(names, space.fit(weights, k, *self._starts(X, rng, 10), settings, rng))

    def _settings(self) -> Settings:
        on_sphere = self.metric == "cosine"
        return Settings(self.max_iter, self.tol, self.empty_cluster, on_sphere, bool(self.verbose))

    def _keep(self, names: list[str] | None, found: Clustering) -> Self:
        n_used = int(np.count_nonzero(np.bincount(found.labels)))
        if n_used < len(found.centres):
            warn_of_few_clusters(n_used, self.n_clusters, stacklevel=4)
        self._set_fitted(
            names,
            found.centres.shape[1],
            cluster_centers_=found.centres,
            labels_=found.labels,
            inertia_=found.inertia,
            inertia_history_=found.history,
            n_iter_=len(found.history),
            _on_sphere=self.metric == "cosine",
        )
        return self
