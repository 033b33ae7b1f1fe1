"""What all neighbour estimators share: an index over the training rows, and queries on it."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, sklearn_bridge
from fastml._core.estimator import Estimator
from fastml._core.matrices import check_shape
from fastml._drivers.results import all_but_own, by_probe
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml.index import FlatIndex, Index, KDTreeIndex
from fastml.index._choice import build_kind, choose_kind, suits_tree
from fastml.index._input import Rows, Source, read_source
from fastml.index._metrics import NAMES, find_metric
from fastml.neighbors._precomputed import PRECOMPUTED, Precomputed, read_square

Searched = Index | Precomputed

K = params.integer(1)
MODE = params.one_of("connectivity", "distance")
SEARCH_RULES: Mapping[str, params.Rule] = {
    "algorithm": params.one_of("auto", "brute", "kd_tree", "ball_tree"),
    "leaf_size": params.integer(1),
    "metric": NAMES | params.one_of(PRECOMPUTED.name),
    "p": params.POSITIVE | params.NONE,
    "metric_params": params.NONE
    | params.Rule(
        "a dict with no key but 'p'", lambda v: isinstance(v, dict) and v.keys() <= {"p"}
    ),
    "n_jobs": params.N_JOBS,
    "recall": params.SHARE,
    "one_at_a_time": params.BOOLEAN,
}


class NeighborsBase(Estimator):
    _rules: ClassVar[Mapping[str, params.Rule]] = SEARCH_RULES
    n_neighbors: int
    n_samples_fit_: int
    effective_metric_: str
    effective_metric_params_: dict[str, Any]
    _index: Searched

    def _set_search(
        self,
        algorithm: str,
        leaf_size: int,
        metric: str,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        recall: float,
        one_at_a_time: bool,
    ) -> None:
        self.recall, self.one_at_a_time = recall, one_at_a_time
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params

    def _read_source(self, X: Any) -> Source:
        self._check_params()
        p = (self.metric_params or {}).get("p", self.p) if self.metric == "minkowski" else None
        with jobs_context(self.n_jobs):
            if self.metric == PRECOMPUTED.name:
                return read_square(X)
            source = read_source(X, find_metric(self.metric, p))
        check_shape(source.X.shape, "X", 1)
        return source

    def _build(self, source: Source, owned: bool = False) -> Searched:
        """Unless the rows must be owned, keep a reference to X, as scikit-learn does."""
        if source.metric is PRECOMPUTED:
            return Precomputed(source.X, source.names)
        kind = choose_kind(source, self.recall, self.one_at_a_time)
        if kind is KDTreeIndex and self.algorithm == "brute":
            kind = FlatIndex
        elif kind is FlatIndex and self.algorithm == "kd_tree" and source.metric.suits_trees:
            kind = KDTreeIndex
        with jobs_context(self.n_jobs):
            return build_kind(kind, source._replace(is_borrowed=owned), None, self.recall)

    def _set_index(self, index: Searched, **attributes: Any) -> None:
        self._set_fitted(
            index._names,
            index.n_features,
            n_samples_fit_=len(index),
            effective_metric_=index.metric,
            effective_metric_params_={"p": index._metric.p} if index._metric.p else {},
            _index=index,
            **attributes,
        )

    def _read_more(self, X: Any) -> Rows:
        """Check rows for `partial_fit`."""
        with jobs_context(self.n_jobs):
            return self._rows(self._index, X, learn=True)

    def _add(self, rows: Rows) -> None:
        index = self._index
        assert isinstance(index, Index)
        with jobs_context(self.n_jobs):
            index._insert(rows, None, is_borrowed=True)
        self.n_samples_fit_ = len(index)
        is_scanned = type(index) is FlatIndex and self.algorithm != "brute"
        if is_scanned and suits_tree(index._metric, len(index), index.n_features):
            rows = index._all_rows()
            self._index = self._build(Source(rows.matrix, index._metric, index._names, {}, False))

    def __copy__(self) -> Self:
        """A copy has an index of its own for `partial_fit` to change, over the same arrays."""
        other, state = type(self).__new__(type(self)), self.__getstate__()
        other.__setstate__(
            state | {key: copy.copy(state[key]) for key in state.keys() & {"_index"}}
        )
        return other

    def _rows(self, index: Searched, X: Any, name: str = "X", learn: bool = False) -> Rows:
        if X is None and not learn:
            return index._all_rows()
        rows = index._read(X, name, learn, type(self).__name__)
        check_shape(rows.matrix.shape, name, 1)
        return rows

    def _unit(self, index: Searched) -> int:
        """An index counts the columns that differ; scikit-learn's hamming is their share."""
        return index.n_features if index.metric == "hamming" else 1

    def _search(self, index: Searched, X: Any, k: int, name: str = "X") -> tuple[Array, Array]:
        """Return distances and rows. With X=None, a training row is not its own neighbour."""
        unit = self._unit(index)
        if getattr(X, "ndim", 0) == 2 and (found := index._one(X, k, dtype=np.float64)):
            return found if unit == 1 else (found[0] / unit, found[1])
        is_own = X is None
        with jobs_context(self.n_jobs):
            queries = self._rows(index, X, name).matrix
            if k + is_own > len(index):
                raise ValueError(
                    f"Expected n_neighbors {'<' if is_own else '<='} n_samples_fit, but "
                    f"n_neighbors = {k}, n_samples_fit = {len(index)}."
                )
            distances, rows = index._nearest(queries, int(k) + is_own)
        if is_own:
            is_other = all_but_own(rows, np.arange(len(rows)))
            distances, rows = distances[is_other].reshape(-1, k), rows[is_other].reshape(-1, k)
        return (distances if unit == 1 else distances / unit), rows

    def _default_k(self) -> int:
        return self.n_neighbors

    def _neighbours(self, X: Any, k: int | None = None) -> tuple[Array, Array]:
        self._check_fitted()
        k = self._default_k() if k is None else k
        K.check("n_neighbors", k)
        return self._search(self._index, X, k)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances to each row's nearest training rows, and their numbers.

        The nearest comes first, and the lower number where distances tie. With X=None, each
        training row is searched among the others.
        """
        distances, rows = self._neighbours(X, n_neighbors)
        return (distances, rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a sparse matrix of ones ("connectivity") or of "distance"s."""
        MODE.check("mode", mode)
        distances, rows = self._neighbours(X, n_neighbors)
        starts = np.arange(0, rows.size + 1, rows.shape[1])
        return self._graph(starts, rows.ravel(), distances.ravel(), mode)

    def _graph(self, starts: Array, rows: Array, distances: Array, mode: str) -> Any:
        import scipy.sparse

        wants_array = sklearn_bridge.setting("sparse_interface", "spmatrix") == "sparray"
        kind = scipy.sparse.csr_array if wants_array else scipy.sparse.csr_matrix
        values = distances if mode == "distance" else np.ones(len(rows))
        return kind((values, rows, starts), shape=(len(starts) - 1, len(self._index)))

    def _default_radius(self) -> float | None:
        return None

    def _within(self, X: Any, radius: float | None) -> tuple[Array, Array, Array]:
        self._check_fitted()
        index, unit = self._index, self._unit(self._index)
        limit: Any = self._default_radius() if radius is None else radius
        params.real().check("radius", limit)
        if unit > 1:
            limit = np.count_nonzero(np.arange(unit + 1) / unit <= limit) - 1
        with jobs_context(self.n_jobs):
            starts, rows, distances = index._within(self._rows(index, X).matrix, limit)
        if X is None:
            is_other = rows != np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            starts = np.append(0, np.cumsum(is_other))[starts]
            rows, distances = rows[is_other], distances[is_other]
        return starts, rows, distances / unit

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return the distances to the training rows within a radius, and their numbers.

        Each is an object array with one array for each row. They are always sorted by distance.
        """
        starts, rows, distances = self._within(X, radius)

        def split(values: Array) -> Array:
            return np.fromiter(by_probe(starts, values), object, len(starts) - 1)

        return (split(distances), split(rows)) if return_distance else split(rows)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a sparse matrix of ones or of distances."""
        MODE.check("mode", mode)
        return self._graph(*self._within(X, radius), mode)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == PRECOMPUTED.name
        return tags
