"""Quantiles of the training targets that share leaves with a row (Meinshausen, 2006)."""

from typing import NamedTuple

from fastml._kernels.radix import Sorter, ordered, sort_range
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output


class Pool(NamedTuple):
    """Targets, as floats and as their bits, and the share that each has of its leaf."""

    targets: Array
    bits: Array
    shares: Array


@kernel
def weighted_quantiles(
    pool: Pool, starts: Array, sizes: Array, levels: Array, sorter: Sorter, out: Output
) -> None:
    """starts and sizes are rows x trees, and give ranges of the pool. The levels ascend."""
    for row in range(len(out)):
        count, total = 0, 0.0
        for tree in range(starts.shape[1]):
            for at in range(starts[row, tree], starts[row, tree] + sizes[row, tree]):
                sorter.keys[count], sorter.items[count] = ordered(pool.bits[at]), at
                count, total = count + 1, total + pool.shares[at]
        sort_range(sorter, 0, count)
        at, reached = 0, pool.shares[sorter.items[0]]
        for j in range(len(levels)):
            while at + 1 < count and reached < levels[j] * total * (1 - 1e-7):
                at += 1
                reached += pool.shares[sorter.items[at]]
            out[row, j] = pool.targets[sorter.items[at]]
