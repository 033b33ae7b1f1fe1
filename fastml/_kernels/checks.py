"""The one pass over every input."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array

# Beyond this, sums of squares overflow float64.
LARGEST_VALUE = 1e150


@kernel
def count_outside(values: Array, limit: float, nan_counts: int) -> int:
    """Count the values beyond +-limit, and the NaNs too if `nan_counts`."""
    count = 0
    for i in range(len(values)):
        count += (abs(values[i]) > limit) | ((values[i] != values[i]) & (nan_counts != 0))
    return count
