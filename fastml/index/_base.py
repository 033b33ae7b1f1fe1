"""The interface that all indexes share."""

import os
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._core import columns, frames, params
from fastml._core.matrices import MOST_ROWS
from fastml._core.saving import Saveable
from fastml._drivers import results
from fastml._drivers.results import Goal, Pairs
from fastml._kernels.collect import NO_ROW, Nearest
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml.index import _segments
from fastml.index._ids import PADDING, ascending, check_ids, check_new_ids, some
from fastml.index._input import Rows, Source, as_rows, borrows, read_source
from fastml.index._metrics import Metric, find_metric
from fastml.index._one_query import Session, is_plain, make_parts
from fastml.index._segments import Layout, Segment, Structure

_K, _RADIUS = params.integer(1), params.real()
_MOST_EFFORT = 10**6
_MOST_SESSION_KINDS = 16

# One lock for each index that is being changed. A forked child has no other thread to wait for.
_writers: dict[int, threading.Lock] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_writers.clear)


class Snapshot(NamedTuple):
    segments: tuple[Segment, ...]
    next_id: int
    dtype: np.dtype  # of the widest rows so far
    idle: dict[tuple, list[Session]]  # by the settings and the form of the query


class Index(Saveable):
    """Rows with int64 ids, to be searched by distance. Smaller is always nearer.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n_rows, n_columns)
        The first rows; there may be none. They are copied, unless they are a read-only memory map.
    metric : str
        See docs/indexes.md for the metrics of each kind.
    ids : sequence of int, optional
        Distinct ids for the rows. The default is their numbers.
    p : float, optional
        The power, for metric="minkowski".
    """

    def __init__(
        self, X: Any, metric: str = "euclidean", ids: Any = None, *, p: float | None = None
    ) -> None:
        self._start(read_source(X, find_metric(metric, p)), ids)

    def _start(self, source: Source, ids: Any, recall: float = 1.0) -> None:
        self._layout = self._layout_for(source.metric, frames.is_sparse(source.X))
        self._metric, self._names, self._books = source.metric, source.names, source.books
        self._n_columns: int = source.X.shape[1]
        self._snapshot = Snapshot((), 0, source.X.dtype, {})
        self._insert(
            Rows(self._layout.arrange(source.X, "X"), source.X.dtype), ids, source.is_borrowed
        )

    # What each kind defines

    def _layout_for(self, metric: Metric, is_sparse: bool) -> Layout:
        """Refuse a metric or a form of data that this kind is not for."""
        raise NotImplementedError

    def _build(self, rows: Any) -> Structure:
        return self._layout.build(rows)

    def _restore(self, arrays: dict[str, Array]) -> Structure:
        return self._layout.restore(arrays, self._n_columns)

    def _restore_settings(self, state: dict[str, Any]) -> None:
        """Read what a kind has added to the saved state."""

    def _search_segment(self, segment: Segment, probes: Any, k: int, goal: Goal | None) -> Nearest:
        return segment.structure.nearest(probes, k, segment.visibility)

    def _finder(self, segment: Segment, k: int, goal: Goal | None) -> Any:
        return segment.structure.finder(k, segment.visibility)

    # The public interface

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def n_features(self) -> int:
        return self._n_columns

    @property
    def recall(self) -> float:
        """The share of the true neighbours that a search finds by default."""
        return 1.0

    def __len__(self) -> int:
        return sum([segment.size for segment in self._snapshot.segments])

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} x {self.n_features:,}, {self.metric}>"

    def search(
        self,
        Q: Any,
        k: int = 10,
        *,
        allow: Any = None,
        recall: float | None = None,
        effort: int | None = None,
    ) -> tuple[Array, Array]:
        """Find the k nearest rows to each query.

        Parameters
        ----------
        Q : array, sparse matrix or data frame of shape (n_queries, n_columns), or one vector
        k : int
        allow : collection of int, optional
            Only rows with these ids are found. Ids that are not in the index are ignored.
        recall : float, optional
            The share of the true neighbours that must be found. The default is the index's.
            An exact kind finds them all.
        effort : int, optional
            Instead of a recall: how hard an approximate kind tries, from 1 up.

        Returns
        -------
        distances, ids : arrays of shape (n_queries, k), or (k,) for one vector
            Nearest first, and by id where distances tie. If fewer than k rows qualify, the rest
            is inf and -1.
        """
        if allow is None and (found := self._one(Q, k, recall, effort)):
            return found
        _K.check("k", k)
        Q, is_vector = as_rows(Q)
        queries = self._read(Q, "Q")
        distances, ids = self._nearest(queries.matrix, int(k), allow, _goal(recall, effort))
        distances = distances.astype(self._result_type(queries.dtype), copy=False)
        return (distances[0], ids[0]) if is_vector else (distances, ids)

    def radius_search(self, Q: Any, radius: float, *, allow: Any = None) -> tuple[Any, Any]:
        """Find every row at a distance of at most `radius` from each query.

        Returns
        -------
        distances, ids : lists with one array for each query, or two arrays for one vector
            Nearest first, and by id where distances tie.
        """
        _RADIUS.check("radius", radius)
        Q, is_vector = as_rows(Q)
        queries = self._read(Q, "Q")
        starts, ids, distances = self._within(queries.matrix, radius, allow)
        distances = distances.astype(self._result_type(queries.dtype), copy=False)
        if is_vector:
            return distances, ids
        return results.by_probe(starts, distances), results.by_probe(starts, ids)

    def add(self, X: Any, ids: Any = None) -> Array:
        """Add rows, and return their ids. By default those follow the largest id ever used."""
        X, _ = as_rows(X)
        with self._writer():
            rows = self._read(X, "X", learn=True)
            added = self._insert(rows, ids, borrows(rows.matrix, X))
        return np.arange(added.start, added.stop) if isinstance(added, range) else added.copy()

    def remove(self, ids: Any) -> None:
        """Remove the rows with these ids. If one is absent, none is removed."""
        ids = ascending(check_ids(ids, "ids"))
        with self._writer():
            segments = self._snapshot.segments
            found = [segment.find(ids) for segment in segments]
            if sum(map(len, found)) < len(ids):
                absent = np.setdiff1d(ids, _segments.ids_of(segments, found))
                raise ValueError(f"These ids are not in the index: {some(absent)}.")
            remaining = _segments.without_rows(segments, found, self._build)
            self._snapshot = self._snapshot._replace(segments=remaining, idle={})

    def calibrate(self, queries: Any) -> None:
        """Measure recall on these queries. An exact kind only checks them, as it finds all."""
        self._read(queries, "queries")

    # The steps behind it, which the neighbour estimators use too

    def _read(self, data: Any, name: str, learn: bool = False, owner: str = "") -> Rows:
        if self._names is not None:
            columns.check_names(self._names, frames.column_names(data))
        X = self._metric.read(
            data, name, self._books, learn, learn and self._snapshot[:2] == ((), 0)
        )
        columns.check_count(self._n_columns, X.shape[1], owner or type(self).__name__, name)
        return Rows(self._layout.arrange(X, name), X.dtype)

    def _result_type(self, dtype: np.dtype) -> Any:
        is_narrow = np.promote_types(self._snapshot.dtype, dtype).char == "f"
        return np.float32 if is_narrow else np.float64

    def _writer(self) -> threading.Lock:
        return _writers.setdefault(id(self), threading.Lock())

    def __del__(self) -> None:
        _writers.pop(id(self), None)

    def _insert(self, rows: Rows, ids: Any, is_borrowed: bool) -> Array | range:
        (segments, next_id, dtype, _), n_rows = self._snapshot, rows.matrix.shape[0]
        if len(self) + n_rows > MOST_ROWS:
            raise ValueError(f"An index holds at most {MOST_ROWS:,} rows.")
        if ids is None:
            if next_id + n_rows > NO_ROW:
                raise ValueError("No default ids are left above the largest id. Pass ids.")
            ids = range(next_id, next_id + n_rows)
        else:
            ids = check_new_ids(ids, n_rows)
            ordered = ascending(ids)
            found = [segment.find(ordered) for segment in segments]
            if len(present := _segments.ids_of(segments, found)):
                raise ValueError(f"These ids are in the index already: {some(present)}.")
        if n_rows:
            matrix = self._layout.owned(rows.matrix) if is_borrowed else rows.matrix
            dtype = np.promote_types(dtype, rows.dtype) if segments else rows.dtype
            segments = _segments.with_rows(segments, matrix, ids, self._build)
            self._snapshot = Snapshot(
                segments, max(next_id, int(segments[-1].ids[-1]) + 1), dtype, {}
            )
        return ids

    def _searched(self, allow: Any, n_results: int) -> Sequence[Segment]:
        segments = self._snapshot.segments if n_results else ()
        if allow is None:
            return segments
        allowed = ascending(check_ids(allow, "allow"))
        return _segments.restricted(segments, allowed, n_results, self._layout.build)

    def _one(
        self, Q: Any, k: Any, recall: Any = None, effort: Any = None, dtype: Any = None
    ) -> tuple[Array, Array] | None:
        """Answer one query by the short route, if it is in a plain form and all goes well."""
        snapshot = self._snapshot
        session: Any = None
        try:
            key = k, type(k), recall, effort, type(effort), dtype, type(Q), Q.dtype, Q.shape
            session = (idle := snapshot.idle[key]).pop()
        except (AttributeError, TypeError):
            return None
        except LookupError:
            metric, is_dense = self._metric, self._layout.is_dense
            if not self._books and is_plain(Q, metric, self._n_columns, is_dense):
                _K.check("k", k)
                finder_for = partial(self._finder, goal=_goal(recall, effort))
                if parts := make_parts(snapshot.segments, Q, int(k), metric, finder_for):
                    dtype = dtype or self._result_type(Q.dtype)
                    session = Session(parts, (*Q.shape[:-1], int(k)), dtype, metric, is_dense)
            if not session:
                return None
            if len(snapshot.idle) >= _MOST_SESSION_KINDS:
                snapshot.idle.clear()
            idle = snapshot.idle.setdefault(key, [])
        found = session.run(Q)
        idle.append(session)
        return found

    def _nearest(
        self, probes: Any, k: int, allow: Any = None, goal: Goal | None = None
    ) -> tuple[Array, Array]:
        """Return float64 distances and ids."""
        n_probes = probes.shape[0]
        if n_probes * k > 1 << 20:
            require_memory(24 * n_probes * k, f"{k:,} neighbours for each of {n_probes:,} queries")
        best, n_shown = None, 0
        for segment in self._searched(allow, n_probes * k):
            ids, size = segment.ids, segment.size
            found = self._search_segment(segment, probes, min(k, size), goal)
            if type(ids) is not range or ids.start:
                found = Nearest(found.distances, segment.ids_at(found.rows))
            if best is None and size >= k:
                best = found
            else:
                best = best or results.empty_nearest(n_probes, k)
                results.merge_nearest(best, found)
            n_shown += size
        best = best or results.empty_nearest(n_probes, k)
        results.sort_nearest(best)
        if n_shown < k:
            best.rows[:, n_shown:] = PADDING
        return self._metric.finish(best.distances), best.rows

    def _within(self, probes: Any, radius: float, allow: Any = None) -> tuple[Array, Array, Array]:
        """Return starts, ids and float64 distances, as a CSR matrix holds them."""
        n_probes, metric, parts = probes.shape[0], self._metric, []
        if radius < 0 and metric.name != "inner_product":
            raise ValueError(f"radius cannot be negative for the metric {metric.name}.")
        limit = metric.reduce(float(radius))
        limit += abs(limit) * 1e-12 if limit > -np.inf else 0  # the exact test follows
        for segment in self._searched(allow, 50 * n_probes):
            which, rows, reduced = segment.structure.within(probes, limit, segment.visibility)
            pairs = Pairs(which, segment.ids_at(rows), reduced)
            is_within = metric.finish(reduced) <= radius
            parts.append(pairs if is_within.all() else Pairs(*(part[is_within] for part in pairs)))
        starts, ids, reduced = results.sort_pairs(results.join_pairs(parts), n_probes)
        return starts, ids, metric.finish(reduced)

    def _all_rows(self) -> Rows:
        """Return the rows of an index whose ids are all default ones, in their order."""
        segments, _, dtype, _ = self._snapshot
        parts = [segment.structure.take(slice(None)) for segment in segments]
        return Rows(parts[0] if len(parts) == 1 else _segments.stack(parts), dtype)

    def __getstate__(self) -> dict[str, Any]:
        with self._writer():
            segments, next_id, dtype, _ = self._snapshot
            books = {column: list(book) for column, book in self._books.items()}
        segments = tuple(segment.compacted(self._build) for segment in segments)
        return {
            "metric": self._metric.name,
            "p": self._metric.p,
            "n_columns": self._n_columns,
            "names": self._names,
            "categories": books,
            "next_id": next_id,
            "dtype": dtype.name,
            "ids": [s.ids.start if isinstance(s.ids, range) else s.ids for s in segments],
            "segments": [segment.structure.arrays() for segment in segments],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._metric = find_metric(state["metric"], state["p"])
        self._layout = self._layout_for(self._metric, False)
        self._n_columns, self._names = int(state["n_columns"]), state["names"]
        self._books = {
            column: {value: code for code, value in enumerate(values)}
            for column, values in state["categories"].items()
        }
        self._restore_settings(state)
        segments = []
        for ids, arrays in zip(state["ids"], state["segments"], strict=True):
            structure = self._restore(
                {k: np.require(a, None, ["C", "A"]) for k, a in arrays.items()}
            )
            segments.append(_segments.restored(structure, ids))
        self._snapshot = Snapshot(
            tuple(segments), int(state["next_id"]), np.dtype(state["dtype"]), {}
        )


def _goal(recall: Any, effort: Any) -> Goal | None:
    if effort is not None:
        params.NONE.check("With an effort, recall", recall)
        _K.check("effort", effort)
        return Goal(1.0, min(int(effort), _MOST_EFFORT))
    if recall is not None:
        params.SHARE.check("recall", recall)
        return Goal(float(recall))
    return None
