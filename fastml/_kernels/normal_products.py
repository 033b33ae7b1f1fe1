"""Products of a sparse matrix M = X - a b' with one panel of vectors, each a lane."""

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import Vector, fma, lanes, load, prefetch, store, unsigned, zeros

# How many entries before its turn an entry's row of the panel is asked for.
_AHEAD = 24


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
