"""Exact search of sparse rows through one posting list for each column.

Rows are scored a window at a time, column by column. Once a probe's limit is tight, its longest
lists are skipped for as long as they could add only a small share of the overlap that a row needs
(MaxScore: Turtle and Flood, 1995). Rows that may still reach it are re-scored exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._kernels.collect import NO_ROW, Collector, Visibility
from fastml._kernels.overlaps import InnerProduct
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    bits,
    fma,
    load_doubles,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    store,
    unsigned,
    zero_doubles,
)

WINDOW = 8192
# A list that holds this share of the rows is also kept as one byte for every row, which
# vectors can add. The bytes count steps of 1 / _LEVELS of the list's peak.
FULL_SHARE = 1 / 16
_LEVELS = 127
# The share of the needed overlap that skipped lists may hold. More means more rows to re-score.
SKIPPED_SHARE = 0.25
_TINY, _HUGE = 1e-30, 1e37


class Postings(NamedTuple):
    """Columns are numbered among those that hold a value."""

    rows: Csr
    lists: Csr  # the transpose in float32, with each row's values stretched
    full_lists: Array
    full_numbers: Array  # each column's place among those, or -1
    peaks: Array  # the largest magnitude in each list
    sizes: Array  # padded to whole vectors
    least_size: float
    most_size: float


class Probes(NamedTuple):
    rows: Csr  # with -1 for a column that has no list
    sizes: Array
    longest_first: Array  # each probe's entries, by the length of their lists


class Scratch(NamedTuple):
    """All of it is zero between probes."""

    dense_probe: Output
    overlaps: Output
    is_touched: Output
    touched: Output
    cursors: Output


class _Search(NamedTuple):
    metric: InnerProduct
    inverted: Postings
    visibility: Visibility
    probes: Probes
    p: int
    scratch: Scratch
    collector: Collector


@kernel
def measure_rows(metric: InnerProduct, rows: Csr, sizes: Output) -> None:
    for row in range(len(rows.starts) - 1):
        size = 0.0
        for at in range(rows.starts[row], rows.starts[row + 1]):
            size += metric.overlap(rows.values[at] * 1.0, rows.values[at] * 1.0)
        sizes[row] = size


@kernel
def invert(
    metric: InnerProduct,
    rows: Csr,
    sizes: Array,
    start: int,
    stop: int,
    cursors: Output,
    to_rows: Output,
    values: Output,
) -> None:
    """Append these rows to the lists, whose ends so far are `cursors`."""
    for row in range(start, stop):
        stretch = metric.stretch(sizes[row])
        for at in range(rows.starts[row], rows.starts[row + 1]):
            to = cursors[rows.columns[at]]
            cursors[rows.columns[at]] = to + 1
            to_rows[to], values[to] = row, rows.values[at] * stretch


@kernel
def spread(lists: Csr, peaks: Array, columns: Array, full: Output) -> None:
    for i in range(len(columns)):
        factor = _LEVELS / (peaks[columns[i]] + _TINY)
        for at in range(lists.starts[columns[i]], lists.starts[columns[i] + 1]):
            if 0 <= lists.columns[at] < full.shape[1]:
                full[i, lists.columns[at]] = np.rint(lists.values[at] * factor)


@kernel
def search(
    metric: InnerProduct,
    inverted: Postings,
    visibility: Visibility,
    probes: Probes,
    scratch: Scratch,
    collector: Collector,
) -> None:
    for p in range(len(probes.sizes)):
        entries = probes.longest_first[probes.rows.starts[p] : probes.rows.starts[p + 1]]
        count = 0
        while count < len(entries) and probes.rows.columns[entries[count]] >= 0:
            column, value = probes.rows.columns[entries[count]], probes.rows.values[entries[count]]
            scratch.dense_probe[column] = value
            scratch.cursors[count] = inverted.lists.starts[column]
            count += 1
        job = _Search(metric, inverted, visibility, probes, p, scratch, collector)
        _search_windows(job, entries[:count])
        for i in range(count):
            scratch.dense_probe[probes.rows.columns[entries[i]]] = 0


@helper
def _survey(job: _Search, entries: Array) -> tuple[int, float]:
    """Return the number of postings in a probe's lists, and a bound on the error of their sums."""
    inverted, postings, most, largest, coarseness = job.inverted, 0, 0.0, 0.0, 0.0
    for i in range(len(entries)):
        column, value = job.probes.rows.columns[entries[i]], abs(job.probes.rows.values[entries[i]])
        peak = inverted.peaks[column] + _TINY
        postings += inverted.lists.starts[column + 1] - inverted.lists.starts[column]
        most += job.metric.overlap(peak, value + _TINY)
        largest = maximum(largest, maximum(value, peak))
        if inverted.full_numbers[column] >= 0:
            coarseness += job.metric.overlap(peak / (2 * _LEVELS), value)
    if not maximum(most, largest) < _HUGE:  # float32 could overflow
        return postings, math.inf
    return postings, coarseness + (len(entries) + 8) * 2.0**-23 * (most + _TINY)


@helper
def _search_windows(job: _Search, entries: Array) -> None:
    postings, rounding = _survey(job, entries)
    inverted, probe = job.inverted, job.probes.rows
    n_rows = len(inverted.rows.starts) - 1
    skipped, unseen, peak_sum, square_sum = 0, 0.0, 0.0, 0.0
    for first in range(0, n_rows, WINDOW):
        slope, base = _needed(job)
        least_needed = minimum(slope * inverted.least_size, slope * inverted.most_size) + base
        while skipped < len(entries):
            column, value = probe.columns[entries[skipped]], abs(probe.values[entries[skipped]])
            peaks = peak_sum + job.metric.overlap(inverted.peaks[column] * 1.0, value)
            squares = square_sum + value * value
            bound = minimum(peaks, job.metric.most_overlap(squares, inverted.most_size))
            length = inverted.lists.starts[column + 1] - inverted.lists.starts[column]
            if not bound < SKIPPED_SHARE * least_needed or length * 64 < postings:
                break
            skipped, unseen, peak_sum, square_sum = skipped + 1, bound, peaks, squares
            postings -= length
        size, is_sparse = minimum(WINDOW, n_rows - first), postings < FULL_SHARE * n_rows
        n_touched = 0
        for i in range(skipped, len(entries)):
            n_touched = _add_list(job, entries[i], i, first, size, is_sparse, n_touched)
        if is_sparse:
            _offer_touched(job, first, size, n_touched, unseen + rounding, skipped == 0)
        else:
            _offer_window(job, first, size, unseen + rounding)


@helper
def _needed(job: _Search) -> tuple[float, float]:
    return job.metric.needed(job.collector.limit(job.p), job.probes.sizes[job.p])


@helper
def _add_list(
    job: _Search, entry: int, i: int, first: int, size: int, is_sparse: bool, n_touched: int
) -> int:
    """Add one list's postings in the window. Any row outside it ends the loop, so none strays."""
    lists, scratch, value = (
        job.inverted.lists,
        job.scratch,
        np.float32(job.probes.rows.values[entry]),
    )
    column = job.probes.rows.columns[entry]
    full_number = job.inverted.full_numbers[column]
    if full_number >= 0:
        values = job.inverted.full_lists[full_number][first : first + size]
        step = np.float32((job.inverted.peaks[column] + _TINY) / _LEVELS)
        for row in range(len(values)):
            scratch.overlaps[row] += job.metric.overlap(np.float32(values[row]) * step, value)
        return n_touched
    at, stop = scratch.cursors[i], lists.starts[column + 1]
    while at < stop:
        to = unsigned(lists.columns[unsigned(at)] - first)
        if to >= unsigned(size):
            break
        scratch.overlaps[to] += job.metric.overlap(lists.values[unsigned(at)], value)
        if is_sparse:
            scratch.touched[unsigned(n_touched)] = to
            n_touched += 1 - scratch.is_touched[to]
            scratch.is_touched[to] = 1
        at += 1
    scratch.cursors[i] = at
    for ahead in range(at + 16, at + 64, 16):  # for the next window
        prefetch(lists.columns, ahead)
        prefetch(lists.values, ahead)
    return n_touched


@helper
def _offer_window(job: _Search, first: int, size: int, unseen: float) -> None:
    overlaps = job.scratch.overlaps
    slope, base = _needed(job)
    for start in range(0, size, DOUBLES):
        needed = fma(load_doubles(job.inverted.sizes, first + start), slope, base - unseen)
        survivors = bits(~(needed > load_doubles(overlaps, start)))
        store(overlaps, start, zero_doubles())
        while survivors:
            if start + lowest_bit(survivors) < size:
                _rescore(job, first + start + lowest_bit(survivors))
            slope, base = _needed(job)
            survivors &= survivors - 1


@helper
def _offer_touched(
    job: _Search, first: int, size: int, n_touched: int, unseen: float, saw_all: bool
) -> None:
    scratch, sizes, probe_size = job.scratch, job.inverted.sizes, job.probes.sizes[job.p]
    slope, base = _needed(job)
    for i in range(n_touched):
        row = unsigned(scratch.touched[i])
        if (
            not slope * sizes[unsigned(first + scratch.touched[i])] + base - unseen
            > scratch.overlaps[row]
        ):
            _rescore(job, first + scratch.touched[i])
            slope, base = _needed(job)
    # Rows that share no column with the probe may be among the nearest too.
    least = job.metric.distance(0.0, job.inverted.least_size, probe_size)
    for row in range(size if saw_all else 0):
        if not job.collector.wants(job.p, first + row, least):
            break
        distance = job.metric.distance(0.0, sizes[first + row], probe_size)
        if not scratch.is_touched[row] and job.collector.wants(job.p, first + row, distance):
            _rescore(job, first + row)
    for i in range(n_touched):
        row = unsigned(scratch.touched[i])
        scratch.overlaps[row], scratch.is_touched[row] = 0, 0


@helper
def _overlap(metric: InnerProduct, rows: Csr, row: int, dense_probe: Array) -> float:
    overlap = 0.0
    for at in range(rows.starts[row], rows.starts[row + 1]):
        own = dense_probe[unsigned(rows.columns[unsigned(at)])]
        overlap += metric.overlap(rows.values[unsigned(at)] * 1.0, own)
    return overlap


@kernel
def rerank(
    metric: InnerProduct,
    inverted: Postings,
    probes: Probes,
    rows: Array,
    dense: Output,
    out: Output,
) -> None:
    """Give the candidates of a shortlist their distances, under a metric that never cancels."""
    for p in range(len(rows)):
        for at in range(probes.rows.starts[p], probes.rows.starts[p + 1]):
            if probes.rows.columns[at] >= 0:
                dense[probes.rows.columns[at]] = probes.rows.values[at]
        for i in range(rows.shape[1]):
            row, out[p, i] = rows[p, i], math.inf
            if row != NO_ROW:
                overlap = _overlap(metric, inverted.rows, row, dense)
                out[p, i] = metric.distance(overlap, inverted.sizes[row], probes.sizes[p])
        for at in range(probes.rows.starts[p], probes.rows.starts[p + 1]):
            if probes.rows.columns[at] >= 0:
                dense[probes.rows.columns[at]] = 0


@subroutine
def _rescore(job: _Search, row: int) -> None:
    if not job.visibility.shows(row):
        return
    metric = job.metric
    overlap = _overlap(metric, job.inverted.rows, row, job.scratch.dense_probe)
    row_size, probe_size = job.inverted.sizes[row], job.probes.sizes[job.p]
    distance = metric.distance(overlap, row_size, probe_size)
    if metric.has_cancelled(distance, row_size, probe_size):
        distance = _by_differences(job, row, metric.stretch(row_size), metric.stretch(probe_size))
    if job.collector.wants(job.p, row, distance):
        job.collector.keep(job.p, row, distance)


@helper
def _by_differences(job: _Search, row: int, row_stretch: float, probe_stretch: float) -> float:
    rows, probes, total = job.inverted.rows, job.probes.rows, 0.0
    i, row_stop = rows.starts[row] + 0, rows.starts[row + 1]
    j, probe_stop = probes.starts[job.p] + 0, probes.starts[job.p + 1]
    while i < row_stop or j < probe_stop:
        in_row = i < row_stop and (j == probe_stop or rows.columns[i] <= probes.columns[j])
        in_probe = j < probe_stop and (i == row_stop or probes.columns[j] <= rows.columns[i])
        a = rows.values[i] * row_stretch if in_row else 0.0
        b = probes.values[j] * probe_stretch if in_probe else 0.0
        total += job.metric.difference(a, b)
        i, j = i + in_row, j + in_probe
    return job.metric.from_differences(total)
