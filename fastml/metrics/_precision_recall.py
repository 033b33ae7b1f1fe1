"""Precision, recall and their harmonic means."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastml._core import frames, params
from fastml._drivers import tallies
from fastml._runtime.kinds import Array
from fastml.metrics._classification import encode_pair, occurring, read_pair
from fastml.metrics._inputs import (
    as_indicators,
    places_among,
    positive_place,
    read_classes,
    read_weights,
    warn_undefined,
)

_AVERAGE = params.one_of("binary", "micro", "macro", "weighted", "samples") | params.NONE
_ZERO_DIVISION = params.one_of("warn") | params.Rule(
    "0, 1 or NaN", lambda v: isinstance(v, int | float | np.number) and (v in (0, 1) or v != v)
)
_LACKS = {"precision": "predicted", "recall": "true", "f-score": "true or predicted"}


def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = None,
    warn_for: Collection[str] = ("precision", "recall", "f-score"),
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, Any, Any, Array | None]:
    """Return precision, recall, F-score, and the size of each class (None if they are averaged).

    Parameters
    ----------
    y_true, y_pred : labels, or matrices of 0 and 1 with a column for each label
    beta : float
        The F-score counts recall `beta` times as much as precision.
    labels : array or None
        The classes, or columns, to score. By default all that occur, sorted.
    pos_label : label
        The one class that `average="binary"` scores.
    average : "binary", "micro", "macro", "weighted", "samples" or None
        Score one of two classes; pool the counts; take the plain mean of the classes, their mean by
        size, or the mean of each row's labels; or return the scores of each class.
    warn_for : names
        The scores that warn when they are 0 / 0.
    sample_weight : array or None
    zero_division : "warn", 0, 1 or NaN
        The value of 0 / 0. "warn" gives 0, and NaN is left out of means.
    """
    params.real(0).check("beta", beta)
    _AVERAGE.check("average", average)
    _ZERO_DIVISION.check("zero_division", zero_division)
    truth, predicted = read_pair(y_true, y_pred)
    weights = read_weights(sample_weight, truth.shape[0])
    if truth.ndim == 1:
        totals = _class_totals(truth, predicted, weights, labels, pos_label, average)
    else:
        totals = _indicator_totals(truth, predicted, weights, labels, average)
    right, true, made = totals.sum(axis=1, keepdims=True) if average == "micro" else totals
    share = 1 / (1 + beta * beta)  # of precision, in the harmonic mean
    wholes = {"precision": made, "recall": true, "f-score": made * share + true * (1 - share)}
    fallback = 0.0 if zero_division == "warn" else float(zero_division)
    scores = []
    for name, whole in wholes.items():
        if zero_division == "warn" and name in warn_for and not whole.all():
            warn_undefined(
                f"{name.capitalize()} is ill-defined and being set to 0.0 where there is no "
                f"{_LACKS[name]} label. Choose the value with zero_division."
            )
        scores.append(np.divide(right, whole, np.full(len(whole), fallback), where=whole > 0))
    if average is None:
        return scores[0], scores[1], scores[2], true
    shares = true if average == "weighted" else weights if average == "samples" else None
    return _mean(scores[0], shares), _mean(scores[1], shares), _mean(scores[2], shares), None


def _class_totals(
    truth: Array, predicted: Array, weights: Array | None, labels: Any, pos_label: Any, average: Any
) -> Array:
    if average == "samples":
        raise ValueError('average="samples" needs a matrix of labels. Use accuracy_score.')
    classes, truth, predicted = encode_pair(truth, predicted)
    totals = tallies.class_totals(truth, predicted, len(classes), weights)
    used = occurring(truth, predicted, weights, totals.sum(axis=0))
    classes, totals = classes[used], totals[:, used]
    if average == "binary":
        if len(classes) > 2:
            raise ValueError(
                "Target is multiclass but average='binary'. Choose another average: None, "
                "'micro', 'macro' or 'weighted'."
            )
        places = np.array([positive_place(classes, pos_label)])
    elif labels is None:
        return totals
    else:
        places = places_among(read_classes(labels, classes), classes)
    return totals[:, places] * (places >= 0)


def _indicator_totals(
    truth: Array, predicted: Array, weights: Array | None, labels: Any, average: Any
) -> Array:
    if average == "binary":
        raise ValueError(
            "Target is multilabel-indicator but average='binary'. Choose another average: None, "
            "'micro', 'macro', 'weighted' or 'samples'."
        )
    truth, predicted = as_indicators(truth, "y_true"), as_indicators(predicted, "y_pred")
    if labels is not None:
        columns = np.arange(truth.shape[1])
        if (places := places_among(read_classes(labels, columns), columns)).min() < 0:
            raise ValueError(f"labels must be numbers of columns, from 0 to {columns[-1]}.")
        truth, predicted = truth[:, places], predicted[:, places]
    flags = truth * predicted, truth, predicted
    if average == "samples" or weights is None:
        return np.array([each.sum(int(average == "samples"), np.int64) for each in flags])
    if frames.is_sparse(truth):
        return np.array([weights @ each for each in flags])
    return np.array([np.einsum("i,ij->j", weights, each) for each in flags])


def _mean(scores: Array, shares: Array | None) -> float:
    if not (is_known := scores == scores).any():
        return np.nan
    if shares is None or not shares[is_known].any():
        return float(scores[is_known].mean())
    return float(np.average(scores[is_known], weights=shares[is_known]))


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of the rows predicted to be of a class that truly are.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return precision_recall_fscore_support(
        y_true,
        y_pred,
        labels=labels,
        pos_label=pos_label,
        average=average,
        warn_for=["precision"],
        sample_weight=sample_weight,
        zero_division=zero_division,
    )[0]


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of the rows of a class that are predicted to be.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return precision_recall_fscore_support(
        y_true,
        y_pred,
        labels=labels,
        pos_label=pos_label,
        average=average,
        warn_for=["recall"],
        sample_weight=sample_weight,
        zero_division=zero_division,
    )[1]


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall.

    The parameters are those of `precision_recall_fscore_support`.
    """
    return precision_recall_fscore_support(
        y_true,
        y_pred,
        labels=labels,
        pos_label=pos_label,
        average=average,
        warn_for=["f-score"],
        sample_weight=sample_weight,
        zero_division=zero_division,
    )[2]
