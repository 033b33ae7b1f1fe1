"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with many steps from each pass over the rows.

Each step draws a few trials in proportion to w D^2, where D is the distance to the nearest centre
so far, and keeps the one that lowers the sum of w D^2 most. Here a pool of candidates is drawn at
once, and one pass finds the rows that each would improve. D only falls, so a candidate that is then
accepted with probability D^2 now / D^2 then has the same law as one drawn afresh.
"""

from __future__ import annotations  # or np.random would be imported at once

import math

import numpy as np

from fastml._drivers.points import Points
from fastml._kernels import collect, seeding
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks
from fastml._runtime.progress import progress_bar

# The pairs that a pool may improve, for each row. They are what a pass holds in memory.
_PAIRS_PER_ROW = 3
_LEAST_PAIRS = 20_000
_MOST_CANDIDATES = 512
_MOST_CANDIDATE_VALUES = 1 << 22


def draw_rows(masses: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw with replacement, in proportion to masses of which some are positive."""
    totals = np.cumsum(masses)
    return np.searchsorted(totals, (1 - rng.random(count)) * totals[-1]).clip(max=len(masses) - 1)


def kmeans_plus_plus(points: Points, weights: Array, k: int, rng: np.random.Generator) -> Array:
    """Return the rows to start from."""
    trials = 2 + int(math.log(k))
    picked = np.full(k, draw_rows(weights, 1, rng)[0])
    nearest = points.own_squares(np.zeros(points.n_rows, np.int32), points.take(picked[:1]))
    budget = max(_PAIRS_PER_ROW * points.n_rows, _LEAST_PAIRS)
    most = min(_MOST_CANDIDATES, _MOST_CANDIDATE_VALUES // points.n_columns)
    count, size = 1, min(budget // points.n_rows, most)
    with progress_bar("k-means++", k - 1) as advance:
        while count < k and (masses := weights * nearest).any():
            size = max(trials, min(size, 2 * trials * (k - count)))
            candidates = draw_rows(masses, size, rng)
            hurdles = rng.random(size) * nearest[candidates]
            pool = seeding.Pool(candidates, hurdles, *_effects(points, candidates, nearest))
            new = seeding.pick_centres(pool, weights, trials, nearest, picked[count:])
            count += new
            size = min(size * budget // max(len(pool.rows), 1), 2 * size, most)
            advance(new)
    return picked


def _effects(points: Points, candidates: Array, nearest: Array) -> tuple[Array, Array, Array]:
    """Return the starts, rows and squares of a Pool."""
    find = points.improver(points.take(candidates), nearest)

    def run(block: slice) -> tuple[Array, Array, Array]:
        pairs, starts = find(block), np.zeros(len(candidates) + 2, np.int64)
        rows, squares = np.empty_like(pairs.rows), np.empty_like(pairs.distances)
        collect.group_pairs(*pairs, starts, rows, squares)
        return starts[:-1], rows, squares

    cost = 40 + points.row_cost * (4 + len(candidates) / 50)
    starts, rows, squares = zip(*run_blocks(run, points.n_rows, cost), strict=True)
    offsets = np.cumsum([0, *map(len, rows[:-1])])
    return np.array(starts) + offsets[:, None], np.concatenate(rows), np.concatenate(squares)
