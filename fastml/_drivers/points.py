"""What k-means asks of its rows, for dense rows and for sparse ones. Centres are float64."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastml._drivers import assignment, pairwise, results, screening
from fastml._drivers.assignment import CodedRows, DenseAssignment, NarrowAssignment
from fastml._drivers.flat import Flat, Scanner
from fastml._drivers.results import ALL_VISIBLE, Pairs
from fastml._drivers.screening import EUCLIDEAN
from fastml._drivers.sparse_rows import take_rows
from fastml._kernels import cluster_sums, distances, scan, sparse_centres
from fastml._kernels.cluster_sums import Members, Sums
from fastml._kernels.collect import Improvements
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks, run_rows
from fastml._runtime.vector import DOUBLES

# Below this many multiplications, preparing the tile takes longer than it saves.
_TILE_FROM = 400_000


def take(X: Any, rows: Array) -> Any:
    """Return X[rows], by NumPy's faster route."""
    return X.take(rows, 0) if isinstance(X, np.ndarray) else X[rows]


def row_products(first: Array, second: Array) -> Array:
    """Return np.einsum("ij,ij->i"), which is several times slower on long rows."""
    out = np.empty(len(first))
    first, second = (np.ascontiguousarray(rows, float) for rows in (first, second))
    cluster_sums.row_products(first, second, out)
    return out


class _Points:
    def __init__(self, X: Any, row_cost: float) -> None:
        self.X, self.row_cost = X, row_cost
        self.n_rows, self.n_columns = X.shape

    def squares_to(self, centres: Array) -> Callable[[slice], Array]:
        """Return a function that gives the squared distances from some rows to every centre."""
        raise NotImplementedError

    def each_step(self, use: Callable[[slice, Array], object], centres: Array, label: str) -> None:
        """Call use(some rows, their squared distances to every centre), for all rows."""
        squares = self.squares_to(centres)

        def run(block: slice) -> None:
            for rows in pairwise.steps(block, len(centres) + int(self.row_cost)):
                use(rows, squares(rows))

        run_blocks(run, self.n_rows, (len(centres) + 8) * (1 + self.row_cost / 8), label=label)

    def distances(self, centres: Array, finish: Callable[[Array], Array]) -> Array:
        dtype = np.result_type(self.X.dtype, np.float32) if self.X.dtype.kind == "f" else np.float64
        require_memory(self.n_rows * len(centres) * 4, "The distances to all centres")
        out = np.empty((self.n_rows, len(centres)), dtype)
        self.each_step(
            lambda rows, squares: np.copyto(out[rows], finish(squares)), centres, "transform"
        )
        return out


class DensePoints(_Points):
    def __init__(self, X: Array, n_centres: int) -> None:
        super().__init__(X, X.shape[1] / 2)
        self.n_centres = n_centres

    @functools.cached_property
    def coded(self) -> CodedRows:
        return CodedRows(self.X, EUCLIDEAN.wants_bytes(self.n_columns))

    def take(self, rows: Array) -> Array:
        return self.X[rows].astype(np.float64)

    def anchors(self, centres: Array) -> Array:
        return centres

    def add(self, members: Members, anchors: Array, sums: Sums) -> None:
        cluster_sums.add_dense(self.X, members, anchors, sums)

    def squares_to(self, centres: Array) -> Callable[[slice], Array]:
        squares = pairwise.SquaresTo(centres)
        return lambda rows: squares(self.X[rows])

    def own_squares(self, labels: Array, centres: Array) -> Array:
        out = np.empty(self.n_rows)
        run_blocks(
            lambda rows: distances.squares_to_own_centre(
                self.X[rows], labels[rows], centres, out[rows]
            ),
            self.n_rows,
            2 + self.row_cost / 2,
        )
        return out

    def nearest(self, centres: Array) -> Array:
        if self._is_small(len(centres)) or self.n_rows < 4 * len(centres):
            found = Flat(EUCLIDEAN, centres).nearest(self.X, 1, ALL_VISIBLE)
            return found.rows[:, 0].astype(np.int32)
        return assignment.nearest_centres(self.X, centres)

    def assignment(self, centres: Array) -> "Assignment":
        if self._is_small(len(centres)):
            return PlainAssignment(self)
        if assignment.is_narrow(*centres.shape):
            return NarrowAssignment(self.X, centres, screening.float_screen(EUCLIDEAN, self.X))
        return DenseAssignment(self.coded, centres)

    def improver(self, candidates: Array, squares: Array) -> Callable[[slice], Pairs]:
        """Return a function that finds where candidates are nearer to some rows than `squares`."""
        is_small = self._is_small(self.n_centres)
        scanner = None if is_small else Scanner(EUCLIDEAN, self.coded.screen, candidates)

        def find(block: slice) -> Pairs:
            rows = scan.Rows(self.X, block.start, block.stop, ALL_VISIBLE)
            search: Callable[..., object]
            if scanner is None:
                search = functools.partial(scan.scan_directly, EUCLIDEAN.metric, rows, candidates)
            else:
                search = functools.partial(scanner.scan, rows, self.coded.codes(block))
            expected = (block.stop - block.start) * min(len(candidates), 16)
            return Pairs(*results.collect_pairs(search, squares, expected, Improvements)[2:])

        return find

    def _is_small(self, n_centres: int) -> bool:
        return self.n_rows * n_centres * (self.n_columns + 16) < _TILE_FROM


class SparsePoints(_Points):
    def __init__(self, X: Any) -> None:
        super().__init__(X, 2 * X.nnz / X.shape[0])
        self.csr = as_csr(X)

    def take(self, rows: Array) -> Array:
        starts, columns, values = take_rows(self.csr, rows)
        out = np.zeros((len(rows), self.n_columns))
        out[np.arange(len(rows)).repeat(np.diff(starts)), columns] = values
        return out

    def anchors(self, centres: Array) -> Array:
        return np.zeros_like(centres)

    def add(self, members: Members, anchors: Array, sums: Sums) -> None:
        cluster_sums.add_sparse(self.csr, members, sums)

    def packed(self, centres: Array) -> sparse_centres.Centres:
        width = -(-len(centres) // DOUBLES) * DOUBLES
        # Padding a few centres would only push them out of the cache.
        stride = len(centres) if 2 * len(centres) <= DOUBLES else width
        by_column = aligned_zeros((self.n_columns + DOUBLES, stride), np.float64)
        run_blocks(
            lambda part: np.copyto(by_column[part, : len(centres)], centres[:, part].T),
            self.n_columns,
            2 * stride,
        )
        packed = sparse_centres.Centres(by_column, np.zeros(width), np.zeros(width))
        sparse_centres.measure_centres(packed)
        packed.squares[len(centres) :] = np.inf  # no row is near what the spare lanes hold
        return packed

    def squares_to(self, centres: Array) -> Callable[[slice], Array]:
        packed = self.packed(centres)

        def squares(rows: slice) -> Array:
            out = np.empty((rows.stop - rows.start, len(packed.squares)))
            sparse_centres.all_squares(self.csr, rows.start, packed, out)
            return out[:, : len(centres)]

        return squares

    def own_squares(self, labels: Array, centres: Array) -> Array:
        out, packed = np.empty(self.n_rows), self.packed(centres)

        def run(rows: Array, own_labels: Array, own_out: Array) -> None:
            sparse_centres.own_squares(self.csr, rows, own_labels, packed, own_out)

        run_rows(run, 5 + 2 * self.row_cost, np.arange(self.n_rows), labels, out)
        return out

    def nearest(self, centres: Array) -> Array:
        if len(centres) == 2 and (sides := self._sides(centres)) is not None:
            return sides
        labels = np.empty(self.n_rows, np.int32)
        self.each_step(
            lambda rows, squares: np.copyto(labels[rows], squares.argmin(axis=1), "unsafe"),
            centres,
            "predict",
        )
        return labels

    def _sides(self, centres: Array) -> Array | None:
        """Label rows by their side of the plane between two centres, unless rounding might tell."""
        from fastml._drivers.linear import scores

        near, far = row_products(centres, centres)
        margins = scores(self.X, centres[1:] - centres[:1], (near - far) / 2)[:, 0]
        doubt = 1e-10 * (near + far)
        return (margins > 0).astype(np.int32) if np.abs(margins).min() > doubt else None

    def assignment(self, centres: Array) -> "Assignment":
        return PlainAssignment(self)

    def improver(self, candidates: Array, squares: Array) -> Callable[[slice], Pairs]:
        to_candidates = self.squares_to(candidates)

        def find(block: slice) -> Pairs:
            found = to_candidates(block)
            rows, probes = np.nonzero(found < squares[block, None])
            numbers = (rows + block.start).astype(np.int32)
            return Pairs(probes.astype(np.int32), numbers, found[rows, probes])

        return find


Points: TypeAlias = DensePoints | SparsePoints


class PlainAssignment:
    """Labels that are worked out afresh each time."""

    def __init__(self, points: Points) -> None:
        self.points, self.labels = points, np.zeros(points.n_rows, np.int32)

    def update(self, centres: Array) -> None:
        self.labels[:] = self.points.nearest(centres)

    def relabel(self, rows: Array, labels: Array) -> None:
        self.labels[rows] = labels


Assignment: TypeAlias = PlainAssignment | NarrowAssignment | DenseAssignment
