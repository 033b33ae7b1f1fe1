"""(X - centre) times a few vectors, in the type of X and at about the speed of reading it.

Six rows at a time are centred into L1 while later ones are fetched. Vectors that fill a panel go
through a tile, and a few that are left over through dot products, which waste no lanes.
"""

from typing import NamedTuple

from fastml._kernels.tile import TILE_ROWS
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    fma,
    lanes,
    load,
    minimum,
    prefetch,
    reduce_sum,
    splat,
    store,
    unsigned,
    zeros,
)


class Vectors(NamedTuple):
    centre: Array
    panels: Array
    rest: Array  # padded with zeros to the width of the packed rows
    intercepts: Array


@kernel
def project(X: Array, vectors: Vectors, packed: Output, totals: Output, out: Output) -> None:
    """X must be at least one vector wide."""
    width, step = X.shape[1], lanes(X)
    for first in range(0, len(X), TILE_ROWS):
        count = minimum(TILE_ROWS, len(X) - first)
        for i in range(count):
            for j in range(0, width, lanes(X)):
                at = minimum(j, width - step)
                centred = load(X, (first + i) * width + at) - load(vectors.centre, at)
                store(packed, i * packed.shape[1] + at, centred)
        for p in range(len(vectors.panels)):
            _tile(packed, vectors.panels[p], totals, p * step, X, (first + 2 * TILE_ROWS) * width)
        for r in range(len(vectors.rest)):
            _dots(packed, vectors.rest[r], totals, unsigned(len(vectors.panels) * step + r))
        for i in range(count):
            row, found = out[unsigned(first + i)], totals[i]
            for k in range(len(row)):
                row[k] = found[k] + vectors.intercepts[k]


@subroutine
def _tile(rows: Array, panel: Array, out: Output, column: int, X: Array, coming: int) -> None:
    t0 = t1 = t2 = t3 = t4 = t5 = zeros(panel)
    width = rows.shape[1]
    for j in range(len(panel)):
        prefetch(X, coming + j * TILE_ROWS)
        v = load(panel, j * lanes(panel))
        t0, t1 = fma(splat(rows, j), v, t0), fma(splat(rows, width + j), v, t1)
        t2, t3 = fma(splat(rows, 2 * width + j), v, t2), fma(splat(rows, 3 * width + j), v, t3)
        t4, t5 = fma(splat(rows, 4 * width + j), v, t4), fma(splat(rows, 5 * width + j), v, t5)
    store(out, column, t0)
    store(out, column + out.shape[1], t1)
    store(out, column + 2 * out.shape[1], t2)
    store(out, column + 3 * out.shape[1], t3)
    store(out, column + 4 * out.shape[1], t4)
    store(out, column + 5 * out.shape[1], t5)


@helper
def _dots(rows: Array, vector: Array, out: Output, column: int) -> None:
    t0 = t1 = t2 = t3 = t4 = t5 = zeros(rows)
    width = rows.shape[1]
    for j in range(0, width, lanes(rows)):
        v = load(vector, j)
        t0, t1 = fma(load(rows, j), v, t0), fma(load(rows, width + j), v, t1)
        t2, t3 = fma(load(rows, 2 * width + j), v, t2), fma(load(rows, 3 * width + j), v, t3)
        t4, t5 = fma(load(rows, 4 * width + j), v, t4), fma(load(rows, 5 * width + j), v, t5)
    out[0, column], out[1, column], out[2, column] = reduce_sum(t0), reduce_sum(t1), reduce_sum(t2)
    out[3, column], out[4, column], out[5, column] = reduce_sum(t3), reduce_sum(t4), reduce_sum(t5)
