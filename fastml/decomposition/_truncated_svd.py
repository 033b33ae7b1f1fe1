from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params
from fastml._runtime.kinds import Array
from fastml.decomposition._projection import NORMALIZERS, Projection, reading


class TruncatedSVD(Projection):
    """The best approximation U diag(s) V' of a given rank to X, which is not centred.

    `components_` is V', `singular_values_` is s, `left_vectors(X)` is U and `transform(X)` is U s.

    Parameters
    ----------
    n_components : int
    algorithm : "randomized", "exact" or "arpack"
        "randomized" approximates, unless the exact answer is as quick. "arpack" means "exact".
    n_iter : int
        The power steps of "randomized".
    n_oversamples : int
        The spare vectors of "randomized".
    power_iteration_normalizer, tol
        Hints.
    random_state : int, Generator, RandomState or None
        Used by "randomized" alone.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
    singular_values_ : array of shape (n_components,)
    explained_variance_, explained_variance_ratio_ : arrays of shape (n_components,)
        The variance of the rows along each component, and its share of the columns' variances.
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "n_components": params.integer(1),
        "algorithm": params.one_of("randomized", "exact", "arpack"),
        "n_iter": params.integer(0),
        "n_oversamples": params.integer(1),
        "power_iteration_normalizer": NORMALIZERS,
        "random_state": params.RANDOM_STATE,
        "tol": params.real(0),
    }
    singular_values_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "randomized",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        tol: float = 0.0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components. A weight counts as that many copies of a row."""
        from fastml._drivers.singular import Sketch
        from fastml._drivers.truncated import truncated_svd

        self._check_params()
        k, sketch = int(self.n_components), None
        if self.algorithm == "randomized":
            sketch = Sketch(self.n_iter, self.n_oversamples, params.make_rng(self.random_state))
        with reading(X, sample_weight) as (names, X, weights):
            if k > X.shape[1]:
                raise ValueError(f"n_components={k} must be at most n_features={X.shape[1]}.")
            found = truncated_svd(X, weights, k, sketch)
        self._set_fitted(
            names,
            X.shape[1],
            components_=found.axes.astype(X.dtype, copy=False),
            singular_values_=found.singular_values,
            explained_variance_=found.variances,
            explained_variance_ratio_=found.variances / (found.total_variance or 1),
        )
        return self

    def _coefficients(self) -> tuple[Array, None]:
        return self.components_, None

    def left_vectors(self, X: Any) -> Array:
        """Return the rows of U for these rows of X. A singular value of 0 has a column of zeros."""
        coordinates = np.asarray(self.transform(X))
        values = np.where(self.singular_values_ > 0, self.singular_values_, np.inf)
        return (coordinates / values).astype(coordinates.dtype, copy=False)

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that have these coordinates, and none along other components."""
        self._check_fitted()
        return self._restore(X, self.components_, 0.0)
