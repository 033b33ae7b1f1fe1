"""Products of a matrix M with panels of vectors, each a lane. Sparse, M is X - a b'."""

from typing import NamedTuple

from fastml._kernels.gram import centre_row
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT
from fastml._kernels.tile import TILE_ROWS, tile
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    Vector,
    fma,
    lanes,
    load,
    minimum,
    prefetch,
    splat,
    store,
    unsigned,
    zeros,
)

# How many entries before its turn an entry's row of the panel is asked for.
_AHEAD = 24


class Scratch(NamedTuple):
    """Each part has TILE_ROWS rows."""

    order: Array  # 0, 1, 2 and so on
    packed: Output
    products: Output


@helper
def _combine(X: Csr, row: int, panel: Array, other: Array) -> Vector:
    even = odd = zeros(panel)
    width, last = lanes(panel), len(X.columns) - _AHEAD
    for at in range(X.starts[row], X.starts[row + 1]):
        if at < last:
            coming = X.columns[unsigned(at + _AHEAD)] * width
            prefetch(panel, coming)
            prefetch(other, coming)
        values = load(panel, X.columns[unsigned(at)] * width)
        even, odd = odd, fma(values, X.values[unsigned(at)], even)
    return even + odd


@kernel
def multiply(X: Csr, a: Array, panel: Array, shifts: Array, out: Output, column: int) -> None:
    """Write M panel to `out`, from `column` on. `shifts` is b' panel."""
    for row in range(len(a)):
        product = fma(load(shifts, 0), -a[row], _combine(X, row, panel, panel))
        store(out, row * out.shape[1] + column, product)


@kernel
def add_normal(X: Csr, a: Array, panel: Array, shifts: Array, totals: Output) -> None:
    """With Y = M panel, add X'Y to `totals` and a'Y to its last row. Y is never stored."""
    width, along_a = lanes(panel), zeros(panel)
    for row in range(len(a)):
        product = fma(load(shifts, 0), -a[row], _combine(X, row, panel, totals))
        along_a = fma(product, a[row], along_a)
        for at in range(X.starts[row], X.starts[row + 1]):
            to = X.columns[unsigned(at)] * width
            store(totals, to, fma(product, X.values[unsigned(at)], load(totals, to)))
    store(totals, len(panel) * width, load(totals, len(panel) * width) + along_a)


@kernel
def add_dense_normal(
    X: Array, centre: Array, roots: Array, panels: Array, scratch: Scratch, totals: Output
) -> None:
    """Add M'M panels to `totals`, where M is diag(roots) (X - centre). X is read once."""
    (order, packed, Y), width, step = scratch, X.shape[1], lanes(panels)
    for top in range(0, len(X), TILE_ROWS):
        for i in range(TILE_ROWS):  # a ragged last tile is filled with zeros
            row = minimum(top + i, len(X) - 1)
            centre_row(X, row, centre, roots[row] * (top + i < len(X)), packed[i], row + 1)
        for p in range(len(panels)):
            tile(PRODUCT, packed, order, panels[p], 0, Y, 0)
            y0, y1, y2 = load(Y, 0), load(Y, step), load(Y, 2 * step)
            y3, y4, y5 = load(Y, 3 * step), load(Y, 4 * step), load(Y, 5 * step)
            for j in range(width):
                total = fma(splat(packed, j), y0, load(totals, (p * width + j) * step))
                total = fma(splat(packed, width + j), y1, total)
                total = fma(splat(packed, 2 * width + j), y2, total)
                total = fma(splat(packed, 3 * width + j), y3, total)
                total = fma(splat(packed, 4 * width + j), y4, total)
                total = fma(splat(packed, 5 * width + j), y5, total)
                store(totals, (p * width + j) * step, total)
