"""Draw rows in proportion to their importance, the same ones every time."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import minimum, unsigned

# 2^32 over the golden ratio. Its multiples spread evenly, whatever period the rows have.
_STRIDE = 2654435769


@kernel
def draw(
    importance: Array, boosts: Array, threshold: float, seed: int, rows: Output, chances: Output
) -> int:
    """List rows, each with the chance importance * boost / threshold or else 1. Return how many."""
    count, factor = 0, 2.0**32 / threshold
    for i in range(len(importance)):
        tickets = importance[i] * boosts[i] * factor
        if (i + seed) * _STRIDE & 0xFFFFFFFF < tickets:
            rows[unsigned(count)], chances[unsigned(count)] = i, minimum(tickets * 2.0**-32, 1.0)
            count += 1
    return count
