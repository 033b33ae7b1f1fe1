"""Nearest-neighbour search, classification and regression."""

from fastml.neighbors._classification import KNeighborsClassifier, KNeighborsClassifierCV
from fastml.neighbors._precomputed import Precomputed as Precomputed  # saved files name it
from fastml.neighbors._regression import KNeighborsRegressor, KNeighborsRegressorCV
from fastml.neighbors._unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "NearestNeighbors",
]
