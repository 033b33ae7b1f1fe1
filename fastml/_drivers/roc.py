"""True and false positives at every threshold, and the sums over them.

Each class is sorted alone, which needs no labels to be carried along. The two are then merged in
blocks that stay in the cache, so an area needs no memory for its curve.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._kernels import roc
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.pool import blocks, run_all, slices

Result = TypeVar("Result")

# The scores of each class that one block merges, and the most that one call sorts.
_MERGED, _MOST_SORTED = 1 << 15, 1 << 23
_WORTH_THREADS = 1 << 15


class Ranked(NamedTuple):
    """The rows of one class, from the highest score down."""

    negated: Array
    cumulative: Array | None = None  # the weight of the first i rows; None where each weighs 1

    def weight_of(self, counts: Array) -> Array:
        return counts * 1.0 if self.cumulative is None else self.cumulative.take(counts)

    @property
    def total(self) -> float:
        return float(len(self.negated) if self.cumulative is None else self.cumulative[-1])


class Steps(NamedTuple):
    """The weight of each class at or above each threshold, after that above the first of them."""

    thresholds: Array
    true: Array
    false: Array


def rank(scores: Array, is_positive: Array, weights: Array | None) -> tuple[Ranked, Ranked]:
    """Return the positives and the negatives. Scores are floats, and none is NaN."""
    scores, is_positive = np.require(scores, None, ["C", "A"]), np.ascontiguousarray(is_positive)
    if weights is None:
        positives, negatives = _parted(scores, is_positive)
        _sort_in_place([positives, negatives])
        return Ranked(positives), Ranked(negatives)
    weights = _near_one(weights)
    first, second = map(_weighted, _parted(scores, is_positive), _parted(weights, is_positive))
    return first, second


def rank_groups(
    scores: Array, members: dict[int, Array], weights: Array | None
) -> dict[int, Ranked]:
    """Rank each of several classes, given its rows."""
    negated = {group: -scores[rows] for group, rows in members.items()}
    if weights is None:
        _sort_in_place(list(negated.values()))
        return {group: Ranked(own) for group, own in negated.items()}
    weights = -_near_one(weights)
    return {group: _weighted(own, weights[members[group]]) for group, own in negated.items()}


def _near_one(weights: Array) -> Array:
    """Scale by a power of two, which rounds nothing, so that no product overflows."""
    return weights * 2.0 ** -max(math.frexp(weights.max())[1], -1000)


def _parted(scores: Array, is_positive: Array) -> tuple[Array, Array]:
    parts, out = blocks(len(scores), 2), np.empty_like(scores)
    counts = [int(np.count_nonzero(is_positive[part])) for part in parts]
    before = [0, *itertools.accumulate(counts)]

    def write(number: int) -> None:
        part, first = parts[number], before[number]
        second = before[-1] + part.start - first
        roc.part_negated(scores[part], is_positive[part].view(np.uint8), out, first, second)

    run_all(write, range(len(parts)))
    return out[: before[-1]], out[before[-1] :]


def _weighted(negated: Array, negated_weights: Array) -> Ranked:
    from fastml._drivers.sorting import argsort

    if not negated_weights.all():
        negated, negated_weights = (
            each[negated_weights < 0] for each in (negated, negated_weights)
        )
    order = argsort(negated).order
    in_order, cumulative = np.empty_like(negated), np.zeros(len(negated) + 1)

    def gather(part: slice) -> None:
        in_order[part] = negated.take(order[part])
        np.negative(negated_weights.take(order[part]), out=cumulative[1:][part])

    run_all(gather, blocks(len(order), 10))
    return Ranked(in_order, np.cumsum(cumulative, out=cumulative))


def _sort_in_place(arrays: list[Array]) -> None:
    """NumPy's sort is vectorised, and serial. Halving at medians gives each thread its share."""
    if (total := sum(map(len, arrays))) < _WORTH_THREADS:
        for array in arrays:
            array.sort()
        return
    most = min(max(1.4 * total / thread_count(), _WORTH_THREADS), _MOST_SORTED)
    while large := [array for array in arrays if len(array) > most]:
        run_all(lambda array: array.partition(len(array) // 2), large)
        halves = [half for array in large for half in np.split(array, [len(array) // 2])]
        arrays = halves + [array for array in arrays if len(array) <= most]
    run_all(np.ndarray.sort, sorted(arrays, key=len, reverse=True))


def each_block(
    use: Callable[[Steps], Result], positives: Ranked, negatives: Ranked
) -> list[Result]:
    """Return `use(steps)` for each block of thresholds, from the highest down."""
    a, b = positives.negated, negatives.negated
    edges = [(0, 0), (len(a), len(b))]
    if max(len(a), len(b)) > _MERGED:
        cuts = np.union1d(a[_MERGED::_MERGED], b[_MERGED::_MERGED])
        edges[1:1] = zip(a.searchsorted(cuts).tolist(), b.searchsorted(cuts).tolist(), strict=True)

    def merge(number: int) -> Result:
        (i, j), (i_end, j_end) = edges[number : number + 2]
        size = i_end - i + j_end - j + 1
        values, (in_a, in_b) = np.empty(size, a.dtype), np.empty((2, size), np.int64)
        end = roc.merge_steps(a[i:i_end], b[j:j_end], values, in_a, in_b) + 1
        true, false = positives.weight_of(in_a[:end] + i), negatives.weight_of(in_b[:end] + j)
        return use(Steps(0 - values[1:end], true, false))

    return run_all(merge, range(len(edges) - 1))


def all_steps(positives: Ranked, negatives: Ranked) -> Steps:
    found = each_block(lambda steps: steps, positives, negatives)
    return Steps(
        np.concatenate([steps.thresholds for steps in found]),
        np.concatenate([[0], *(steps.true[1:] for steps in found)]),
        np.concatenate([[0], *(steps.false[1:] for steps in found)]),
    )


def kept(
    rule: Callable[[Array, Array], Array],
    n_first: int,
    thresholds: Array,
    true: Array,
    false: Array,
) -> list[Array]:
    """Keep the first few points, the last, and those between that pass a rule.

    The rule is given a run of points, and judges each that has both its neighbours there.
    """
    if len(true) <= n_first + 1:
        return [thresholds, true, false]

    def choose(part: slice) -> list[Array]:
        around = slice(part.start + n_first - 1, part.stop + n_first + 1)
        chosen = np.flatnonzero(rule(true[around], false[around])) + (around.start + 1)
        return [each.take(chosen) for each in (thresholds, true, false)]

    found = run_all(choose, slices(0, len(true) - n_first - 1, 2 * _MERGED))
    return [
        np.concatenate([each[:n_first], *parts, each[-1:]])
        for each, *parts in zip((thresholds, true, false), *found, strict=True)
    ]


def _total(term: Callable[[Array, Array], float], positives: Ranked, negatives: Ranked) -> float:
    return float(sum(each_block(lambda steps: term(*steps[1:]), positives, negatives)))


def _dot(a: Array, b: Array) -> float:
    return np.einsum("i,i", a, b)  # BLAS would start threads of its own


def _rises(totals: Array) -> Array:
    return totals[1:] - totals[:-1]


def _middles(totals: Array) -> Array:
    return (totals[1:] + totals[:-1]) / 2


def area(positives: Ranked, negatives: Ranked) -> float:
    """Return the chance that a positive scores above a negative, with a tie as a half."""
    pairs = _total(lambda true, false: _dot(_rises(false), _middles(true)), positives, negatives)
    return min(pairs / (positives.total * negatives.total), 1.0)


def trapezoids(x: Array, y: Array) -> Array:
    """Return the signed area under any curve, and how far x rises and how far it falls."""
    dtype = np.float32 if x.dtype == y.dtype == np.float32 else np.float64

    def add(steps: slice) -> tuple[Array]:
        points, totals = slice(steps.start, steps.stop + 1), np.empty(3)
        across, up = (np.require(each[points], dtype, ["C", "A"]) for each in (x, y))
        roc.sum_trapezoids(across, up, totals)
        return (totals,)

    return sum_blocks(add, len(x) - 1, 0.5, 3)[0]


def partial_area(positives: Ranked, negatives: Ranked, most_false: float) -> float:
    """Return the area under the curve up to a false positive rate."""
    limit = most_false * negatives.total

    def term(true: Array, false: Array) -> float:
        widths, whole = _rises(np.minimum(false, limit)), _rises(false)
        shares = widths / np.where(whole > 0, whole, 1)
        return _dot(widths, true[:-1] + shares * _rises(true) / 2)

    return _total(term, positives, negatives) / (positives.total * negatives.total)


def average_precision(positives: Ranked, negatives: Ranked) -> float:
    def term(true: Array, false: Array) -> float:
        return _dot(_rises(true), true[1:] / (true[1:] + false[1:]))

    return min(_total(term, positives, negatives) / positives.total, 1.0)


def area_variance(positives: Ranked, negatives: Ranked, found_area: float) -> float:
    """Return the estimate of DeLong, DeLong and Clarke-Pearson (1988), for unweighted rows.

    A row's placement is the share of the other class that it is rightly ordered with. The variance
    of the area is the sum over both classes of the variance of their mean placement.
    """
    m, n = positives.total, negatives.total

    def term(true: Array, false: Array) -> float:
        of_positives = _dot(_rises(true), (1 - found_area - _middles(false) / n) ** 2)
        of_negatives = _dot(_rises(false), (_middles(true) / m - found_area) ** 2)
        return of_positives / (m * (m - 1)) + of_negatives / (n * (n - 1))

    return _total(term, positives, negatives)
