"""Linear models."""

from fastml._drivers.families import Family, Link
from fastml.linear_model._glm import GammaRegressor, GeneralizedLinearModel, PoissonRegressor
from fastml.linear_model._least_squares import LinearRegression, Ridge
from fastml.linear_model._local import LocallyWeightedRegression
from fastml.linear_model._logistic import LogisticRegression
from fastml.linear_model._sgd import SGDClassifier, SGDRegressor

__all__ = [
    "Family",
    "GammaRegressor",
    "GeneralizedLinearModel",
    "LinearRegression",
    "Link",
    "LocallyWeightedRegression",
    "LogisticRegression",
    "PoissonRegressor",
    "Ridge",
    "SGDClassifier",
    "SGDRegressor",
]
