"""What the neighbour classifiers and regressors share: targets, weights, and the choice of k."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastml._core import params
from fastml._runtime.kinds import Array
from fastml.index._input import Source
from fastml.neighbors._base import SEARCH_RULES, K, NeighborsBase

_WEIGHTS = params.one_of("uniform", "distance")
FIXED_K_RULES: Mapping[str, params.Rule] = {
    **SEARCH_RULES,
    "n_neighbors": K,
    "weights": _WEIGHTS | params.CALLABLE | params.NONE,
}
CHOSEN_K_RULES: Mapping[str, params.Rule] = {
    **SEARCH_RULES,
    "max_neighbors": K,
    "weights": _WEIGHTS,
}


class Supervised(NeighborsBase):
    """`_targets` has a column for each output, and spare rows for `partial_fit`."""

    weights: Any
    _targets: Array

    def _learn_targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        """Check y, and return the attributes that it gives."""
        raise NotImplementedError

    def _learn(self, X: Any, y: Any) -> tuple[Source, dict[str, Any]]:
        source = self._read_source(X)
        if self.weights == "distance" and source.metric.name == "inner_product":
            raise ValueError('weights="distance" needs distances above 0; inner_product has none.')
        return source, self._learn_targets(y, source.X.shape[0])

    def _weights(self, distances: Array) -> Array:
        """Return the weight of each neighbour."""
        if self.weights is None or self.weights == "uniform":
            ones = np.empty(distances.shape)
            ones.fill(1)  # np.ones takes several times as long on one row
            return ones
        if callable(self.weights):
            weights = np.ascontiguousarray(self.weights(distances), np.float64)
            is_valid = weights.shape == distances.shape and np.isfinite(weights).all()
            if not (is_valid and (weights >= 0).all() and weights.any(axis=1).all()):
                raise ValueError(
                    "The weights function must return finite weights in the shape of its input, "
                    "none negative, and for each row not all zero."
                )
            return weights
        _WEIGHTS.check("weights", self.weights)
        # Neighbours at distance 0 share all the weight, as do those of a row with none in reach.
        nearest = distances[:, :1]
        is_plain = (nearest > 0) & (nearest < np.inf)
        return np.divide(1, distances, out=(distances == nearest) * 1.0, where=is_plain)

    def _with_more(self, targets: Array, more: Array) -> Array:
        """Return targets followed by more. Spare rows make that cost O(len(more)) on average."""
        used, needed = self.n_samples_fit_, self.n_samples_fit_ + len(more)
        dtype = np.promote_types(targets.dtype, more.dtype)
        if needed > len(targets) or dtype != targets.dtype or not targets.flags.writeable:
            grown = np.zeros((needed + needed // 2, targets.shape[1]), dtype)
            grown[:used] = targets[:used]
            targets = grown
        targets[used:needed] = more
        return targets

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_targets" in state:
            state["_targets"] = self._targets[: self.n_samples_fit_]
        return state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class FixedK(Supervised):
    def fit(self, X: Any, y: Any) -> Self:
        """Index the rows of X. X may be kept by reference, so do not change it afterwards."""
        source, fitted = self._learn(X, y)
        self._set_index(self._build(source), **fitted)
        return self


class ChosenK(Supervised):
    max_neighbors: int
    n_neighbors_: int
    scores_: Array
    best_score_: float

    def _score_each_k(
        self, fitted: dict[str, Any], distances: Array, rows: Array, y_val: Any
    ) -> Array:
        """Score the first k neighbours, for every k. With y_val=None, the queries are the rows."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, X_val: Any = None, y_val: Any = None) -> Self:
        """Index the rows of X, and choose k on (X_val, y_val), or else by leaving one out."""
        if (X_val is None) != (y_val is None):
            raise ValueError("Pass both X_val and y_val, or neither.")
        source, fitted = self._learn(X, y)
        index = self._build(source)
        most = min(self.max_neighbors, len(index) - (X_val is None))
        if most == 0:
            raise ValueError("Leaving one out needs two rows or more, but n_samples = 1.")
        scores = self._score_each_k(fitted, *self._search(index, X_val, most, "X_val"), y_val)
        best = int(scores.argmax())
        self._set_index(
            index, scores_=scores, best_score_=float(scores[best]), n_neighbors_=best + 1, **fitted
        )
        return self

    def _default_k(self) -> int:
        return self.n_neighbors_
