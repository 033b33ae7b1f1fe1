"""Random forests."""

from fastml.ensemble._classes import RandomForestClassifier, RandomForestRegressor

__all__ = ["RandomForestClassifier", "RandomForestRegressor"]
