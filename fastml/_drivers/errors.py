"""Sums of the errors in each column of predicted numbers."""

from typing import NamedTuple

import numpy as np

from fastml._drivers.block_sums import sum_blocks
from fastml._kernels.errors import add_errors
from fastml._runtime.kinds import Array

_NO_WEIGHTS = np.zeros(0)
# A mean square that is so many times the variance has cost too many digits.
_FAR = 100
_MOST_PASSES = 8


class Errors(NamedTuple):
    """Weighted sums. NaN or infinity in any row comes out in the squares."""

    weight: float
    squares: Array
    sizes: Array
    spreads: Array  # the squares of the truth about its mean; exactly 0 for a constant


def sum_errors(truth: Array, predicted: Array, weights: Array | None, *, spreads: bool) -> Errors:
    """The matrices may be of any order and type. Without `spreads`, those may be rough."""
    dtype = np.float32 if truth.dtype == predicted.dtype == np.float32 else np.float64
    (n_rows, width), factors = truth.shape, _NO_WEIGHTS if weights is None else weights

    def add(rows: slice) -> tuple[Array, float]:
        totals, own = np.zeros((4, width)), factors[rows]
        true, made = (np.require(each[rows], dtype, ["C", "A"]) for each in (truth, predicted))
        add_errors(true, made, own, centre, totals)
        return totals, own.sum() if len(own) else rows.stop - rows.start

    centre = truth[0].astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        for _ in range(_MOST_PASSES):
            (squares, sizes, gaps, about_centre), weight = sum_blocks(add, n_rows, width, 4 * width)
            about_mean = np.maximum(about_centre - gaps * (gaps / weight), 0)
            if not (spreads and (about_centre > _FAR * about_mean).any()):
                break
            centre += gaps / weight
    return Errors(weight, squares, sizes, about_mean)
