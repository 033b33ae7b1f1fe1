"""Single linkage: its merges are the edges of a minimum spanning tree (Gower and Ross, 1969)."""

from collections.abc import Callable

import numpy as np

from fastml._drivers.outsiders import Question, search_over
from fastml._drivers.screening import Measure
from fastml._kernels import forest
from fastml._kernels.forest import Merges
from fastml._runtime.kinds import Array
from fastml._runtime.progress import Advance

# Each row's list of nearest rows answers most questions about its nearest outsider.
_LISTED = 8


def boruvka(measure: Measure, X: Array, advance: Advance) -> Merges:
    """In each round, join every group of rows to its nearest outsider. Heights are reduced."""
    n = len(X)
    search = search_over(measure, X)
    listed = search.nearest(min(_LISTED, n))
    floors = listed.distances[:, 0].copy()  # of the distance to outsiders that are not listed
    groups, is_enclosed, shares = np.arange(n), np.zeros(n, bool), np.full(n, 0.5)
    made, count = Merges(np.empty((n - 1, 2), np.int64), np.empty(n - 1)), 0
    while count < n - 1:
        best = Merges(np.empty((n, 2), np.int64), np.full(n, np.inf))
        forest.offer_neighbours(*listed, groups, is_enclosed, best)
        is_open = is_enclosed & (floors < best.heights[groups])
        # One group can wait for the others to join it, so the costliest does.
        waiting = np.bincount(groups[is_open], minlength=1).argmax() if is_open.any() else -1
        probes = search.order[(is_open & (groups != waiting))[search.order]]
        if len(probes):
            probes = probes[np.argsort(groups[probes], kind="stable")]
            found = search.links(Question(groups, shares, probes, best.heights))
            floors[probes], own = found.costs, groups[probes]
            np.minimum.at(best.heights, own, found.costs)
            is_best = (found.costs == best.heights[own]) & (found.ends[:, 0] >= 0)
            best.ends[own[is_best]] = found.ends[is_best]
        joining = np.flatnonzero(best.heights < np.inf)
        joining = joining[joining != waiting]
        links = Merges(best.ends.take(joining, 0), best.heights[joining])
        new = forest.join(links, groups, Merges(made.ends[count:], made.heights[count:]))
        count += new
        advance(new)
    return made


def prim(distances_from: Callable[[Array], Array], n: int, advance: Advance) -> Merges:
    """Grow the tree by its nearest outsider, reading one row of distances at a time."""
    made = Merges(np.empty((n - 1, 2), np.int64), np.empty(n - 1))
    gaps, sources, is_outside = np.full(n, np.inf), np.zeros(n, np.int64), np.ones(n, bool)
    newest = 0
    for i in range(n - 1):
        is_outside[newest], gaps[newest] = False, np.inf
        distances = distances_from(np.array([newest]))[0, :n]
        nearer = np.flatnonzero((distances < gaps) & is_outside)
        gaps[nearer], sources[nearer] = distances[nearer], newest
        newest = int(gaps.argmin())
        made.ends[i], made.heights[i] = (sources[newest], newest), gaps[newest]
        advance(1)
    return made
