"""The whole matrix of a kernel function's values between the rows of X and those of Y."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._drivers import linear
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._kernels import kernel_values
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified, require_memory
from fastml._runtime.pool import blocks, run_all

# Pieces are tall enough to pay for packing their probes, and wide enough to pay for their rows.
_LEAST_HEIGHT, _LEAST_WIDTH = 192, 256


def kernel_matrix(X: Any, Y: Any, kernel: Kernel) -> Array:
    """X and Y are checked matrices. For the linear kernel, two dense ones may be in any order."""
    dtype = np.result_type(X.dtype, Y.dtype)
    shape = X.shape[0], Y.shape[0]
    require_memory(shape[0] * shape[1] * dtype.itemsize, f"A kernel matrix of shape {shape}")
    are_dense = isinstance(X, np.ndarray) and isinstance(Y, np.ndarray)
    if kernel.name == "linear" and are_dense:
        return _products(X.astype(dtype, copy=False), Y.astype(dtype, copy=False))
    if kernel.name == "linear" and not isinstance(X, np.ndarray) and X.shape[0] >= 8 * X.shape[1]:
        return linear.scores(X, densified(Y), dtype=dtype)  # that copy is small beside the result
    base = Y if are_dense and len(Y) < len(X) else X
    source = Gram(base, kernel, dtype)
    if dtype == np.float32 and not source.rounding() < 1e-5:
        return kernel_matrix(X.astype(np.float64), Y.astype(np.float64), kernel).astype(dtype)

    def reader(matrix: Any) -> Callable[[slice], tuple[kernel_values.Rows, Array]]:
        """The longer of two dense matrices is prepared a piece at a time, and so never copied."""
        if are_dense and matrix is not base:
            return lambda part: (source.prepare(matrix[part]), np.arange(part.stop - part.start))
        whole = source.rows if matrix is base else source.prepare(matrix)
        return lambda part: (whole, np.arange(part.start, part.stop))

    of_x, of_y, out = reader(X), reader(Y), np.empty(shape, dtype)

    def fill(tall: slice, wide: slice) -> None:
        rows, chosen = of_x(tall)
        job = source.job(chosen, *of_y(wide))._replace(rows=rows)
        kernel_values.fill(job, np.arange(tall.start, tall.stop), out, wide.start)

    _in_pieces(fill, shape, source.cost)
    return out


def _products(X: Array, Y: Array) -> Array:
    out = np.empty((len(X), len(Y)), X.dtype)

    def fill(tall: slice, wide: slice) -> None:
        np.matmul(X[tall], Y[wide].T, out=out[tall, wide])

    with blas.one_thread():
        _in_pieces(fill, out.shape, (X.shape[1] + 20) * X.itemsize / 300)
    return out


def _in_pieces(fill: Callable[[slice, slice], None], shape: tuple[int, ...], cost: float) -> None:
    tall = blocks(shape[0], cost * shape[1], _LEAST_HEIGHT)
    wide = blocks(shape[1], cost * tall[0].stop, _LEAST_WIDTH)
    run_all(lambda piece: fill(*piece), list(itertools.product(tall, wide)))
