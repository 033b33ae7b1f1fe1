import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.matrices import check_matrix, densified
from fastml._core.roles import Transformer
from fastml._core.targets import check_weights
from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import Settings
from fastml._runtime.kinds import Array
from fastml.exceptions import ConvergenceWarning


class KMeans(Transformer):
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
        "n_clusters": params.integer(1),
        "init": params.one_of("k-means++", "random") | params.ARRAY | params.CALLABLE,
        "n_init": params.integer(1) | params.one_of("auto"),
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "copy_x": params.BOOLEAN,
        "algorithm": params.one_of("lloyd", "elkan"),
        "metric": params.one_of("euclidean", "cosine"),
        "empty_cluster": params.one_of("farthest", "random", "drop"),
    }
    cluster_centers_: Array
    labels_: Array
    inertia_: float
    inertia_history_: Array
    n_iter_: int
    _on_sphere: bool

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
        names = frames.column_names(frames.as_frame(X))
        X, k = check_matrix(X, keep_bytes=True), int(self.n_clusters)
        if X.shape[0] < k:
            raise ValueError(f"n_samples={X.shape[0]} should be >= n_clusters={k}.")
        weights, rng = check_weights(sample_weight, X.shape[0]), params.make_rng(self.random_state)
        on_sphere = self.metric == "cosine"
        settings = Settings(
            self.max_iter, self.tol, self.empty_cluster, on_sphere, bool(self.verbose)
        )
        found = Space(X, k, on_sphere).fit(weights, k, *self._starts(X, rng), settings, rng)

        n_used = np.count_nonzero(np.bincount(found.labels))
        if n_used < len(found.centres):
            warnings.warn(
                f"Number of distinct clusters ({n_used}) found smaller than n_clusters ({k}). "
                "X may have fewer distinct rows than that.",
                sklearn_bridge.shared_class(ConvergenceWarning),
                stacklevel=2,
            )
        self._set_fitted(
            names,
            X.shape[1],
            cluster_centers_=found.centres,
            labels_=found.labels,
            inertia_=found.inertia,
            inertia_history_=found.history,
            n_iter_=len(found.history),
            _on_sphere=on_sphere,
        )
        return self

    def _starts(self, X: Any, rng: "np.random.Generator") -> tuple[str | Callable[[], Array], int]:
        """Return how to start a run, and how many runs to make."""
        if not (isinstance(self.init, str) or callable(self.init)):
            return lambda: self._checked_start(self.init, X), 1
        n_init = (1 if self.init == "k-means++" else 10) if self.n_init == "auto" else self.n_init
        if isinstance(self.init, str):
            return self.init, int(n_init)
        state = np.random.RandomState(rng.integers(2**32))
        return lambda: self._checked_start(
            self.init(X, self.n_clusters, random_state=state), X
        ), int(n_init)

    def _checked_start(self, centres: Any, X: Any) -> Array:
        centres = densified(check_matrix(centres, "init"))
        if centres.shape != (self.n_clusters, X.shape[1]):
            raise ValueError(
                f"The shape of the initial centers {centres.shape} does not match the number of "
                f"clusters {self.n_clusters} and the number of features of the data {X.shape[1]}."
            )
        return centres

    def _space(self, X: Any) -> tuple[Space, Array]:
        X = self._check_like_fit(X, keep_bytes=True)
        centres = np.ascontiguousarray(self.cluster_centers_)
        if centres.shape[1:] != X.shape[1:] or len(centres) == 0:
            raise ValueError(f"cluster_centers_ has shape {centres.shape}, and X has {X.shape}.")
        return Space(X, len(centres), self._on_sphere), centres

    def predict(self, X: Any) -> Array:
        """Return the label of the nearest centre to each row; the lowest, if several tie."""
        space, centres = self._space(X)
        return space.labels(centres)

    def transform(self, X: Any) -> Any:
        """Return the distance from each row to each centre."""
        space, centres = self._space(X)
        return self._as_output(space.distances(centres), X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negated objective on these rows."""
        space, centres = self._space(X)
        return -space.inertia(centres, check_weights(sample_weight, space.points.n_rows))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the labels."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.sparse = "clusterer", True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
