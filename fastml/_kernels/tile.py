"""The tile: six rows against one panel, with every total in a register.

A panel holds one vector's worth of probes (queries or centres), column by column.
"""

from fastml._kernels.terms import Term
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    Vector,
    convert,
    lanes,
    load,
    minimum,
    splat,
    store,
    unsigned,
)

TILE_ROWS = 6
# The rows that callers give the tile at a time, so that they and their totals stay in L1.
BATCH = 8 * TILE_ROWS


@subroutine
def tile(
    term: Term, rows: Array, chosen: Array, panel: Array, lane: int, out: Output, column: int
) -> None:
    """Set out[i, column + j] to the total of row chosen[i] with panel[:, lane + j], for one vector.

    `out` must have a whole number of tiles of rows.
    """
    depth, final, width = rows.shape[1], len(chosen) - 1, out.shape[1]
    first = 0
    while first < depth:
        last = minimum(first + term.run, depth)
        start = term.start(panel, lane, first, last)
        for i in range(0, len(chosen), TILE_ROWS):  # a ragged last tile repeats its last row
            r0 = chosen[unsigned(i)] * depth + first
            r1 = chosen[unsigned(minimum(i + 1, final))] * depth + first
            r2 = chosen[unsigned(minimum(i + 2, final))] * depth + first
            r3 = chosen[unsigned(minimum(i + 3, final))] * depth + first
            r4 = chosen[unsigned(minimum(i + 4, final))] * depth + first
            r5 = chosen[unsigned(minimum(i + 5, final))] * depth + first
            t0 = t1 = t2 = t3 = t4 = t5 = start
            for j in range(last - first):
                probes = load(panel, (first + j) * panel.shape[1] + lane)
                t0 = term.add(t0, splat(rows, r0 + j), probes)
                t1 = term.add(t1, splat(rows, r1 + j), probes)
                t2 = term.add(t2, splat(rows, r2 + j), probes)
                t3 = term.add(t3, splat(rows, r3 + j), probes)
                t4 = term.add(t4, splat(rows, r4 + j), probes)
                t5 = term.add(t5, splat(rows, r5 + j), probes)
            at = i * width + column
            put_totals(term, t0, out, at, first)
            put_totals(term, t1, out, at + width, first)
            put_totals(term, t2, out, at + 2 * width, first)
            put_totals(term, t3, out, at + 3 * width, first)
            put_totals(term, t4, out, at + 4 * width, first)
            put_totals(term, t5, out, at + 5 * width, first)
        first = last


@helper
def put_totals(term: Term, totals: Vector, out: Output, at: int, first: int) -> None:
    result = convert(term.finish(totals), out)
    store(out, at, term.join(load(out, at), result) if first else result)


@kernel
def fill_totals(term: Term, rows: Array, chosen: Array, panels: Array, out: Output) -> None:
    """Set out[i, j] to the total of row chosen[i] with probe j."""
    for first in range(0, len(chosen), BATCH):
        for p in range(len(panels)):
            batch = chosen[first : first + BATCH]
            tile(term, rows, batch, panels[p], 0, out[first:], p * lanes(panels))
