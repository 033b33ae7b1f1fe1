"""Pick rows and scores out of vectors."""

import math

from fastml._runtime.kernel import helper
from fastml._runtime.kinds import Output
from fastml._runtime.vector import (
    MOST_LANES,
    bits,
    lane_numbers,
    lanes,
    load,
    lowest_bit,
    minimum,
    reduce_min,
    select,
    store,
    unsigned,
    zeros,
)


@helper
def append_bits(found: int, first: int, stop: int, chosen: Output, count: int) -> int:
    """Append first + i for each set bit i, short of `stop`, and return the new count."""
    found &= (1 << minimum(stop - first, MOST_LANES)) - 1
    while found:
        chosen[unsigned(count)] = first + lowest_bit(found)
        found, count = found & (found - 1), count + 1
    return count


@helper
def pop_least(scores: Output, least: float) -> tuple[int, float]:
    """Strike out the first score that equals `least`. Return its place and the next least score."""
    place, following = 0, zeros(scores) + math.inf
    for j in range(len(scores) - lanes(scores), -1, -lanes(scores)):
        found = bits(load(scores, j) == least)
        place = select(found != 0, j + lowest_bit(found | 1 << 32), place)
    for j in range(0, len(scores), lanes(scores)):
        rest = select(lane_numbers(scores) == place - j, math.inf, load(scores, j))
        store(scores, j, rest)
        following = minimum(rest, following)
    return place, reduce_min(following)
