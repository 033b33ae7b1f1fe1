"""The base of every estimator: parameters, fitted state, and scikit-learn's protocols."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import columns, frames, sklearn_bridge
from fastml._core.matrices import check_matrix
from fastml._core.params import Rule
from fastml._core.saving import Saveable
from fastml.exceptions import NotFittedError

_ROUTED_METHODS = ("fit", "partial_fit", "score")
# Choices made by method calls, which a clone keeps as it keeps parameters.
_SETTINGS = ("_requests", "_output")


def _defaults(cls: type) -> dict[str, Any]:
    return {name: each.default for name, each in sorted(inspect.signature(cls).parameters.items())}


class Estimator(Saveable):
    _rules: ClassVar[Mapping[str, Rule]] = {}
    n_features_in_: int

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name."""
        return {name: getattr(self, name) for name in _defaults(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments. The next `fit` checks their values."""
        known = _defaults(type(self))
        if unknown := sorted(params.keys() - known.keys()):
            raise ValueError(
                f"Invalid parameter {unknown[0]!r} for estimator {type(self).__name__}. "
                f"Valid parameters are: {list(known)}."
            )
        for name, value in params.items():
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = _defaults(type(self))
        shown = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        changed = [f"{name}={text}" for name, text in shown.items() if text != repr(defaults[name])]
        return f"{type(self).__name__}({', '.join(changed)})"

    def _check_params(self) -> None:
        for name, rule in self._rules.items():
            rule.check(f"The {name!r} parameter of {type(self).__name__}", getattr(self, name))

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise sklearn_bridge.shared_class(NotFittedError)(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )

    def _set_fitted(self, names: list[str] | None, n_columns: int, **attributes: Any) -> None:
        """Store the results of a fit all at once, so that a fit that fails changes nothing."""
        vars(self).pop("feature_names_in_", None)
        if names is not None:
            attributes["feature_names_in_"] = np.array(names, object)
        vars(self).update(attributes, n_features_in_=n_columns)

    def _check_like_fit(self, X: Any, **options: Any) -> Any:
        """Check a matrix that must have the columns that `fit` saw."""
        self._check_fitted()
        if (frame := frames.as_frame(X)) is not None:
            columns.check_names(
                getattr(self, "feature_names_in_", None), frames.column_names(frame)
            )
        X = check_matrix(X if frame is None else frame, **options)
        columns.check_count(self.n_features_in_, X.shape[1], type(self).__name__)
        return X

    def set_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routing should pass to `fit`."""
        return self._request("fit", aliases)

    def set_partial_fit_request(self, **aliases: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routing should pass to `partial_fit`."""
        return self._request("partial_fit", aliases)

    def set_score_request(self, **aliases: bool | str | None) -> Self:
        """Say which metadata scikit-learn's routing should pass to `score`."""
        return self._request("score", aliases)

    def get_metadata_routing(self) -> Any:
        """Return the metadata requests, for scikit-learn."""
        chosen = getattr(self, "_requests", {})
        requests = {
            method: dict.fromkeys(self._metadata(method)) | chosen.get(method, {})
            for method in _ROUTED_METHODS
        }
        return sklearn_bridge.metadata_request(self, requests)

    def _metadata(self, method: str) -> list[str]:
        if not hasattr(self, method):
            return []
        names = inspect.signature(getattr(self, method)).parameters
        return [name for name in names if name not in ("X", "y")]

    def _request(self, method: str, aliases: dict[str, Any]) -> Self:
        if unknown := sorted(aliases.keys() - set(self._metadata(method))):
            raise TypeError(f"{type(self).__name__}.{method} takes no metadata named {unknown}.")
        chosen = getattr(self, "_requests", {})
        self._requests = chosen | {method: chosen.get(method, {}) | aliases}
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in vars(self)

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(**copy.deepcopy(self.get_params(deep=False)))
        vars(clone).update({name: vars(self)[name] for name in _SETTINGS if name in vars(self)})
        return clone

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))
