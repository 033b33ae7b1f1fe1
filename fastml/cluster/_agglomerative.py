from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.estimator import Estimator
from fastml._core.matrices import check_matrix
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.cluster._centres import require_rows

_ON_CENTROIDS = ("ward", "centroid", "median")
_METRICS = (
    *("euclidean", "l2", "sqeuclidean", "minkowski", "manhattan", "cityblock", "l1", "chebyshev"),
    *("cosine", "correlation", "haversine", "precomputed", "braycurtis", "canberra", "dice"),
    *("hamming", "jaccard", "jensenshannon", "mahalanobis", "rogerstanimoto", "russellrao"),
    *("seuclidean", "sokalsneath", "yule"),
)


class AgglomerativeClustering(Estimator):
    """Merge the two nearest clusters until one is left, and cut the resulting tree.

    Parameters
    ----------
    n_clusters : int or None
        Where to cut. It must be None if `distance_threshold` is given.
    metric : str or callable
        "euclidean", "manhattan", "chebyshev", "cosine", "correlation", "haversine", another of
        SciPy's names, a function of two rows, or "precomputed" for a square matrix of distances.
    memory : joblib.Memory, path or None
        A hint. Nothing is cached; cut `linkage_matrix_` again instead.
    connectivity : None
        Constraints on the merges are not supported.
    compute_full_tree, compute_distances
        Hints. The whole tree and its distances are always kept.
    linkage : "ward", "single", "complete", "average", "weighted", "centroid" or "median"
        The distance between clusters, as SciPy defines it. "ward", "centroid" and "median" are
        Euclidean. Those and "single" take memory in proportion to the rows.
    distance_threshold : float or None
        Merging stops at the first distance that is at least this.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
        Clusters are numbered in the order of their first rows.
    linkage_matrix_ : array of shape (n_samples - 1, 4)
        The tree as `scipy.cluster.hierarchy` takes it. Row i makes cluster n_samples + i, and holds
        its two parts, their distance, and its size.
    children_, distances_ : the first two columns of that, and the third
    n_clusters_, n_leaves_, n_connected_components_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_clusters": params.integer(1) | params.NONE,
        "metric": params.one_of(*_METRICS) | params.CALLABLE,
        "memory": params.MEMORY,
        "connectivity": params.Rule("None, as it is not supported", params.NONE.accepts),
        "compute_full_tree": params.one_of("auto") | params.BOOLEAN,
        "linkage": params.one_of("single", "complete", "average", "weighted", *_ON_CENTROIDS),
        "distance_threshold": params.real(0) | params.NONE,
        "compute_distances": params.BOOLEAN,
    }
    labels_: Array
    linkage_matrix_: Array
    children_: Array
    distances_: Array
    n_clusters_: int

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: Any = "euclidean",
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: bool | str = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances

    def _check_params(self) -> None:
        super()._check_params()
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError(
                "Exactly one of n_clusters and distance_threshold has to be set, and the other "
                "needs to be None."
            )
        if self.linkage in _ON_CENTROIDS and self.metric not in ("euclidean", "l2", "minkowski"):
            raise ValueError(
                f"linkage={self.linkage!r} works on centroids, so it needs metric='euclidean'; got "
                f"{self.metric!r}. 'single', 'complete', 'average' and 'weighted' take any metric."
            )

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree over the rows of X, and cut it."""
        from fastml._drivers import linkage
        from fastml.cluster._metrics import read_source

        self._check_params()
        names = frames.column_names(X)
        X = densified(check_matrix(X, least_rows=2))
        require_rows(len(X), self.n_clusters or 1)
        matrix = linkage.linkage_matrix(read_source(X, self.metric), self.linkage)
        children, distances = matrix[:, :2].astype(np.int64), matrix[:, 2].copy()
        n_clusters = self.n_clusters or 1 + np.count_nonzero(
            np.maximum.accumulate(distances) >= self.distance_threshold
        )
        self._set_fitted(
            names,
            X.shape[1],
            labels_=linkage.cut(children, int(n_clusters)),
            linkage_matrix_=matrix,
            children_=children,
            distances_=distances,
            n_clusters_=int(n_clusters),
            n_leaves_=len(X),
            n_connected_components_=1,
        )
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit, and return the labels."""
        return self.fit(X).labels_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.sparse = "clusterer", True
        tags.input_tags.pairwise = self.metric == "precomputed"
        return tags
