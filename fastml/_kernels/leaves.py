"""Sum up the rows of the nodes at which a row can end."""

import math
from typing import NamedTuple

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import unsigned


class Ends(NamedTuple):
    starts: Array
    stops: Array
    trees: Array
    rows: Array
    row_weights: Array  # trees x rows
    weights: Output
    values: Output  # it comes as zeros


@kernel
def class_shares(ends: Ends, codes: Array, slots: Output) -> int:
    """An end that has one class gets the slot ~class, and no values. Return the number that do."""
    count = 0
    for end in range(len(slots)):
        rows, weight = ends.rows[ends.starts[end] : ends.stops[end]], 0.0
        weights = ends.row_weights[ends.trees[end]]
        first, is_mixed = codes[0, rows[0]], len(codes) > 1
        for i in range(len(rows)):
            weight += weights[unsigned(rows[i])]
            is_mixed |= codes[0, unsigned(rows[i])] != first
        ends.weights[end], slots[end] = weight, count if is_mixed else ~first
        if is_mixed:
            shares, count = ends.values[count], count + 1
            for output in range(len(codes)):
                for i in range(len(rows)):
                    shares[codes[output, rows[i]]] += weights[rows[i]]
            for code in range(len(shares)):
                shares[code] /= weight
    return count


@kernel
def means(ends: Ends, targets: Array, uses_logs: int, impurities: Output) -> None:
    """The impurity is the variance, or half the Poisson deviance, averaged over the outputs."""
    for end in range(len(impurities)):
        rows = ends.rows[ends.starts[end] : ends.stops[end]]
        weights = ends.row_weights[ends.trees[end]]
        weight = impurity = 0.0
        for output in range(len(targets)):
            values, weight, total = targets[output], 0.0, 0.0
            for i in range(len(rows)):
                weight += weights[rows[i]]
                total += weights[rows[i]] * (values[rows[i]] - values[rows[0]])
            ends.values[end, output] = mean = values[rows[0]] + total / weight
            for i in range(len(rows)):
                value = values[rows[i]]
                if not uses_logs:
                    impurity += weights[rows[i]] * (value - mean) * (value - mean)
                elif value > 0:
                    impurity += weights[rows[i]] * value * math.log(value / mean)
        ends.weights[end], impurities[end] = weight, impurity / (weight * len(targets))
