"""How well scores put one class above the others."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastml._core import params
from fastml._drivers import roc
from fastml._drivers.roc import Ranked
from fastml._runtime.kinds import Array
from fastml.metrics._inputs import as_indicators, columns_of, read_numbers, warn_undefined
from fastml.metrics._scores import Scored

Measure = Callable[[Ranked, Ranked], float]

_AVERAGE = params.one_of("macro", "weighted", "micro", "samples") | params.NONE


def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Array, Array, Array]:
    """Return the false and true positive rates of `y_score >= threshold`, and the thresholds.

    Thresholds descend from infinity. `pos_label` is by default the greater of two labels.
    `drop_intermediate` leaves out each point that lies midway between its neighbours.
    """
    params.BOOLEAN.check("drop_intermediate", drop_intermediate)
    scored = Scored(y_true, y_score, sample_weight)
    thresholds, true, false = roc.all_steps(*scored.binary(pos_label))
    thresholds = np.append(np.inf, scored.as_given(thresholds))
    if drop_intermediate:
        thresholds, true, false = roc.kept(_bends, 2, thresholds, true, false)
    return _rates(false, "negative"), _rates(true, "positive"), thresholds


def _bends(true: Array, false: Array) -> Array:
    return (np.diff(true, 2) != 0) | (np.diff(false, 2) != 0)


def _rates(totals: Array, kind: str) -> Array:
    if not totals[-1]:
        warn_undefined(f"No {kind} samples in y_true, so their rate is NaN.")
    return np.divide(totals, totals[-1] or np.nan, out=totals)


def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Array, Array, Array]:
    """Return the precision and recall of `y_score >= threshold`, and the thresholds.

    Thresholds ascend, and a last point without one has precision 1 and recall 0.
    `drop_intermediate` leaves out each point whose recall is that of both its neighbours.
    """
    params.BOOLEAN.check("drop_intermediate", drop_intermediate)
    scored = Scored(y_true, y_score, sample_weight)
    thresholds, true, false = roc.all_steps(*scored.binary(pos_label))
    true, false = true[1:], false[1:]
    if drop_intermediate:
        thresholds, true, false = roc.kept(lambda t, _: t[2:] != t[:-2], 1, thresholds, true, false)
    precision, recall = np.ones(len(true) + 1), np.zeros(len(true) + 1)
    np.divide(true, np.add(true, false, out=false), out=precision[-2::-1])
    if true[-1]:
        np.divide(true, true[-1], out=recall[-2::-1])
    else:
        warn_undefined("No positive class found in y_true, so recall is 1 at every threshold.")
        recall[:-1] = 1
    return precision, recall, scored.as_given(thresholds)[::-1]


def auc(x: Any, y: Any) -> float:
    """Return the area under a curve by the trapezoid rule. x must ascend or descend."""
    x = read_numbers(x, "x")
    y = read_numbers(y, "y", len(x))
    if x.ndim != 1 or y.ndim != 1 or len(x) < 2:
        raise ValueError(f"x and y must list at least 2 points; got {x.shape} and {y.shape}.")
    area, rises, falls = roc.trapezoids(x, y)
    if rises and falls:
        raise ValueError("x is neither increasing nor decreasing. Sort the points.")
    return float(-area if falls else area)


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """Return the area under the ROC curve: the chance that a positive scores above a negative.

    A tie counts as a half. With one class there is no pair, and the result is NaN.

    Parameters
    ----------
    y_true : labels, or a matrix of 0 and 1 with a column for each label
    y_score : array
        The scores of the greater of two labels, or one column for each class.
    average : "macro", "weighted", "micro", "samples" or None
        Over several classes: the plain mean, the mean by their sizes, the area of all cells
        together, the mean of each row's area, or the area of each class.
    sample_weight : array or None
    max_fpr : float or None
        Stop at this false positive rate, and rescale so that chance is 0.5 (McClish, 1989).
    multi_class : "raise", "ovr" or "ovo"
        With more than two classes: each against the rest, or each pair (Hand and Till, 2001).
    labels : array or None
        The class of each column of `y_score`, sorted. By default, those of `y_true`.
    """
    _AVERAGE.check("average", average)
    (params.SHARE | params.NONE).check("max_fpr", max_fpr)
    params.one_of("raise", "ovr", "ovo").check("multi_class", multi_class)
    scored, measure = Scored(y_true, y_score, sample_weight), partial(_area, max_fpr or 1)
    n_columns = scored.scores[0].size
    if scored.truth.ndim == 2:
        return _averaged(measure, scored, as_indicators(scored.truth, "y_true"), average)
    if n_columns <= 2 and labels is None:
        return measure(*scored.binary())
    codes = columns_of(scored.truth, labels, max(n_columns, 2), "y_score")
    if n_columns <= 2:
        scored.truth = codes
        return measure(*scored.binary())
    if multi_class == "raise":
        raise ValueError(f"With {n_columns} classes, multi_class must be in ('ovo', 'ovr').")
    if multi_class == "ovr":
        return _averaged(measure, scored, (codes == np.arange(n_columns)[:, None]).T, average)
    params.one_of("macro", "weighted").check('With multi_class="ovo", average', average)
    return _one_against_one(measure, scored, codes, average == "weighted")


def _area(most_false: float, positives: Ranked, negatives: Ranked) -> float:
    if not (positives.total and negatives.total):
        warn_undefined("Only one class is present in y_true, so ROC AUC is not defined.")
        return np.nan
    if most_false == 1:
        return roc.area(positives, negatives)
    area, chance = roc.partial_area(positives, negatives, most_false), most_false**2 / 2
    return (1 + (area - chance) / (most_false - chance)) / 2


def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    pos_label: Any = 1,
    sample_weight: Any = None,
) -> Any:
    """Return the mean, over the positives, of the precision at each one's score.

    With a column of scores for each class or label, `average` is as for `roc_auc_score`.
    """
    _AVERAGE.check("average", average)
    scored = Scored(y_true, y_score, sample_weight)
    if scored.truth.ndim == 1 and scored.scores[0].size <= 2:
        return _average_precision(*scored.binary(pos_label))
    if pos_label != 1:
        raise ValueError("With a column of scores for each class, leave pos_label at 1.")
    if scored.truth.ndim == 2:
        flags = as_indicators(scored.truth, "y_true")
    else:
        n_columns = scored.scores.shape[1]
        codes = columns_of(scored.truth, None, n_columns, "y_score")
        flags = (codes == np.arange(n_columns)[:, None]).T
    return _averaged(_average_precision, scored, flags, average)


def _average_precision(positives: Ranked, negatives: Ranked) -> float:
    if not positives.total:
        warn_undefined("No positive class found in y_true, so average precision is taken as 0.")
        return 0.0
    return roc.average_precision(positives, negatives)


def _averaged(measure: Measure, scored: Scored, flags: Array, average: str | None) -> Any:
    scores, weights = scored.scores, scored.weights
    if flags.shape != scores.shape:
        raise ValueError(f"y_true has shape {flags.shape}, and y_score has {scores.shape}.")
    if average == "micro":
        repeated = None if weights is None else weights.repeat(flags.shape[1])
        return measure(*roc.rank(scores.ravel(), flags.ravel(), repeated))
    if average == "samples":
        shares = np.ones(len(flags)) if weights is None else weights
        found = [measure(*roc.rank(scores[i], flags[i], None)) for i in np.flatnonzero(shares)]
        return float(np.average(found, weights=shares[shares > 0]))
    columns = range(flags.shape[1])
    if average == "weighted":
        shares = flags.sum(axis=0) if weights is None else np.einsum("i,ij->j", weights, flags)
        present = np.flatnonzero(shares)
        found = [measure(*roc.rank(scores[:, j], flags[:, j], weights)) for j in present]
        return float(np.average(found, weights=shares[present])) if found else 0.0
    found = [measure(*roc.rank(scores[:, j], flags[:, j], weights)) for j in columns]
    return np.array(found) if average is None else float(np.mean(found))


def _one_against_one(measure: Measure, scored: Scored, codes: Array, by_size: bool) -> float:
    scores, weights = scored.scores, scored.weights
    sizes = np.bincount(codes, weights)
    members = {c: np.flatnonzero(codes == c) for c in np.flatnonzero(sizes).tolist()}
    if len(members) < 2:
        return measure(*roc.rank(scores[:, 0], codes == 0, weights))  # which warns
    areas: dict[tuple[int, ...], float] = {}
    for column in members:
        ranked = roc.rank_groups(scores[:, column], members, weights)
        areas |= {(column, c): measure(ranked[column], ranked[c]) for c in members if c != column}
    pairs = list(itertools.permutations(members, 2))
    shares = [sizes[a] + sizes[b] for a, b in pairs] if by_size else None
    return float(np.average([areas[pair] for pair in pairs], weights=shares))
