"""Single linkage: its merges are the edges of a minimum spanning tree (Gower and Ross, 1969)."""

from collections.abc import Callable

import numpy as np

from fastml._drivers.outsiders import Question, own_groups, search_over
from fastml._drivers.screening import Measure
from fastml._kernels import forest
from fastml._kernels.forest import Merges
from fastml._runtime.kinds import Array
from fastml._runtime.progress import Advance

# Each row's list of nearest rows answers most questions about its nearest outsider.
_LISTED = 9


def boruvka(measure: Measure, X: Array, advance: Advance) -> Merges:
    """In each round, join every group of rows to its nearest outsider. Heights are reduced."""
    n = len(X)
    search = search_over(measure, X)
    rows = search.renumber()
    distances, nearest = search.nearest(k := min(_LISTED, n))
    listed = forest.Listed(distances, nearest, np.full(n, k, np.int8), distances[:, 0].copy())
    all_groups, shares = own_groups(n), np.full(2 * n, 0.5)
    groups, names, buffer = all_groups[:n], np.arange(n), np.empty(n, int)
    best, made = (Merges(np.empty((size, 2), np.int64), np.empty(size)) for size in (n, n - 1))
    count = 0
    while count < n - 1:
        forest.offer_listed(listed, groups, best)
        probes, waiting = buffer[: forest.open_rows(listed, groups, best.heights, buffer)], -1
        if len(probes):
            # One group can wait for the others to join it, so the costliest does.
            waiting = int(np.bincount(own := groups[probes]).argmax())
            own, probes = np.divmod(np.sort((own * n + probes)[own != waiting]), n)
        if len(probes):
            found = search.links(Question(all_groups, shares, probes, best.heights))
            listed.floors[probes] = found.costs
            np.minimum.at(best.heights, own, found.costs)
            is_best = (found.costs == best.heights[own]) & (found.ends[:, 0] >= 0)
            best.ends[own[is_best]] = found.ends[is_best]
        joining = names[names != waiting]
        links = Merges(best.ends.take(joining, 0), best.heights[joining])
        new = forest.join(links, groups, Merges(made.ends[count:], made.heights[count:]))
        count, names = count + new, names[groups[names] == names]
        advance(new)
    return Merges(rows[made.ends], made.heights)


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
