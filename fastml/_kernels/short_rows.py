"""Products and updates of rows, for solvers that factor small matrices.

They are subroutines, since a copy at each of their many calls would be slow to compile.
"""

from fastml._kernels.distances import fold
from fastml._kernels.terms import PRODUCT
from fastml._runtime.kernel import subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import DOUBLES, fma, load_doubles, store, unsigned


@subroutine
def dot(a: Array, b: Array) -> float:
    """`b` may be the longer."""
    return fold(PRODUCT, a, b)


@subroutine
def add(factor: float, row: Array, out: Output) -> None:
    """Add a multiple of `row`, which may be the longer, to `out`."""
    whole = len(out) - len(out) % DOUBLES
    for j in range(0, whole, DOUBLES):
        store(out, j, fma(load_doubles(row, j), factor, load_doubles(out, j)))
    for j in range(whole, len(out)):
        out[unsigned(j)] = fma(factor, row[unsigned(j)], out[unsigned(j)])
