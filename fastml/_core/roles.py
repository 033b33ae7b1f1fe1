"""What classifiers, regressors and transformers add to an estimator."""

from typing import Any, Self

import numpy as np

from fastml._core import frames, params, sklearn_bridge, targets
from fastml._core.estimator import Estimator
from fastml._runtime.kinds import Array


def as_columns(y: Array) -> Array:
    return y[:, None] if y.ndim == 1 else y


def check_outputs(y: Array, n_outputs: int, name: str = "y") -> Array:
    y = as_columns(y)
    if y.shape[1] != n_outputs:
        raise ValueError(f"{name} has {y.shape[1]} outputs, and the model has {n_outputs}.")
    return y


def r2_from_errors(errors: Array, truth: Array, weights: Array) -> Any:
    """Return R^2, averaged over outputs, given each one's weighted sum of squared errors."""
    shifted = truth - truth[weights.argmax()].astype(np.float64)  # a constant becomes exactly 0
    spread = np.einsum("i,ij->j", weights, (shifted - np.average(shifted, 0, weights)) ** 2)
    unexplained = np.where(spread > 0, errors / np.where(spread > 0, spread, 1), errors > 0)
    return 1 - unexplained.mean(axis=-1)


class Classifier(Estimator):
    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows for which every output is predicted correctly."""
        predicted = as_columns(self.predict(X))
        labels = targets.check_labels(y, len(predicted), type(self).__name__)
        labels = check_outputs(labels, predicted.shape[1])
        for known, given in zip(predicted.T, labels.T, strict=True):
            targets.check_same_kind(known, given)
        weights = targets.check_weights(sample_weight, len(labels))
        return float(np.average((predicted == labels).all(axis=1), weights=weights))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags


class Regressor(Estimator):
    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2, averaged over the outputs."""
        predicted = as_columns(self.predict(X)).astype(np.float64)
        truth = targets.check_values(y, len(predicted), type(self).__name__)
        truth = check_outputs(truth, predicted.shape[1])
        weights = targets.check_weights(sample_weight, len(truth))
        errors = np.einsum("i,ij->j", weights, (predicted - truth) ** 2)
        return float(r2_from_errors(errors, truth, weights)) if len(truth) > 1 else np.nan

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        tags.target_tags.required = True
        return tags


class Transformer(Estimator):
    @property
    def _n_features_out(self) -> int:
        raise NotImplementedError

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` makes."""
        self._check_fitted()
        if input_features is not None:
            if list(getattr(self, "feature_names_in_", input_features)) != list(input_features):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(input_features) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to number of features "
                    f"({self.n_features_in_}), got {len(input_features)}."
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._n_features_out)], object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return "pandas" or "polars" frames, or arrays by "default"."""
        (params.one_of("default", "pandas", "polars") | params.NONE).check("transform", transform)
        if transform is not None:
            self._output = transform
        return self

    def _as_output(self, result: Any, X: Any) -> Any:
        library = getattr(self, "_output", None)
        library = library or sklearn_bridge.setting("transform_output", "default")
        if library == "default":
            return result
        if frames.is_sparse(result):
            raise ValueError(
                f"{library.capitalize()} output does not support sparse data. "
                'Call set_output(transform="default") on this step.'
            )
        names = self.get_feature_names_out()
        if library == "polars":
            import polars

            return polars.DataFrame(result, schema=names.tolist(), orient="row")
        import pandas

        index = X.index if isinstance(X, pandas.DataFrame) else None
        return pandas.DataFrame(result, index, names, copy=False)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags
