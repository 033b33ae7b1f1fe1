"""Part scores by class, and merge the two sorted classes into the steps of a curve."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import minimum, select, unsigned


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
