"""The candidates that an approximate search keeps for each probe, and their exact distances."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels.collect import NO_ROW, Nearest, merge_nearest
from fastml._kernels.distances import Metric
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    LINE,
    bits,
    load_doubles,
    maximum,
    minimum,
    prefetch,
    select,
    slide,
    store,
    unsigned,
    zero_doubles,
)

# A key is a float64 score whose lowest bits are replaced by a row.
_ROW_BITS = 2**31 - 1
# Its score is infinite as a float32, and its row is past the last.
EMPTY = float(np.int64(0x7FE00000_7FFFFFFF).view(np.float64))
# So few keys are all rewritten for each new one, which is faster than finding its place.
_FEW = 4 * DOUBLES
# Re-ranking asks for rows about this many bytes ahead.
_AHEAD_BYTES = 8192


@helper
def key_of(score: float, row: int) -> float:
    return np.int64(np.float64(score).view(np.int64) & ~_ROW_BITS | row).view(np.float64)


@helper
def score_of(key: float) -> Any:
    return np.float32(key_of(key, 0))


@helper
def row_of(key: float) -> Any:
    return np.float64(key).view(np.int64) & _ROW_BITS


class Shortlist(NamedTuple):
    """Each probe's keys, in ascending order and without repeats, in whole vectors of DOUBLES."""

    keys: Output
    depth: int  # the keys that count

    @helper
    def limit(self, probe: int) -> Any:
        return score_of(self.keys[unsigned(probe), unsigned(self.depth - 1)])

    @helper
    def clear(self, probe: int) -> None:
        for i in range(self.keys.shape[1]):
            self.keys[probe, i] = EMPTY

    @helper
    def offer(self, probe: int, row: int, score: float) -> None:
        self.offer_key(probe, key_of(score, row))

    @helper
    def offer_key(self, probe: int, key: float) -> None:
        keys = self.keys[unsigned(probe)]
        first, span = 0, len(keys)
        if span > _FEW:
            size, span = span // DOUBLES, DOUBLES
            while size > 1:
                middle = first + (size >> 1) * DOUBLES
                first = select(keys[unsigned(middle - 1)] < key, middle, first)
                size -= size >> 1
        is_there = 0
        for at in range(first, first + span, DOUBLES):
            is_there |= bits(load_doubles(keys, at) == key)
        key, before = select(is_there != 0, EMPTY, key), zero_doubles() - math.inf
        for at in range(first, len(keys), DOUBLES):
            here = load_doubles(keys, at)
            store(keys, at, maximum(slide(before, here), minimum(key, here)))
            before = here


@kernel
def rows_of(keys: Array, n_rows: int, rows: Output) -> None:
    for p in range(len(rows)):
        for i in range(rows.shape[1]):
            row = row_of(keys[p, i])
            rows[p, i] = select(row < n_rows, row, NO_ROW)


@kernel
def drop_unknown(known: Array, marks: Output, rows: Output) -> None:
    """Keep only a probe's known rows, unless the first is NO_ROW. `marks` comes as zeros."""
    for p in range(len(rows)):
        if known[p, 0] == NO_ROW:
            continue
        for row in known[p]:
            marks[row] = True
        for i in range(rows.shape[1]):
            if rows[p, i] != NO_ROW and not marks[rows[p, i]]:
                rows[p, i] = NO_ROW
        for row in known[p]:
            marks[row] = False


@kernel
def rerank(metric: Metric, X: Array, probes: Array, rows: Array, out: Output) -> None:
    """Give each candidate its exact distance. `rows` and `out` are flat, probe after probe."""
    depth, width = len(rows) // len(probes), X.shape[1]
    lead = minimum(1 + _AHEAD_BYTES // (width * X.itemsize), 16)
    for i in range(minimum(lead, len(rows))):
        _ask_for(X, rows[i])
    for p in range(len(probes)):
        summary = metric.summary(probes[p])
        for i in range(p * depth, (p + 1) * depth):
            _ask_for(X, rows[i + lead] if i + lead < len(rows) else NO_ROW)
            is_real = rows[i] != NO_ROW
            out[i] = metric.distance(X[rows[i]], probes[p], summary) if is_real else math.inf


@helper
def _ask_for(X: Array, row: int) -> None:
    per_line = LINE // X.itemsize
    for j in range(0 if row == NO_ROW else minimum(X.shape[1] // per_line + 1, 64)):
        prefetch(X, row * X.shape[1] + j * per_line)


class Reranker(NamedTuple):
    """The finder (see one_query.py) of an approximate structure, which gives the filler."""

    filler: Any
    metric: Metric
    X: Array
    best: Shortlist
    candidates: Nearest

    @helper
    def find(self, probe: Array, nearest: Nearest) -> bool:
        self.best.clear(0)
        if not self.filler.fill(probe, self.best):
            return False
        rows_of(self.best.keys, len(self.X), self.candidates.rows)
        rerank(self.metric, self.X, probe, self.candidates.rows[0], self.candidates.distances[0])
        merge_nearest(
            nearest.distances, nearest.rows, self.candidates.distances, self.candidates.rows
        )
        return True
