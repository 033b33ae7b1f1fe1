"""One query in one call, from the check of its values to the sorted result.

A finder is a NamedTuple that holds a structure and its scratch. Its `find(query, nearest)` returns
False to leave the query to the general route, which also words any refusal.
"""

import math
from typing import Any, NamedTuple

from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.collect import NO_ROW, Nearest, sort_nearest
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import sqrt


class Part(NamedTuple):
    """One segment's share of the search."""

    finder: Any
    nearest: Nearest
    ids: Array  # or none, if they count up from the first
    first_id: int
    is_first: int
    best: Nearest
    is_last: int
    wants_root: int


class Checked(NamedTuple):
    """Gives a finder a dense query in float64."""

    finder: Any
    probe: Output

    @helper
    def find(self, query: Array, nearest: Nearest) -> bool:
        is_sound, probe = True, self.probe[0]
        for j in range(len(probe)):
            probe[j] = query[j]
            is_sound &= abs(query[j] * 1.0) <= LARGEST_VALUE
        return is_sound and self.finder.find(self.probe, nearest)


@kernel
def answer(part: Part, query: Any, distances: Output, ids: Output) -> int:
    own, best = part.nearest, part.best
    _clear(own)
    if not part.finder.find(query, own):
        return 0
    if part.is_first:
        _clear(best)
    for i in range(own.rows.shape[1]):
        row, distance = own.rows[0, i], own.distances[0, i]
        if row == NO_ROW:
            return 0
        found = part.ids[row] if len(part.ids) else part.first_id + row
        if best.wants(0, found, distance):
            best.keep(0, found, distance)
    if part.is_last:
        sort_nearest(best.distances, best.rows)
        for i in range(len(ids)):
            reduced, ids[i] = best.distances[0, i], best.rows[0, i]
            distances[i] = sqrt(reduced) if part.wants_root else reduced
    return 1


@helper
def _clear(nearest: Nearest) -> None:
    for i in range(nearest.rows.shape[1]):
        nearest.distances[0, i], nearest.rows[0, i] = math.inf, NO_ROW
