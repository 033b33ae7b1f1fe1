"""The silhouette by cosine distance, from the sum of each cluster: no pair of rows is visited.

For unit rows, twice the distance is |u - v|^2, and its sum over a cluster of m rows v is
m |u|^2 + sum |v|^2 - 2 u . sum v. Rows are centred first, or near directions would cancel.
"""

from typing import Any

import numpy as np

from fastml._drivers import linear, silhouette
from fastml._drivers.kmeans import unit_rows
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

_ROUNDING = 1e-14


def cosine_silhouettes(X: Any, codes: Array) -> Array:
    import scipy.sparse as sp

    sizes, n_rows = np.bincount(codes), len(codes)
    members = sp.csc_array((np.ones(n_rows), codes, np.arange(n_rows + 1, dtype=codes.dtype)))
    X, is_zero = unit_rows(X.astype(np.float64, copy=False))
    if isinstance(X, np.ndarray):
        X -= X.mean(axis=0)
        squares, products = np.einsum("ij,ij->i", X, X), _dense_products(X, members @ X)
    else:
        X = silhouette.without_offsets(X)
        squares, products = X.power(2).sum(axis=1), _sparse_products(X, (members @ X).T.tocsr())
    squares += is_zero  # which puts a row of zeros at a distance of 1 from every other
    totals, found = np.bincount(codes, squares), np.empty(n_rows)

    def measure(rows: slice) -> None:
        lengths = sizes[:, None] * squares[rows] + totals[:, None]
        distances = lengths - 2 * products(rows).T
        distances[codes[rows], np.arange(len(lengths.T))] -= 2 * is_zero[rows]  # from itself
        distances[distances < _ROUNDING * lengths] = 0
        found[rows] = silhouette.from_sums(distances, codes[rows], sizes, np.inf)

    run_blocks(measure, n_rows, 50 + len(sizes) * (10 + X.size / n_rows / 10), label="silhouette")
    return found


def _dense_products(X: Array, sums: Array) -> Any:
    fill = linear.scorer(X, sums, np.zeros(len(sums)), None)

    def products(rows: slice) -> Array:
        fill(rows, out := np.empty((rows.stop - rows.start, len(sums))))
        return out

    return products


def _sparse_products(X: Any, sums: Any) -> Any:
    return lambda rows: (X[rows] @ sums).toarray()
