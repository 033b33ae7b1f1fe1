"""Collectors: what a search keeps of the (probe, row, distance) triples that it meets."""

from typing import Any, NamedTuple, TypeAlias

from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import unsigned

# The row in an empty place. It loses every tie, even at an infinite distance.
NO_ROW = 2**63 - 1

# Up to this k, moving entries along a sorted list is faster than a heap. Such a list is a heap.
_SORTED_UP_TO = 32

Collector: TypeAlias = Any


class Visibility(NamedTuple):
    """Row i can be found while version < hidden_from[i]. With no such entry it always can."""

    hidden_from: Array
    version: int

    @helper
    def shows(self, row: int) -> bool:
        at = unsigned(row)
        return at >= unsigned(len(self.hidden_from)) or self.version < self.hidden_from[at]


class Nearest(NamedTuple):
    """The k nearest rows of each probe, as a heap with the worst first. Lower rows win ties."""

    distances: Output
    rows: Output

    @helper
    def limit(self, probe: int) -> float:
        return self.distances[unsigned(probe), 0]

    @helper
    def row_limit(self, row: int) -> float:
        return 0.0

    @helper
    def wants(self, probe: int, row: int, distance: float) -> bool:
        worst = self.limit(probe)
        return distance < worst or (distance == worst and row < self.rows[unsigned(probe), 0])

    @helper
    def keep(self, probe: int, row: int, distance: float) -> None:
        distances, rows = self.distances[unsigned(probe)], self.rows[unsigned(probe)]
        if len(rows) > _SORTED_UP_TO:
            sift(distances, rows, 0, len(rows), row, distance)
            return
        at = 0
        for worse in range(1, len(rows)):
            if distances[worse] <= distance and (distances[worse] < distance or rows[worse] < row):
                break
            distances[worse - 1], rows[worse - 1], at = distances[worse], rows[worse], worse
        distances[unsigned(at)], rows[unsigned(at)] = distance, row


@helper
def sift(distances: Output, rows: Output, at: int, size: int, row: int, distance: float) -> None:
    """Replace the top of the heap that hangs from `at`."""
    while 2 * at + 1 < size:
        child = 2 * at + 1
        left, right = unsigned(child), unsigned(child + (child + 1 < size))
        child += _is_worse(distances[right], rows[right], distances[left], rows[left])
        if not _is_worse(distances[unsigned(child)], rows[unsigned(child)], distance, row):
            break
        distances[unsigned(at)] = distances[unsigned(child)]
        rows[unsigned(at)] = rows[unsigned(child)]
        at = child
    distances[unsigned(at)], rows[unsigned(at)] = distance, row


@helper
def _is_worse(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@helper
def _sort_heap(distances: Output, rows: Output) -> None:
    for last in range(len(rows) - 1, 0, -1):
        distance, row = distances[last], rows[last]
        distances[last], rows[last] = distances[0], rows[0]
        sift(distances, rows, 0, last, row, distance)


@kernel
def sort_nearest(all_distances: Output, all_rows: Output) -> None:
    """Turn each heap into a list with the nearest first."""
    for probe in range(len(all_rows)):
        distances, rows = all_distances[probe], all_rows[probe]
        if len(rows) > _SORTED_UP_TO:
            _sort_heap(distances, rows)
            continue
        for i in range(len(rows) // 2):
            distances[i], distances[-1 - i] = distances[-1 - i], distances[i]
            rows[i], rows[-1 - i] = rows[-1 - i], rows[i]


@kernel
def merge_nearest(to_distances: Output, to_rows: Output, distances: Array, rows: Array) -> None:
    nearest = Nearest(to_distances, to_rows)
    for probe in range(len(rows)):
        for j in range(rows.shape[1]):
            if nearest.wants(probe, rows[probe, j], distances[probe, j]):
                nearest.keep(probe, rows[probe, j], distances[probe, j])


class Within(NamedTuple):
    """Every pair within its probe's limit. found[0] counts on past the end of the buffers."""

    limits: Array
    found: Output
    probes: Output
    rows: Output
    distances: Output

    @helper
    def limit(self, probe: int) -> float:
        return self.limits[unsigned(probe)]

    @helper
    def row_limit(self, row: int) -> float:
        return 0.0

    @helper
    def wants(self, probe: int, row: int, distance: float) -> bool:
        return distance <= self.limit(probe)

    @helper
    def keep(self, probe: int, row: int, distance: float) -> None:
        at = self.found[0]
        self.found[0] = at + 1
        if at < len(self.rows):
            self.probes[at], self.rows[at], self.distances[at] = probe, row, distance


class Improvements(Within):
    """Every pair that is strictly within its row's limit."""

    @helper
    def limit(self, probe: int) -> float:
        return 0.0

    @helper
    def row_limit(self, row: int) -> float:
        return self.limits[unsigned(row)]

    @helper
    def wants(self, probe: int, row: int, distance: float) -> bool:
        return distance < self.row_limit(row)


@kernel
def group_pairs(
    probes: Array, rows: Array, distances: Array, starts: Output, to_rows: Output, to: Output
) -> None:
    """Sort pairs by probe, stably. `starts` comes as zeros, with two more entries than probes."""
    for i in range(len(rows)):
        starts[unsigned(probes[i] + 2)] += 1
    for probe in range(2, len(starts)):
        starts[probe] += starts[probe - 1]
    for i in range(len(rows)):
        at = unsigned(starts[unsigned(probes[i] + 1)])
        starts[unsigned(probes[i] + 1)] += 1
        to_rows[at], to[at] = rows[i], distances[i]


@kernel
def sort_groups(starts: Array, all_rows: Output, all_distances: Output) -> None:
    """Sort each group of pairs with the nearest first."""
    for probe in range(len(starts) - 1):
        group = slice(starts[probe], starts[probe + 1])
        distances, rows = all_distances[group], all_rows[group]
        for at in range(len(rows) // 2 - 1, -1, -1):
            sift(distances, rows, at, len(rows), rows[at], distances[at])
        _sort_heap(distances, rows)
