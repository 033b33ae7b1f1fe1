"""A stable radix sort of int64 keys, each with an item, from the most significant bits down.

Each pass spreads the range that its keys really span, so shared leading bits and ties cost nothing.
"""

from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, popcount, unsigned

MOST_BITS = 12
# Ranges of this size are left to one pass of insertion.
FEW = 16
_ALL_BUT_SIGN = 2**63 - 1


class Sorter(NamedTuple):
    keys: Output
    items: Output
    spare_keys: Output
    spare_items: Output
    ends: Output  # of the buckets of one pass
    pending: Output  # ranges, each a start and a stop


@helper
def bit_length(value: int) -> int:
    value |= value >> 1
    value |= value >> 2
    value |= value >> 4
    value |= value >> 8
    value |= value >> 16
    return popcount(value | value >> 32)


@helper
def ordered(float_bits: int) -> int:
    """Turn the bits of a float64 into a key that sorts as the float does, or such a key back."""
    return float_bits ^ (float_bits >> 63 & _ALL_BUT_SIGN)


@subroutine
def _distribute(sorter: Sorter, start: int, stop: int) -> int:
    """Order a range by its leading bits. Return the number of buckets that are not yet sorted."""
    keys, items, ends = sorter.keys[start:stop], sorter.items[start:stop], sorter.ends
    spare_keys, spare_items = sorter.spare_keys[start:stop], sorter.spare_items[start:stop]
    low = high = keys[0]
    for i in range(len(keys)):
        low, high = minimum(low, keys[i]), maximum(high, keys[i])
        spare_keys[i], spare_items[i] = keys[i], items[i]
    if low == high:
        return 0
    span_bits = bit_length((high >> 1) - (low >> 1)) + 1  # halved, or it could overflow
    shift = maximum(span_bits - minimum(bit_length(len(keys)), MOST_BITS), 0)
    low >>= shift
    n_buckets = (high >> shift) - low + 1
    for bucket in range(n_buckets):
        ends[bucket] = 0
    for i in range(len(keys)):
        ends[unsigned((spare_keys[i] >> shift) - low)] += 1
    total = 0
    for bucket in range(n_buckets):
        ends[bucket], total = total, total + ends[bucket]
    for i in range(len(keys)):
        key, item = spare_keys[i], spare_items[i]
        own = unsigned((key >> shift) - low)
        at = unsigned(ends[own])
        ends[own] += 1
        keys[at], items[at] = key, item
    return n_buckets if shift else 0


@subroutine
def sort_range(sorter: Sorter, start: int, stop: int) -> None:
    keys, items, pending = sorter.keys[start:stop], sorter.items[start:stop], sorter.pending
    pending[0, 0], pending[0, 1] = start, stop
    n_pending = int(stop - start > FEW)
    while n_pending:
        n_pending -= 1
        first = at = pending[n_pending, 0]
        for bucket in range(_distribute(sorter, first, pending[n_pending, 1])):
            end = first + sorter.ends[bucket]
            if end - at > FEW:
                pending[n_pending, 0], pending[n_pending, 1] = at, end
                n_pending += 1
            at = end
    for i in range(1, len(keys)):
        key, item, j = keys[unsigned(i)], items[unsigned(i)], i
        if keys[unsigned(i - 1)] > key:
            while j > 0 and keys[unsigned(j - 1)] > key:
                keys[unsigned(j)] = keys[unsigned(j - 1)]
                items[unsigned(j)] = items[unsigned(j - 1)]
                j -= 1
            keys[unsigned(j)], items[unsigned(j)] = key, item


@kernel
def make_keys(values: Array, floats: Output, keys: Output, items: Output, first: int) -> None:
    """Give values their keys and number them from `first`. `floats` is the memory of `keys`."""
    for i in range(len(values)):
        floats[i] = values[i] + 0.0  # which turns -0.0 into 0.0
    for i in range(len(values)):
        keys[i], items[i] = ordered(keys[i]), first + i


@kernel
def distribute(sorter: Sorter, start: int, stop: int) -> int:
    return _distribute(sorter, start, stop)


@kernel
def sort_ranges(sorter: Sorter, ranges: Array) -> None:
    for i in range(len(ranges)):
        sort_range(sorter, ranges[i, 0], ranges[i, 1])
