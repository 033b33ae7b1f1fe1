"""What the kinds of k-means share."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.matrices import check_matrix
from fastml._core.roles import Transformer
from fastml._core.targets import check_weights
from fastml._drivers.assignment import FEW_CENTRES, label_directly
from fastml._drivers.kmeans import Space
from fastml._kernels.assign_direct import SAFE_DISTANCE
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.exceptions import ConvergenceWarning

START_RULES = {
    "n_clusters": params.integer(1),
    "init": params.one_of("k-means++", "random") | params.ARRAY | params.CALLABLE,
    "n_init": params.integer(1) | params.one_of("auto"),
}


def require_rows(n_rows: int, n_clusters: int) -> None:
    if n_rows < n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={n_clusters}.")


def warn_of_few_clusters(found: int, wanted: int, stacklevel: int = 3) -> None:
    warnings.warn(
        f"Number of distinct clusters ({found}) found smaller than n_clusters ({wanted}). "
        "X may have fewer distinct rows than that.",
        sklearn_bridge.shared_class(ConvergenceWarning),
        stacklevel=stacklevel,
    )


class CentreModel(Transformer):
    cluster_centers_: Array
    labels_: Array
    inertia_: float
    _on_sphere = False

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def _space(self, X: Any) -> tuple[Space, Array]:
        X = self._check_like_fit(X, keep_bytes=True)
        centres = self._checked_centres(X)
        return Space(X, len(centres), self._on_sphere), centres

    def _checked_centres(self, X: Any) -> Array:
        centres = np.ascontiguousarray(self.cluster_centers_)
        if centres.shape[1:] != X.shape[1:] or len(centres) == 0:
            raise ValueError(f"cluster_centers_ has shape {centres.shape}, and X has {X.shape}.")
        return centres

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "cluster_centers_" in state:  # a row would be nearest to no centre that is NaN
            self.cluster_centers_ = check_matrix(self.cluster_centers_, "cluster_centers_")

    def predict(self, X: Any) -> Array:
        """Return the label of the nearest centre to each row; the lowest, if several tie."""
        self._check_fitted()
        if self._on_sphere or len(self.cluster_centers_) > FEW_CENTRES or frames.is_sparse(X):
            space, centres = self._space(X)
            return space.labels(centres)
        rows = self._check_like_fit(X, keep_bytes=True, scan=False, keep_fortran=True)
        centres = self._checked_centres(rows).astype(float)
        labels, n_unsafe = label_directly(rows, centres)
        if n_unsafe or np.abs(centres).max() > SAFE_DISTANCE:  # X may hold a bad value
            check_matrix(X)
        return labels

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


class StartedModel(CentreModel):
    """One that lets its user choose the first centres."""

    n_clusters: int
    init: Any
    n_init: int | str

    def _starts(
        self, X: Any, rng: "np.random.Generator", random_runs: int
    ) -> tuple[str | Callable[[], Array], int]:
        """Return how to start a run, and how many runs to make."""
        if not (isinstance(self.init, str) or callable(self.init)):
            return lambda: self._checked_start(self.init, X), 1
        usual = 1 if self.init == "k-means++" else random_runs
        n_init = usual if self.n_init == "auto" else self.n_init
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
