"""Errors and warnings. Once scikit-learn is loaded, each also derives from its namesake there."""

__all__ = [
    "ConvergenceWarning",
    "DataConversionWarning",
    "NotFittedError",
    "UndefinedMetricWarning",
]


class NotFittedError(ValueError, AttributeError):
    """An estimator was used before `fit`."""


class ConvergenceWarning(UserWarning):
    """A fit ended without the result that was asked for."""


class DataConversionWarning(UserWarning):
    """Input was reshaped or converted in a way that the caller may not expect."""


class UndefinedMetricWarning(UserWarning):
    """A metric has no value on these data, such as the AUC of one class."""
