"""Indexes that trade a stated share of the true neighbours for speed."""

import os
from functools import partial
from typing import Any, ClassVar, Self

from fastml._core import params
from fastml._core.saving import load
from fastml._drivers.results import Goal
from fastml._kernels.collect import Nearest
from fastml._runtime.kinds import Array
from fastml.index._base import Index
from fastml.index._exact import DenseRows, SparseRows
from fastml.index._input import Source, read_source
from fastml.index._metrics import Metric, find_metric
from fastml.index._segments import Segment, Structure

# Fewer rows are searched exactly: that is as fast, and they are too few to measure recall on.
_LEAST_ROWS = 4096
_LEAST_QUERIES, _MOST_QUERIES = 20, 2000
_LEAST_COMPACT_COLUMNS = 64
# Recall on given queries is measured again when this share of a segment's rows has been removed.
_MOST_UNMEASURED = 0.02


class ApproximateIndex(Index):
    """Each large segment is an approximate structure over an exact one, with its own curves."""

    metrics: ClassVar[tuple[str, ...]]

    def __init__(
        self, X: Any, metric: str = "euclidean", ids: Any = None, *, recall: float = 0.95
    ) -> None:
        params.SHARE.check("recall", recall)
        self._start(read_source(X, find_metric(metric)), ids, recall)

    def _start(self, source: Source, ids: Any, recall: float = 1.0) -> None:
        self._recall, self._queries = float(recall), None
        super()._start(source, ids)

    @property
    def recall(self) -> float:
        return self._recall

    @property
    def _structure(self) -> Any:
        """The class of the large segments. It is imported on first use, to keep start-up short."""
        raise NotImplementedError

    def _layout_for(self, metric: Metric, is_sparse: bool) -> Any:
        if metric.name not in self.metrics:
            raise ValueError(
                f"{type(self).__name__} has the metrics {self.metrics}, not {metric.name}."
            )
        return (SparseRows if metric.dense is None else DenseRows)(metric, is_sparse, self)

    def _build(self, rows: Any) -> Structure:
        exact = super()._build(rows)
        return exact if len(exact) < _LEAST_ROWS else self._build_over(exact)

    def _build_over(self, exact: Structure) -> Structure:
        return self._structure.build(exact, self._queries)

    def _restore(self, arrays: dict[str, Array]) -> Structure:
        exact = super()._restore(arrays)
        if "held_out" not in arrays:
            return exact
        structure = self._structure.restore(exact, arrays)
        structure.queries = self._queries
        return structure

    def _search_segment(self, segment: Segment, probes: Any, k: int, goal: Goal | None) -> Nearest:
        if not isinstance(segment.structure, self._structure):
            return super()._search_segment(segment, probes, k, goal)
        return segment.structure.approximately(
            probes, k, segment.visibility, self._aim(segment, goal), segment.allowed_share
        )

    def _finder(self, segment: Segment, k: int, goal: Goal | None) -> Any:
        if not isinstance(segment.structure, self._structure):
            return super()._finder(segment, k, goal)
        return segment.structure.finder(k, segment.visibility, self._aim(segment, goal))

    def _aim(self, segment: Segment, goal: Goal | None) -> Goal:
        """Hidden rows push the true neighbours further out than the curves have measured."""
        goal, share = goal or Goal(self._recall), segment.size / len(segment.ids)
        return goal if share == 1 else goal._replace(recall=1 - (1 - goal.recall) * share**0.5)

    def calibrate(self, queries: Any) -> None:
        """Measure recall on these queries from now on, and not on the index's own rows.

        Use it when queries are unlike the rows. A few hundred typical ones are enough. At most
        2,000 are kept, and they are saved with the index.
        """
        probes = self._read(queries, "queries").matrix
        if probes.shape[0] < _LEAST_QUERIES:
            raise ValueError(
                f"calibrate needs {_LEAST_QUERIES} queries or more; got {probes.shape[0]}."
            )
        probes = probes[:: -(-probes.shape[0] // _MOST_QUERIES)].copy()
        with self._writer():
            segments = tuple(self._measured(segment, probes) for segment in self._snapshot.segments)
            self._queries = probes
            self._snapshot = self._snapshot._replace(segments=segments, idle={})

    def _measured(self, segment: Segment, probes: Any) -> Segment:
        if not isinstance(segment.structure, self._structure):
            return segment
        rows = segment.visibility, segment.size
        return segment._replace(structure=segment.structure.calibrated(probes, rows=rows))

    def remove(self, ids: Any) -> None:
        """Remove the rows with these ids. If one is absent, none is removed."""
        super().remove(ids)
        if self._queries is not None:
            with self._writer():
                segments = tuple(map(self._kept_true, self._snapshot.segments))
                self._snapshot = self._snapshot._replace(segments=segments, idle={})

    def _kept_true(self, segment: Segment) -> Segment:
        """The rows that have gone may be just those near the queries that were given."""
        structure: Any = segment.structure
        if not isinstance(structure, self._structure):
            return segment
        is_stale = segment.size < (1 - _MOST_UNMEASURED) * structure.measured_on[1]
        return self._measured(segment, self._queries) if is_stale else segment

    def __getstate__(self) -> dict[str, Any]:
        queries = None if self._queries is None else self._layout.build(self._queries).arrays()
        return super().__getstate__() | {"recall": self._recall, "queries": queries}

    def _restore_settings(self, state: dict[str, Any]) -> None:
        params.SHARE.check("recall", state["recall"])
        self._recall, self._queries = state["recall"], None
        if state["queries"] is not None:
            self._queries = self._layout.restore(state["queries"], self.n_features).take(
                slice(None)
            )


class IVFIndex(ApproximateIndex):
    """Approximate search of dense rows: k-means lists over byte codes, with exact re-ranking.

    `recall` is the default for searches. With `compact`, all but the rows themselves takes at most
    an eighth of the size of float32 rows, and searches are slower. See `Index` for the rest of the
    interface.
    """

    metrics = ("euclidean", "sqeuclidean", "cosine", "inner_product")
    _is_compact = False

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        ids: Any = None,
        *,
        recall: float = 0.95,
        compact: bool = False,
    ) -> None:
        params.BOOLEAN.check("compact", compact)
        self._is_compact = bool(compact)
        super().__init__(X, metric, ids, recall=recall)

    @classmethod
    def build_file(
        cls,
        path: str | os.PathLike[str],
        X: Any,
        metric: str = "euclidean",
        ids: Any = None,
        *,
        recall: float = 0.95,
        compact: bool = False,
    ) -> Self:
        """Build an index into a file, in bounded memory, and return it memory-mapped.

        X is an array of any size that can be sliced, such as a memory map, or an iterable of chunks
        of rows. `ids` are those of all rows. An old file at `path` is replaced only on success.
        """
        from fastml.index._file_building import build_file

        build_file(path, X, ids, partial(cls, metric=metric, recall=recall, compact=compact))
        return load(path, mmap=True)

    def _start(self, source: Source, ids: Any, recall: float = 1.0) -> None:
        self._check_room(source.X.shape[1])
        super()._start(source, ids, recall)

    def _check_room(self, n_columns: int) -> None:
        if self._is_compact and n_columns < _LEAST_COMPACT_COLUMNS:
            raise ValueError(
                f"compact=True needs {_LEAST_COMPACT_COLUMNS} columns or more, and X has "
                f"{n_columns}: an eighth of so short a row holds no code. Leave it out."
            )

    def _build_over(self, exact: Structure) -> Structure:
        return self._structure.build(exact, self._queries, self._is_compact)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"compact": self._is_compact}

    def _restore_settings(self, state: dict[str, Any]) -> None:
        super()._restore_settings(state)
        self._is_compact = bool(state["compact"])
        self._check_room(self.n_features)

    @property
    def _structure(self) -> Any:
        from fastml._drivers.inverted_file import InvertedFile

        return InvertedFile


class GraphIndex(ApproximateIndex):
    """Approximate search of dense rows for queries that come one at a time: a walk through a graph.

    `recall` is the default for searches. See `Index` for the rest of the interface.
    """

    metrics = IVFIndex.metrics

    @property
    def _structure(self) -> Any:
        from fastml._drivers.graph import GraphSearch

        return GraphSearch


class LSHIndex(ApproximateIndex):
    """Approximate search by locality-sensitive hashing, with exact re-ranking.

    `recall` is the default for searches. See `Index` for the rest of the interface.
    """

    metrics = ("euclidean", "sqeuclidean", "cosine", "hamming", "hamming_packed", "jaccard")

    @property
    def _structure(self) -> Any:
        from fastml._drivers.hashing import Hashing

        return Hashing
