"""Steps of greedy k-means++ on a pool of candidates whose effects are known."""

from typing import NamedTuple

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, unsigned


class Pool(NamedTuple):
    candidates: Array  # rows, drawn in proportion to their weighted squared distances
    hurdles: Array  # a candidate counts as a trial if its squared distance is still above this
    # In block b, candidate c is nearer than any centre to rows[starts[b, c]:starts[b, c + 1]].
    starts: Array
    rows: Array
    squares: Array


@kernel
def list_improvements(
    found: Array, first: int, nearest: Array, starts: Output, rows: Output, squares: Output
) -> None:
    """Fill one block of a Pool, given the squares from row first + i to candidate c at [i, c]."""
    count = starts[0] = 0
    for c in range(len(starts) - 1):
        for i in range(len(found)):
            rows[unsigned(count)], squares[unsigned(count)] = first + i, found[i, c]
            count += found[i, c] < nearest[unsigned(first + i)]
        starts[c + 1] = count


@kernel
def pick_centres(pool: Pool, weights: Array, trials: int, nearest: Output, picked: Output) -> int:
    """Pick centres until `picked` is full or the pool is spent. Return how many."""
    count, tried, best, best_gain = 0, 0, 0, -1.0
    for c in range(len(pool.candidates)):
        if nearest[pool.candidates[c]] <= pool.hurdles[c]:
            continue
        gain = _gain(pool, c, weights, nearest)
        if gain > best_gain:
            best, best_gain = c, gain
        tried += 1
        if tried == trials:
            for block in range(len(pool.starts)):
                for at in range(pool.starts[block, best], pool.starts[block, best + 1]):
                    row = unsigned(pool.rows[unsigned(at)])
                    nearest[row] = minimum(nearest[row], pool.squares[unsigned(at)])
            picked[count] = pool.candidates[best]
            count, tried, best_gain = count + 1, 0, -1.0
            if count == len(picked):
                break
    return count


@helper
def _gain(pool: Pool, c: int, weights: Array, nearest: Array) -> float:
    gain = 0.0
    for block in range(len(pool.starts)):
        for at in range(pool.starts[block, c], pool.starts[block, c + 1]):
            row = unsigned(pool.rows[unsigned(at)])
            gain += weights[row] * maximum(nearest[row] - pool.squares[unsigned(at)], 0.0)
    return gain
