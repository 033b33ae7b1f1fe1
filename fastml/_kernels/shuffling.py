"""A random order of rows, for the solvers that visit them one at a time."""

import numpy as np

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Output
from fastml._runtime.vector import unsigned

_MULTIPLIER, _INCREMENT, _HALF = map(np.uint64, (6364136223846793005, 1442695040888963407, 32))


@kernel
def shuffle(order: Output, first: int, last: int, seed: int) -> int:
    """Take these steps of Fisher and Yates's shuffle, with Knuth's 64-bit generator.

    Return the seed with which to go on.
    """
    state = unsigned(seed)
    for i in range(first, last):
        state = state * _MULTIPLIER + _INCREMENT
        j = ((state >> _HALF) * unsigned(i + 1)) >> _HALF
        order[unsigned(i)], order[j] = order[j], order[unsigned(i)]
    return int(np.int64(state))
