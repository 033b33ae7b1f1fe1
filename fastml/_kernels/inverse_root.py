"""The inverse of a Cholesky factor, where a call of LAPACK would cost more than its work."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, sqrt


@kernel
def inverse_root(matrix: Array, out: Output) -> None:
    """Set `out` to the lower triangle F for which F'F is the inverse.

    Rows of the identity go through the elimination that makes the matrix triangular.
    """
    size = len(matrix)
    for a in range(size):
        for b in range(size):
            out[a, b] = matrix[a, b] if b >= a else 0.0
    for a in range(size):
        own = out[a]
        pivot = maximum(own[a], 1e-16 * matrix[a, a])
        own[a] = 1.0
        for b in range(a + 1, size):
            other, factor = out[b], own[b] / pivot
            for j in range(a + 1):
                other[j] -= factor * own[j]
            rest, above = other[b:], own[b:]
            for j in range(len(rest)):
                rest[j] -= factor * above[j]
        scale = 1 / sqrt(pivot)
        for j in range(size):
            own[j] = own[j] * scale if j <= a else 0.0
