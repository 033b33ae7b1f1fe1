"""One pass over true and predicted numbers."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import DOUBLES, fma, load_doubles, reduce_sum, zero_doubles


@kernel
def add_errors(
    truth: Array, predicted: Array, weights: Array, centre: Array, totals: Output
) -> None:
    """Add w e^2, w |e|, w d and w d^2 to the rows of `totals`, for each column.

    e is the error, and d is the truth less the centre. Empty weights are all 1.
    """
    squares, sizes, gaps, gap_squares = totals[0], totals[1], totals[2], totals[3]
    whole = len(truth) - len(truth) % DOUBLES if len(centre) == 1 else 0
    a = b = c = d = zero_doubles()
    for i in range(0, whole, DOUBLES):  # a lone column has its rows in the lanes
        factors = load_doubles(weights, i) if len(weights) else zero_doubles() + 1
        values = load_doubles(truth, i)
        errors, shifts = abs(values - load_doubles(predicted, i)), values - centre[0]
        a, b = fma(factors * errors, errors, a), fma(factors, errors, b)
        c, d = fma(factors, shifts, c), fma(factors * shifts, shifts, d)
    squares[0], sizes[0] = squares[0] + reduce_sum(a), sizes[0] + reduce_sum(b)
    gaps[0], gap_squares[0] = gaps[0] + reduce_sum(c), gap_squares[0] + reduce_sum(d)
    for i in range(whole, len(truth)):
        true_row, row, weight = truth[i], predicted[i], weights[i] if len(weights) else 1.0
        for j in range(len(row)):
            error, shift = abs(true_row[j] * 1.0 - row[j]), true_row[j] - centre[j]
            squares[j] += weight * error * error
            sizes[j] += weight * error
            gaps[j] += weight * shift
            gap_squares[j] += weight * shift * shift
