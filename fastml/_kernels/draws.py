"""Random numbers that depend on a seed and a counter alone, so any thread can make any of them."""

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import select, unsigned


@helper
def random_bits(seed: int, counter: int) -> int:
    """Return 62 bits. The multipliers are SplitMix64's (Steele, Lea and Flood, 2014)."""
    word = (seed + counter) * -0x61C8864680B583EB
    word = (word ^ (word >> 30 & 2**34 - 1)) * -0x40A7B892E31B1A47
    word = (word ^ (word >> 27 & 2**37 - 1)) * -0x6B2FB644ECCEEE15
    return (word ^ (word >> 31 & 2**33 - 1)) & 2**62 - 1


@helper
def random_share(seed: int, counter: int) -> float:
    """Return a number from 0 up to 1, whose product with a count stays below that count."""
    return (random_bits(seed, counter) >> 12) * 2.0**-50


@kernel
def count_draws(seeds: Array, n_draws: int, bounds: Array, counts: Output) -> None:
    """For each seed, draw rows with replacement. `bounds` are their summed odds, or empty."""
    n_rows = counts.shape[1]
    for sample in range(len(seeds)):
        for draw in range(n_draws):
            share = random_share(~seeds[sample], draw)
            row, size = (0 if len(bounds) else int(share * n_rows)), len(bounds)
            while size > 1:
                half = size >> 1
                is_past = bounds[unsigned(row + half - 1)] <= share * bounds[n_rows - 1]
                row, size = select(is_past, row + half, row), size - half
            counts[sample, unsigned(row)] += 1
