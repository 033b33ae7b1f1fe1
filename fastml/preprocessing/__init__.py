"""Prepare columns for a model."""

from fastml.preprocessing._polynomial import PolynomialFeatures
from fastml.preprocessing._scaler import StandardScaler

__all__ = ["PolynomialFeatures", "StandardScaler"]
