import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.targets import check_weights
from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import Settings
from fastml._drivers.minibatch import RunningMeans, Sampler, Schedule, run_batches, running_means
from fastml._runtime.kinds import Array
from fastml.cluster._centres import START_RULES, StartedModel, require_rows

_POLISH = Settings(max_iter=3, tol=1e-4, empty_cluster="farthest", on_sphere=False, verbose=False)


class MiniBatchKMeans(StartedModel):
    """k-means from small random batches of rows, or from batches that the caller feeds it.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", array of shape (n_clusters, n_features) or callable
        The first centres. The named kinds are drawn from a sample, and polished on it.
    max_iter : int
        The most batches, counted in passes over X.
    batch_size : int
    verbose : int or bool
        Whether to show a progress bar.
    compute_labels : bool
        Whether to end by labelling every row. If not, `inertia_` is an estimate from the batches.
    random_state : int, Generator, RandomState or None
    tol : float
        If above 0, a run ends when a batch moves the centres by squares that add up to at most
        `tol` times the mean variance of the columns.
    max_no_improvement : int or None
        A run ends after this many batches in which the smoothed inertia reached no new low.
    init_size : int or None
        The rows in the sample for `init`; by default three batches. At least 3 * n_clusters.
    n_init : int or "auto"
        The best of this many starts is run. "auto" is 1, or 3 for "random" and callables.
    reassignment_ratio : float
        A centre that has won less than this share of what the busiest has moves to a random row.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
    inertia_ : float
        After `partial_fit`, these two are of the last batch.
    inertia_history_ : array of shape (n_steps_,)
        Each batch's estimate of the inertia, before its step. `partial_fit` keeps only its own.
    n_iter_, n_steps_ : int
        The passes that were begun, and the batches.
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **START_RULES,
        "max_iter": params.integer(1),
        "batch_size": params.integer(1),
        "verbose": params.VERBOSE,
        "compute_labels": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
        "tol": params.real(0),
        "max_no_improvement": params.integer(0) | params.NONE,
        "init_size": params.integer(1) | params.NONE,
        "reassignment_ratio": params.real(0),
    }
    inertia_history_: Array
    n_iter_: int
    n_steps_: int
    _masses: Array
    _remainders: Array  # what rounding took from the centres, or late batches could not move them
    _n_seen: int
    _seed: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. Batches draw rows in proportion to their weights."""
        self._check_params()
        names = frames.column_names(X)
        X = check_matrix(X, keep_bytes=True)
        n_rows, size = X.shape[0], min(self.batch_size, X.shape[0])
        weights, rng = check_weights(sample_weight, n_rows), params.make_rng(self.random_state)
        means = self._begin(X, weights, rng)
        patience = math.inf if self.max_no_improvement is None else self.max_no_improvement
        steps = self.max_iter * n_rows // size
        schedule = Schedule(size, steps, self.tol, patience, bool(self.verbose))
        history, inertia = run_batches(means, Sampler(X, weights, rng), schedule)
        results = {
            "n_steps_": len(history),
            "n_iter_": -(-len(history) * size // n_rows),
            "inertia_": inertia,
            "inertia_history_": history,
        }
        return self._finish(names, X, weights, means, rng, results)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from X as one batch. The first needs at least `n_clusters` rows."""
        self._check_params()
        if is_fitted := self.__sklearn_is_fitted__():
            names = getattr(self, "feature_names_in_", None)
            X, rng = self._check_like_fit(X, keep_bytes=True), params.make_rng(self._seed)
            weights = check_weights(sample_weight, X.shape[0])
            centres = np.add(self._checked_centres(X), self._remainders, dtype=float)
            means = running_means(X, centres, self._masses, self._n_seen, self.reassignment_ratio)
        else:
            names = frames.column_names(X)
            X, rng = check_matrix(X, keep_bytes=True), params.make_rng(self.random_state)
            weights = check_weights(sample_weight, X.shape[0])
            means = self._begin(X, weights, rng)
        inertia = means.learn(X, weights, rng)
        results: dict[str, Any] = {
            "n_steps_": self.n_steps_ + 1 if is_fitted else 1,
            "inertia_": inertia,
            "inertia_history_": np.array([inertia]),
        }
        if self.compute_labels:
            labels, squares = means.measure(X)
            results |= {"labels_": labels, "inertia_": float((weights * squares).sum())}
        return self._finish(names, X, weights, means, rng, results)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and return the labels."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def _begin(self, X: Any, weights: Array, rng: "np.random.Generator") -> RunningMeans:
        k = int(self.n_clusters)
        require_rows(X.shape[0], k)
        if (size := max(self.init_size or 3 * self.batch_size, 3 * k)) < X.shape[0]:
            X, weights = Sampler(X, weights, rng).draw(size), np.ones(size)
        (start, runs), space = self._starts(X, rng, 3), Space(X, k, False)
        if callable(start):
            centres = min((start() for _ in range(runs)), key=lambda c: space.inertia(c, weights))
        else:
            centres = space.fit(weights, k, start, runs, _POLISH, rng).centres
        return running_means(X, centres, np.zeros(k), 0, self.reassignment_ratio)

    def _finish(
        self,
        names: Any,
        X: Any,
        weights: Array,
        means: RunningMeans,
        rng: "np.random.Generator",
        results: dict[str, Any],
    ) -> Self:
        exact = means.centres()
        centres: Array = exact.astype(np.float32 if X.dtype == np.float32 else np.float64)
        if self.compute_labels and "labels_" not in results:
            space = Space(X, len(centres), False)
            results["labels_"] = space.labels(centres)
            results["inertia_"] = space.inertia(centres, weights, results["labels_"])
        vars(self).pop("labels_", None)
        self._set_fitted(
            names,
            X.shape[1],
            cluster_centers_=centres,
            _remainders=np.subtract(exact, centres, out=exact).astype(np.float32),
            _masses=means.masses,
            _n_seen=means.n_seen,
            _seed=int(rng.integers(2**62)),
            **results,
        )
        return self
