"""Add up statistics of blocks of rows, in an order that the thread count does not change."""

from collections.abc import Callable
from typing import Any

from fastml._runtime.config import thread_count
from fastml._runtime.pool import WORTH_A_THREAD, blocks, run_all, slices

# The most numbers that wait to be added, unless the threads need more.
_MOST_WAITING = 1 << 20
# Making and adding one number of a result, in nanoseconds, times ten to keep that share small.
_RESULT_COST = 40


def sum_blocks(
    work: Callable[[slice], tuple], count: int, cost_each: float, size: int, most_rows: int = 0
) -> list[Any]:
    """Return the sums of the parts of `work(block)`, which hold about `size` numbers in all.

    The parts must be new arrays or numbers. `most_rows` keeps blocks small enough for a cache.
    """
    if count * cost_each < WORTH_A_THREAD:
        return list(work(slice(0, count)))
    rows = blocks(count, cost_each)[0].stop
    rows = max(min(rows, most_rows or rows), int(_RESULT_COST * size / cost_each))
    n_parts = -(-count // rows)
    parts = slices(0, count, -(-count // (n_parts + n_parts % 2 * (n_parts > 1))))
    totals: list[Any] = []
    for wave in slices(0, len(parts), max(thread_count(), _MOST_WAITING // size // 2 * 2)):
        results = run_all(work, parts[wave])
        totals = totals or list(results.pop(0))
        for result in results:
            for place, part in enumerate(result):
                totals[place] += part
    return totals
