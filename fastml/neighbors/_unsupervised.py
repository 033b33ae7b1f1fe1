from collections.abc import Mapping
from typing import Any, ClassVar, Self

from fastml._core import params
from fastml._core.roles import Transformer
from fastml.neighbors._base import MODE, SEARCH_RULES, K, NeighborsBase
from fastml.neighbors._precomputed import unless_precomputed


class _Unsupervised(NeighborsBase):
    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X. X may be kept by reference, so do not change it afterwards."""
        self._set_index(self._build(self._read_source(X)))
        return self

    @unless_precomputed
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a copy of these rows after those that are there."""
        if self.__sklearn_is_fitted__():
            self._add(self._read_more(X))
        else:
            self._set_index(self._build(self._read_source(X), owned=True))
        return self


class NearestNeighbors(_Unsupervised):
    """Search for the nearest training rows, by count or by radius.

    Parameters
    ----------
    n_neighbors : int
    radius : float
    algorithm : "auto", "brute", "kd_tree" or "ball_tree"
        A hint for the kind of index. All give the same answer.
    leaf_size : int
        A hint.
    metric : str
        Any metric of `fastml.index`. Here "hamming" is the share of the columns that differ.
        With "precomputed", X holds distances to the training rows, as an array or as a sparse
        graph of the nearest ones, such as `KNeighborsTransformer` makes.
    p : float
        The power, for metric="minkowski".
    metric_params : dict, optional
        May hold "p".
    n_jobs : int, optional
        The most threads to use. The default is all.
    recall : float
        The share of the true k nearest that must be found. Below 1, the index may be approximate.
    one_at_a_time : bool
        Whether queries will come singly. An approximate index is then a graph.

    Attributes
    ----------
    effective_metric_ : str
    effective_metric_params_ : dict
    n_samples_fit_ : int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **SEARCH_RULES,
        "n_neighbors": K | params.NONE,
        "radius": params.real(0) | params.NONE,
    }

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
    ) -> None:
        self.n_neighbors, self.radius = n_neighbors, radius
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    def _default_radius(self) -> float | None:
        return self.radius


class KNeighborsTransformer(Transformer, _Unsupervised):
    """Turn rows into a sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : "distance" or "connectivity"
        As in scikit-learn, "distance" keeps `n_neighbors + 1` for each row, since a training row is
        its own nearest.

    The other parameters and the attributes are those of `NearestNeighbors`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {**SEARCH_RULES, "n_neighbors": K, "mode": MODE}

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
    ) -> None:
        self.mode, self.n_neighbors = mode, n_neighbors
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    def transform(self, X: Any) -> Any:
        """Return a sparse matrix of shape (n_samples, n_samples_fit_)."""
        k = self.n_neighbors + (self.mode == "distance")
        return self._as_output(self.kneighbors_graph(X, k, self.mode), X)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Fit, and return the graph of the training rows."""
        return self.fit(X).transform(X)

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_
