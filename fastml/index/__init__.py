"""Search indexes. All kinds have one interface; `build_index` picks the kind."""

from fastml.index._approximate import GraphIndex, IVFIndex, LSHIndex
from fastml.index._base import Index
from fastml.index._choice import build_index
from fastml.index._exact import FlatIndex, InvertedIndex, KDTreeIndex

__all__ = [
    "FlatIndex",
    "GraphIndex",
    "IVFIndex",
    "Index",
    "InvertedIndex",
    "KDTreeIndex",
    "LSHIndex",
    "build_index",
]
