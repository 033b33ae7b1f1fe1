"""exp and log for float32 and float64, vectors and plain numbers, within a few ulp."""

from fastml._runtime.kernel import operation
from fastml._runtime.vector import Vector


@operation
def exp(x: Vector) -> Vector:
    """Return e ** x. A result under about three times the least normal number is 0."""


@operation
def decay(x: Vector) -> Vector:
    """Return 2 ** min(x, 0), quicker than `exp`. NaN, and x under the normal range, give 0."""


@operation
def log(x: Vector) -> Vector:
    """Return the natural logarithm."""


@operation
def log1p(x: Vector) -> Vector:
    """Return log(1 + x), also for tiny x."""
