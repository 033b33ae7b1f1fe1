from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._core.roles import Regressor, as_columns, check_outputs, r2_from_errors
from fastml._drivers import voting
from fastml._runtime.kinds import Array
from fastml.neighbors._precomputed import unless_precomputed
from fastml.neighbors._supervised import CHOSEN_K_RULES, FIXED_K_RULES, ChosenK, FixedK, Supervised


class _Averaging(Regressor, Supervised):
    _is_flat: bool

    def _learn_targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        values = targets.check_values(y, n_rows, type(self).__name__)
        return {"_targets": as_columns(values), "_is_flat": values.ndim == 1}

    def _more_values(self, y: Any, n_rows: int, stored: Array, name: str = "y") -> Array:
        values = targets.check_values(y, n_rows, type(self).__name__, name)
        return check_outputs(values, stored.shape[1], name)

    def predict(self, X: Any) -> Array:
        """Return the weighted mean of the targets of each row's neighbours."""
        distances, rows = self._neighbours(X)
        means = voting.means(self._targets, rows, self._weights(distances))
        return means[:, 0] if self._is_flat else means


class KNeighborsRegressor(_Averaging, FixedK):
    """Predict the mean target of each row's nearest training rows.

    Parameters
    ----------
    n_neighbors : int
    weights : "uniform", "distance" or callable
        "distance" weights a target by 1 / distance. A callable maps distances to weights.

    The other parameters and the attributes are those of `NearestNeighbors`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = FIXED_K_RULES

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    @unless_precomputed
    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add a copy of these examples."""
        if self.__sklearn_is_fitted__():
            rows = self._read_more(X)
            values = self._more_values(y, rows.matrix.shape[0], self._targets)
            self._targets = self._with_more(self._targets, values)
            self._add(rows)
        else:
            source, fitted = self._learn(X, y)
            self._set_index(self._build(source, owned=True), **fitted)
        return self


class KNeighborsRegressorCV(_Averaging, ChosenK):
    """A `KNeighborsRegressor` that chooses k, scoring every k up to a bound from one search.

    Parameters
    ----------
    max_neighbors : int
        The largest k to try.

    The other parameters are those of `KNeighborsRegressor`, without callable weights.

    Attributes
    ----------
    scores_ : array
        `scores_[k - 1]` is R^2 with k neighbours.
    n_neighbors_ : int
        The smallest k with the best score.
    best_score_ : float

    The other attributes are those of `NearestNeighbors`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = CHOSEN_K_RULES

    def __init__(
        self,
        max_neighbors: int = 30,
        *,
        weights: str = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
    ) -> None:
        self.max_neighbors, self.weights = max_neighbors, weights
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    def _score_each_k(
        self, fitted: dict[str, Any], distances: Array, rows: Array, y_val: Any
    ) -> Array:
        stored = fitted["_targets"]
        truth = stored if y_val is None else self._more_values(y_val, len(rows), stored, "y_val")
        errors = voting.running_errors(stored, rows, self._weights(distances), truth)
        return r2_from_errors(errors, truth, np.ones(len(truth)))
