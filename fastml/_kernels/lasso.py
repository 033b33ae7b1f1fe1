"""Coordinate descent on a quadratic with an L1 penalty (Friedman, Hastie and Tibshirani, 2010)."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum


@kernel
def sweep(
    matrix: Array, taxes: Array, point: Output, gradient: Output, most: int, enough: float
) -> int:
    """Move `point` and its `gradient` until a sweep gains at most `enough`. Return 1 if one did."""
    for _ in range(most):
        gain = 0.0
        for j in range(len(point)):
            curvature, row = matrix[j, j], matrix[j]
            free = curvature * point[j] - gradient[j]
            moved = (maximum(free - taxes[j], 0.0) + minimum(free + taxes[j], 0.0)) / curvature
            change = moved - point[j]
            if change != 0:
                point[j] = moved
                gain += curvature * change * change
                for k in range(len(row)):
                    gradient[k] += change * row[k]
        if gain <= enough:
            return 1
    return 0
