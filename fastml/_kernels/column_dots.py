"""Products of rows with a few vectors, where the rows are stored column by column, as in frames."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import fma, minimum, unsigned


@kernel
def column_dots(
    columns: Array,
    first: int,
    centre: Array,
    coef: Array,
    intercept: Array,
    totals: Output,
    out: Output,
) -> None:
    """Set out[i, k] to (columns[:, first + i] - centre) . coef[k] + intercept[k].

    `totals` has one row for each vector, and holds the sums of a batch.
    """
    whole, done = len(columns) - len(columns) % 4, 0
    while done < len(out):
        count, at = minimum(totals.shape[1], len(out) - done), first + done
        for k in range(len(coef)):
            for i in range(count):
                totals[k, i] = intercept[k]
        for j in range(0, whole, 4):
            p, q, r, s = centre[j], centre[j + 1], centre[j + 2], centre[j + 3]
            for k in range(len(coef)):
                a, b, c, d = coef[k, j], coef[k, j + 1], coef[k, j + 2], coef[k, j + 3]
                for i in range(count):
                    row = unsigned(at + i)
                    total = fma(a, columns[j, row] - p, totals[k, i])
                    total = fma(b, columns[j + 1, row] - q, total)
                    total = fma(c, columns[j + 2, row] - r, total)
                    totals[k, i] = fma(d, columns[j + 3, row] - s, total)
        for k in range(len(coef)):
            for j in range(whole, len(columns)):
                a, p = coef[k, j], centre[j]
                for i in range(count):
                    totals[k, i] = fma(a, columns[j, unsigned(at + i)] - p, totals[k, i])
            for i in range(count):
                out[unsigned(done + i), k] = totals[k, i]
        done += count
