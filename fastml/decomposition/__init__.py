"""Dimensionality reduction."""

from fastml.decomposition._factor_analysis import FactorAnalysis
from fastml.decomposition._pca import PCA
from fastml.decomposition._truncated_svd import TruncatedSVD

__all__ = ["PCA", "FactorAnalysis", "TruncatedSVD"]
