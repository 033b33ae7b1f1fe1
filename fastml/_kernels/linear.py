"""Products of a matrix of rows with a few vectors, and of its transpose, summed in float64.

Dense rows are centred as they are read, so that a column's offset costs no digits.
"""

from fastml._kernels.gram import (
    AHEAD,
    TILE_COLUMNS,
    add_entries,
    add_spill,
    centre_row,
    product_tile,
)
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import PRODUCT
from fastml._kernels.tile import tile
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    lanes,
    load_doubles,
    minimum,
    prefetch,
    reduce_sum,
    store,
    unsigned,
    zero_doubles,
)

# How many elements before its turn an element is asked for.
_STREAM = 384


@kernel
def dense_dots(X: Array, centre: Array, coef: Array, intercept: Array, out: Output) -> None:
    """Set out[i, k] to (X[i] - centre) . coef[k] + intercept[k]."""
    width = X.shape[1]
    if 0 < width <= 4:
        for k in range(len(coef)):
            _narrow_dots(X, centre, coef[k], intercept[k], out, k)
        return
    whole = width - width % DOUBLES
    for i in range(len(X)):
        for k in range(len(coef)):
            totals = zero_doubles()
            for j in range(0, whole, DOUBLES):
                prefetch(X, i * width + j + _STREAM)
                values = load_doubles(X, i * width + j) - load_doubles(centre, j)
                totals = fma(values, load_doubles(coef, k * width + j), totals)
            total = intercept[k]
            for j in range(whole, width):
                total = fma(X[i, unsigned(j)] - centre[unsigned(j)], coef[k, unsigned(j)], total)
            out[i, k] = total + reduce_sum(totals)


@helper
def _narrow_dots(X: Array, centre: Array, coef: Array, level: float, out: Output, k: int) -> None:
    """A loop over so few columns would cost more than they do. Those lacking get a weight of 0."""
    last = X.shape[1] - 1
    b, c, d = unsigned(minimum(1, last)), unsigned(minimum(2, last)), unsigned(last)
    weights = coef[0], coef[b] if last > 0 else 0.0, coef[c] if last > 1 else 0.0
    final, origin = coef[d] if last > 2 else 0.0, (centre[0], centre[b], centre[c], centre[d])
    for i in range(len(X)):
        total = fma(X[i, b] - origin[1], weights[1], fma(X[i, 0] - origin[0], weights[0], level))
        total = fma(X[i, d] - origin[3], final, fma(X[i, c] - origin[2], weights[2], total))
        out[i, unsigned(k)] = total


@kernel
def dense_tiles(
    X: Array,
    centre: Array,
    panels: Array,
    intercept: Array,
    order: Array,
    packed: Output,
    totals: Output,
    out: Output,
) -> None:
    """As `dense_dots`, for many vectors in panels. `order` counts the rows of `packed`."""
    first = 0
    while first < len(X):
        count = minimum(len(packed), len(X) - first)
        for i in range(count):
            centre_row(X, first + i, centre, 1.0, packed[i], first + i + 2 * AHEAD)
        for p in range(len(panels)):
            tile(PRODUCT, packed, order[:count], panels[p], 0, totals, p * lanes(panels))
        for i in range(count):
            row, found = out[unsigned(first + i)], totals[i]
            for k in range(len(row)):
                row[k] = found[k] + intercept[k]
        first += count


@helper
def sparse_dot(X: Csr, row: int, coef: Array) -> float:
    at, stop = X.starts[unsigned(row)] + 0, X.starts[unsigned(row + 1)] + 0
    even = odd = 0.0
    while at + 1 < stop:
        a, b = unsigned(at), unsigned(at + 1)
        even = fma(coef[unsigned(X.columns[a])], X.values[a], even)
        odd = fma(coef[unsigned(X.columns[b])], X.values[b], odd)
        at += 2
    if at < stop:
        even = fma(coef[unsigned(X.columns[at])], X.values[at], even)
    return even + odd


@kernel
def sparse_dots(X: Csr, coef: Array, intercept: Array, out: Output) -> None:
    """Set out[i, k] to X[i] . coef[k] + intercept[k]."""
    for i in range(len(out)):
        for k in range(len(coef)):
            out[i, k] = sparse_dot(X, i, coef[k]) + intercept[k]


@kernel
def sparse_combinations(X: Csr, by_column: Array, intercept: Array, out: Output) -> None:
    """As `sparse_dots`, given the transpose of `coef`, with its rows padded to whole vectors."""
    width = by_column.shape[1]
    for i in range(len(out)):
        for first in range(0, width, DOUBLES):
            totals = zero_doubles()
            for at in range(X.starts[i], X.starts[i + 1]):
                ahead = X.columns[unsigned(minimum(at + 24, len(X.columns) - 1))]
                prefetch(by_column, ahead * width + first)
                values = load_doubles(by_column, X.columns[unsigned(at)] * width + first)
                totals = fma(values, X.values[unsigned(at)], totals)
            store(out, i * width + first, totals + load_doubles(intercept, first))


@kernel
def add_dense_rows(X: Array, centre: Array, factors: Array, sums: Output, squares: Output) -> None:
    """Add factors[i, k] (X[i] - centre) to sums[k], and so its squares, unless those are empty."""
    width = X.shape[1]
    whole = width - width % DOUBLES
    for i in range(len(X)):
        for k in range(len(sums)):
            factor = factors[i, k]
            for j in range(0, whole, DOUBLES):
                prefetch(X, i * width + j + _STREAM)
                values, at = load_doubles(X, i * width + j) - load_doubles(centre, j), k * width + j
                store(sums, at, fma(values, factor, load_doubles(sums, at)))
                if len(squares):
                    store(squares, at, fma(values * values, factor, load_doubles(squares, at)))
            for j in range(whole, width):
                value = X[i, unsigned(j)] - centre[unsigned(j)]
                sums[k, unsigned(j)] += factor * value
                if len(squares):
                    squares[k, unsigned(j)] += factor * (value * value)


@kernel
def add_dense_tiles(
    X: Array,
    centre: Array,
    factors: Array,
    packed: Output,
    padded: Output,
    spill: Output,
    sums: Output,
) -> None:
    """As `add_dense_rows`, for many factors, which are copied to `padded` batch by batch."""
    first, step = 0, lanes(packed)
    while first < len(X):
        count = minimum(len(packed), len(X) - first)
        for i in range(count):
            centre_row(X, first + i, centre, 1.0, packed[i], first + i + AHEAD)
            for k in range(factors.shape[1]):
                padded[i, k] = factors[unsigned(first + i), k]
        for panel in range((X.shape[1] + step - 1) // step):
            for k in range(0, factors.shape[1], TILE_COLUMNS):
                product_tile(padded, k, packed, panel * step, count, spill, X, 0, 0)
                add_spill(spill, step, sums, k, panel * step)
        first += count


@kernel
def add_sparse_rows(X: Csr, factors: Array, sums: Output, squares: Output) -> None:
    """As `add_dense_rows`, without a centre."""
    for i in range(len(factors)):
        start, stop = X.starts[i] + 0, X.starts[i + 1] + 0
        for k in range(len(sums)):
            add_entries(X, start, stop, factors[i, k], sums[k])
            if len(squares):
                for at in range(start, stop):
                    value = X.values[unsigned(at)] * 1.0
                    squares[k, unsigned(X.columns[unsigned(at)])] += factors[i, k] * (value * value)


@kernel
def add_sparse_vectors(X: Csr, factors: Array, by_column: Output) -> None:
    """As `add_sparse_rows`, into the transpose. Rows of both arrays are whole vectors."""
    width = by_column.shape[1]
    for i in range(len(factors)):
        for first in range(0, width, DOUBLES):
            values = load_doubles(factors, i * width + first)
            for at in range(X.starts[i], X.starts[i + 1]):
                ahead = X.columns[unsigned(minimum(at + 24, len(X.columns) - 1))]
                prefetch(by_column, ahead * width + first)
                to = X.columns[unsigned(at)] * width + first
                store(
                    by_column, to, fma(values, X.values[unsigned(at)], load_doubles(by_column, to))
                )


@kernel
def dense_lengths(X: Array, centre: Array, scales: Array, out: Output) -> None:
    """Set out[i] to the squared length of (X[i] - centre) * scales."""
    width = X.shape[1]
    whole = width - width % DOUBLES
    for i in range(len(X)):
        totals, total = zero_doubles(), 0.0
        for j in range(0, whole, DOUBLES):
            prefetch(X, i * width + j + _STREAM)
            values = load_doubles(X, i * width + j) - load_doubles(centre, j)
            values = values * load_doubles(scales, j)
            totals = fma(values, values, totals)
        for j in range(whole, width):
            value = (X[i, unsigned(j)] - centre[unsigned(j)]) * scales[unsigned(j)]
            total += value * value
        out[i] = total + reduce_sum(totals)
