"""The coordinates (X - centre) @ axes.T + origin, in the type of X."""

from typing import Any

import numpy as np

from fastml._drivers import linear
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import run_blocks
from fastml._runtime.vector import MOST_LANES, lanes_of

# The axes are read for every few rows, so they must stay in the cache.
_MOST_AXIS_BYTES = 300_000
_FEW_ROWS = 200


def coordinates(X: Any, axes: Array, centre: Array | None, origin: Any = 0.0) -> Array:
    (n_rows, width), dtype = X.shape, X.dtype
    if len(axes) == 0:
        return np.empty((n_rows, 0), dtype)
    if n_rows < _FEW_ROWS or (dtype == np.float32 and not 1e-20 < np.abs(axes).max() < 1e20):
        return linear.scores(X, axes, origin, centre=centre, dtype=dtype)
    is_by_row = isinstance(X, np.ndarray) and X.flags.c_contiguous
    is_cached = axes.size * dtype.itemsize < _MOST_AXIS_BYTES
    if is_by_row and is_cached and axes.shape[1:] == (width,) and width >= MOST_LANES:
        return _streamed(
            X, axes, np.zeros(width) if centre is None else centre.reshape(width), origin
        )
    return linear.scores(X, axes, origin, centre=centre, dtype=dtype, single=dtype == np.float32)


def _streamed(X: Array, axes: Array, centre: Array, origin: Any) -> Array:
    from fastml._drivers.screening import pack_panels
    from fastml._kernels.coordinates import TILE_ROWS, Vectors, project

    (k, width), lanes = axes.shape, lanes_of(X.dtype)
    n_rest = k % lanes if k % lanes <= lanes // 2 and k > lanes else 0
    rest = aligned_zeros((n_rest, linear.padded(width, lanes)), X.dtype)
    rest[:, :width], rounded = axes[k - n_rest :], centre.astype(X.dtype)
    intercepts = (origin + np.einsum("kj,j->k", axes, rounded - centre)).reshape(k).astype(X.dtype)
    vectors = Vectors(rounded, pack_panels(axes[: k - n_rest].astype(X.dtype)), rest, intercepts)
    require_memory(len(X) * k * X.itemsize, "The coordinates of these rows")
    out = np.empty((len(X), k), X.dtype)

    def run(rows: slice) -> None:
        scratch = (aligned_zeros((TILE_ROWS, n), X.dtype) for n in (rest.shape[1], k + lanes))
        project(X[rows], vectors, next(scratch), next(scratch), out[rows])

    run_blocks(run, len(X), linear.row_cost(X, k) / 3, TILE_ROWS)
    return out
