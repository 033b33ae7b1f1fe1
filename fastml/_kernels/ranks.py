"""Replace the values of a column by small integers in the same order. 0 stands for NaN."""

import math
from typing import NamedTuple

from fastml._kernels.radix import Sorter, ordered, sort_range
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, select, unsigned

MOST_NARROW = 255


class Ranks(NamedTuple):
    """A column's keys are in `narrow` if the highest fits a byte, and else in `wide`."""

    narrow: Output
    wide: Output
    highest: Output
    has_gaps: Output


@kernel
def rank_columns(
    X: Array, first: int, columns: Output, bits: Array, n_codes: Array, ranks: Ranks, sorter: Sorter
) -> None:
    """Rank len(columns) columns from `first`. `bits` is the memory of `columns`, as int64.

    A column that has codes holds whole numbers from 0, and each one's key is one more.
    """
    for i in range(len(X)):
        for j in range(len(columns)):
            columns[j, i] = X[i, unsigned(first + j)] + 0.0  # which turns -0.0 into 0.0
    for j in range(len(columns)):
        values, column = columns[j], first + j
        low, high, n_gaps = 0.0, n_codes[column] - 1.0, 0
        n_unfit = 0
        base = values[0] if values[0] == values[0] else 0.0
        below = above = 0
        for i in range(len(values)):
            step = select(abs(values[i] - base) < MOST_NARROW, values[i] - base, 0.0)
            below, above = minimum(below, int(step)), maximum(above, int(step))
            n_gaps += values[i] != values[i]
            n_unfit += base + int(step) != values[i]
        if not n_codes[column]:
            low, high = base + below, base + above
        ranks.has_gaps[column] = n_gaps > 0
        is_on_grid = n_unfit == n_gaps and above - below < MOST_NARROW and base == math.floor(base)
        if n_codes[column] or is_on_grid:
            ranks.highest[column] = int(high - low) + 1
            if ranks.highest[column] <= MOST_NARROW:
                _count_from(low, values, ranks.narrow[column])
            else:
                _count_from(low, values, ranks.wide[column])
            continue
        count = 0
        for i in range(len(values)):
            if values[i] == values[i]:
                sorter.keys[count], sorter.items[count] = ordered(bits[j, i]), i
                count += 1
        sort_range(sorter, 0, count)
        keys, n_distinct = sorter.keys[:count], 1
        for i in range(1, count):
            n_distinct += keys[unsigned(i)] != keys[unsigned(i - 1)]
        ranks.highest[column] = n_distinct
        if n_distinct <= MOST_NARROW:
            _count_up(keys, sorter.items, ranks.narrow[column])
        else:
            _count_up(keys, sorter.items, ranks.wide[column])


@helper
def _count_from(low: float, values: Array, out: Output) -> None:
    for i in range(len(values)):
        out[i] = int(select(values[i] == values[i], values[i] - low + 1, 0.0))


@helper
def _count_up(keys: Array, rows: Array, out: Output) -> None:
    for i in range(len(out)):
        out[i] = 0
    rank, previous = 1, keys[0]
    for i in range(len(keys)):
        rank, previous = rank + (keys[i] != previous), keys[i]
        out[unsigned(rows[i])] = rank
