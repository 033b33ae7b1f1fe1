"""The silhouette of each row (Rousseeuw, 1987), in memory that is linear in the rows.

With a the row's mean distance to the rest of its cluster, and b the least of its mean distances to
another cluster, it is (b - a) / max(a, b).

Rows are sorted by cluster and cut into strips. A strip meets only itself and later rows, and each
distance serves both its rows. Strips are folded in order, so a later row needs just two numbers:
its least mean to a finished cluster, and its sum to the one that is not finished.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import moments
from fastml._kernels import silhouette
from fastml._kernels.silhouette import Dense, Known, Sparse, Strip
from fastml._kernels.sparse import as_csr
from fastml._kernels.terms import SQUARE, Term
from fastml._kernels.tile import BATCH
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import BLOCK_COST, WORTH_A_THREAD, checkpoint, run_all, run_blocks, slices
from fastml._runtime.progress import progress_bar
from fastml._runtime.vector import DOUBLES, lanes_of

# The most sums that wait to be folded, unless the threads need more.
_MOST_WAITING = 1 << 20


def from_coordinates(X: Any, codes: Array, term: Term, takes_root: bool) -> Array:
    """A distance is the total of a term over the columns, or its root."""
    X, order, is_dense = _narrowest(X), codes.argsort(kind="stable"), isinstance(X, np.ndarray)
    source_for = _dense(X, order) if is_dense else _sparse(X[order], term)
    if X.dtype == np.float64:  # whose sums keep their digits; long runs are prefetched better
        term = term._replace(run=X.shape[1])
    # The probes should stay in the cache, and the threads need several strips each.
    width = 128 if not is_dense or X.shape[1] < 256 else 64 if len(codes) > 256 else 32
    cost = 0.7 + X.size / len(codes) / (20 if is_dense else 8)

    def add(probes: slice, strip: Strip) -> None:
        source = source_for(probes)
        for rows in _steps(probes.start, len(codes), width * cost):
            silhouette.add_distances(source, term, strip, rows.start, rows.stop)

    return _by_strips(add, codes, order, _Layout(width, X.dtype, takes_root, cost))


def from_pairs(between: Callable[[Array, Array], Array], codes: Array, cost: float) -> Array:
    """`between` gives the distances of two lists of rows, at `cost` nanoseconds for each."""
    order, width = codes.argsort(kind="stable"), 64

    def add(probes: slice, strip: Strip) -> None:
        for rows in _steps(probes.start, len(codes), width * cost):
            source = Known(np.ascontiguousarray(between(order[rows], order[probes])), rows.start)
            silhouette.add_distances(source, SQUARE, strip, rows.start, rows.stop)

    return _by_strips(add, codes, order, _Layout(width, np.float64, False, cost))


class _Layout(NamedTuple):
    width: int  # of a strip
    dtype: Any
    takes_root: bool
    cost: float  # of a distance


def _steps(start: int, stop: int, row_cost: float) -> Iterator[slice]:
    for rows in slices(start, stop, int(BLOCK_COST / row_cost / BATCH + 1) * BATCH):
        checkpoint()
        yield rows


def _by_strips(
    add: Callable[[slice, Strip], None], codes: Array, order: Array, layout: _Layout
) -> Array:
    """`add` puts in a strip the distances from its probes to themselves and all later rows."""
    n_rows, sizes, width = len(codes), np.bincount(codes), layout.width
    codes = codes[order].astype(np.int64)

    def measure(probes: slice) -> Strip:
        add(probes, strip := _new_strip(probes, codes, layout))
        return strip

    found, nearest, unfinished = np.empty(n_rows), np.full(n_rows, np.inf), np.zeros(n_rows)
    ends = np.cumsum(sizes)

    def fold(probes: slice, strip: Strip) -> None:
        count, later = probes.stop - probes.start, slice(probes.stop, None)
        first = codes[probes.start]
        sums = strip.of_probes[:, :count]
        sums[0] += unfinished[probes]
        found[probes] = from_sums(sums, codes[probes] - first, sizes[first:], nearest[probes])
        sums = strip.of_rows[:, count:]
        sums[0] += unfinished[later]
        n_finished = len(sums) - (ends[first + len(sums) - 1] > probes.stop)
        if n_finished:
            means = sums[:n_finished] / sizes[first : first + n_finished, None]
            np.minimum(nearest[later], means.min(axis=0), out=nearest[later])
        unfinished[later] = sums[-1] if n_finished < len(sums) else 0

    strips = slices(0, n_rows, width)
    most_sums = n_rows * max(codes[s.stop - 1] - codes[s.start] + 1 for s in strips)
    at_once = max(thread_count(), _MOST_WAITING // int(most_sums + len(sizes) * width) // 2 * 2)
    if n_rows * len(strips) * width * layout.cost < 2 * WORTH_A_THREAD:
        at_once = 1
    with progress_bar("silhouette", n_rows) as advance:
        for wave in slices(0, len(strips), at_once):
            for probes, strip in zip(strips[wave], run_all(measure, strips[wave]), strict=True):
                fold(probes, strip)
                advance(probes.stop - probes.start)
    in_given_order = np.empty(n_rows)
    in_given_order[order] = found
    return in_given_order


def _narrowest(X: Any) -> Any:
    """Long float32 rows stay so, if their squares are in range. Other rows become float64."""
    stays = isinstance(X, np.ndarray) and X.dtype == np.float32 and X.shape[1] >= 32
    if stays and 1e-8 < (X.max(axis=0) / 2 - X.min(axis=0) / 2).max() < 1e14:
        return X
    return X.astype(np.float64, copy=False)


def _dense(X: Array, order: Array) -> Callable[[slice], Any]:
    def source_for(probes: slice) -> Dense:
        rows, lanes = order[probes], lanes_of(X.dtype)
        panels = aligned_zeros((-(-len(rows) // lanes), X.shape[1], lanes), X.dtype)
        silhouette.pack_rows(X, rows, panels)
        return Dense(X, order, panels)

    return source_for


def _sparse(X: Any, term: Term) -> Callable[[slice], Any]:
    X, alone = without_offsets(X), np.empty(X.shape[0])
    silhouette.totals_alone(term, as_csr(X), alone)
    return lambda probes: Sparse(as_csr(X), alone, as_csr(X[probes].tocsc()), alone[probes])


def without_offsets(X: Any) -> Any:
    """Centre the sparse columns that are far from zero, which would drown the others in a sum."""
    if not (np.bincount(X.indices, minlength=1) > 0.9 * X.shape[0]).any():
        return X
    weights = np.ones(X.shape[0])
    return moments.shifted(X, moments.far_origin(X, weights, moments.column_moments(X, weights)))


def _new_strip(probes: slice, codes: Array, layout: _Layout) -> Strip:
    width, dtype, takes_root, _ = layout
    own = codes[probes] - codes[probes.start]
    members = np.zeros((own[-1] + 1, width))
    members[own, np.arange(len(own))] = 1
    edges = own.searchsorted(np.arange(len(members) + 1))
    spans = np.column_stack([edges[:-1], edges[1:] - 1]) // DOUBLES
    totals = aligned_zeros((BATCH, width), dtype)
    of_probes = aligned_zeros((codes[-1] - codes[probes.start] + 1, width), np.float64)
    of_rows = np.empty((len(members), len(codes) - probes.start))
    return Strip(probes.start, int(takes_root), codes, members, spans, totals, of_probes, of_rows)


def from_matrix(distances_from: Callable[[slice], Array], codes: Array) -> Array:
    """`distances_from` gives those from some rows to all, which need not be symmetric."""
    n_rows, sizes, codes = len(codes), np.bincount(codes), codes.astype(np.int64)
    found = np.empty(n_rows)

    def measure(rows: slice) -> None:
        sums = np.zeros((rows.stop - rows.start, len(sizes)))
        silhouette.add_by_cluster(np.require(distances_from(rows), None, ["C", "A"]), codes, sums)
        found[rows] = from_sums(sums.T, codes[rows], sizes, np.inf)

    run_blocks(measure, n_rows, n_rows, label="silhouette")
    return found


def from_sums(sums: Array, codes: Array, sizes: Array, nearest: Any) -> Array:
    """`sums` is from each row (across) to some clusters (down), and `nearest` is for the others."""
    own, n_others = (codes, np.arange(len(codes))), sizes[codes] - 1
    inside, means = sums[own] / np.maximum(n_others, 1), sums / sizes[:, None]
    means[own] = np.inf
    outside = np.minimum(means.min(axis=0), nearest)
    larger = np.maximum(inside, outside)
    return np.where(n_others > 0, (outside - inside) / np.where(larger > 0, larger, 1), 0)
