"""The labels and weights of a classifier's training rows."""

from typing import Any

from fastml._core import targets
from fastml._runtime.kinds import Array


def weighted_labels(
    model: Any, y: Any, sample_weight: Any, n_rows: int
) -> tuple[Array, Array, Array, Array]:
    """Return the classes, each row's place among them, the rows' weights and the classes'."""
    labels = targets.single_output(targets.check_labels(y, n_rows, type(model).__name__))
    classes, codes = targets.encode_labels(labels)
    if len(classes) < 2:
        raise ValueError(
            f"The number of classes has to be greater than one; got 1 class, {classes.tolist()}."
        )
    weights = targets.check_weights(sample_weight, n_rows)
    return (
        classes,
        codes,
        weights,
        targets.class_weights(model.class_weight, classes, codes, weights),
    )
