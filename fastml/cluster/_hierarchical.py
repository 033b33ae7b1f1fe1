import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.targets import check_weights
from fastml._drivers.lloyd import Settings
from fastml._runtime.kinds import Array
from fastml.cluster._centres import CentreModel, require_rows, warn_of_few_clusters

if TYPE_CHECKING:
    from fastml._drivers.centre_tree import CentreTree

_USUAL_CLUSTERS = 8


class HierarchicalKMeans(CentreModel):
    """Split the rows by k-means, then split the parts, and so on. The leaves are the clusters.

    Splitting ends at whichever of `n_clusters`, `max_depth` and `max_leaf_size` comes first. With
    none of them, it ends at 8 clusters.

    Parameters
    ----------
    n_clusters : int or None
        The number of leaves. Those of the largest inertia are split first.
    branching : int
        The parts of each split. The last has fewer if `n_clusters` needs that.
    max_depth : int or None
        The root has depth 0.
    max_leaf_size : int or None
        A leaf is split only while its rows' weights add up to more than this.
    n_init, max_iter, tol
        As in KMeans, for each split.
    verbose : int or bool
        Whether to show a progress bar.
    random_state : int, Generator, RandomState or None

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters_, n_features)
        The leaves from left to right, so that the labels under any node are a range.
    labels_ : array of shape (n_samples,)
    inertia_ : float
    tree_ : named tuple of arrays, with one entry for each node
        `centers`, `parents`, `first_children`, `n_children`, `depths`, `weights`, `inertias` and
        `labels`. Node 0 is the root, a node's children follow each other, and -1 means none.
    n_clusters_, n_features_in_ : int
    n_iter_ : int
        The waves of splits.
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_clusters": params.integer(1) | params.NONE,
        "branching": params.integer(2),
        "max_depth": params.integer(0) | params.NONE,
        "max_leaf_size": params.integer(1) | params.NONE,
        "n_init": params.integer(1),
        "max_iter": params.integer(1),
        "tol": params.real(0),
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
    }
    n_clusters_: int
    n_iter_: int
    _tree: dict[str, Array]

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        branching: int = 2,
        max_depth: int | None = None,
        max_leaf_size: int | None = None,
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.branching = branching
        self.max_depth = max_depth
        self.max_leaf_size = max_leaf_size
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree on the rows of X. A weight counts as that many copies of a row."""
        from fastml._drivers.centre_tree import Limits, grow

        self._check_params()
        names = frames.column_names(X)
        X, k = check_matrix(X, keep_bytes=True), self.n_clusters
        require_rows(X.shape[0], k or 1)
        weights, rng = check_weights(sample_weight, X.shape[0]), params.make_rng(self.random_state)
        is_by_count = self.max_depth is None and self.max_leaf_size is None
        limits = Limits(
            min(int(self.branching), max(X.shape[0], 2)),
            k or (_USUAL_CLUSTERS if is_by_count else math.inf),
            math.inf if self.max_depth is None else self.max_depth,
            self.max_leaf_size or 0,
        )
        settings = Settings(self.max_iter, float(self.tol), "farthest", False, bool(self.verbose))
        tree, labels, n_waves = grow(X, weights, limits, self.n_init, settings, rng)
        leaves = np.argsort(tree.labels)[np.count_nonzero(tree.labels < 0) :]
        if k and is_by_count and len(leaves) < k:
            warn_of_few_clusters(len(leaves), k)
        self._set_fitted(
            names,
            X.shape[1],
            cluster_centers_=tree.centers[leaves],
            labels_=labels,
            inertia_=float(tree.inertias[leaves].sum()),
            n_clusters_=len(leaves),
            n_iter_=n_waves,
            _tree=tree._asdict(),
        )
        return self

    @property
    def tree_(self) -> "CentreTree":
        from fastml._drivers.centre_tree import CentreTree

        self._check_fitted()
        return CentreTree(**self._tree)

    def apply(self, X: Any, depth: int | None = None) -> Array:
        """Return the node of `tree_` at which each row ends, or which it has reached at `depth`."""
        from fastml._drivers.centre_tree import route

        (params.integer(0) | params.NONE).check("depth", depth)
        space, _ = self._space(X)
        return route(space, self.tree_, np.arange(space.points.n_rows), depth)

    def predict(self, X: Any) -> Array:
        """Return the label of the leaf that each row reaches. It need not be the nearest leaf."""
        nodes = self.apply(X)
        return self._tree["labels"][nodes].astype(np.int32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the negated inertia of these rows about the leaves that they reach."""
        labels, (space, centres) = self.predict(X), self._space(X)
        if not 0 <= labels.min() <= labels.max() < len(centres):
            raise ValueError("tree_ and cluster_centers_ do not fit together.")
        return -space.inertia(centres, check_weights(sample_weight, len(labels)), labels)
