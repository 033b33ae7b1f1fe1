"""The short route for one query: all that a search needs is set up once, and used again."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastml._drivers.results import empty_nearest
from fastml._drivers.saved_arrays import ROW_TYPES
from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.one_query import Checked, Part, answer
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml.index._metrics import Metric, unchanged
from fastml.index._segments import Segment

_TYPES = frozenset(map(np.dtype, ROW_TYPES))
_INDEX_TYPES = frozenset(map(np.dtype, ("i4", "i8")))
_NO_IDS = np.empty(0, np.int64)
_MOST_K = 1000
_LARGEST = np.float64(LARGEST_VALUE)  # or it would overflow beside float32


def is_plain(Q: Any, metric: Metric, n_columns: int, is_dense: bool) -> bool:
    """Whether queries of this class, dtype and shape can be left to a kernel to check."""
    is_known = type(Q) is np.ndarray if is_dense else getattr(Q, "format", "") == "csr"
    if not (is_known and Q.shape in ((n_columns,), (1, n_columns))):
        return False
    return Q.dtype == np.uint8 if metric.name == "hamming_packed" else Q.dtype in _TYPES


def _as_csr(Q: Any) -> Csr | None:
    rows = Csr(Q.indptr, Q.indices, Q.data)
    for array in rows:
        if array.ndim != 1 or not array.flags.carray:
            return None
    return (
        rows if rows.starts.dtype in _INDEX_TYPES and rows.columns.dtype in _INDEX_TYPES else None
    )


def _as_set(Q: Any) -> Csr | None:
    rows = _as_csr(Q)
    if rows is None or np.count_nonzero(np.abs(rows.values) <= _LARGEST) < len(rows.values):
        return None
    return Csr(rows.starts, rows.columns, rows.values.astype(bool).astype(np.float32))


def _as_vector(Q: Array) -> Array | None:
    return Q.ravel() if Q.flags.aligned else None


def _embedded(metric: Metric, Q: Array) -> Array | None:
    try:
        return _as_vector(metric.embed(Q.ravel()[None], "Q"))
    except ValueError:
        return None


def _reader(metric: Metric, is_dense: bool) -> Callable[[Any], Any]:
    if not is_dense:
        return _as_set if metric.name == "jaccard" else _as_csr
    is_embedded = metric.name in ("haversine", "hamming_packed")
    return partial(_embedded, metric) if is_embedded else _as_vector


class Session:
    """One thread's means to find the k nearest in one snapshot."""

    def __init__(
        self, parts: Sequence[Part], shape: tuple, dtype: Any, metric: Metric, is_dense: bool
    ) -> None:
        self.parts, self.dtype, self.read = parts, dtype, _reader(metric, is_dense)
        # A kernel's powers and arcs could differ in the last bit from those of a batch.
        self.finish = None if metric.finish in (unchanged, np.sqrt) else metric.finish
        self.distances = np.empty(shape, np.float64 if self.finish else dtype)
        self.ids = np.empty(shape, np.int64)
        self.flat = self.distances.ravel(), self.ids.ravel()

    def run(self, Q: Any) -> tuple[Array, Array] | None:
        """Return the distances and ids, or None to leave the query to the general route."""
        query, (distances, ids) = self.read(Q), self.flat
        for part in self.parts:
            if query is None or not answer(part, query, distances, ids):
                return None
        if self.finish:
            return self.finish(self.distances).astype(self.dtype), self.ids.copy()
        return self.distances.copy(), self.ids.copy()


def make_parts(
    segments: Sequence[Segment], Q: Any, k: int, metric: Metric, finder_for: Callable[..., Any]
) -> list[Part] | None:
    """Return None if a segment has no short route, or the result would need padding."""
    if not 0 < k <= min(_MOST_K, sum(segment.size for segment in segments)):
        return None
    best, parts, wants_root = empty_nearest(1, k), [], int(metric.finish is np.sqrt)
    for segment in segments:
        ids, count = segment.ids, min(k, segment.size)
        if (finder := finder_for(segment, count)) is None:
            return None
        if type(Q) is np.ndarray:
            assert metric.dense is not None
            probe = np.empty((1, metric.embedded_columns(Q.size)), metric.dense.probe_dtype)
            finder = Checked(finder, probe)
        listed, first_id = (_NO_IDS, ids.start) if isinstance(ids, range) else (ids, 0)
        is_first, is_last = int(segment is segments[0]), int(segment is segments[-1])
        own = empty_nearest(1, count)
        parts.append(Part(finder, own, listed, first_id, is_first, best, is_last, wants_root))
    return parts
