"""What the metrics share in reading their arguments."""

import warnings
from typing import Any

import numpy as np

from fastml._core import frames, sklearn_bridge, targets
from fastml._core.matrices import as_numbers
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks
from fastml.exceptions import UndefinedMetricWarning


def count_rows(data: Any, name: str) -> int:
    if (
        isinstance(data, str)
        or not len(getattr(data, "shape", "_"))
        or not hasattr(data, "__len__")
    ):
        raise TypeError(f"{name} must be an array, a list or a series; got {data!r:.40}.")
    if not (count := data.shape[0] if frames.is_sparse(data) else len(data)):
        raise ValueError(f"{name} is empty, and at least one row is needed.")
    return count


def read_labels(y: Any, name: str, n_rows: int | None = None) -> Array:
    """Return labels in one dimension, or in two if there are several outputs."""
    labels = targets.check_labels(y, n_rows or count_rows(y, name), "This metric", name)
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def read_numbers(data: Any, name: str, n_rows: int | None = None) -> Array:
    """As `read_labels`, for numbers of any type. The values are not looked at."""
    count, frame = count_rows(data, name), frames.as_frame(data)
    if n_rows not in (None, count):
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {n_rows} rows, "
            f"and {count} in {name}."
        )
    data = data.toarray() if frames.is_sparse(data) else data
    values = as_numbers(data if frame is None else frames.numbers(frame, name), name)
    if values.ndim > 2 or not values.size:
        raise ValueError(f"{name} should be a 1d or 2d array; got shape {values.shape}.")
    return values[:, 0] if values.shape[1:] == (1,) else values


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return None for no weights. Good ones are not copied, since a metric keeps nothing."""
    if sample_weight is None:
        return None
    weights = np.require(as_numbers(sample_weight, "sample_weight"), float, ["C", "A"])
    are_good = weights.shape == (n_rows,) and weights.min() >= 0 and 0 < weights.max() < np.inf
    return weights if are_good else targets.check_weights(sample_weight, n_rows)


def read_classes(labels: Any, like: Array) -> Array:
    """Check the argument `labels`, which lists classes in the order that the caller wants."""
    classes = read_labels(labels, "labels")
    if classes.ndim != 1 or len(set(classes.tolist())) < len(classes):
        raise ValueError(f"labels must list each class once; got {classes}.")
    targets.check_same_kind(like, classes, "labels")
    return classes


def places_among(wanted: Array, known: Array) -> Array:
    """Return the place of each wanted label among the known ones, or -1."""
    if wanted.dtype.kind == known.dtype.kind and known.dtype.kind in "mM":
        wanted, known = (each.astype(np.result_type(wanted, known)) for each in (wanted, known))
    places = {label: place for place, label in enumerate(known.tolist())}
    return np.array([places.get(label, -1) for label in wanted.tolist()], np.intp)


def positive_place(classes: Array, pos_label: Any) -> int:
    """Return the place of the positive class, or -1 if no row is of it."""
    if pos_label is None:
        is_negative = len(classes) == 1 and classes.tolist()[0] in (0, -1)
        return -1 if is_negative else len(classes) - 1
    place = int(places_among(np.array([pos_label]), classes)[0])
    is_of_other_type = isinstance(pos_label, str) != isinstance(classes[0], str)
    if place < 0 and (len(classes) > 1 or is_of_other_type):
        raise ValueError(
            f"pos_label={pos_label!r} is not a valid label. It should be one of "
            f"{classes[:10].tolist()}."
        )
    return place


def columns_of(truth: Array, labels: Any, n_columns: int, name: str) -> Array:
    """Return the column of each row's class, in a matrix that has one for each class."""
    present, codes = targets.encode_labels(truth, "y_true")
    classes = present if labels is None else read_classes(labels, present)
    if len(classes) != n_columns:
        raise ValueError(
            f"{name} is for {n_columns} classes, and {'y_true' if labels is None else 'labels'} "
            f"has {len(classes)}. Pass labels=model.classes_ to say which class each column is for."
        )
    if labels is None:
        return codes
    if (classes[1:] < classes[:-1]).any():  # they may be in the order of the columns, or of y
        raise ValueError(
            f"labels must be sorted, as model.classes_ is; got {classes[:10].tolist()}. Sort them, "
            f"and the columns of {name} too if those are in that order."
        )
    if (places := places_among(present, classes)).min() < 0:
        raise ValueError(f"y_true has {present[places < 0][:5].tolist()}, which labels lacks.")
    return places.take(codes)


def as_indicators(labels: Any, name: str) -> Any:
    """Check that a matrix says of each row and label whether the row has it."""
    values = labels.data if frames.is_sparse(labels) else labels
    if values.dtype.kind not in "biuf" or not ((flags := values == 1) | (values == 0)).all():
        raise ValueError(
            f"{name} has several columns, so it must hold only 0 and 1. Score outputs that have "
            "other classes one at a time."
        )
    return labels if frames.is_sparse(labels) else flags


def equal_to(labels: Array, label: Any) -> Array:
    flags = np.empty(len(labels), bool)
    run_blocks(lambda part: np.copyto(flags[part], labels[part] == label), len(labels), 0.5)
    return flags


def warn_undefined(message: str) -> None:
    warnings.warn(message, sklearn_bridge.shared_class(UndefinedMetricWarning), stacklevel=4)
