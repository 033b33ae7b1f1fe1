"""Measure recall against effort, and find the effort for a recall."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import results
from fastml._drivers.results import ALL_VISIBLE
from fastml._kernels.collect import Nearest
from fastml._runtime.kinds import Array

# A search for k runs as one for the next of these, so that a few curves serve every k.
K_STEPS = (10, 20, 50, 100, 200, 500, 1000)
N_QUERIES = 1000
# A curve holds the recall less this many standard errors.
_CAUTION = 2.0
_HIGHEST_RECALL = 0.995
_MOST_EFFORT = 100_000
# Re-ranking few candidates may add this share to the misses of re-ranking many.
_DEPTH_LOSS = 0.25

# Given probes, k and effort: many candidates in the order of their estimates, with exact
# distances, and the cost as a share of an exact search's.
Candidates = Callable[[Any, int, int], tuple[Nearest, float]]


class Queries(NamedTuple):
    probes: Any
    own_rows: Array | None  # where the probes are rows of the index, which must not find themselves


class Curve(NamedTuple):
    efforts: Array
    depths: Array  # the candidates to re-rank at each effort
    ks: Array
    recalls: Array  # by effort and k

    def effort_for(self, k: int, recall: float) -> int | None:
        """Return None if no effort that is cheaper than an exact search is enough."""
        near = slice(max(self.ks.searchsorted(k, "right") - 1, 0), self.ks.searchsorted(k) + 1)
        # A curve can jump, so only efforts that were measured are trusted.
        enough = np.flatnonzero(self.recalls[:, near].min(axis=1) >= recall)
        return int(self.efforts[enough[0]]) if len(enough) else None

    def depth_for(self, effort: int) -> int:
        """Past the measured efforts, the depth goes on growing. It is 0 if none was measured."""
        if len(self.efforts) == 0:
            return 0
        beyond = max(1.0, effort / self.efforts[-1])
        return int(np.ceil(np.interp(effort, self.efforts, self.depths) * beyond))


def k_step(k: int) -> int | None:
    return next((step for step in K_STEPS if k <= step), None)


def true_neighbours(exact: Any, queries: Queries, k: int) -> Nearest:
    is_own = queries.own_rows is not None
    found = exact.nearest(queries.probes, k + is_own, ALL_VISIBLE)
    results.sort_nearest(found)
    return _others(found, queries)


def _others(found: Nearest, queries: Queries) -> Nearest:
    if queries.own_rows is None:
        return found
    is_other = results.all_but_own(found.rows, queries.own_rows)
    return Nearest(*(part[is_other].reshape(len(part), -1) for part in found))


def measure_curve(candidates: Candidates, queries: Queries, truth: Array) -> Curve:
    """`truth` has the sorted true distances, for one of K_STEPS."""
    k, is_own = truth.shape[1], queries.own_rows is not None
    ks = np.array([1, 2, 3, 5, k] if k == K_STEPS[0] else [K_STEPS[K_STEPS.index(k) - 1], k])
    # Among masses of duplicates every search succeeds, which says nothing about other queries.
    telling = truth[:, 0] < truth[:, -1]
    if queries.own_rows is not None and telling.sum() > len(truth) / 10:
        queries = Queries(queries.probes[telling], queries.own_rows[telling])
        truth = truth[telling]
    efforts, recalls = [], []
    depths: list[int] = []
    effort = 2
    while effort < _MOST_EFFORT:
        found, cost = candidates(queries.probes, k + is_own, effort)
        if cost > 1:
            break
        distances = _others(found, queries).distances
        hits = np.minimum(np.cumsum(distances <= truth[:, -1:], axis=1), k).mean(axis=0) / k
        enough = hits[-1] - _DEPTH_LOSS * min(1 - hits[-1], 0.2)
        depth = max(k + 1, int(hits.searchsorted(enough - 0.0005)) + 1, *depths[-1:])
        shares = np.minimum((distances[:, None, :depth] <= truth[:, ks - 1, None]).sum(2), ks) / ks
        # One more query that fails outright keeps a small sample from promising too much.
        errors = np.sqrt((shares.var(axis=0) + 1 / len(shares)) / len(shares))
        efforts.append(effort)
        depths.append(depth)
        recalls.append(shares.mean(axis=0) - _CAUTION * errors)
        earlier = np.searchsorted(efforts, effort / 3)
        has_stalled = effort > 60 and recalls[-1][-1] - recalls[earlier][-1] < 0.1 * (1 - hits[-1])
        if recalls[-1].min() >= _HIGHEST_RECALL or shares.min() == 1 or has_stalled:
            break
        effort = max(effort + 1, round(effort * (1.13 if recalls[-1].max() > 0.75 else 1.4)))
    return Curve(
        np.array(efforts, np.int64),
        np.array(depths, np.int64),
        ks,
        np.reshape(recalls, (-1, len(ks))),
    )
