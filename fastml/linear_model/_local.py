from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._core.roles import Regressor, as_columns
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified

if TYPE_CHECKING:
    from fastml._drivers.local_regression import Smoother


class LocallyWeightedRegression(Regressor):
    """At each query x, a linear fit under the weights exp(-|x_i - x|^2 / (2 bandwidth^2)).

    Far from every row, it gives the level of the nearest ones and the slopes of a fit to them all.

    Parameters
    ----------
    bandwidth : float or "auto"
        One distance for all the columns, in their units. "auto" picks the one with the least
        leave-one-out error, judged on up to 2,000 rows.

    Attributes
    ----------
    bandwidth_ : float
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "bandwidth": params.POSITIVE | params.one_of("auto")
    }
    bandwidth_: float
    _is_flat: bool
    _smoother: "Smoother"

    def __init__(self, bandwidth: float | str = "auto") -> None:
        self.bandwidth = bandwidth

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Keep the rows and their one or more targets. A weight counts as so many rows."""
        from fastml._drivers import local_regression as local

        self._check_params()
        names, X = frames.column_names(X), densified(check_matrix(X))
        y = targets.check_values(y, len(X), type(self).__name__)
        kept = np.flatnonzero(weights := targets.check_weights(sample_weight, len(X)))
        rows = local.Rows(
            *(part[kept].astype(float, copy=False) for part in (X, as_columns(y), weights))
        )
        rows = local.merge_copies(rows) if self.bandwidth == "auto" else rows
        smoother = local.Smoother(rows, local.global_slopes(rows))
        bandwidth = smoother.best_bandwidth() if self.bandwidth == "auto" else float(self.bandwidth)
        self._set_fitted(
            names, X.shape[1], bandwidth_=bandwidth, _is_flat=y.ndim == 1, _smoother=smoother
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return the value of each row's own local fit."""
        X = densified(self._check_like_fit(X))
        found = self._smoother.predict(X.astype(float, copy=False), self.bandwidth_).astype(
            X.dtype, copy=False
        )
        return found[:, 0] if self._is_flat else found

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if smoother := state.get("_smoother"):
            state["_smoother"] = [*smoother.rows, smoother.slopes]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_smoother" in state:
            from fastml._drivers.local_regression import Rows, Smoother

            X, Y, weights, slopes = (np.array(part, float) for part in state["_smoother"])
            if check_matrix(X).shape != (len(weights), self.n_features_in_) or len(Y) != len(X):
                raise ValueError("its rows, targets and weights do not fit together")
            self._smoother = Smoother(Rows(X, check_matrix(Y), weights), slopes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags
