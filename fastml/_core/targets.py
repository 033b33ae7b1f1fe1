"""Check labels, regression targets and sample weights."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.matrices import as_numbers
from fastml._runtime.kinds import Array
from fastml.exceptions import DataConversionWarning

CLASS_WEIGHT = (
    params.NONE
    | params.one_of("balanced")
    | params.Rule("a dict from class to weight", lambda value: isinstance(value, Mapping))
)


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    if sample_weight is None:
        return np.ones(n_rows)
    weights = as_numbers(sample_weight, "sample_weight").astype(np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; ({n_rows},) is expected.")
    if not (is_valid := np.isfinite(weights) & (weights >= 0)).all():
        row = is_valid.argmin()
        raise ValueError(
            f"sample_weight must be finite and not negative, but is {weights[row]} in row {row}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; at least one weight must be more.")
    return weights


def check_values(y: Any, n_rows: int, owner: str, name: str = "y") -> Array:
    """Return regression targets, with one or two dimensions as given."""
    y = _present(y, owner, name)
    frame = frames.as_frame(y)
    values = as_numbers(y if frame is None else frames.numbers(frame, name), name)
    _check_shape(values, n_rows, name)
    values = values.astype(np.float32 if values.dtype == np.float32 else np.float64, order="C")
    _check_finite(values, name)
    return values


def check_labels(y: Any, n_rows: int, owner: str, name: str = "y") -> Array:
    """Return class labels, with one or two dimensions as given."""
    y = _present(y, owner, name)
    if (frame := frames.as_frame(y)) is not None:
        columns = list(frames.each_column(frame))
        is_uniform = len({column.dtype for column in columns}) == 1
        y = np.array(columns, None if is_uniform else object).T
    labels = np.asarray(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        as_given = np.array(y, object)  # NumPy turns the 1 and the NaN in [1, nan, "a"] into text
        labels = labels if all(isinstance(label, str) for label in as_given.flat) else as_given
    _check_shape(labels, n_rows, name)
    if labels.dtype.kind == "T":
        labels = labels.astype(object)
    if labels.dtype == object:
        labels = _plainest(labels, name)
    if np.ma.is_masked(y) or (labels.dtype.kind in "mM" and np.isnat(labels).any()):
        raise ValueError(f"Input {name} contains a missing label. Drop such rows.")
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if labels.dtype.kind == "f":
        _check_finite(labels, name)
        if (labels != np.round(labels)).any():
            raise ValueError(
                f"Unknown label type: {name} is continuous, and a classifier needs classes. "
                "Use a regressor, or pass the labels as strings."
            )
    return labels


def encode_labels(labels: Array, name: str = "y") -> tuple[Array, Array]:
    """Return the sorted classes, and each label's place among them."""
    if labels.dtype.kind in "iu" and labels.ndim == 1 and len(labels):
        lowest = labels.min()
        span = int(labels.max()) - int(lowest)
        if span < max(128, len(labels) // 4):  # counting is quicker than sorting
            places = np.subtract(labels, lowest, dtype=np.intp, casting="unsafe")
            is_present = np.bincount(places) > 0
            classes = np.flatnonzero(is_present).astype(labels.dtype) + lowest
            return classes, (np.cumsum(is_present, dtype=np.int32) - 1).take(places)
    if labels.dtype != object:
        classes, codes = np.unique(labels, return_inverse=True)
        return classes, codes.astype(np.int32)
    try:
        distinct = sorted(set(labels))
    except TypeError:
        kinds = sorted({type(label).__name__ for label in labels})
        raise ValueError(
            f"The labels in {name} are of types {kinds}, which cannot be sorted. Use one type."
        ) from None
    places = {label: place for place, label in enumerate(distinct)}
    codes = np.fromiter(map(places.__getitem__, labels), np.int32, len(labels))
    return np.fromiter(distinct, object, len(distinct)), codes


def announced_classes(classes: Any, known: Array | None, owner: str) -> Array:
    """Return the classes for a `partial_fit` that must be told them all at its first call."""
    if classes is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return known
    listed = encode_labels(check_labels(classes, len(classes), owner, "classes").ravel())[0]
    if known is not None and not np.array_equal(listed, known):
        raise ValueError(f"classes={classes!r} is not the same as on the last call: {known!r}.")
    return listed


def known_codes(labels: Array, classes: Array) -> Array:
    """Return each label's place among sorted classes, which must hold them all."""
    seen, codes = encode_labels(labels)
    check_same_kind(classes, seen)
    places = np.minimum(np.searchsorted(classes, seen), len(classes) - 1)
    if (is_new := classes[places] != seen).any():
        raise ValueError(
            f"The labels {seen[is_new].tolist()} of y are not in the classes {classes}."
        )
    return places.astype(np.int32)[codes]


def class_weights(class_weight: Any, classes: Array, codes: Array, weights: Array) -> Array:
    """Return the weight of each class. Those of the rows are then `weights * result[codes]`.

    "balanced" gives the same total to each class that has any weight, and keeps the grand total.
    """
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str):
        totals = np.bincount(codes, weights, len(classes))
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    labels = list(classes) if classes.dtype.kind in "mM" else classes.tolist()
    # Either alone is fine: a fold may lack a class, and a class that is left out has weight 1.
    unknown = [key for key in class_weight if key not in labels]
    if unknown and (unweighted := [label for label in labels if label not in class_weight]):
        raise ValueError(
            f"The classes, {unweighted}, are not in class_weight, whose keys {unknown} are not "
            "classes. Use the labels of y as its keys."
        )
    found = as_numbers([class_weight.get(label, 1) for label in labels], "class_weight") * 1.0
    if found.shape != classes.shape or not (np.isfinite(found) & (found >= 0)).all():
        raise ValueError(f"class_weight must hold finite numbers, none negative: {class_weight}.")
    if not (found[codes] * weights).any():
        raise ValueError("class_weight leaves every row with a weight of zero.")
    return found


def single_output(y: Array, name: str = "y") -> Array:
    """Return one dimension, for a model that has one output."""
    if y.shape[1:] == (1,):
        warnings.warn(
            f"A column-vector {name} was passed when a 1d array was expected. "
            "It is taken as one output.",
            sklearn_bridge.shared_class(DataConversionWarning),
            stacklevel=3,
        )
    elif y.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, got an array of shape {y.shape} instead.")
    return y.reshape(-1)


def check_same_kind(known: Array, labels: Array, name: str = "y") -> None:
    """Refuse text beside numbers, which would never match."""
    if len(labels) and any(
        isinstance(known[0], text) != isinstance(labels[0], text) for text in (str, bytes)
    ):
        raise ValueError(
            f"{name} has labels like {labels[:1].tolist()[0]!r}, but the classes are like "
            f"{known[:1].tolist()[0]!r}. Use one type."
        )


def _present(y: Any, owner: str, name: str) -> Any:
    if y is None:
        raise ValueError(f"{owner} requires {name} to be passed, but the target {name} is None.")
    return y.toarray() if frames.is_sparse(y) else y


def _check_shape(y: Array, n_rows: int, name: str) -> None:
    if y.ndim not in (1, 2) or y.shape[1:] == (0,):
        raise ValueError(f"{name} should be a 1d array, or 2d for several outputs; got {y.shape}.")
    if len(y) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {n_rows} rows, "
            f"and {len(y)} in {name}."
        )


def _check_finite(values: Array, name: str) -> None:
    if not (is_finite := np.isfinite(values)).all():
        at = tuple(np.argwhere(~is_finite)[0])
        what = "NaN (a missing value)" if np.isnan(values[at]) else "infinity"
        raise ValueError(f"Input {name} contains {what} in row {at[0]}. Drop such rows.")


def _plainest(labels: Array, name: str) -> Array:
    """Give numbers that came as Python objects a numeric type."""
    try:
        distinct = set(labels.flat)
    except TypeError as error:
        raise ValueError(
            f"Each label in {name} must be one value ({error}). For several labels in a row, pass "
            "a matrix of 0 and 1 with a column for each."
        ) from None
    if any(map(frames.is_missing, distinct)):
        raise ValueError(f"Input {name} contains a missing label (NaN or None). Drop such rows.")
    if all(isinstance(label, int | float | np.number | np.bool_) for label in distinct):
        return np.array(labels.tolist())
    return labels
