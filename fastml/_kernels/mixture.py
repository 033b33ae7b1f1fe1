"""The E and M steps of a Gaussian mixture, on one batch of rows at a time.

Where a row has gaps, each component fills them with their conditional mean. With precision P and
gaps M, that is mu_M - inv(P_MM) P_MO (x_O - mu_O), and their covariance is inv(P_MM). The density
of what is present is that of the filled row, divided by the gaps' own density at their mean.
"""

import math
from typing import Any, NamedTuple, cast

from fastml._kernels.elementary import exp, log
from fastml._kernels.gram import Rows, add_products, mirror
from fastml._kernels.picking import append_bits
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    bits,
    fma,
    load_doubles,
    maximum,
    minimum,
    select,
    sqrt,
    store,
    unsigned,
    zero_doubles,
)

BATCH = 128
# The rows of a factor that are applied at a time. Factors are padded to a multiple of this.
STRIP = 4
# A smaller responsibility would be lost in the rounding of any sum that the row belongs to.
_NEGLIGIBLE = 1e-20
_LOG_ROOT_TAU = math.log(math.tau) / 2

_add_products = subroutine(cast(Any, add_products).function)
_mirror = subroutine(cast(Any, mirror).function)


class Components(NamedTuple):
    """Diagonal factors and precisions have one row. Tied ones have one entry."""

    is_diagonal: int
    means: Array  # with DOUBLES spare rows
    factors: Array  # lower triangles F with F'F = P
    precisions: Array
    log_peaks: Array  # of the weight times the density at the mean


class Batch(NamedTuple):
    rows: Output  # with DOUBLES spare rows
    panels: Output  # the same values by panel, column and lane
    n_gaps: Output
    gaps: Output  # each row's missing columns
    shares: Output  # by component and row: log joint densities, then responsibilities
    log_densities: Output
    triangle: Output  # the Cholesky factor of P_MM
    solution: Output


class Totals(NamedTuple):
    """Weighted sums about each component's mean. Rows are padded to whole vectors."""

    log_likelihood: Output
    masses: Output
    sums: Output
    products: Output  # lower triangles, or one row of squares


class Members(NamedTuple):
    """Scratch for the rows of a batch that count for one component."""

    chosen: Output
    weights: Output
    packed: Output
    spill: Output
    no_groups: Array
    no_extra: Array


@kernel
def score_rows(
    X: Array, model: Components, batch: Batch, log_densities: Output, labels: Output, shares: Output
) -> None:
    """Fill in `log_densities`, and the other two unless they are empty."""
    for first in range(0, len(X), BATCH):
        count = minimum(BATCH, len(X) - first)
        _weigh(model, batch, count, _read(X[first : first + count], batch))
        for i in range(count):
            log_densities[first + i] = batch.log_densities[i]
        for i in range(count if len(labels) else 0):
            best, most = 0, 0.0
            for c in range(len(batch.shares)):
                best = select(batch.shares[c, i] > most, c, best)
                most = maximum(batch.shares[c, i], most)
            labels[first + i] = best
        for i in range(count if len(shares) else 0):
            row = shares[first + i]
            for c in range(len(row)):
                row[c] = batch.shares[c, i]


@kernel
def add_rows(
    X: Array,
    weights: Array,
    labels: Array,
    model: Components,
    batch: Batch,
    members: Members,
    totals: Totals,
) -> None:
    """Add rows to components by their responsibilities, or by their labels if there are any."""
    for first in range(0, len(X), BATCH):
        count = minimum(BATCH, len(X) - first)
        has_gaps = _read(X[first : first + count], batch)
        if len(labels):
            for c in range(len(batch.shares)):
                for i in range(count):
                    batch.shares[c, i] = labels[first + i] == c
        else:
            _weigh(model, batch, count, has_gaps)
            total = 0.0
            for i in range(count):
                total += weights[first + i] * batch.log_densities[i]
            totals.log_likelihood[0] += total
        for c in range(len(batch.shares)):
            _add_component(
                model, c, batch, weights[first : first + count], has_gaps, members, totals
            )


@kernel
def fill_scatters(products: Output, sums: Array, shifts: Array, scatters: Output) -> None:
    """Move lower triangles of products to the means that lie `shifts` away, and mirror them."""
    for c in range(len(scatters)):
        for i in range(shifts.shape[1]):
            row, own_sums, shift = products[c, i], sums[c], shifts[c, i]
            for j in range(i + 1):
                row[j] -= shift * own_sums[j]
        _mirror(products[c], scatters[c])


@subroutine
def _read(X: Array, batch: Batch) -> bool:
    has_gaps = False
    for i in range(len(X)):
        row, panel, lane = batch.rows[i], batch.panels[i // DOUBLES], unsigned(i % DOUBLES)
        for j in range(len(row)):
            row[j] = X[i, j]
            has_gaps |= X[i, j] != X[i, j]
        for j in range(len(row)):
            panel[j, lane] = X[i, j]
    for i in range(len(X) if has_gaps else 0):
        count = 0
        for j in range(X.shape[1]):
            batch.gaps[i, count] = j
            count += X[i, j] != X[i, j]
        batch.n_gaps[i] = count
    return has_gaps


@subroutine
def _weigh(model: Components, batch: Batch, count: int, has_gaps: bool) -> None:
    """Work out the responsibilities and the log densities."""
    shares = batch.shares
    for c in range(len(shares)):
        for i in range(count):
            shares[c, i] = model.log_peaks[c]
        for i in range(count if has_gaps else 0):
            if batch.n_gaps[i]:
                shares[c, i] += _fill_gaps(model, c, batch, i)
        factor, mean = model.factors[c % len(model.factors)], model.means[c]
        for i in range(0, count, DOUBLES):
            panel = batch.panels[i // DOUBLES]
            if model.is_diagonal:
                squares = _scaled_squares(panel, mean, factor[0])
            else:
                squares = _whitened_squares(panel, mean, factor)
            joint = fma(squares, -0.5, load_doubles(shares, c * BATCH + i))
            store(shares, c * BATCH + i, maximum(joint, -1e300))
    for i in range(0, count, DOUBLES):
        peak, total = load_doubles(shares, i), zero_doubles()
        for c in range(len(shares)):
            peak = maximum(peak, load_doubles(shares, c * BATCH + i))
        for c in range(len(shares)):
            odds = exp(load_doubles(shares, c * BATCH + i) - peak)
            store(shares, c * BATCH + i, odds)
            total = total + odds
        store(batch.log_densities, i, peak + log(total))
        scale = 1 / total
        for c in range(len(shares)):
            store(shares, c * BATCH + i, load_doubles(shares, c * BATCH + i) * scale)


@helper
def _scaled_squares(panel: Array, mean: Array, factor: Array) -> Vector:
    even = odd = zero_doubles()
    for j in range(len(mean)):
        scaled = (load_doubles(panel, j * DOUBLES) - mean[j]) * factor[j]
        even, odd = odd, fma(scaled, scaled, even)
    return even + odd


@helper
def _whitened_squares(panel: Array, mean: Array, factor: Array) -> Vector:
    squares = zero_doubles()
    for top in range(0, len(mean), STRIP):
        first, second, third, fourth = (
            factor[top],
            factor[top + 1],
            factor[top + 2],
            factor[top + 3],
        )
        a = b = c = d = zero_doubles()
        for j in range(minimum(top + STRIP, len(mean))):
            offsets = load_doubles(panel, j * DOUBLES) - mean[j]
            a, b = fma(offsets, first[j], a), fma(offsets, second[j], b)
            c, d = fma(offsets, third[j], c), fma(offsets, fourth[j], d)
        squares = squares + (fma(a, a, b * b) + fma(c, c, d * d))
    return squares


@subroutine
def _fill_gaps(model: Components, c: int, batch: Batch, i: int) -> float:
    """Fill a row's gaps, and return what they add to its log density."""
    gaps, row, mean = batch.gaps[i, : batch.n_gaps[i]], batch.rows[i], model.means[c]
    precision, solution = model.precisions[c % len(model.precisions)], batch.solution
    log_root, root = 0.0, 1.0
    for a in range(len(gaps)):
        row[unsigned(gaps[a])], solution[a] = mean[unsigned(gaps[a])], 0
    if not model.is_diagonal:
        _factorise(precision, gaps, batch.triangle)
        for a in range(len(gaps)):
            weights = precision[unsigned(gaps[a])]
            for j in range(len(row)):
                solution[a] += weights[j] * (mean[j] - row[j])
        _solve(batch.triangle, solution[: len(gaps)])
    for a in range(len(gaps)):
        j = unsigned(gaps[a])
        row[j] += solution[a]
        batch.panels[i // DOUBLES, j, unsigned(i % DOUBLES)] = row[j]
        root *= 1 / model.factors[c, 0, j] if model.is_diagonal else batch.triangle[a, a]
        if not 1e-100 < root < 1e100:
            log_root, root = log_root + log(root), 1.0
    return len(gaps) * _LOG_ROOT_TAU + log_root + log(root)


@helper
def _factorise(precision: Array, gaps: Array, triangle: Output) -> None:
    """The diagonal holds reciprocals."""
    for a in range(len(gaps)):
        own = precision[unsigned(gaps[a])]
        for b in range(a + 1):
            rest = own[unsigned(gaps[b])]
            for t in range(b):
                rest -= triangle[a, t] * triangle[b, t]
            if b < a:
                triangle[a, b] = rest * triangle[b, b]
            else:
                triangle[a, a] = 1 / sqrt(maximum(rest, 1e-16 * own[unsigned(gaps[a])]))


@helper
def _solve(triangle: Array, values: Output) -> None:
    for a in range(len(values)):
        rest = values[a]
        for b in range(a):
            rest -= triangle[a, b] * values[b]
        values[a] = rest * triangle[a, a]
    for back in range(len(values)):
        a = unsigned(len(values) - 1 - back)
        values[a] *= triangle[a, a]
        for b in range(len(values) - 1 - back):
            values[b] -= triangle[a, b] * values[a]


@subroutine
def _add_gap_covariance(
    model: Components, c: int, batch: Batch, i: int, weight: float, products: Output
) -> None:
    """It follows `_fill_gaps` for the same row, and uses its triangle."""
    gaps = batch.gaps[i, : batch.n_gaps[i]]
    column = batch.solution[: len(gaps)]
    for a in range(len(gaps)):
        if model.is_diagonal:
            products[0, gaps[a]] += weight / model.precisions[c, 0, gaps[a]]
            continue
        for b in range(len(gaps)):
            column[b] = weight * (a == b)
        _solve(batch.triangle, column)
        for b in range(a + 1):
            products[gaps[a], gaps[b]] += column[b]


@helper
def _add_component(
    model: Components,
    c: int,
    batch: Batch,
    weights: Array,
    has_gaps: bool,
    members: Members,
    totals: Totals,
) -> None:
    count, mass, chosen = 0, 0.0, members.chosen
    for i in range(0, len(weights), DOUBLES):
        counts = bits(load_doubles(batch.shares, c * BATCH + i) > _NEGLIGIBLE)
        count = append_bits(counts, i, len(weights), chosen, count)
    for m in range(count):
        members.weights[m] = weights[unsigned(chosen[m])] * batch.shares[c, unsigned(chosen[m])]
        mass += members.weights[m]
    totals.masses[c] += mass
    sums, products, means = totals.sums[c : c + 1], totals.products[c], model.means
    for m in range(count if has_gaps else 0):
        if batch.n_gaps[chosen[m]]:
            _fill_gaps(model, c, batch, chosen[m])
            _add_gap_covariance(model, c, batch, chosen[m], members.weights[m], products)
    if not model.is_diagonal:
        rows = Rows(chosen[:count], members.weights, members.no_groups, means[c:], members.no_extra)
        _add_products(batch.rows, rows, members.packed, members.spill, sums, products)
        return
    width = means.shape[1]
    for j in range(0, width, DOUBLES):
        mean = load_doubles(means, c * width + j)
        first, second = load_doubles(sums, j), load_doubles(products, j)
        for m in range(count):
            offsets = load_doubles(batch.rows, chosen[m] * width + j) - mean
            weighted = offsets * members.weights[m]
            first, second = first + weighted, fma(weighted, offsets, second)
        store(sums, j, first)
        store(products, j, second)
