"""Products of byte-coded rows with a panel, for any number of rows from one up."""

from fastml._kernels.terms import PAIRED_RUN, PORTABLE_BYTES, ZERO_CODES
from fastml._kernels.tile import TILE_ROWS, put_totals, tile
from fastml._runtime.kernel import helper
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    add_byte_products,
    load,
    minimum,
    splat,
    zero_byte_sums,
    zeros,
)


@helper
def byte_products(
    rows: Array, chosen: Array, panel: Array, lane: int, out: Output, column: int
) -> None:
    """As `tile`, which would do the work of six rows for the last one, two or three."""
    left = len(chosen) % TILE_ROWS
    tiled = len(chosen) - (left if left <= 3 else 0)
    if left == 1:
        _one_row(rows[chosen[tiled]], panel, lane, out, tiled * out.shape[1] + column)
    elif tiled < len(chosen):
        _three_rows(rows, chosen[tiled:], panel, lane, out[tiled:], column)
    if tiled:
        tile(PORTABLE_BYTES, rows, chosen[:tiled], panel, lane, out, column)


@helper
def _one_row(row: Array, panel: Array, lane: int, out: Output, at: int) -> None:
    for first in range(0, len(panel), PAIRED_RUN):
        total = offsets = zero_byte_sums()
        for j in range(first, minimum(first + PAIRED_RUN, len(panel))):
            signed = load(panel, j * panel.shape[1] + lane)
            offsets = add_byte_products(offsets, zeros(panel) + ZERO_CODES, signed)
            total = add_byte_products(total, splat(row, j), signed)
        put_totals(PORTABLE_BYTES, total - offsets, out, at, first)


@helper
def _three_rows(
    rows: Array, chosen: Array, panel: Array, lane: int, out: Output, column: int
) -> None:
    depth, width = len(panel), out.shape[1]
    r0, r1, r2 = chosen[0] * depth, chosen[1] * depth, chosen[len(chosen) - 1] * depth
    for first in range(0, depth, PAIRED_RUN):
        t0 = t1 = t2 = offsets = zero_byte_sums()
        for j in range(first, minimum(first + PAIRED_RUN, depth)):
            signed = load(panel, j * panel.shape[1] + lane)
            offsets = add_byte_products(offsets, zeros(panel) + ZERO_CODES, signed)
            t0 = add_byte_products(t0, splat(rows, r0 + j), signed)
            t1 = add_byte_products(t1, splat(rows, r1 + j), signed)
            t2 = add_byte_products(t2, splat(rows, r2 + j), signed)
        put_totals(PORTABLE_BYTES, t0 - offsets, out, column, first)
        put_totals(PORTABLE_BYTES, t1 - offsets, out, column + width, first)
        put_totals(PORTABLE_BYTES, t2 - offsets, out, column + 2 * width, first)
