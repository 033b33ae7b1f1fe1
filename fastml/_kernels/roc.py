"""Part scores by class, and merge the two sorted classes into the steps of a curve."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    fma,
    load_doubles,
    maximum,
    minimum,
    reduce_sum,
    select,
    unsigned,
    zero_doubles,
)


@kernel
def part_negated(scores: Array, is_positive: Array, out: Output, first: int, second: int) -> None:
    """Write the negated scores of positives from out[first], and the others from out[second]."""
    for i in range(len(scores)):
        flag = is_positive[i] != 0
        out[unsigned(select(flag, first, second))] = -scores[i]
        first += flag
        second += 1 - flag


@kernel
def merge_steps(a: Array, b: Array, values: Output, in_a: Output, in_b: Output) -> int:
    """List the distinct values of two ascending arrays from place 1, and return their number.

    Beside each goes how many of a and of b are no greater. Place 0 holds zeros.
    """
    i = j = at = 0
    last = values[0] = in_a[0] = in_b[0] = 0
    while i < len(a) or j < len(b):
        if i < len(a) and j < len(b):
            x, y = a[unsigned(i)], b[unsigned(j)]
            value = minimum(x, y)
            i += x <= y
            j += y <= x
        elif i < len(a):
            value = a[unsigned(i)]
            i += 1
        else:
            value = b[unsigned(j)]
            j += 1
        at += (value != last) | (at == 0)
        last = values[unsigned(at)] = value
        in_a[unsigned(at)], in_b[unsigned(at)] = i, j
    return at


@kernel
def sum_trapezoids(x: Array, y: Array, totals: Output) -> None:
    """Write the signed area under a curve, and the sums of the rises and of the falls of x."""
    whole = (len(x) - 1) // DOUBLES * DOUBLES
    areas = ups = downs = zero_doubles()
    for i in range(0, whole, DOUBLES):
        widths = load_doubles(x, i + 1) - load_doubles(x, i)
        areas = fma(widths, load_doubles(y, i + 1) + load_doubles(y, i), areas)
        ups, downs = ups + maximum(widths, 0.0), downs + maximum(0 - widths, 0.0)
    area, rises, falls = reduce_sum(areas), reduce_sum(ups), reduce_sum(downs)
    for i in range(whole, len(x) - 1):
        width = x[unsigned(i + 1)] * 1.0 - x[i]
        area += width * (y[unsigned(i + 1)] * 1.0 + y[i])
        rises += maximum(width, 0.0)
        falls += maximum(-width, 0.0)
    totals[0], totals[1], totals[2] = area / 2, rises, falls
