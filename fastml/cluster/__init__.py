"""Clustering."""

from fastml.cluster._kmeans import KMeans

__all__ = ["KMeans"]
