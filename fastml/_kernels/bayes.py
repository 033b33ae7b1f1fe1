"""Sums by class, and log-likelihoods in which a missing value has no part."""

from typing import NamedTuple

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    bits,
    fma,
    load_doubles,
    maximum,
    reduce_sum,
    select,
    store,
    unsigned,
    zero_doubles,
)


class Batch(NamedTuple):
    codes: Array  # each row's class
    weights: Array


@kernel
def add_moments(X: Array, batch: Batch, centres: Array, sums: Output) -> None:
    """Add to sums[p, class] the weighted p-th powers of X - centres[class], for p up to 2."""
    for i in range(len(X)):
        code, weight, row = batch.codes[i], batch.weights[i], X[i]
        centre, counts, firsts, seconds = centres[code], sums[0, code], sums[1, code], sums[2, code]
        for j in range(len(row)):
            is_present = row[j] == row[j]
            deviation = select(is_present, row[j] - centre[j], 0.0)
            counts[j] += select(is_present, weight, 0.0)
            firsts[j] += weight * deviation
            seconds[j] += weight * deviation * deviation


@kernel
def note_levels(X: Array, weights: Array, waiting: Output, counts: Output, levels: Output) -> None:
    """List the distinct values of each column in its row of `levels`, until that is full.

    Those rows have DOUBLES + 1 places, and come as NaN. `waiting` comes with all the columns.
    """
    n_waiting = len(waiting)
    for i in range(len(X)):
        for at in range(n_waiting - 1 if weights[i] > 0 else -1, -1, -1):
            j = waiting[unsigned(at)]
            value = X[i, unsigned(j)] * 1.0
            if not bits(load_doubles(levels, j * (DOUBLES + 1)) == value) and value == value:
                levels[j, counts[j]] = value
                counts[j] += 1
                if counts[j] > DOUBLES:
                    n_waiting -= 1
                    waiting[at] = waiting[n_waiting]


@kernel
def add_sparse_rows(X: Csr, batch: Batch, sums: Output) -> None:
    for i in range(len(batch.codes)):
        own, weight = sums[batch.codes[i]], batch.weights[i]
        columns = X.columns[X.starts[i] : X.starts[i + 1]]
        values = X.values[X.starts[i] : X.starts[i + 1]]
        for at in range(len(columns)):
            own[unsigned(columns[at])] += weight * values[at]


class Normals(NamedTuple):
    """Classes x columns, padded with zeros: log density = peak - ((x - mean) * scale)^2."""

    means: Array
    scales: Array
    peaks: Array


@kernel
def normal_scores(
    X: Array, normals: Normals, priors: Array, whole: Array, row: Output, out: Output
) -> None:
    """`whole` is each class's sum of peaks. `row` is as wide as the normals, and comes as zeros."""
    means, scales, width = normals.means, normals.scales, len(row)
    for i in range(len(X)):
        n_gaps = 0
        for j in range(X.shape[1]):
            row[j] = X[i, j]
            n_gaps += X[i, j] != X[i, j]
        for code in range(len(means)):
            total, first = zero_doubles(), code * width
            if n_gaps:
                for j in range(0, width, DOUBLES):
                    z = load_doubles(row, j) - load_doubles(means, first + j)
                    z = z * load_doubles(scales, first + j)
                    term = z * z - load_doubles(normals.peaks, first + j)
                    total = total + select(z == z, term, 0.0)
            else:
                for j in range(0, width, DOUBLES):
                    z = load_doubles(row, j) - load_doubles(means, first + j)
                    z = z * load_doubles(scales, first + j)
                    total = fma(z, z, total)
            score = (0.0 if n_gaps else whole[code]) - reduce_sum(total)
            out[i, code] = priors[code] + maximum(score, -1e300)


@kernel
def count_codes(X: Array, batch: Batch, columns: Array, starts: Array, counts: Output) -> None:
    """counts is categories x classes, and those of columns[j] begin at starts[j]."""
    for i in range(len(X)):
        code, weight = unsigned(batch.codes[i]), batch.weights[i]
        for j in range(len(columns)):
            value = X[i, unsigned(columns[j])]
            if value == value:
                counts[unsigned(starts[j] + int(value)), code] += weight


@kernel
def code_scores(
    X: Array, columns: Array, starts: Array, logs: Array, row: Output, out: Output
) -> None:
    """`logs` is laid out as those counts, with padded rows and the log-priors as one more.

    `row` is as wide as those. A code past the last adds nothing.
    """
    width = logs.shape[1]
    for i in range(len(X)):
        for first in range(0, width, DOUBLES):
            total = load_doubles(logs, (len(logs) - 1) * width + first)
            for j in range(len(columns)):
                at = starts[j] + X[i, unsigned(columns[j])]
                if starts[j] <= at < starts[j + 1]:
                    total = total + load_doubles(logs, int(at) * width + first)
            store(row, first, total)
        for code in range(out.shape[1]):
            out[i, code] = row[code]
