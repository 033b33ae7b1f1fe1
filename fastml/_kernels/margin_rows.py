"""Passes over the rows of a linear support vector machine. Each row ends with an implied 1."""

from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.gram import add_entries
from fastml._kernels.linear import sparse_dot
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import fma, minimum, prefetch

# So many rows ahead are fetched early, wherever rows are skipped or shuffled.
AHEAD = 6


class DenseRows(NamedTuple):
    X: Array

    @helper
    def dot(self, i: int, weights: Array) -> float:
        return fold(PRODUCT, self.X[i], weights) + weights[self.X.shape[1]]

    @helper
    def square(self, i: int) -> float:
        return fold(PRODUCT, self.X[i], self.X[i])

    @helper
    def add(self, i: int, factor: float, last: float, out: Output) -> None:
        """Add the row times `factor`, with `last` in place of the implied 1."""
        row = self.X[i]
        for j in range(len(row)):
            out[j] = fma(factor, row[j], out[j])
        out[len(row)] += factor * last

    @helper
    def fetch(self, i: int) -> None:
        for j in range(0, minimum(self.X.shape[1], 96), 8):
            prefetch(self.X, i * self.X.shape[1] + j)

    @helper
    def fetch_start(self, i: int) -> None:
        pass


class SparseRows(NamedTuple):
    X: Csr
    n_columns: int

    @helper
    def dot(self, i: int, weights: Array) -> float:
        return sparse_dot(self.X, i, weights) + weights[self.n_columns]

    @helper
    def square(self, i: int) -> float:
        total = 0.0
        for value in self.X.values[self.X.starts[i] : self.X.starts[i + 1]]:
            total += value * 1.0 * value
        return total

    @helper
    def add(self, i: int, factor: float, last: float, out: Output) -> None:
        add_entries(self.X, self.X.starts[i], self.X.starts[i + 1], factor, out)
        out[self.n_columns] += factor * last

    @helper
    def fetch(self, i: int) -> None:
        first = self.X.starts[i]
        for at in range(first, minimum(self.X.starts[i + 1], first + 96), 8):
            prefetch(self.X.values, at)
            prefetch(self.X.columns, at)

    @helper
    def fetch_start(self, i: int) -> None:
        prefetch(self.X.starts, i)


Rows = DenseRows | SparseRows


@kernel
def add_rows(rows: Rows, chosen: Array, factors: Array, out: Output) -> None:
    for k in range(len(chosen)):
        rows.fetch(chosen[minimum(k + AHEAD, len(chosen) - 1)])
        rows.add(chosen[k], factors[k], 1.0, out)


@kernel
def add_projections(rows: Rows, chosen: Array, factors: Array, way: Array, out: Output) -> None:
    """Add each chosen row, times its factor and its product with `way`."""
    for k in range(len(chosen)):
        rows.fetch(chosen[minimum(k + AHEAD, len(chosen) - 1)])
        rows.add(chosen[k], factors[k] * rows.dot(chosen[k], way), 1.0, out)
