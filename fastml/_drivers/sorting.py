"""Sort many numbers on all threads."""

from typing import NamedTuple

import numpy as np

from fastml._kernels import radix
from fastml._kernels.radix import Sorter
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_all, run_blocks

# The most keys that one thread sorts in one call.
_BLOCK = 2**17


class Sorted(NamedTuple):
    order: Array
    keys: Array  # they ascend, and are equal just where the sorted values are


def new_sorter(size: int) -> Sorter:
    pairs = (np.empty(size, dtype) for dtype in (np.int64, np.int32, np.int64, np.int32))
    return Sorter._make((*pairs, *_scratch(size)))


def _scratch(size: int) -> tuple[Array, Array]:
    ends = np.empty(2**radix.MOST_BITS + 1, np.int64)
    return ends, np.empty((size // radix.FEW + 1, 2), np.int64)


def argsort(values: Array) -> Sorted:
    """Sort under 2**31 contiguous numbers, none NaN, as float64. Ties keep their order."""
    shared = new_sorter(len(values))
    keys, items = shared.keys, shared.items

    def make_keys(part: slice) -> None:
        own = keys[part]
        radix.make_keys(values[part], own.view(np.float64), own, items[part], part.start)

    def divide(bounds: Array) -> Array:
        sorter = Sorter._make((*shared[:4], *_scratch(0)))
        ends = sorter.ends[: radix.distribute(sorter, *bounds.tolist())]
        edges = bounds[0] + np.append(0, ends)
        return np.column_stack([edges[:-1], edges[1:]])

    def finish(ranges: Array) -> None:
        radix.sort_ranges(Sorter._make((*shared[:4], *_scratch(_BLOCK))), ranges)

    run_blocks(make_keys, len(values), 3)
    ranges = np.array([[0, len(values)]])
    while (is_large := ranges[:, 1] - ranges[:, 0] > _BLOCK).any():
        parts = np.vstack([ranges[~is_large], *run_all(divide, list(ranges[is_large]))])
        ranges = parts[parts[:, 1] - parts[:, 0] > 1]
    blocks = np.cumsum(ranges[:, 1] - ranges[:, 0]) // _BLOCK
    run_all(finish, np.split(ranges, np.flatnonzero(np.diff(blocks)) + 1))
    return Sorted(items, keys)
