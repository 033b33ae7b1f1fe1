"""Replace the values of a column by keys: integers from 1 in the same order, and 0 for NaN."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.radix import Sorter, ordered, sort_range
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, select, unsigned

BYTE = 256


class Ranks(NamedTuple):
    """A column is stored as its keys less the lowest: in `narrow` if they fit, else in `wide`."""

    narrow: Output
    wide: Output
    lowest: Output  # 0 if the column has NaN, and else 1
    n_keys: Output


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
        values, column, stored = columns[j], first + j, sorter.spare_items[: len(X)]
        low, n_distinct, n_gaps = _grid(values)
        if n_codes[column]:
            low, n_distinct = 0.0, n_codes[column]
        lowest = int(n_gaps == 0)
        if n_distinct:
            for i in range(len(values)):
                stored[i] = np.int32(maximum(values[i] - low + (1 - lowest), 0.0))
        else:
            n_distinct = _rank_by_sorting(values, bits[j], lowest, sorter, stored)
        ranks.lowest[column], ranks.n_keys[column] = lowest, n_distinct + 1 - lowest
        if ranks.n_keys[column] <= BYTE:
            _copy(stored, ranks.narrow[column])
        else:
            _copy(stored, ranks.wide[column])


@helper
def _grid(values: Array) -> tuple[float, Any, int]:
    """Return the least value and the span of close whole numbers, or a span of 0; and the gaps."""
    base = values[0] if values[0] == values[0] else 0.0
    below = above = np.int32(0)
    n_gaps = n_unfit = 0
    for i in range(len(values)):
        step = np.int32(select(abs(values[i] - base) < BYTE, values[i] - base, 0.0))
        below, above = minimum(below, step), maximum(above, step)
        n_gaps += values[i] != values[i]
        n_unfit += base + step != values[i]
    is_grid = n_unfit == n_gaps and above - below < BYTE and base == math.floor(base)
    return base + int(below), int(above - below + 1) * is_grid, n_gaps


@helper
def _rank_by_sorting(values: Array, bits: Array, lowest: int, sorter: Sorter, out: Output) -> int:
    keys, rows, count = sorter.keys, sorter.items, 0
    for i in range(len(values)):
        if values[i] == values[i]:
            keys[unsigned(count)], rows[unsigned(count)] = ordered(bits[i]), i
            count += 1
    sort_range(sorter, 0, count)
    for i in range(len(out)):
        out[i] = 0
    n_distinct, previous = 1, keys[0]
    for i in range(count):
        n_distinct, previous = n_distinct + (keys[i] != previous), keys[i]
        out[unsigned(rows[i])] = n_distinct - lowest
    return n_distinct


@helper
def _copy(source: Array, out: Output) -> None:
    for i in range(len(source)):
        out[i] = source[i]
