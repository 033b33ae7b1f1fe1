"""The matrix M = diag(sqrt(weights)) (X - centre) diag(1 / scales), without forming it.

Vectors go in and come out as the columns of an array. Call with BLAS on one thread.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastml._drivers import linear, moments
from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.screening import pack_panels
from fastml._kernels import normal_products
from fastml._kernels.tile import TILE_ROWS
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.vector import lanes_of

# Sparse products are cut into at least this many tasks, if they have this many values for each.
_LEAST_TASKS, _TASK_VALUES = 4, 200_000
_STEP_VALUES = 1 << 21


class DenseOperand(NamedTuple):
    X: Array
    weights: Array | None
    centre: Array
    scales: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def times(self, vectors: Array) -> Array:
        products = linear.scores(self.X, vectors.T / self.scales, centre=self.centre)
        return products if self.weights is None else products * np.sqrt(self.weights)[:, None]

    def steps(self, n_vectors: int) -> list["DenseOperand"]:
        """Return runs of rows whose products with so many vectors are small."""
        size = max(_STEP_VALUES // 4 // n_vectors, 4 * n_vectors)
        return [
            self._replace(
                X=self.X[rows], weights=None if self.weights is None else self.weights[rows]
            )
            for rows in pool.slices(0, len(self.X), size)
        ]

    def normal(self, vectors: Array) -> Array:
        """Return M'M vectors."""
        X, (width, count) = self.X, vectors.shape
        panels = pack_panels(vectors.T / self.scales)
        roots = np.ones(len(X)) if self.weights is None else np.sqrt(self.weights)

        def add(rows: slice) -> tuple[Array]:
            totals, packed = aligned_zeros(panels.shape, float), np.empty((TILE_ROWS, width))
            products = np.empty((TILE_ROWS, panels.shape[2]))
            scratch = normal_products.Scratch(np.arange(TILE_ROWS), packed, products)
            normal_products.add_dense_normal(
                X[rows], self.centre, roots[rows], panels, scratch, totals
            )
            return (totals,)

        (sums,) = sum_blocks(add, len(X), linear.row_cost(X, 2 * count), panels.size)
        return np.hstack(sums)[:, :count] / self.scales[:, None]

    def gram(self) -> Array:
        require_memory(32 * self.shape[1] ** 2, f"The products of {self.shape[1]:,} vectors")
        products = moments.cross_products(self.X, self.weights, self.centre[None])[1]
        return products / self.scales / self.scales[:, None]

    def transposed(self) -> "DenseOperand":
        require_memory(8 * self.X.size, "A centred copy of X")
        copy = np.empty(self.shape[::-1])

        def fill(block: slice) -> None:
            for part in pool.slices(block.start, block.stop, 64):
                np.subtract(self.X[:, part].T, self.centre[part, None], out=copy[part])
                copy[part] /= self.scales[part, None]
                if self.weights is not None:
                    copy[part] *= np.sqrt(self.weights)

        pool.run_blocks(fill, len(copy), 3 * len(self.X), 64)
        return plain(copy)


class SparseOperand(NamedTuple):
    """X - a b', where X has been weighted and scaled."""

    X: Any
    a: Array
    b: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.X.shape

    def times(self, vectors: Array) -> Array:
        """The result has the type of the vectors, as has that of `normal`."""
        lanes, count = lanes_of(vectors.dtype), vectors.shape[1]
        require_memory(self.shape[0] * vectors[0].nbytes, "The scores of these rows")
        out = aligned_zeros((self.shape[0], linear.padded(count, lanes)), vectors.dtype)

        def run(task: tuple[int, slice]) -> None:
            panel = self._panel(vectors, task[0])
            for rows in self._steps(task[1]):
                block = linear.sparse_block(self.X, rows)
                normal_products.multiply(block, self.a[rows], *panel, out[rows], task[0])

        self._run(run, vectors)
        return out[:, :count]

    def normal(self, vectors: Array) -> Array:
        def run(task: tuple[int, slice]) -> Array:
            panel, shifts = self._panel(vectors, task[0])
            totals = aligned_zeros((len(panel) + 1, panel.shape[1]), panel.dtype)
            for rows in self._steps(task[1]):
                block = linear.sparse_block(self.X, rows)
                normal_products.add_normal(block, self.a[rows], panel, shifts, totals)
            if self.b.any():
                totals[:-1] -= self.b[:, None] * totals[-1]
            return totals[:-1]

        panels = [sum(parts[1:], parts[0]) for parts in self._run(run, vectors)]
        return np.hstack(panels)[:, : vectors.shape[1]]

    def _panel(self, vectors: Array, first: int) -> tuple[Array, Array]:
        panel = aligned_zeros((len(vectors), lanes_of(vectors.dtype)), vectors.dtype)
        own = vectors[:, first : first + panel.shape[1]]
        panel[:, : own.shape[1]] = own
        return panel, self.b.astype(panel.dtype) @ panel

    def _steps(self, rows: slice) -> Any:
        for step in pool.slices(rows.start, rows.stop, self._rows_with(_STEP_VALUES)):
            pool.checkpoint()
            yield step

    def _rows_with(self, n_values: int) -> int:
        return n_values * self.shape[0] // (self.X.nnz + 1) + 1

    def _run(self, work: Any, vectors: Array) -> list[list]:
        """Run work((first vector, rows)) on each panel and part of the rows. Group by panel."""
        n_rows, firsts = self.shape[0], range(0, vectors.shape[1], lanes_of(vectors.dtype))
        n_parts = max(_LEAST_TASKS // len(firsts), 1 + len(firsts) % 2)
        size = max(-(-n_rows // n_parts), self._rows_with(max(_TASK_VALUES, 4 * self.shape[1])))
        parts = pool.slices(0, n_rows, size)
        tasks = [(first, rows) for first in firsts for rows in parts]
        results = pool.run_all(work, tasks) if self.X.nnz > 10_000 else list(map(work, tasks))
        return [results[group] for group in pool.slices(0, len(tasks), len(parts))]

    def gram(self) -> Array:
        require_memory(32 * self.shape[1] ** 2, f"The products of {self.shape[1]:,} vectors")
        products = moments.cross_products(self.X, None, np.zeros((1, self.shape[1])))[1]
        across = np.outer(self.a @ self.X - (self.a @ self.a) / 2 * self.b, self.b)
        return products - across - across.T

    def transposed(self) -> "SparseOperand":
        return SparseOperand(self.X.T.tocsr(), self.b, self.a)


Operand: TypeAlias = DenseOperand | SparseOperand


def plain(X: Any, weights: Array | None = None) -> Any:
    """Return X neither centred nor scaled."""
    return operand(X, weights, np.zeros(X.shape[1]), np.ones(X.shape[1]))


def operand(X: Any, weights: Array | None, centre: Array, scales: Array) -> Operand:
    if isinstance(X, np.ndarray):
        return DenseOperand(X, weights, centre, scales)
    roots = np.ones(X.shape[0]) if weights is None else np.sqrt(weights)
    if weights is not None or (scales != 1).any():
        values = X.data / scales[X.indices] * roots.repeat(np.diff(X.indptr))
        X = type(X)((values, X.indices, X.indptr), X.shape)
    return SparseOperand(X, roots, centre / scales)


def centred(X: Any, weights: Array | None, columns: moments.Columns, scales: Array) -> Operand:
    """Sparse columns that lie far from zero are centred in earnest, or their digits would go."""
    if isinstance(X, np.ndarray):
        return operand(X, weights, columns.means, scales)
    origin = moments.far_origin(X, np.ones(1) if weights is None else weights, columns)
    return operand(moments.shifted(X, origin), weights, columns.means - origin, scales)
