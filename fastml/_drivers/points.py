"""What k-means asks of its rows, for dense rows and for sparse ones. Centres are float64."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastml._drivers import assignment, pairwise
from fastml._drivers.assignment import CodedRows, DenseAssignment, NarrowAssignment
from fastml._drivers.flat import Flat
from fastml._drivers.results import ALL_VISIBLE
from fastml._drivers.screening import EUCLIDEAN
from fastml._drivers.sparse_rows import take_rows
from fastml._kernels import cluster_sums, distances, sparse_centres
from fastml._kernels.cluster_sums import Members, Sums
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks, run_rows
from fastml._runtime.vector import DOUBLES

# Below this many multiplications, preparing a screen takes longer than it saves.
_SCREEN_FROM = 40_000_000
# The same for bounds, which are prepared once and serve many passes.
_BOUNDS_FROM = 1_000_000
# For one vector of centres, bounds cost about so many plain passes before they save anything.
_PLAIN_PASSES = 8
# Fewer rows do not repay laying out many centres in panels.
_PACK_FROM_ROWS = 32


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
        """Return a function for the squares from some rows to every centre, with padding after."""
        raise NotImplementedError

    def steps(self, block: slice, n_centres: int) -> list[slice]:
        return pairwise.steps(block, max(n_centres, DOUBLES) + int(self.row_cost))

    def pass_cost(self, n_centres: int) -> float:
        """Return the nanoseconds that all the distances of one row take."""
        return (n_centres + 8) * (1 + self.row_cost / 8)

    def distances(self, centres: Array, finish: Callable[[Array], Array]) -> Array:
        dtype = np.result_type(self.X.dtype, np.float32) if self.X.dtype.kind == "f" else np.float64
        require_memory(self.n_rows * len(centres) * 4, "The distances to all centres")
        out, squares = np.empty((self.n_rows, len(centres)), dtype), self.squares_to(centres)

        def run(block: slice) -> None:
            for rows in self.steps(block, len(centres)):
                out[rows] = finish(squares(rows)[:, : len(centres)])

        run_blocks(run, self.n_rows, self.pass_cost(len(centres)), label="transform")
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
        return lambda rows: squares.padded(self.X[rows])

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
        is_small = self._work(len(centres)) < _SCREEN_FROM and self.n_rows >= _PACK_FROM_ROWS
        if is_small or len(centres) <= assignment.FEW_CENTRES:
            return assignment.label_directly(self.X, centres)[0]
        if self.n_rows < 4 * len(centres):
            found = Flat(EUCLIDEAN, centres).nearest(self.X, 1, ALL_VISIBLE)
            return found.rows[:, 0].astype(np.int32)
        return assignment.label_by_screen(self.X, centres)

    def assignment(self, centres: Array) -> "Assignment":
        if self._work(len(centres)) < _BOUNDS_FROM:
            return PlainAssignment(self)
        if assignment.is_narrow(*centres.shape):
            return NarrowAssignment(self.X, centres, assignment.screen_for(self.X))
        if len(centres) <= DOUBLES:
            return LateAssignment(self)
        return DenseAssignment(self.coded, centres)

    @property
    def wants_codes(self) -> bool:
        """Whether the passes of seeding repay coding the rows."""
        return self.n_centres > 2 * DOUBLES and self._work(self.n_centres) >= _BOUNDS_FROM

    def _work(self, n_centres: int) -> int:
        return self.n_rows * n_centres * (self.n_columns + 4)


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
            return out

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
        return self.measure(centres)[0]

    def measure(self, centres: Array) -> tuple[Array, Array]:
        """Return each row's label, and its squared distance from that centre."""
        labels, squares = np.empty(self.n_rows, np.int32), np.empty(self.n_rows)
        packed = self.packed(centres)

        def run(rows: slice) -> None:
            scratch = np.empty((8, len(packed.squares)))
            sparse_centres.assign(
                self.csr, rows.start, packed, scratch, labels[rows], squares[rows]
            )

        run_blocks(run, self.n_rows, self.pass_cost(len(centres)) / 2, label="predict")
        return labels, squares

    def _sides(self, centres: Array) -> Array | None:
        """Label rows by their side of the plane between two centres, unless rounding might tell."""
        from fastml._drivers.linear import scores

        near, far = row_products(centres, centres)
        margins = scores(self.X, centres[1:] - centres[:1], (near - far) / 2)[:, 0]
        doubt = 1e-10 * (near + far)
        return (margins > 0).astype(np.int32) if np.abs(margins).min() > doubt else None

    def assignment(self, centres: Array) -> "Assignment":
        return PlainAssignment(self)


Points: TypeAlias = DensePoints | SparsePoints


class PlainAssignment:
    """Labels that are worked out afresh each time."""

    def __init__(self, points: Points) -> None:
        self.points, self.labels = points, np.zeros(points.n_rows, np.int32)

    def update(self, centres: Array) -> None:
        self.labels[:] = self.points.nearest(centres)

    def relabel(self, rows: Array, labels: Array) -> None:
        self.labels[rows] = labels


class LateAssignment:
    """Plain passes, and bounds only once the run has proved long."""

    def __init__(self, points: DensePoints) -> None:
        self.points, self.n_passes = points, 0
        self.current: PlainAssignment | DenseAssignment = PlainAssignment(points)

    @property
    def labels(self) -> Array:
        return self.current.labels

    def update(self, centres: Array) -> None:
        if self.n_passes == _PLAIN_PASSES:
            labels, self.current = self.labels, DenseAssignment(self.points.coded, centres)
            self.current.labels[:] = labels
        self.n_passes += 1
        self.current.update(centres)

    def relabel(self, rows: Array, labels: Array) -> None:
        self.current.relabel(rows, labels)


Assignment: TypeAlias = PlainAssignment | LateAssignment | NarrowAssignment | DenseAssignment
