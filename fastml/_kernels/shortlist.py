"""The candidates that an approximate search keeps for each probe, and their exact distances."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.collect import NO_ROW
from fastml._kernels.distances import Metric
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import minimum, prefetch, select, unsigned

# A key holds a float32 score in its high half, in a form that sorts as an int, and a row in its low
# half. This one has an infinite score.
EMPTY = 0x7F800000_FFFFFFFF
_LOW_HALF = 0xFFFFFFFF
# Re-ranking asks for rows this many candidates ahead, and for this many bytes of each.
_AHEAD, _AHEAD_BYTES = 3, 4096


class Shortlist(NamedTuple):
    """Each probe's keys, in ascending order and without repeats."""

    keys: Output

    @helper
    def score(self, probe: int, place: int) -> Any:
        return np.int32(_flipped(self.keys[unsigned(probe), place] >> 32)).view(np.float32)

    @helper
    def limit(self, probe: int) -> float:
        return self.score(probe, self.keys.shape[1] - 1)

    @helper
    def offer(self, probe: int, row: int, score: float) -> None:
        keys = self.keys[unsigned(probe)]
        key = _flipped(np.float32(score).view(np.int32) + 0) << 32 | row
        at, size = 0, len(keys)
        while size > 1:
            half = size >> 1
            at, size = select(keys[unsigned(at + half - 1)] < key, at + half, at), size - half
        if key < keys[unsigned(at)]:
            for i in range(len(keys) - 1, at, -1):
                keys[unsigned(i)] = keys[unsigned(i - 1)]
            keys[unsigned(at)] = key


@helper
def _flipped(word: Any) -> int:
    """Reverse the order of negative floats' bits. Doing it twice undoes it."""
    return word ^ ((word >> 63) & 0x7FFFFFFF)


@helper
def row_of(key: int, n_rows: int) -> int:
    return key & _LOW_HALF if key & _LOW_HALF < n_rows else NO_ROW


@kernel
def rerank(
    metric: Metric, X: Array, probes: Array, keys: Array, distances: Output, rows: Output
) -> None:
    """Give each candidate its exact distance, in the order of the shortlist."""
    depth, width = keys.shape[1], X.shape[1]
    for p in range(len(keys)):
        for i in range(depth):
            rows[p, i] = row_of(keys[p, i], len(X))
    for p in range(len(keys)):
        summary = metric.summary(probes[p])
        for i in range(depth):
            is_over = i + _AHEAD >= depth
            ahead = rows[
                minimum(p + is_over, len(keys) - 1), (i + _AHEAD) % depth if is_over else i + _AHEAD
            ]
            for j in range(0, minimum(width, _AHEAD_BYTES // X.itemsize), 64 // X.itemsize):
                prefetch(X, (ahead & _LOW_HALF) * width + j)
            row = rows[p, i]
            is_real = row != NO_ROW
            distances[p, i] = metric.distance(X[row], probes[p], summary) if is_real else math.inf
