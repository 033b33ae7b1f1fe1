"""Naive Bayes: log p(x, y) = log p(y) + the sum of log p(x_j | y) over the values that are there.

Statistics are weighted sums, so those of two batches merge into exactly those of both.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._drivers.linear import padded, sparse_block
from fastml._drivers.mapped import is_mapped
from fastml._drivers.parts import add_places
from fastml._kernels import bayes
from fastml._kernels.bayes import Batch, Normals
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import checkpoint, run_blocks, slices
from fastml._runtime.vector import DOUBLES

# Stands in for log(0), which would turn a sum into NaN where it meets a count of 0.
LEAST_LOG = -745.0
_STEP_VALUES = 1 << 20


class Statistics(NamedTuple):
    sums: tuple[Array, ...] = ()
    moments: Any = None  # of the columns that are normal, if there are any
    levels: Any = None  # of the same

    def merge(self, other: "Statistics") -> "Statistics":
        both = None if self.moments is None else pooled(np.stack([self.moments, other.moments], 1))
        joined = None if self.levels is None else joined_levels([self.levels, other.levels])
        return Statistics(add_places(self.sums, other.sums), both, joined)


def part_of(batch: Batch, rows: slice) -> Batch:
    return Batch(batch.codes[rows], batch.weights[rows])


def _powers(X: Array, batch: Batch, centres: Array) -> Array:
    def add(rows: slice) -> tuple[Array]:
        sums = np.zeros((3, *centres.shape))
        bayes.add_moments(X[rows], part_of(batch, rows), centres, sums)
        return (sums,)

    return sum_blocks(add, len(X), 5 + 0.7 * X.shape[1], 3 * centres.size)[0]


def _ratio(numerators: Array, denominators: Array) -> Array:
    return numerators / np.where(denominators > 0, denominators, 1)


def moments(X: Array, batch: Batch, n_classes: int) -> Array:
    """Return the weight, the mean and the sum of squared deviations, each as classes x columns."""
    require_memory(100 * n_classes * X.shape[1], "The moments of each class")
    counts, totals, _ = _powers(X, batch, np.zeros((n_classes, X.shape[1])))
    centres = _ratio(totals, counts)
    _, totals, squares = _powers(X, batch, centres)
    errors = _ratio(totals, counts)
    return np.array([counts, centres + errors, (squares - totals * errors).clip(0)])


def pooled(parts: Array) -> Array:
    """Merge moments along their second axis (Chan, Golub and LeVeque, 1979)."""
    counts, means, squares = parts
    origin = np.take_along_axis(means, counts.argmax(0)[None], 0)[0]
    count = counts.sum(0)
    shift = _ratio((counts * (means - origin)).sum(0), count)
    between = counts * (means - origin - shift) ** 2
    return np.array([count, origin + shift, (squares + between).sum(0)])


def levels(X: Array, weights: Array) -> Array:
    """Return each column's distinct values, down, ascending and followed by NaN.

    A column that has more than eight gets 0 to 8, which no merge can make few again.
    """
    found = run_blocks(lambda rows: _levels(X[rows], weights[rows]), len(X), 1 + X.shape[1] / 8)
    return joined_levels(found)


def joined_levels(parts: list[Array]) -> Array:
    stacked = np.ascontiguousarray(np.vstack(parts))
    found = np.sort(_levels(stacked, np.ones(len(stacked))), axis=0)
    return np.where(np.isnan(found[-1]), found, np.arange(len(found))[:, None])


def _levels(X: Array, weights: Array) -> Array:
    width = X.shape[1]
    found = np.full((width, DOUBLES + 1), np.nan)
    bayes.note_levels(X, weights, np.arange(width), np.zeros(width, np.int64), found)
    return found.T


def steps_between(levels: Array) -> Array:
    """Return the least gap between the values of each column that has few, and else 0."""
    least = np.fmin.reduce(np.diff(levels, axis=0), axis=0)
    return np.where(np.isnan(levels[-1]) & (least > 0), least, 0)


def normals(sums: Array, steps: Array, smoothing: float) -> tuple[Array, Array, Array, Array]:
    """Return means, variances, what was added to each column's, and the columns that vary.

    A class with no value in a column takes the column's own mean and variance. If its n values
    are all equal, it takes the column's standard deviation over n + 1, since a spike would let
    that column overrule all others.
    """
    count, mean, squares = pooled(sums)
    variance = _ratio(squares, count)
    varies = variance > np.maximum((4e-16 * mean) ** 2, 1e-305)
    size = np.where(varies, variance, np.where(abs(mean) > 1e-150, mean**2, 1))
    added = max(smoothing, 1e-30) * size
    is_seen = (sums[0] > 0) & varies
    own, shrunk = _ratio(sums[2], sums[0]), variance * (1 / (sums[0] + 1)) ** 2
    variances = np.where(is_seen & (own > (4e-16 * sums[1]) ** 2), own, shrunk)
    variances = _raised(variances, steps, (variances * is_seen).max(0)) + added
    means = np.where(is_seen, sums[1], np.where(count > 0, mean, np.nan))
    return means, np.maximum(variances, 1e-307), added, varies


def _raised(variances: Array, steps: Array, widest: Array) -> Array:
    """Raise the variances that are too small for a column whose values are `steps` apart.

    If a flag is r times rarer in one class than in another, a 1 is log(r) of evidence and a 0 is
    nearly none. Their normals would take every 0 as log(r) / 2, and a 1 as far more. So a class
    that is r times narrower than the widest, or than rounding to the step, takes that variance,
    less just enough for one step to cost log(r).
    """
    ceiling = np.minimum(widest, steps**2 / 12)
    with np.errstate(all="ignore"):
        raised = ceiling / (1 + 2 * ceiling / steps**2 * np.log(ceiling / variances))
    return np.where(variances < ceiling, np.fmax(raised, variances), variances)


def normal_scores(X: Array, means: Array, variances: Array, is_used: Array, priors: Array) -> Array:
    """Return the log-priors plus the log densities of the columns that are used."""
    n_classes, width = len(priors), X.shape[1]
    table = aligned_zeros((3, n_classes, padded(width, DOUBLES)), np.float64)
    own = means, (2 * variances) ** -0.5, -0.5 * np.log(2 * math.pi * variances)
    np.copyto(table[:, :, :width], own, where=is_used)
    require_memory(8 * len(X) * n_classes, "The scores of these rows")
    out, whole = np.empty((len(X), n_classes)), table[2].sum(1)

    def fill(rows: slice) -> None:
        row = aligned_zeros(table.shape[2:], np.float64)
        bayes.normal_scores(X[rows], Normals(*table), priors, whole, row, out[rows])

    run_blocks(fill, len(X), n_classes * (2 + 0.15 * width))
    return out


def class_sums(X: Any, batch: Batch, n_classes: int) -> Array:
    """Return the weighted sum of each class's rows. Sparse rows must have no NaN."""
    require_memory(40 * n_classes * X.shape[1], "The counts of each class")
    if isinstance(X, np.ndarray):
        return _powers(X, batch, np.zeros((n_classes, X.shape[1])))[1].copy()

    def add(rows: slice) -> tuple[Array]:
        sums = np.zeros((n_classes, X.shape[1]))
        for part in slices(rows.start, rows.stop, 1 + int(4e7 / row_cost)):
            checkpoint()
            bayes.add_sparse_rows(sparse_block(X, part), part_of(batch, part), sums)
        return (sums,)

    row_cost = 5 + 1.5 * X.nnz / X.shape[0]
    return sum_blocks(add, X.shape[0], row_cost, n_classes * X.shape[1])[0]


def in_steps(X: Any, work: Callable[[Any, slice], Any]) -> Iterator[Any]:
    """Yield work(some rows, which they are), so that what it makes of mapped rows stays small."""
    if not is_mapped(X):
        yield work(X, slice(None))
        return
    for rows in slices(0, len(X), _STEP_VALUES // X.shape[1] + 1):
        yield work(X[rows], rows)


def _layout(sizes: dict[int, int]) -> tuple[Array, Array]:
    return np.array(list(sizes), np.int64), np.cumsum([0, *sizes.values()], dtype=np.int64)


def category_counts(X: Array, batch: Batch, n_classes: int, sizes: dict[int, int]) -> list[Array]:
    """Return classes x categories for each column of `sizes`, which gives its number of codes."""
    columns, starts = _layout(sizes)
    require_memory(40 * n_classes * int(starts[-1]), "The counts of each class in each category")

    def add(rows: slice) -> tuple[Array]:
        counts = np.zeros((starts[-1], n_classes))
        bayes.count_codes(X[rows], part_of(batch, rows), columns, starts, counts)
        return (counts,)

    counts = sum_blocks(add, len(X), 2 + 3 * len(sizes), int(starts[-1]) * n_classes + 1)[0]
    return np.split(counts.T, starts[1:], axis=1)[:-1]


def category_scores(X: Array, logs: dict[int, Array], priors: Array) -> Array:
    """Return the log-priors plus the sums of logs[column][class, code]."""
    columns, starts = _layout({column: own.shape[1] for column, own in logs.items()})
    if not ((columns >= 0) & (columns < X.shape[1])).all():
        raise ValueError(f"The model has categories for columns that X, of {X.shape[1]}, lacks.")
    n_classes = len(priors)
    table = np.zeros((starts[-1] + 1, padded(n_classes, DOUBLES)))
    table[:, :n_classes] = np.column_stack([*logs.values(), priors]).T
    table[:-1] = table[:-1].clip(LEAST_LOG)
    require_memory(8 * len(X) * n_classes, "The scores of these rows")
    out = np.empty((len(X), n_classes))

    def fill(rows: slice) -> None:
        bayes.code_scores(X[rows], columns, starts, table, np.empty(table.shape[1]), out[rows])

    run_blocks(fill, len(X), 5 + len(logs) * (1 + n_classes / 8))
    return out


def log_shares(counts: Array, alpha: Any) -> Array:
    """Return the logs of each row's smoothed shares; equal ones where there is nothing to share."""
    smoothed = counts + alpha
    smoothed[smoothed.sum(-1) == 0] = 1
    smoothed /= smoothed.sum(-1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.log(smoothed, out=smoothed)
