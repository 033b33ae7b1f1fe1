"""Greedy k-means++ (Arthur and Vassilvitskii, 2007), with many steps from each pass over the rows.

Each step draws a few trials in proportion to w D^2, where D is the distance to the nearest centre
so far, and keeps the one that lowers the sum of w D^2 most. Here a pool of candidates is drawn at
once, and one pass finds the rows that each would improve. D only falls, so a candidate that is then
accepted with probability D^2 now / D^2 then has the same law as one drawn afresh.
"""

from __future__ import annotations  # or np.random would be imported at once

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from fastml._drivers import results
from fastml._drivers.flat import Scanner
from fastml._drivers.points import DensePoints, Points
from fastml._drivers.screening import EUCLIDEAN
from fastml._kernels import collect, scan, seeding
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks
from fastml._runtime.progress import progress_bar

# The pairs that a pool may improve, for each row. They are what a pass holds in memory.
_PAIRS_PER_ROW = 3
_LEAST_PAIRS = 20_000
_MOST_CANDIDATES = 512
_MOST_CANDIDATE_VALUES = 1 << 22

# The starts, rows and squares of a Pool, and what yields them for the parts of a block of rows.
Effects = tuple[Array, Array, Array]
Finder = Callable[[slice], Iterator[Effects]]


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


def _effects(points: Points, candidates: Array, nearest: Array) -> Effects:
    centres = points.take(candidates)
    if isinstance(points, DensePoints) and points.wants_codes:
        find = _screened(points, centres, nearest)
        cost = 40 + points.row_cost * (4 + len(candidates) / 50)
    else:
        find, cost = _direct(points, centres, nearest), points.pass_cost(len(centres))
    found = run_blocks(lambda block: list(find(block)), points.n_rows, cost)
    starts, rows, squares = zip(*itertools.chain(*found), strict=True)
    offsets = np.cumsum([0, *map(len, rows[:-1])])
    return np.array(starts) + offsets[:, None], np.concatenate(rows), np.concatenate(squares)


def _direct(points: Points, candidates: Array, nearest: Array) -> Finder:
    to_candidates = points.squares_to(candidates)

    def find(block: slice) -> Iterator[Effects]:
        for step in points.steps(block, len(candidates)):
            found, starts = to_candidates(step), np.empty(len(candidates) + 1, np.int64)
            room = len(found) * len(candidates)
            rows, squares = np.empty(room, np.int32), np.empty(room)
            seeding.list_improvements(found, step.start, nearest, starts, rows, squares)
            yield starts, rows[: starts[-1]].copy(), squares[: starts[-1]].copy()

    return find


def _screened(points: DensePoints, candidates: Array, nearest: Array) -> Finder:
    scanner = Scanner(EUCLIDEAN, points.coded.screen, candidates)

    def find(block: slice) -> Iterator[Effects]:
        own = scan.Rows(points.X, block.start, block.stop, results.ALL_VISIBLE)
        search = functools.partial(scanner.scan, own, points.coded.codes(block))
        expected = (block.stop - block.start) * min(len(candidates), 16)
        pairs = results.Pairs(
            *results.collect_pairs(search, nearest, expected, collect.Improvements)[2:]
        )
        starts = np.zeros(len(candidates) + 2, np.int64)
        rows, squares = np.empty_like(pairs.rows), np.empty_like(pairs.distances)
        collect.group_pairs(*pairs, starts, rows, squares)
        yield starts[:-1], rows, squares

    return find
