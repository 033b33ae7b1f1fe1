"""Allocate, join and order what collectors hold."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fastml._kernels import collect
from fastml._kernels.collect import NO_ROW, Nearest, Visibility, Within
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks, run_rows

ALL_VISIBLE = Visibility(np.empty(0, np.uint32), 0)


class Goal(NamedTuple):
    """What an approximate search is asked for. An effort overrides the recall."""

    recall: float
    effort: int | None = None


class Pairs(NamedTuple):
    probes: Array
    rows: Array
    distances: Array


def empty_nearest(n_probes: int, k: int) -> Nearest:
    nearest = Nearest(np.empty((n_probes, k)), np.empty((n_probes, k), np.int64))
    nearest.distances.fill(np.inf)
    nearest.rows.fill(NO_ROW)
    return nearest


def nearest_of(nearest: Nearest, probes: slice) -> Nearest:
    return Nearest(nearest.distances[probes], nearest.rows[probes])


def sort_nearest(nearest: Nearest) -> None:
    run_rows(collect.sort_nearest, 10 * nearest.rows.shape[1], *nearest)


def merge_nearest(nearest: Nearest, other: Nearest) -> None:
    run_rows(collect.merge_nearest, 10 * other.rows.shape[1], *nearest, *other)


def all_but_own(rows: Array, own_rows: Array) -> Array:
    """Mark all of each probe's rows but itself, or but the last if duplicates crowded it out."""
    is_other = rows != own_rows[:, None]
    is_other[is_other.all(axis=1), -1] = False
    return is_other


def empty_within(limits: Array, room: int, kind: type[Within] = Within) -> Within:
    buffers = np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room)
    return kind(limits, np.zeros(1, np.int64), *buffers)


def collect_pairs(
    search: Callable[[Within], object], limits: Array, expected: int, kind: type[Within] = Within
) -> Within:
    """Run a search, and again with room for all of its pairs if it finds more than expected."""
    while True:
        search(pairs := empty_within(limits, expected, kind))
        count = int(pairs.found[0])
        if count <= expected:
            return kind(limits, pairs.found, *(buffer[:count] for buffer in pairs[2:]))
        expected = count


class PairList:
    """Gathers the pairs of a radius search from many threads, as long as they fit in memory."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.parts: list[Pairs] = []
        self.count = 0
        self.expected = 1 << 16

    def gather(self, search: Callable[[Within], object], probes: Array) -> None:
        """Keep what a search finds for the probes that have these numbers."""
        found = collect_pairs(search, np.full(len(probes), self.limit), self.expected)
        self.expected = max(self.expected, 2 * len(found.rows))
        self.add(Pairs(probes[found.probes], found.rows.copy(), found.distances.copy()))

    def add(self, pairs: Pairs) -> None:
        self.count += len(pairs.rows)
        require_memory(64 * self.count, "The neighbours within this radius")
        self.parts.append(pairs)

    def joined(self) -> Pairs:
        return join_pairs(self.parts)


def join_pairs(parts: Sequence[Pairs]) -> Pairs:
    if len(parts) == 1:
        return parts[0]
    none = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
    return Pairs(*map(np.concatenate, zip(none, *parts, strict=True)))


def sort_pairs(pairs: Pairs, n_probes: int) -> tuple[Array, Array, Array]:
    """Return starts, rows and distances: each probe's pairs together, and the nearest first."""
    starts = np.zeros(n_probes + 2, np.int64)
    rows, distances = np.empty_like(pairs.rows), np.empty_like(pairs.distances)
    collect.group_pairs(*pairs, starts, rows, distances)
    run_blocks(
        lambda block: collect.sort_groups(starts[block.start : block.stop + 1], rows, distances),
        n_probes,
        10 + 50 * len(rows) / max(n_probes, 1),
    )
    return starts[:-1], rows, distances


def by_probe(starts: Array, values: Array) -> list[Array]:
    """Split what `sort_pairs` returns into one view for each probe."""
    return [values[start:stop] for start, stop in itertools.pairwise(starts.tolist())]
