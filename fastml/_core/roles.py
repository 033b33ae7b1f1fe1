"""What classifiers, regressors and transformers add to an estimator."""

from typing import Any, Self

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.estimator import Estimator
from fastml._runtime.kinds import Array


def as_columns(y: Array) -> Array:
    return y[:, None] if y.ndim == 1 else y


def check_outputs(y: Array, n_outputs: int, name: str = "y") -> Array:
    y = as_columns(y)
    if y.shape[1] != n_outputs:
        raise ValueError(f"{name} has {y.shape[1]} outputs, and the model has {n_outputs}.")
    return y


def explained_shares(errors: Array, spreads: Array) -> Array:
    """Return R^2 of each output, given its squared errors and its squares about its mean."""
    return 1 - np.where(spreads > 0, errors / np.where(spreads > 0, spreads, 1), errors > 0)


def r2_from_errors(errors: Array, truth: Array, weights: Array) -> Any:
    """Return R^2, averaged over outputs, given each one's weighted sum of squared errors."""
    from fastml._drivers.errors import sum_errors

    spreads = sum_errors(truth, truth, np.require(weights, float, ["C", "A"]), spreads=True).spreads
    return explained_shares(errors, spreads).mean(axis=-1)


class Classifier(Estimator):
    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of rows for which every output is predicted correctly."""
        from fastml.metrics import accuracy_score

        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)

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
        from fastml.metrics import r2_score

        return r2_score(y, self.predict(X), sample_weight=sample_weight)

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
        self._names_in(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{i}" for i in range(self._n_features_out)], object)

    def _names_in(self, input_features: Any) -> Array:
        """Return the names of the input's columns: those given, those of `fit`, or x0, x1..."""
        self._check_fitted()
        seen = getattr(self, "feature_names_in_", None)
        if input_features is None:
            numbered = (f"x{i}" for i in range(self.n_features_in_))
            return np.array(list(numbered if seen is None else seen), object)
        if seen is not None and list(seen) != list(input_features):
            raise ValueError("input_features is not equal to feature_names_in_.")
        if len(input_features) != self.n_features_in_:
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(input_features)}."
            )
        return np.array(list(input_features), object)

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

            rows = result.tolist() if result.dtype == object else result
            return polars.DataFrame(rows, names.tolist(), orient="row", infer_schema_length=None)
        import pandas

        index = X.index if isinstance(X, pandas.DataFrame) else None
        return pandas.DataFrame(result, index, names, copy=False)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import TransformerTags

        tags = super().__sklearn_tags__()
        tags.transformer_tags = TransformerTags()
        return tags


class Preprocessor(Transformer):
    """A transformer that keeps float32 as float32, and sparse rows sparse."""

    def fit(self, X: Any, y: Any = None) -> Self:
        raise NotImplementedError

    def transform(self, X: Any) -> Any:
        raise NotImplementedError

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and transform the same rows."""
        return self.fit(X, y, **fit_params).transform(X)

    def _like_input(self, result: Any, X: Any) -> Any:
        return self._as_output(self._in_sparse_form(result, X), X)

    @staticmethod
    def _in_sparse_form(result: Any, X: Any) -> Any:
        """SciPy's matrices and arrays give `*` different meanings, so the caller's kind is kept."""
        if not frames.is_sparse(result):
            return result
        import scipy.sparse as sp

        form = "csc" if X.format == "csc" else "csr"
        return getattr(sp, f"{form}_{'matrix' if isinstance(X, sp.spmatrix) else 'array'}")(result)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
