"""The one pass over every input."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array
from fastml._runtime.vector import (
    DOUBLES,
    load_doubles,
    maximum,
    reduce_max,
    reduce_sum,
    unsigned,
    zero_doubles,
)

# Beyond this, sums of squares overflow float64.
LARGEST_VALUE = 1e150


@kernel
def count_outside(values: Array, limit: float, nan_counts: int) -> int:
    """Count the values beyond +-limit, and the NaNs too if `nan_counts`."""
    whole = len(values) // DOUBLES
    largest, total = zero_doubles(), zero_doubles()
    for step in range(whole):
        sizes = abs(load_doubles(values, step * DOUBLES))
        largest, total = maximum(sizes, largest), total + sizes  # only the total keeps a NaN
    is_clean = reduce_max(largest) <= limit and (nan_counts == 0 or reduce_sum(total) >= 0)
    count = 0
    for i in range(whole * DOUBLES if is_clean else 0, len(values)):
        count += (abs(values[i]) > limit) | ((values[i] != values[i]) & (nan_counts != 0))
    return count


@kernel
def count_disorder(starts: Array, columns: Array, n_columns: int) -> int:
    """Count what keeps some rows of a CSR matrix from being sound, sorted and free of repeats."""
    count = 0
    for row in range(len(starts) - 1):
        first, stop = starts[row], starts[row + 1]
        if not 0 <= first <= stop <= len(columns):
            return 1
        if first < stop:
            count += (columns[first] < 0) | (columns[stop - 1] >= n_columns)
            count -= first > starts[0] and columns[first] <= columns[first - 1]  # counted below
    part = columns[starts[0] : starts[-1]]
    for at in range(len(part) - 1):
        count += part[unsigned(at + 1)] <= part[unsigned(at)]
    return count
