"""Decision trees that take numbers, categories and missing values as they come."""

from fastml.tree._classes import DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
from fastml.tree._export import export_graphviz, export_text

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ID3Classifier",
    "export_graphviz",
    "export_text",
]
