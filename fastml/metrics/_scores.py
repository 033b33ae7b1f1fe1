"""Read scores and the labels that they rank."""

from typing import Any

import numpy as np

from fastml._core import targets
from fastml._drivers import roc
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks
from fastml.metrics._inputs import equal_to, positive_place, read_labels, read_numbers, read_weights


class Scored:
    """Checked labels, scores and weights. Scores are floats in the order of those given."""

    def __init__(self, y_true: Any, y_score: Any, sample_weight: Any) -> None:
        self.truth = read_labels(y_true, "y_true")
        self.weights = read_weights(sample_weight, len(self.truth))
        scores = read_numbers(y_score, "y_score", len(self.truth))
        if (
            scores.dtype.kind == "f"
            and np.isnan(
                run_blocks(lambda rows: scores[rows].min(), len(scores), scores[0].size / 2)
            ).any()
        ):
            row = np.argwhere(np.isnan(scores))[0, 0]
            raise ValueError(
                f"Input y_score contains NaN (a missing value) in row {row}. Drop such rows."
            )
        self._distinct = None
        if not _fits_float64(scores):
            self._distinct, scores = np.unique(scores, return_inverse=True)
        self.scores = scores.astype(np.float32 if scores.dtype == "f4" else float, copy=False)

    def as_given(self, thresholds: Array) -> Array:
        return thresholds if self._distinct is None else self._distinct[thresholds.astype(np.intp)]

    def binary(self, pos_label: Any = None) -> tuple[roc.Ranked, roc.Ranked]:
        """Rank the positive class, which is by default the greater label, and the rest."""
        if self.truth.ndim != 1 or self.scores.shape[1:] not in ((), (2,)):
            raise ValueError(
                f"One label and one score for each row are needed, but y_true has shape "
                f"{self.truth.shape} and y_score {self.scores.shape}. Pass one class's column."
            )
        classes = _classes(self.truth)
        if len(classes) > 2 and (pos_label is None or self.scores.ndim == 2):
            raise ValueError(
                f"y_true has {len(classes)} classes, and y_score has shape {self.scores.shape}. "
                "Score one class against the rest, with y_true == label and that class's scores."
            )
        place = positive_place(classes, pos_label)
        is_positive = equal_to(self.truth, classes[place]) & (place >= 0)
        column = place if len(classes) == 2 else 1
        scores = self.scores[:, column] if self.scores.ndim == 2 else self.scores
        return roc.rank(scores, is_positive, self.weights)


def _fits_float64(scores: Array) -> bool:
    if scores.dtype.kind in "iu" and scores.itemsize == 8:
        return max(-int(scores.min()), int(scores.max())) <= 2**53
    return scores.itemsize <= 8


def _classes(truth: Array) -> Array:
    """Return the sorted classes. Two are found by two comparisons."""
    is_first = equal_to(truth, truth[0])
    other = int(is_first.argmin())
    are_two = (is_first | equal_to(truth, truth[other])).all()
    return targets.encode_labels(truth[[0, other]] if are_two else truth, "y_true")[0]
