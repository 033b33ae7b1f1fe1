"""Clustering."""

from fastml.cluster._agglomerative import AgglomerativeClustering
from fastml.cluster._hierarchical import HierarchicalKMeans
from fastml.cluster._kmeans import KMeans
from fastml.cluster._minibatch import MiniBatchKMeans

__all__ = ["AgglomerativeClustering", "HierarchicalKMeans", "KMeans", "MiniBatchKMeans"]
