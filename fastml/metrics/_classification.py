"""How often predicted labels are right."""

from typing import Any

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._drivers import tallies
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks
from fastml.metrics._inputs import (
    as_indicators,
    places_among,
    read_classes,
    read_labels,
    read_weights,
)

# Whole numbers from 0 up to this serve as their own codes.
_OWN_CODES = 256


def read_pair(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Return arrays of labels of one shape. Two sparse matrices of them stay sparse."""
    if all(frames.is_sparse(y) and y.ndim == 2 and y.shape[1] > 1 for y in (y_true, y_pred)):
        if y_true.shape != y_pred.shape:
            raise ValueError(f"y_true has shape {y_true.shape}, and y_pred has {y_pred.shape}.")
        named = (y_true, "y_true"), (y_pred, "y_pred")
        first, second = (as_indicators(check_matrix(y, name), name) for y, name in named)
        return first, second
    truth = read_labels(y_true, "y_true")
    predicted = read_labels(y_pred, "y_pred", len(truth))
    if truth.shape != predicted.shape:
        raise ValueError(
            f"y_true has {np.size(truth[0])} outputs, and the predictions have "
            f"{np.size(predicted[0])}."
        )
    kinds = {truth.dtype.kind, predicted.dtype.kind}
    if kinds & set("mM") and kinds & set("biuf"):
        raise ValueError(f"y_true holds {truth.dtype}, and y_pred {predicted.dtype}. Use one type.")
    for given, made in zip(truth[:1].reshape(-1, 1), predicted[:1].reshape(-1, 1), strict=True):
        targets.check_same_kind(made, given, "y_true")
    return truth, predicted


def encode_pair(truth: Array, predicted: Array) -> tuple[Array, Array, Array]:
    """Return sorted labels, which may include some that never occur, and codes for both arrays."""
    if all(np.can_cast(each.dtype, np.intp) for each in (truth, predicted)):
        highest = max(map(_highest_code, (truth, predicted)))
        if highest < _OWN_CODES:
            return np.arange(highest + 1).astype(np.result_type(truth, predicted)), truth, predicted
    (first, true_codes), (second, codes) = map(targets.encode_labels, (truth, predicted))
    if {first.dtype.kind, second.dtype.kind} == {"i", "u"}:  # NumPy may join these as floats
        first, second = first.astype(object), second.astype(object)
    classes, places = targets.encode_labels(np.concatenate([first, second]), "y_true and y_pred")
    if len(first) < len(classes):
        true_codes = places[: len(first)].take(true_codes)
    if len(second) < len(classes):
        codes = places[len(first) :].take(codes)
    return classes, true_codes, codes


def _highest_code(labels: Array) -> int:
    """Return the highest label, or at least _OWN_CODES if one is negative."""

    def highest(part: slice) -> int:
        return int(labels[part].max()) if labels[part].min() >= 0 else _OWN_CODES

    return max(run_blocks(highest, len(labels), 4))


def occurring(truth: Array, predicted: Array, weights: Array | None, totals: Array) -> Array:
    """Return the codes that some row has, even one without weight, given the weight of each."""
    if weights is not None and not totals.all():
        totals = tallies.class_totals(truth, predicted, len(totals), None).sum(axis=0)
    return np.flatnonzero(totals)


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the share of rows whose every output is right, or without `normalize` their number."""
    params.BOOLEAN.check("normalize", normalize)
    truth, predicted = read_pair(y_true, y_pred)
    right, total = tallies.matches(truth, predicted, read_weights(sample_weight, truth.shape[0]))
    return right / total if normalize else right


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> Array:
    """Return the number of rows of each true class (down) and predicted class (across).

    `labels` chooses and orders the classes, which are by default all that occur, sorted.
    `normalize` divides by the total of each "true" class, each "pred" class, or "all".
    """
    (params.one_of("true", "pred", "all") | params.NONE).check("normalize", normalize)
    truth, predicted = read_pair(y_true, y_pred)
    if truth.ndim != 1:
        raise ValueError(f"A confusion matrix is of one output, and y_true has {truth.shape[1]}.")
    weights = read_weights(sample_weight, len(truth))
    classes, truth, predicted = encode_pair(truth, predicted)
    if labels is None:
        table = _table(truth, predicted, len(classes), weights)
        used = occurring(truth, predicted, weights, table.sum(axis=0) + table.sum(axis=1))
        table = table if len(used) == len(table) else table[np.ix_(used, used)]
    else:
        wanted = read_classes(labels, classes)
        places = places_among(classes, wanted) + 1  # all other classes share code 0
        if not (truth := places.take(truth)).any():
            raise ValueError("At least one label specified must be in y_true.")
        table = _table(truth, places.take(predicted), len(wanted) + 1, weights)[1:, 1:]
    if normalize is None:
        are_counts = weights is None or np.asarray(sample_weight).dtype.kind in "biu"
        are_counts = are_counts and table.max() < 2**63
        return table.astype(np.int64, copy=False) if are_counts else table
    totals = table.sum({"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
    return table / np.where(totals > 0, totals, 1)


def _table(truth: Array, predicted: Array, n_codes: int, weights: Array | None) -> Array:
    require_memory(8 * n_codes**2, f"A confusion matrix of {n_codes:,} classes")
    return tallies.pair_table(truth, predicted, n_codes, weights)
