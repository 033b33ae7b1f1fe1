from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.roles import Preprocessor
from fastml._core.targets import check_weights
from fastml._drivers import columnwise
from fastml._drivers.columnwise import Present
from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.columnwise import DIVIDE, MULTIPLY, standardise
from fastml._runtime.kinds import Array

# A spread below this share of the mean is the rounding of one number, such as 0.3 and 0.1 + 0.2.
_ROUNDING = 2.0**-51


class StandardScaler(Preprocessor):
    """Give each column a mean of 0 and a variance of 1. Missing values are skipped, and stay.

    Parameters
    ----------
    copy : bool
        A hint. X is never changed.
    with_mean : bool
        Whether to subtract the mean. It must be False for sparse X.
    with_std : bool
        Whether to divide by the standard deviation.

    Attributes
    ----------
    mean_, var_, scale_ : array of shape (n_features,), or None where not needed
        A constant column has a scale of 1.
    n_samples_seen_ : number, or one for each column if they differ in their missing values
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = dict.fromkeys(
        ["copy", "with_mean", "with_std"], params.BOOLEAN
    )
    mean_: Any
    var_: Any
    scale_: Any
    n_samples_seen_: Any

    def __init__(self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure the columns. A weight counts as that many copies of a row."""
        self._check_params()
        names = frames.column_names(X)
        return self._store(names, self._measure(X, check_matrix, sample_weight))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measure further rows, as if they had been in `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, sample_weight=sample_weight)
        self._check_params()
        found = self._measure(X, self._check_like_fit, sample_weight)
        kept = self.n_samples_seen_, self.mean_, self.var_
        earlier = Present(*(np.nan_to_num(0.0 if part is None else part) for part in kept))
        return self._store(getattr(self, "feature_names_in_", None), earlier.merge(found))

    def _measure(self, X: Any, check: Any, sample_weight: Any) -> Present:
        matrix = check(self._centrable(X), if_missing=None, scan=False, keep_csc=True)
        weights = None if sample_weight is None else check_weights(sample_weight, matrix.shape[0])
        found = columnwise.present_moments(matrix, weights)
        if not found.is_within(LARGEST_VALUE):
            check(X, if_missing=None)  # which names the cell
        return found

    def _store(self, names: Any, found: Present) -> Self:
        counts, means, variances = found
        scales = np.sqrt(variances)
        scales[scales <= _ROUNDING * abs(means)] = 1
        means[counts == 0] = variances[counts == 0] = np.nan
        seen = counts[0] if counts.min() == counts.max() else counts
        if (seen == seen.round()).all() and seen.max() < 2**53:
            seen = seen.astype(np.int64)
        self._set_fitted(
            names,
            len(means),
            mean_=means if self.with_mean or self.with_std else None,
            var_=variances if self.with_std else None,
            scale_=scales if self.with_std else None,
            n_samples_seen_=seen,
        )
        return self

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return (X - mean_) / scale_."""
        matrix = self._check_like_fit(
            self._centrable(X), if_missing=None, scan=False, keep_csc=True
        )
        means, scales = self._map()
        if frames.is_sparse(matrix):
            return self._like_input(columnwise.mapped_sparse(matrix, DIVIDE, scales), X)
        result, n_bad = columnwise.mapped(standardise, matrix, means, scales, LARGEST_VALUE)
        if n_bad:
            check_matrix(X, if_missing=None)  # which names the cell
        return self._like_input(result, X)

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Return X * scale_ + mean_."""
        matrix = self._check_like_fit(self._centrable(X), if_missing=None, keep_csc=True)
        means, scales = self._map()
        if frames.is_sparse(matrix):
            return self._in_sparse_form(columnwise.mapped_sparse(matrix, MULTIPLY, scales), X)
        return columnwise.restored(matrix, means, scales)

    def _map(self) -> tuple[Array, Array]:
        shape = (self.n_features_in_,)
        means = np.require(self.mean_, float, ["C", "A"]) if self.with_mean else np.zeros(shape)
        scales = np.require(self.scale_, float, ["C", "A"]) if self.with_std else np.ones(shape)
        if not means.shape == scales.shape == shape:
            raise ValueError(f"mean_ and scale_ must have shape {shape}. Call 'fit' again.")
        return means, scales

    def _centrable(self, X: Any) -> Any:
        if self.with_mean and frames.is_sparse(X):
            raise ValueError("Cannot center sparse matrices: pass with_mean=False, or dense X.")
        return X

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the input's columns."""
        return self._names_in(input_features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, not self.with_mean
        return tags
