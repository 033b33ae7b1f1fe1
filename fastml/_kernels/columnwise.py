"""Sum, scale and fill in columns that may have gaps (NaN)."""

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, select, unsigned

DIVIDE, MULTIPLY, FILL = range(3)


@kernel
def add_present(X: Array, weights: Array, centre: Array, totals: Output) -> None:
    """Add w, w d and w d^2 to the rows of `totals`, where d is a present value less the centre.

    Empty weights are all 1.
    """
    counts, sums, squares = totals[0], totals[1], totals[2]
    for i in range(len(X)):
        row, weight = X[i], weights[i] if len(weights) else 1.0
        for j in range(len(row)):
            is_present = row[j] == row[j]
            gap = select(is_present, row[j] - centre[j], 0.0)
            counts[j] += select(is_present, weight, 0.0)
            sums[j] += weight * gap
            squares[j] += weight * gap * gap


@kernel
def add_present_sparse(X: Csr, weights: Array, centre: Array, totals: Output) -> None:
    """As `add_present`, into the transpose. A fourth column takes the weight of stored values."""
    whole = 0.0
    for i in range(len(X.starts) - 1):
        weight = weights[i] if len(weights) else 1.0
        whole += weight
        for at in range(X.starts[i], X.starts[i + 1]):
            j, value = unsigned(X.columns[unsigned(at)]), X.values[unsigned(at)]
            totals[j, 3] += weight
            if value == value:
                gap = value - centre[j]
                totals[j, 0] += weight
                totals[j, 1] += weight * gap
                totals[j, 2] += weight * gap * gap
    for column in range(len(totals)):
        of_zeros = whole - totals[column, 3]  # exactly 0 for a full column: the order was the same
        totals[column, 0] += of_zeros
        totals[column, 1] -= of_zeros * centre[column]
        totals[column, 2] += of_zeros * centre[column] * centre[column]


@kernel
def add_present_columns(
    columns: Csr, weights: Array, whole: float, centre: Array, totals: Output
) -> None:
    """As `add_present_sparse`, for a transposed matrix. `whole` is the weights added in order."""
    for j in range(len(totals)):
        count = gaps = squares = stored = 0.0
        for at in range(columns.starts[j], columns.starts[j + 1]):
            weight = weights[unsigned(columns.columns[unsigned(at)])] if len(weights) else 1.0
            value = columns.values[unsigned(at)]
            stored += weight
            if value == value:
                gap = value - centre[j]
                count += weight
                gaps += weight * gap
                squares += weight * gap * gap
        of_zeros = whole - stored
        totals[j, 0], totals[j, 1] = count + of_zeros, gaps - of_zeros * centre[j]
        totals[j, 2] = squares + of_zeros * centre[j] * centre[j]


@kernel
def finish_moments(totals: Array, far: float, centre: Output, found: Output) -> int:
    """Write the weights, means and variances of the totals (across), and move the centre to them.

    Return how many means were more than `far` variances, in squared distance, from the centre.
    """
    count = 0
    for j in range(len(centre)):
        weight = totals[j, 0]
        divisor = select(weight > 0, weight, 1.0)
        shift = totals[j, 1] / divisor
        variance = maximum(0.0, totals[j, 2] / divisor - shift * shift)
        centre[j] += shift
        found[0, j], found[1, j], found[2, j] = weight, select(weight > 0, centre[j], 0.0), variance
        count += shift * shift > far * variance
    return count


@kernel
def standardise(X: Array, means: Array, scales: Array, limit: float, out: Output) -> int:
    """Set out to (X - means) / scales. Return how many values are beyond +-limit."""
    count = 0
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            count += abs(row[j]) > limit
            result[j] = (row[j] - means[j]) / scales[j]
    return count


@kernel
def restore(X: Array, means: Array, scales: Array, out: Output) -> None:
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            result[j] = row[j] * scales[j] + means[j]


@kernel
def fill_gaps(X: Array, fills: Array, limit: float, out: Output) -> int:
    """Copy X, with fills[j] for each NaN in column j. Return how many values are beyond +-limit."""
    count = 0
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            count += abs(row[j]) > limit
            result[j] = select(row[j] == row[j], row[j], fills[j])
    return count


@kernel
def change_entries(
    values: Array, columns: Array, operation: int, by_column: Array, out: Output
) -> None:
    for i in range(len(values)):
        value, number = values[i], by_column[unsigned(columns[i])]
        if operation == FILL:
            out[i] = value if value == value else number
        else:
            out[i] = value / number if operation == DIVIDE else value * number
