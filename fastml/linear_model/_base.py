"""What linear models share: predicting from `coef_` and `intercept_`, and common checks."""

import warnings
from typing import Any

import numpy as np

from fastml._core import frames, params, sklearn_bridge, targets
from fastml._core.estimator import Estimator
from fastml._core.matrices import name_bad_value
from fastml._core.roles import Classifier
from fastml._drivers import linear
from fastml._runtime.kinds import Array
from fastml.exceptions import ConvergenceWarning

UNIT_INTERVAL = params.Rule("from 0 to 1", lambda v: params.real(0).accepts(v) and v <= 1)
OPEN_INTERVAL = params.Rule("above 0 and below 1", lambda v: params.SHARE.accepts(v) and v < 1)
# The intercept of a class that has no weight, which no row may be given.
NEVER = -1e30


def warn_unconverged(message: str, stacklevel: int = 4) -> None:
    warnings.warn(message, sklearn_bridge.shared_class(ConvergenceWarning), stacklevel=stacklevel)


class LinearModel(Estimator):
    coef_: Any
    intercept_: Any

    def _scores(self, data: Any, exact: bool = False) -> tuple[Array, Any]:
        """Return X @ coef_.T + intercept_ in columns, in float64 if `exact`, and the type of X."""
        self._check_fitted()
        coef = self.coef_
        if type(coef) is not np.ndarray:
            coef = coef.toarray() if frames.is_sparse(coef) else np.asarray(coef)
        coef = coef[None] if coef.ndim == 1 else coef
        X = self._check_like_fit(data, scan=False, keep_fortran=len(coef) <= linear.MOST_BY_COLUMN)
        dtype = np.float64 if exact else X.dtype
        scores = linear.scores(X, coef, self.intercept_, dtype=dtype)
        name_bad_value(data, scores)
        return scores, X.dtype

    def _linear_prediction(self, X: Any) -> Array:
        scores = self._scores(X)[0]
        return scores[:, 0] if np.ndim(self.coef_) == 1 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LinearClassifier(LinearModel, Classifier):
    classes_: Array

    def decision_function(self, X: Any) -> Array:
        """Return each class's score; for two classes, that of the second alone."""
        scores = self._scores(X)[0]
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score."""
        scores = self._scores(X, exact=True)[0]
        return self.classes_.take(linear.best_classes(scores))

    def _labels(self, y: Any, n_rows: int) -> Array:
        return targets.single_output(targets.check_labels(y, n_rows, type(self).__name__))

    @staticmethod
    def _row_weights(sample_weight: Any, class_weight: Any, classes: Array, codes: Array) -> Array:
        weights = targets.check_weights(sample_weight, len(codes))
        if class_weight is None:
            return weights
        return weights * targets.class_weights(class_weight, classes, codes, weights)[codes]

    def _check_several(self, classes: Array) -> None:
        if len(classes) < 2:
            raise ValueError(
                f"{type(self).__name__} needs samples of at least 2 classes, but the data "
                f"contains only one class: {classes.tolist()[0]!r}."
            )
