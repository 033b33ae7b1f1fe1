"""What the decompositions share."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import are_suspect, check_matrix
from fastml._core.roles import Transformer
from fastml._core.targets import check_weights
from fastml._drivers.coordinates import coordinates
from fastml._drivers.linear import MOST_BY_COLUMN
from fastml._drivers.low_rank import LowRankGaussian
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified

NORMALIZERS = params.one_of("auto", "QR", "LU", "none")


@contextlib.contextmanager
def reading(data: Any, sample_weight: Any) -> Iterator[tuple[Any, Any, Array | None]]:
    """Yield the names, rows and weights. Values are searched only if the sums show a bad one."""
    from fastml._drivers.principal import NotFinite

    X = check_matrix(data, scan=sample_weight is not None)
    weights = None if sample_weight is None else check_weights(sample_weight, X.shape[0])
    try:
        yield frames.column_names(data), X, weights
    except NotFinite:
        check_matrix(data)
        raise ValueError("The weighted squares of X overflow. Scale sample_weight down.") from None


class Projection(Transformer):
    components_: Array

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        raise NotImplementedError

    def _coefficients(self) -> tuple[Array, Array | None]:
        """Return what `transform` multiplies by, and what it subtracts first."""
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        """Return the coordinates of each row."""
        self._check_fitted()
        axes, centre = self._coefficients()
        rows = self._check_like_fit(X, scan=False, keep_fortran=len(axes) <= MOST_BY_COLUMN)
        out = coordinates(rows, axes, centre)
        # A bad value shows in the result, which is smaller to search than X.
        if are_suspect(out) or not out.size:
            check_matrix(X)
        return self._as_output(out, X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the coordinates of each row."""
        return self.fit(X, y, sample_weight).transform(X)

    def _restore(self, X: Any, axes: Array, mean: Any) -> Array:
        if len(axes) == 0:
            return np.tile(mean, (len(X), 1))
        Z = densified(check_matrix(X))
        if Z.shape[1] != len(axes):
            raise ValueError(f"X has {Z.shape[1]} columns, and there are {len(axes)} components.")
        return coordinates(Z, axes.T, None, mean)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class GaussianProjection(Projection):
    """One whose components are those of a Gaussian model of the rows."""

    def _gaussian(self) -> LowRankGaussian:
        raise NotImplementedError

    def get_covariance(self) -> Array:
        """Return the model's covariance."""
        self._check_fitted()
        return self._gaussian().covariance()

    def get_precision(self) -> Array:
        """Return the inverse of the model's covariance."""
        self._check_fitted()
        return self._gaussian().precision()

    def score_samples(self, X: Any) -> Array:
        """Return the log density of each row."""
        X = self._check_like_fit(X)
        return self._gaussian().log_densities(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density."""
        log_densities = self.score_samples(X)
        return float(np.average(log_densities, 0, check_weights(sample_weight, len(log_densities))))
