"""Search indexes. All kinds have one interface; `build_index` picks the kind."""

from fastml.index._base import Index
from fastml.index._kinds import FlatIndex, InvertedIndex, KDTreeIndex, build_index

__all__ = ["FlatIndex", "Index", "InvertedIndex", "KDTreeIndex", "build_index"]
