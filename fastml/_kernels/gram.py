"""Sums of outer products of rows: the lower triangle of Z'Z, where z = sqrt(w) (x - anchor)."""

from typing import NamedTuple

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    lanes,
    load,
    load_doubles,
    minimum,
    prefetch,
    splat,
    sqrt,
    store,
    unsigned,
    zeros,
)

TILE_COLUMNS = 6
# How many rows before its turn a row is asked for.
AHEAD = 4


class Rows(NamedTuple):
    """Which rows of a matrix to add, and how."""

    chosen: Array
    weights: Array  # one for each chosen row; empty if all are 1
    groups: Array  # for each row of the matrix, its row in `anchors`; empty if there is one group
    anchors: Array
    extra: Array  # more columns, which follow those of the matrix

    @helper
    def weight(self, i: int) -> float:
        return self.weights[unsigned(i)] if len(self.weights) else 1.0

    @helper
    def root(self, i: int) -> float:
        return sqrt(self.weights[unsigned(i)]) if len(self.weights) else 1.0

    @helper
    def group(self, row: int) -> int:
        return self.groups[unsigned(row)] + 0 if len(self.groups) else 0


@helper
def centre_row(X: Array, row: int, centre: Array, factor: float, out: Output, ahead: int) -> None:
    """Set the start of `out` to factor * (X[row] - centre), and ask for row `ahead`."""
    width, j = X.shape[1], 0
    if width < DOUBLES:
        prefetch(X, ahead * width)
        for j in range(width):
            out[j] = (X[unsigned(row), j] - centre[j]) * factor
        return
    while j < width:
        j = minimum(j, width - DOUBLES)  # the last vector overlaps the one before
        prefetch(X, ahead * width + j)
        store(out, j, (load_doubles(X, row * width + j) - load_doubles(centre, j)) * factor)
        j += DOUBLES
    prefetch(X, ahead * width + width - 1)


@subroutine
def _pack(X: Array, rows: Rows, first: int, count: int, packed: Output, sums: Output) -> None:
    """If `sums` is empty, each z is followed by sqrt(w), whose products are the sums instead."""
    width, last = X.shape[1], len(rows.chosen) - 1
    for i in range(count):
        row, out = rows.chosen[unsigned(first + i)], packed[unsigned(i)]
        ahead = rows.chosen[unsigned(minimum(first + i + AHEAD, last))]
        centre_row(
            X, row, rows.anchors[unsigned(rows.group(row))], rows.root(first + i), out, ahead
        )
    for j in range(rows.extra.shape[1]):
        for i in range(count):
            row, at = rows.chosen[unsigned(first + i)], unsigned(width + j)
            value = rows.extra[unsigned(row), j] - rows.anchors[unsigned(rows.group(row)), at]
            packed[i, at] = value * rows.root(first + i)
    width += rows.extra.shape[1]
    for i in range(0 if len(sums) else count):
        packed[i, unsigned(width)] = rows.root(first + i)
    for i in range(count if len(sums) else 0):
        total = rows.group(rows.chosen[unsigned(first + i)]) * sums.shape[1]
        root = rows.root(first + i)
        for j in range(0, width, DOUBLES):
            values = load_doubles(packed, i * packed.shape[1] + j)
            store(sums, total + j, fma(values, root, load_doubles(sums, total + j)))


@kernel
def pack(X: Array, rows: Rows, packed: Output, sums: Output) -> None:
    """Write each z as a row of `packed`, and add w (x - anchor) to its group's sums, if any."""
    _pack(X, rows, 0, len(rows.chosen), packed, sums)


@subroutine
def product_tile(
    left: Array,
    column: int,
    right: Array,
    lane: int,
    count: int,
    spill: Output,
    coming: Array,
    wanted: int,
    step: int,
) -> None:
    """Set `spill` to six columns of `left` times one vector of `right`, summed over `count` rows.

    Meanwhile it asks for coming[wanted::step], so that memory works while the multipliers do.
    """
    t0 = t1 = t2 = t3 = t4 = t5 = zeros(right)
    for i in range(count):
        prefetch(coming, wanted + i * step)
        values, at = load(right, i * right.shape[1] + lane), i * left.shape[1] + column
        t0 = fma(splat(left, at), values, t0)
        t1 = fma(splat(left, at + 1), values, t1)
        t2 = fma(splat(left, at + 2), values, t2)
        t3 = fma(splat(left, at + 3), values, t3)
        t4 = fma(splat(left, at + 4), values, t4)
        t5 = fma(splat(left, at + 5), values, t5)
    store(spill, 0, t0)
    store(spill, lanes(right), t1)
    store(spill, 2 * lanes(right), t2)
    store(spill, 3 * lanes(right), t3)
    store(spill, 4 * lanes(right), t4)
    store(spill, 5 * lanes(right), t5)


@helper
def add_spill(spill: Array, width: int, totals: Output, row: int, lane: int) -> None:
    """Add a tile, `width` lanes wide, to float64 totals."""
    for i in range(TILE_COLUMNS):
        at = (row + i) * totals.shape[1] + lane
        for j in range(0, width - DOUBLES + 1, DOUBLES):
            store(totals, at + j, load_doubles(totals, at + j) + load_doubles(spill, i * width + j))
        for j in range(width % DOUBLES):  # on targets with short vectors
            totals[unsigned(row + i), unsigned(lane + j)] += spill[unsigned(i * width + j)]


@kernel
def add_products(
    X: Array, rows: Rows, packed: Output, spill: Output, sums: Output, products: Output
) -> None:
    """Pack and multiply batch after batch. The tile reads into the last row of `packed`."""
    width, batch, step = X.shape[1] + rows.extra.shape[1], len(packed) - 1, lanes(packed)
    n_panels = (width + step - 1) // step
    n_tiles = n_panels * (width + step) // (2 * TILE_COLUMNS)
    pace = X.shape[1] // n_tiles + 1 if n_tiles else 1
    first = 0
    while first < len(rows.chosen):
        count = minimum(batch, len(rows.chosen) - first)
        _pack(X, rows, first, count, packed, sums)
        first += count
        wanted = rows.chosen[minimum(first, len(rows.chosen) - 1)] * X.shape[1]
        last = wanted + batch * X.shape[1]
        for panel in range(n_panels):
            lane = panel * step
            for column in range(lane, width + (len(sums) == 0), TILE_COLUMNS):
                ask = pace if wanted < last else 0
                product_tile(packed, column, packed, lane, count, spill, X, wanted, ask)
                add_spill(spill, step, products, column, lane)
                wanted += count * ask


@kernel
def add_sparse_products(X: Csr, width: int, rows: Rows, sums: Output, products: Output) -> None:
    """The anchors of the sparse columns are taken to be zero."""
    for i in range(len(rows.chosen)):
        row, weight = rows.chosen[i], rows.weight(i)
        start, stop, group = X.starts[row] + 0, X.starts[row + 1] + 0, rows.group(row)
        for at in range(start, stop):
            column, value = unsigned(X.columns[unsigned(at)]), weight * X.values[unsigned(at)]
            sums[group, column] += value
            add_entries(X, start, at + 1, value, products[column])
        anchor = rows.anchors[group]
        for j in range(rows.extra.shape[1]):
            value, out = weight * (rows.extra[row, j] - anchor[width + j]), products[width + j]
            sums[group, width + j] += value
            add_entries(X, start, stop, value, out)
            for k in range(j + 1):
                out[width + k] += value * (rows.extra[row, k] - anchor[width + k])


@helper
def add_entries(X: Csr, start: int, stop: int, factor: float, out: Output) -> None:
    for at in range(start, stop):
        out[unsigned(X.columns[unsigned(at)])] += factor * X.values[unsigned(at)]


@kernel
def mirror(lower: Array, out: Output) -> None:
    """Fill a symmetric matrix from the lower triangle of one that is at least as large."""
    for first in range(0, len(out), DOUBLES):  # bands of rows, so that each line is written whole
        for j in range(minimum(first + DOUBLES, len(out))):
            for i in range(max(first, j), minimum(first + DOUBLES, len(out))):
                out[i, j] = out[j, i] = lower[i, j]
