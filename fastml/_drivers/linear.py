"""The linear predictor X @ coef.T + intercept, its transpose, and the probabilities of scores.

X is a checked matrix, dense or sparse. Sums are in float64 whatever its type.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._kernels import linear, probabilities
from fastml._kernels.column_dots import column_dots
from fastml._kernels.gram import TILE_COLUMNS
from fastml._kernels.sparse import Csr
from fastml._kernels.tile import BATCH, TILE_ROWS
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks, run_rows
from fastml._runtime.vector import DOUBLES, lanes_of

# From so many vectors, tiles beat one product after another.
_MANY = 3
# For more vectors than this, rows that are stored by column are worth copying for the tiles.
MOST_BY_COLUMN = 12
_LONG_ROW = 32
_NO_SQUARES = np.zeros((0, 0))


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def packed_width(width: int, dtype: Any) -> int:
    """Whole vectors, and an odd number of cache lines, so that a column spreads over the cache."""
    line = 64 // np.dtype(dtype).itemsize
    return (padded(width, max(lanes_of(dtype), line)) // line | 1) * line


def row_cost(X: Any, n_vectors: int) -> float:
    """Return the nanoseconds that a row takes in a product with so many vectors."""
    if isinstance(X, np.ndarray):
        return min(3, X.shape[1] / 2) + X.shape[1] * (0.5 + 0.05 * n_vectors)
    return 5 + X.nnz / max(X.shape[0], 1) * (1 + 0.2 * n_vectors)


def sparse_block(X: Any, rows: slice) -> Csr:
    return Csr(X.indptr[rows.start : rows.stop + 1], X.indices, X.data)


def scores(
    X: Any,
    coef: Array,
    intercept: Any = 0.0,
    *,
    centre: Array | None = None,
    dtype: Any = np.float64,
    single: bool = False,
) -> Array:
    """Return (X - centre) @ coef.T + intercept, with one column for each row of `coef`.

    `single` lets many vectors be multiplied in float32, after the centring. X may be in
    Fortran order.
    """
    n_rows, width = X.shape
    coef, intercept = np.ascontiguousarray(coef, float), np.ascontiguousarray(intercept, float)
    if coef.ndim != 2 or coef.shape[1] != width or intercept.shape not in ((1,), (len(coef),)):
        raise ValueError(
            f"The model's coefficients have shape {coef.shape} and its intercepts "
            f"{intercept.shape}, which do not fit each other and X, of shape {X.shape}."
        )
    if len(intercept) != len(coef):
        intercept = intercept.repeat(len(coef))
    if centre is not None:
        centre = np.ascontiguousarray(centre, float).reshape(width)
    if n_rows == 1 and isinstance(X, np.ndarray):
        out = np.empty((1, len(coef)), dtype)
        linear.dense_dots(X, np.zeros(width) if centre is None else centre, coef, intercept, out)
        return out
    require_memory(n_rows * len(coef) * np.dtype(dtype).itemsize, "The scores of these rows")
    out, fill = np.empty((n_rows, len(coef)), dtype), scorer(X, coef, intercept, centre, single)
    run_blocks(lambda rows: fill(rows, out[rows]), n_rows, row_cost(X, len(coef)), BATCH)
    return out


def scorer(
    X: Any, coef: Array, intercept: Array, centre: Array | None, single: bool = False
) -> Callable[[slice, Array], None]:
    """Return a function that writes the scores of a block of rows. Arguments are not checked."""
    if not isinstance(X, np.ndarray):
        return _sparse_scorer(X, coef, intercept if centre is None else intercept - coef @ centre)
    (n_vectors, width), dtype = coef.shape, np.float32 if single else np.float64
    origin = np.zeros(width) if centre is None else centre
    if not X.flags.c_contiguous:
        return _column_scorer(X.T, origin, coef, intercept)
    if n_vectors < _MANY or len(X) * width < 2000:
        return lambda rows, out: linear.dense_dots(X[rows], origin, coef, intercept, out)
    lanes = lanes_of(dtype)
    panels = aligned_zeros((-(-n_vectors // lanes), width, lanes), dtype)
    for p, panel in enumerate(panels):
        panel[:, : n_vectors - p * lanes] = coef[p * lanes : (p + 1) * lanes].T
    order = np.arange(BATCH if width < 1000 else 2 * TILE_ROWS)

    def fill(rows: slice, out: Array) -> None:
        packed = np.empty((len(order), width), dtype)
        totals = np.empty((len(order), len(panels) * lanes), dtype)
        linear.dense_tiles(X[rows], origin, panels, intercept, order, packed, totals, out)

    return fill


def _column_scorer(
    columns: Array, centre: Array, coef: Array, intercept: Array
) -> Callable[[slice, Array], None]:
    def fill(rows: slice, out: Array) -> None:
        totals = np.empty((len(coef), 1024))
        column_dots(columns, rows.start, centre, coef, intercept, totals, out)

    return fill


def _sparse_scorer(X: Any, coef: Array, intercept: Array) -> Callable[[slice, Array], None]:
    n_vectors, width = coef.shape
    if n_vectors < _MANY or X.nnz < 2 * width:
        return lambda rows, out: linear.sparse_dots(sparse_block(X, rows), coef, intercept, out)
    by_column = aligned_zeros((width + 1, padded(n_vectors, DOUBLES)), float)
    by_column[:-1, :n_vectors], by_column[-1, :n_vectors] = coef.T, intercept

    def fill(rows: slice, out: Array) -> None:
        totals = np.empty((len(out), by_column.shape[1]))
        linear.sparse_combinations(sparse_block(X, rows), by_column, by_column[-1], totals)
        out[:] = totals[:, :n_vectors]

    return fill


def weighted_sums(X: Any, rows: slice, factors: Array, centre: Array) -> Array:
    """Return factors.T @ (X[rows] - centre). For sparse rows the centre must be zero."""
    n_vectors, width = factors.shape[1], X.shape[1]
    if n_vectors < _MANY or len(factors) < BATCH:
        return _add_rows(X, rows, factors, centre, _NO_SQUARES)
    if isinstance(X, np.ndarray):
        packed = aligned_zeros((BATCH, packed_width(width, float)), float)
        copies = np.zeros((BATCH, padded(n_vectors, TILE_COLUMNS)))
        sums = np.zeros((copies.shape[1], packed.shape[1]))
        spill = np.empty(TILE_COLUMNS * lanes_of(float))
        linear.add_dense_tiles(X[rows], centre, factors, packed, copies, spill, sums)
        return sums[:n_vectors, :width]
    copies = np.zeros((len(factors), padded(n_vectors, DOUBLES)))
    copies[:, :n_vectors], by_column = factors, aligned_zeros((width, copies.shape[1]), float)
    linear.add_sparse_vectors(sparse_block(X, rows), copies, by_column)
    return by_column[:, :n_vectors].T


def weighted_powers(X: Any, rows: slice, factors: Array, centre: Array) -> tuple[Array, Array]:
    """Return `weighted_sums`, and the same for the squares of the centred values."""
    squares = np.zeros((factors.shape[1], X.shape[1]))
    return _add_rows(X, rows, factors, centre, squares), squares


def _add_rows(X: Any, rows: slice, factors: Array, centre: Array, squares: Array) -> Array:
    sums = np.zeros((factors.shape[1], X.shape[1]))
    if isinstance(X, np.ndarray):
        linear.add_dense_rows(X[rows], centre, factors, sums, squares)
    else:
        linear.add_sparse_rows(sparse_block(X, rows), factors, sums, squares)
    return sums


def best_classes(scores: Array) -> Array:
    """Return the first column with each row's highest score. One column is of the second class."""
    return (scores[:, 0] > 0).view(np.int8) if scores.shape[1] == 1 else best_columns(scores)


def best_columns(scores: Array) -> Array:
    """Return `scores.argmax(axis=1)` for scores without NaN. NumPy is slow on short rows."""
    if scores.shape[1] > _LONG_ROW or len(scores) == 1 or not scores.flags.c_contiguous:
        return scores.argmax(axis=1)
    best = np.empty(len(scores), np.intp)
    run_rows(probabilities.find_largest, 1.5 * scores.shape[1], scores, best)
    return best


def exp_in_place(scores: Array) -> None:
    """Turn flat scores into the means of a log link."""
    run_rows(probabilities.exp_in_place, 1, scores)


def sigmoid_pairs(scores: Array, dtype: Any = np.float64) -> Array:
    """Return the probabilities of the two classes, given flat log-odds of the second."""
    out = np.empty((len(scores), 2), dtype)
    run_rows(probabilities.fill_both_sides, 8, scores, out)
    return out


def softmax(scores: Array) -> Array:
    """Turn each row of scores into probabilities, in place, and return them."""
    width = scores.shape[1]
    run_rows(
        lambda rows: probabilities.softmax_in_place(rows.reshape(-1), width), 4 * width, scores
    )
    return scores


def log_softmax(scores: Array) -> Array:
    """Return the logarithms of the probabilities, exact also where those round to 0 or 1."""
    best = scores.argmax(axis=1)[:, None]
    shifted = scores - np.take_along_axis(scores, best, 1)
    others = np.exp(shifted)
    np.put_along_axis(others, best, 0, 1)
    return shifted - np.log1p(others.sum(axis=1, keepdims=True))
