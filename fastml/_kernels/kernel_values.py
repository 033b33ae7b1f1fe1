"""Values of a kernel function between rows and probes: stored, or summed as they are made.

A value's bits depend on its two rows alone, so a cached value and a fresh one are the same.
"""

from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.elementary import decay, exp
from fastml._kernels.sparse import Csr
from fastml._kernels.terms import Term
from fastml._kernels.tile import BATCH, tile
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    fma,
    lanes,
    load,
    load_doubles,
    minimum,
    prefetch,
    select,
    splat,
    store,
    unsigned,
    zeros,
)

LINEAR, POLYNOMIAL, SIGMOID, GAUSSIAN, GAUSSIAN_BY_DIFFERENCES, PRECOMPUTED = range(6)


class Function(NamedTuple):
    """It has no gamma, since the rows are scaled instead. A Gaussian is 2 ** -(|x - y|^2 / 2)."""

    kind: int
    coef0: float
    degree: int
    term: Term


class Rows(NamedTuple):
    """Each column is in one of two parts. With PRECOMPUTED, `dense` holds the values themselves."""

    dense: Array
    sparse: Csr
    # Half of each squared norm, over the columns that are compared by products.
    halves: Array


class Scratch(NamedTuple):
    """A group of panels of probes. With a sparse part, a group is one panel."""

    panels: Output
    halves: Output
    # A sparse column's values are in spread[slots[column]]. Both are zero between uses.
    slots: Output
    spread: Output
    values: Output


class Job(NamedTuple):
    """Compare rows[chosen] with probes[which]."""

    function: Function
    rows: Rows
    chosen: Array
    probes: Rows
    which: Array
    scratch: Scratch


class Expansion(NamedTuple):
    """Group g is chosen[starts[g]:starts[g + 1]], and its coefs[c] count in output[g, c]."""

    coefs: Array
    starts: Array
    output: Array


@kernel
def move(X: Array, centre: Array, scale: float, out: Output) -> None:
    for i in range(len(X)):
        for j in range(len(centre)):
            out[i, j] = (X[i, j] - centre[j]) * scale


@kernel
def halve_norms(product: Term, dense: Array, sparse: Csr, with_dense: int, out: Output) -> None:
    for i in range(len(dense)):
        total = fold(product, dense[i], dense[i]) if with_dense else 0.0
        for value in sparse.values[sparse.starts[i] : sparse.starts[i + 1]]:
            total += value * 1.0 * value
        out[i] = total / 2


@kernel
def fill(job: Job, places: Array, out: Output, column: int) -> None:
    """Set out[places[i], column + j] to the value of chosen row i with probe j."""
    values, width, done = job.scratch.values, lanes(job.scratch.values), 0
    while done < len(job.which):
        count = _pack(job, done)
        for first in range(0, len(job.chosen), BATCH):
            batch = job.chosen[first : first + BATCH]
            for lane in range(0, count, width):
                _evaluate(job, batch, lane // width, done + lane)
                at = column + done + lane
                for i in range(len(batch)):
                    place = places[unsigned(first + i)]
                    prefetch(out, place * out.shape[1] + at + 2 * width)
                    if lane + width <= count:
                        store(out, place * out.shape[1] + at, load(values, i * width))
                    else:
                        for j in range(count - lane):
                            out[place, at + j] = values[i, j]
        _clear(job, done, count)
        done += count


@kernel
def add_sums(job: Job, expansion: Expansion, out: Output, column: int) -> None:
    """Add the weighted sums of probe j's values to out[:, column + j]."""
    values, width, done = job.scratch.values, lanes(job.scratch.values), 0
    while done < len(job.which):
        count = _pack(job, done)
        for group in range(len(expansion.output)):
            stop = expansion.starts[group + 1]
            for first in range(expansion.starts[group], stop, BATCH):
                batch = job.chosen[first : minimum(first + BATCH, stop)]
                for lane in range(0, count, width):
                    _evaluate(job, batch, lane // width, done + lane)
                    for c in range(len(expansion.coefs)):
                        coefs = expansion.coefs[c, first : first + len(batch)]
                        store(values, BATCH * width, _weighted_sum(values, coefs))
                        totals = out[expansion.output[group, c], column + done + lane :]
                        _add_row(values[BATCH], minimum(width, count - lane), totals)
        _clear(job, done, count)
        done += count


@helper
def _weighted_sum(values: Array, coefs: Array) -> Vector:
    even = odd = zeros(values)
    for i in range(1, len(coefs), 2):
        even = fma(splat(coefs, i - 1), load(values, (i - 1) * lanes(values)), even)
        odd = fma(splat(coefs, i), load(values, i * lanes(values)), odd)
    if len(coefs) % 2:
        last = len(coefs) - 1
        even = fma(splat(coefs, last), load(values, last * lanes(values)), even)
    return even + odd


@helper
def _add_row(row: Array, count: int, totals: Output) -> None:
    for j in range(0, count - DOUBLES + 1, DOUBLES):
        store(totals, j, load_doubles(totals, j) + load_doubles(row, j))
    for j in range(count - count % DOUBLES, count):
        totals[unsigned(j)] += row[unsigned(j)]


@subroutine
def _pack(job: Job, first: int) -> int:
    """Lay out the next group of probes, and return how many there are."""
    panels, halves, slots, spread, _ = job.scratch
    dense, sparse, width = job.probes.dense, job.probes.sparse, lanes(panels)
    count, used = minimum(len(halves), len(job.which) - first), 0
    for i in range(0, count, 4):  # a ragged end repeats its last probe
        a = dense[job.which[first + i]]
        b = dense[job.which[first + minimum(i + 1, count - 1)]]
        c = dense[job.which[first + minimum(i + 2, count - 1)]]
        d = dense[job.which[first + minimum(i + 3, count - 1)]]
        panel, lane = panels[i // width], i % width
        for j in range(len(panel)):
            panel[j, lane], panel[j, lane + 1] = a[j], b[j]
            panel[j, lane + 2], panel[j, lane + 3] = c[j], d[j]
    for i in range(count):
        probe = job.which[first + i]
        halves[i] = job.probes.halves[probe]
        for entry in range(sparse.starts[probe], sparse.starts[probe + 1]):
            column = sparse.columns[entry]
            if slots[column] == 0:
                used += 1
                slots[column] = used
            spread[slots[column], i] = sparse.values[entry]
    return count


@helper
def _clear(job: Job, first: int, count: int) -> None:
    slots, spread, sparse = job.scratch.slots, job.scratch.spread, job.probes.sparse
    for probe in job.which[first : first + count]:
        for column in sparse.columns[sparse.starts[probe] : sparse.starts[probe + 1]]:
            store(spread, slots[column] * lanes(spread), zeros(spread))
            slots[column] = 0


@helper
def _evaluate(job: Job, batch: Array, panel: int, first_probe: int) -> None:
    """Put the values of a batch of rows with one panel in the scratch."""
    function, rows, scratch = job.function, job.rows, job.scratch
    values, width = scratch.values, lanes(scratch.values)
    if function.kind == PRECOMPUTED:
        for i in range(len(batch)):
            for j in range(minimum(width, len(job.which) - first_probe)):
                values[i, j] = rows.dense[batch[i], job.which[first_probe + j]]
        return
    tile(function.term, rows.dense, batch, scratch.panels[panel], 0, values, 0)
    if function.kind == GAUSSIAN_BY_DIFFERENCES:
        for i in range(len(batch)):
            store(values, i * width, load(values, i * width) * -0.5)
    if len(scratch.slots):
        _add_sparse_products(rows.sparse, batch, scratch.slots, scratch.spread, values)
    if function.kind >= GAUSSIAN:
        _gaussians(rows.halves, batch, scratch.halves[panel * width :], values)
    elif function.kind == POLYNOMIAL:
        for i in range(len(batch)):
            base = load(values, i * width) + function.coef0
            store(values, i * width, _whole_power(base, function.degree, zeros(values) + 1))
    elif function.kind == SIGMOID:
        for i in range(len(batch)):
            store(values, i * width, _tanh(load(values, i * width) + function.coef0))


@subroutine
def _add_sparse_products(
    rows: Csr, batch: Array, slots: Array, spread: Array, values: Output
) -> None:
    width = lanes(values)
    for i in range(len(batch)):
        first, stop = rows.starts[batch[i]], rows.starts[batch[i] + 1]
        even, odd = load(values, i * width), zeros(values)
        for entry in range(first + 1, stop, 2):
            even = _add_entry(rows, entry - 1, slots, spread, even)
            odd = _add_entry(rows, entry, slots, spread, odd)
        if (stop - first) % 2:
            even = _add_entry(rows, stop - 1, slots, spread, even)
        store(values, i * width, even + odd)


@helper
def _add_entry(rows: Csr, entry: int, slots: Array, spread: Array, total: Vector) -> Vector:
    slot = slots[unsigned(rows.columns[unsigned(entry)])]
    return fma(splat(rows.values, entry), load(spread, slot * lanes(spread)), total)


@subroutine
def _gaussians(halves: Array, batch: Array, probe_halves: Array, values: Output) -> None:
    others = load(probe_halves, 0)
    for i in range(len(batch)):
        exponent = load(values, i * lanes(values)) - (splat(halves, batch[unsigned(i)]) + others)
        store(values, i * lanes(values), decay(exponent))


@helper
def _whole_power(base: Vector, degree: int, result: Vector) -> Vector:
    while degree:
        if degree & 1:
            result = result * base
        base, degree = base * base, degree >> 1
    return result


@helper
def _tanh(x: Vector) -> Vector:
    square = x * x
    series = fma(square, fma(square, fma(square, 62 / 2835, -17 / 315), 2 / 15), -1 / 3)
    small = fma(x * square, series, x)  # the other form cancels near 0
    return select(abs(x) < 0.04, small, 1 - 2 / (exp(minimum(x + x, 50)) + 1))


@kernel
def add_cached(cache: Array, slots: Array, coefs: Array, first: int, out: Output) -> None:
    """Add coefs[i] * cache[slots[i], first:] to `out`, in order of i."""
    whole = len(slots) - len(slots) % 4
    for i in range(0, whole, 4):
        a, b = cache[slots[i], first:], cache[slots[i + 1], first:]
        c, d = cache[slots[i + 2], first:], cache[slots[i + 3], first:]
        p, q, r, s = coefs[i], coefs[i + 1], coefs[i + 2], coefs[i + 3]
        for j in range(len(out)):
            out[j] = fma(s, d[j], fma(r, c[j], fma(q, b[j], fma(p, a[j], out[j]))))
    for i in range(whole, len(slots)):
        a, p = cache[slots[i], first:], coefs[i]
        for j in range(len(out)):
            out[j] = fma(p, a[j], out[j])


@kernel
def copy_cached(cache: Array, slots: Array, columns: Array, out: Output, first: int) -> None:
    """Set out[i, first + j] to cache[slots[i], columns[j]], where slots[i] is not negative."""
    for i in range(len(slots)):
        if slots[i] >= 0:
            source, target = cache[slots[i]], out[i, first:]
            for j in range(len(columns)):
                target[j] = source[unsigned(columns[j])]
