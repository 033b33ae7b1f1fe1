"""Exact search of sparse rows, by merging the posting lists of a probe's columns."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fastml._drivers import results
from fastml._drivers.results import PairList, Pairs
from fastml._drivers.sparse_rows import take_rows, used_columns
from fastml._kernels import postings, sparse_probes
from fastml._kernels.checks import count_disorder
from fastml._kernels.collect import Collector, Nearest, Visibility
from fastml._kernels.overlaps import InnerProduct
from fastml._kernels.postings import WINDOW, Postings
from fastml._kernels.sparse import Csr, as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import blocks, run_blocks, slices
from fastml._runtime.vector import DOUBLES

# A longer query is worth the general route.
_MOST_ENTRIES = 4096


class Inverted:
    """`columns` are those that hold a value, so the declared width of the matrix costs nothing."""

    def __init__(
        self, metric: InnerProduct, n_columns: int, columns: Array, rows: Csr, lists: Csr | None
    ) -> None:
        self.metric, self.n_columns, self.columns = metric, n_columns, columns
        n_rows = len(rows.starts) - 1
        sizes = np.zeros(n_rows + DOUBLES)
        postings.measure_rows(metric, rows, sizes)
        if lists is None:
            lists = _invert(metric, rows, sizes, len(columns))
        starts = lists.starts[:-1]
        peaks = np.maximum(
            np.maximum.reduceat(lists.values, starts), -np.minimum.reduceat(lists.values, starts)
        )
        extremes = float(sizes[:n_rows].min()), float(sizes.max())
        self.index = Postings(
            rows, lists, *_full_lists(lists, peaks, n_rows), peaks, sizes, *extremes
        )

    @classmethod
    def build(cls, metric: InnerProduct, X: Any) -> Self:
        columns, renumbered = used_columns(X)
        rows = Csr(X.indptr.astype(np.int64), renumbered, X.data)
        return cls(metric, X.shape[1], columns, rows, None)

    def __len__(self) -> int:
        return len(self.index.rows.starts) - 1

    def take(self, positions: Any) -> Any:
        from scipy.sparse import csr_array

        starts, columns, values = take_rows(self.index.rows, positions)
        return csr_array((values, self.columns[columns], starts), (len(starts) - 1, self.n_columns))

    def prefers_copy(self, n_allowed: int, n_results: int) -> bool:
        return n_allowed * 2000 < len(self) * min(n_results, 500)

    def arrays(self) -> dict[str, Array]:
        parts = {"row": self.index.rows, "list": self.index.lists}
        named = {
            f"{a}_{b}": array for a, csr in parts.items() for b, array in csr._asdict().items()
        }
        return {"columns": self.columns, **named}

    @classmethod
    def restore(cls, metric: InnerProduct, arrays: dict[str, Array], n_columns: int) -> Self:
        columns = arrays["columns"]
        rows, lists = (Csr(*(arrays[f"{a}_{b}"] for b in Csr._fields)) for a in ("row", "list"))
        if not (
            columns.ndim == 1
            and columns.dtype == np.int64
            and _is_sound(rows)
            and _is_sound(lists)
            and len(lists.starts) == len(columns) + 1
            and rows.columns.view(np.uint32).max(initial=0) < max(len(columns), not rows.starts[-1])
            and (np.diff(lists.starts) > 0).all()
            and lists.values.dtype == np.float32
            and not count_disorder(lists.starts, lists.columns, len(rows.starts) - 1)
            and ((columns >= 0) & (columns < n_columns)).all()
        ):
            raise ValueError("its posting lists do not fit together")
        return cls(metric, n_columns, columns, rows, lists)

    def nearest(self, probes: Any, k: int, visibility: Visibility) -> Nearest:
        nearest = results.empty_nearest(probes.shape[0], k)
        self._run(
            lambda search, block: search(results.nearest_of(nearest, block)), probes, visibility
        )
        return nearest

    def finder(self, k: int, visibility: Visibility) -> sparse_probes.Finder:
        own = self.metric, self.columns, self.index, visibility
        room = *_room_for(1, _MOST_ENTRIES), self._scratch(_MOST_ENTRIES)
        return sparse_probes.Finder(*own, *room, self.n_columns)

    def within(self, probes: Any, limit: float, visibility: Visibility) -> Pairs:
        found, numbers = PairList(limit), np.arange(probes.shape[0])
        self._run(lambda search, block: found.gather(search, numbers[block]), probes, visibility)
        return found.joined()

    def rerank(self, probes: Any, rows: Array) -> Array:
        """Return each probe's exact distances to its own candidates."""
        distances = np.empty(rows.shape)
        own, dense = self._prepare(as_csr(probes))[0], np.zeros(len(self.columns))
        postings.rerank(self.metric, self.index, own, rows, dense, distances)
        return distances

    def rerank_cost(self) -> float:
        return 60 + 2 * len(self.index.rows.values) / len(self)

    def batch_cost(self, probes: Any) -> float:
        """Return the nanoseconds that these probes would take."""
        lengths = np.minimum(self._prepare(as_csr(probes))[1], postings.FULL_SHARE * len(self))
        return float(2 * lengths.sum() + 3000 * probes.shape[0])

    def _run(
        self,
        keep: Callable[[Callable[[Collector], None], slice], None],
        matrix: Any,
        visibility: Visibility,
    ) -> None:
        probes, lengths = self._prepare(as_csr(matrix))
        n_probes, starts = matrix.shape[0], probes.rows.starts

        def run(block: slice) -> None:
            own = starts[block.start : block.stop + 1]
            part = probes._replace(rows=probes.rows._replace(starts=own), sizes=probes.sizes[block])
            scratch = self._scratch(own[-1] - own[0])
            arguments = self.metric, self.index, visibility, part, scratch
            keep(functools.partial(postings.search, *arguments), block)

        cost = 2000 + min(len(self), 4 * WINDOW) + lengths.sum() / n_probes / 2
        run_blocks(run, n_probes, cost, label="search")

    def _prepare(self, rows: Csr) -> tuple[postings.Probes, Array]:
        """Renumber the probes' columns. Also return the lengths of their lists."""
        prepared, probes = _room_for(len(rows.starts) - 1, len(rows.values))
        sparse_probes.prepare(self.metric, self.columns, self.index.lists.starts, rows, prepared)
        return probes, -prepared.keys

    def _scratch(self, n_entries: int) -> postings.Scratch:
        size = min(WINDOW, len(self.index.sizes))
        return postings.Scratch(
            np.zeros(len(self.columns)),
            aligned_zeros((size,), np.float32),
            np.zeros(size, np.uint8),
            np.empty(size + 1, np.int32),
            np.zeros(min(n_entries, len(self.columns)), np.int64),
        )


def _room_for(n_probes: int, n_entries: int) -> tuple[sparse_probes.Prepared, postings.Probes]:
    numbers, order = np.empty((2, n_entries), np.int64)
    rows = Csr(np.empty(n_probes + 1, np.int64), numbers, np.empty(n_entries))
    sizes = np.empty(n_probes)
    prepared = sparse_probes.Prepared(*rows, sizes, order, np.empty(n_entries))
    return prepared, postings.Probes(rows, sizes, order)


def _invert(metric: InnerProduct, rows: Csr, sizes: Array, n_columns: int) -> Csr:
    starts = np.zeros(n_columns + 1, np.int64)
    for part in slices(0, len(rows.columns), max(1 << 20, n_columns)):
        starts[1:] += np.bincount(rows.columns[part], minlength=n_columns)
    cursors = np.cumsum(starts, out=starts).copy()
    lists = Csr(starts, np.empty_like(rows.columns), np.empty(len(rows.values), np.float32))
    n_rows = len(rows.starts) - 1
    for block in blocks(n_rows, 1 + 8 * len(rows.values) / n_rows):
        postings.invert(
            metric, rows, sizes, block.start, block.stop, cursors, lists.columns, lists.values
        )
    return lists


def _full_lists(lists: Csr, peaks: Array, n_rows: int) -> tuple[Array, Array]:
    columns = np.flatnonzero(np.diff(lists.starts) >= postings.FULL_SHARE * n_rows)
    numbers = np.full(len(lists.starts) - 1, -1, np.int32)
    numbers[columns] = np.arange(len(columns))
    full = np.zeros((len(columns), n_rows), np.int8)
    for block in blocks(len(columns), n_rows):
        postings.spread(lists, peaks, columns[block], full[block])
    return full, numbers


def _is_sound(csr: Csr) -> bool:
    starts, columns, values = csr
    return bool(
        (starts.dtype, columns.dtype) == (np.int64, np.int32)
        and values.dtype in (np.float32, np.float64)
        and starts.ndim == 1
        and starts[0] == 0
        and columns.shape == values.shape == (starts[-1],)
        and (starts[1:] >= starts[:-1]).all()
    )
