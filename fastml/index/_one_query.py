"""The short route for one query: all that a search needs is set up once, and used again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastml._drivers.results import empty_nearest
from fastml._kernels.one_query import Checked, Part, answer
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml.index._segments import Segment

_TYPES = frozenset(map(np.dtype, ("f4", "f8", "u1", "i1")))
_INDEX_TYPES = frozenset(map(np.dtype, ("i4", "i8")))
_NO_IDS = np.empty(0, np.int64)
_MOST_K = 1000


def is_plain(Q: Any, n_columns: int, is_dense: bool) -> bool:
    """Whether queries of this class, dtype and shape can go to a kernel as they are."""
    is_known = type(Q) is np.ndarray if is_dense else getattr(Q, "format", "") == "csr"
    return is_known and Q.shape in ((n_columns,), (1, n_columns)) and Q.dtype in _TYPES


def _as_csr(Q: Any) -> Csr | None:
    rows = Csr(Q.indptr, Q.indices, Q.data)
    for array in rows:
        if array.ndim != 1 or not array.flags.carray:
            return None
    return (
        rows if rows.starts.dtype in _INDEX_TYPES and rows.columns.dtype in _INDEX_TYPES else None
    )


class Session:
    """One thread's means to find the k nearest in one snapshot."""

    def __init__(self, parts: Sequence[Part], k: int, dtype: Any) -> None:
        self.parts, self.k, self.dtype = parts, k, np.dtype(dtype)

    def run(self, Q: Any) -> tuple[Array, Array] | None:
        """Return the distances and ids, or None to leave the query to the general route."""
        query = (Q.ravel() if Q.flags.aligned else None) if type(Q) is np.ndarray else _as_csr(Q)
        distances, ids = np.empty(self.k, self.dtype), np.empty(self.k, np.int64)
        for part in self.parts:
            if query is None or not answer(part, query, distances, ids):
                return None
        return (distances, ids) if Q.ndim == 1 else (distances[None], ids[None])


def make_parts(
    segments: Sequence[Segment], Q: Any, k: int, wants_root: bool, finder_for: Callable[..., Any]
) -> list[Part] | None:
    """Return None if a segment has no short route, or the result would need padding."""
    if not 0 < k <= min(_MOST_K, sum(segment.size for segment in segments)):
        return None
    best, parts = empty_nearest(1, k), []
    for segment in segments:
        ids, count = segment.ids, min(k, segment.size)
        if (finder := finder_for(segment, count)) is None:
            return None
        if type(Q) is np.ndarray:
            finder = Checked(finder, np.empty((1, Q.size)))
        listed, first_id = (_NO_IDS, ids.start) if isinstance(ids, range) else (ids, 0)
        is_first, is_last = int(segment is segments[0]), int(segment is segments[-1])
        own = empty_nearest(1, count)
        parts.append(Part(finder, own, listed, first_id, is_first, best, is_last, int(wants_root)))
    return parts
