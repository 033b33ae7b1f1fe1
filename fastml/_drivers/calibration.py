"""Measure recall against effort, and find the effort for a recall."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import results
from fastml._drivers.results import ALL_VISIBLE
from fastml._drivers.row_keys import row_keys
from fastml._drivers.saved_arrays import check_arrays
from fastml._kernels.collect import NO_ROW, Nearest, Visibility
from fastml._runtime.kinds import Array

# A search for k runs as one for the next of these, so that a few curves serve every k.
K_STEPS = (10, 20, 50, 100, 200, 500, 1000)
N_QUERIES = 1000
# A curve holds the recall less this many standard errors.
_CAUTION = 2.0
_HIGHEST_RECALL = 0.995
_MOST_EFFORT = 100_000
_DEPTH_GROWTH = 1.08
# Copies of held-out rows are hidden once this share of those rows has any.
_MOST_COPIED = 0.05
# Near copies are this many times nearer than the next row, in squares. More of them are a cluster.
_GAP, _MOST_NEAR_COPIES = 100, 64

# Given queries, k, effort and their true neighbours: many candidates in the order of their
# estimates, with exact distances, and the nanoseconds a probe but for re-ranking.
Trial = Callable[["Queries", int, int, Array], tuple[Nearest, float]]


class Queries(NamedTuple):
    probes: Any
    own_rows: Array | None  # where the probes are rows of the index, which must not find themselves
    shown: Visibility = ALL_VISIBLE


class Exam(NamedTuple):
    queries: Queries
    truth: Nearest  # one more than k, which shows whether the k-th is tied


class Curve(NamedTuple):
    efforts: Array
    savings: Array  # at each effort: the nanoseconds a probe that an exact search takes more
    ks: Array
    depths: Array  # numbers of candidates to re-rank
    recalls: Array  # by effort, k and depth

    def cheapest(self, k: int, recall: float, depth_cost: float) -> tuple[int, int] | None:
        """Return the effort and depth to use, or None if an exact search is cheaper."""
        above = self.ks.searchsorted(k)
        recalls = self.recalls[:, above]
        if k < self.ks[above]:
            recalls = np.minimum(recalls, self.recalls[:, above - 1])
        # A curve can jump, so only points that were measured are trusted.
        savings = np.where(recalls >= recall, self.savings[:, None] - depth_cost * self.depths, 0)
        if savings.max(initial=0) <= 0:
            return None
        effort, depth = np.unravel_index(savings.argmax(), savings.shape)
        return int(self.efforts[effort]), int(self.depths[depth])

    def check(self, k: int) -> None:
        """Hold a curve from a file to what `measure_curve` can make."""
        efforts, ks, depths = (len(part) for part in (self.efforts, self.ks, self.depths))
        check_arrays(
            (self.efforts, (efforts,), np.int64),
            (self.savings, (efforts,), np.float64),
            (self.depths, (depths,), np.int64),
            (self.recalls, (efforts, ks, depths), np.float64),
        )
        are_efforts = ((self.efforts > 0) & (self.efforts < _MOST_EFFORT)).all()
        if not (are_efforts and (self.depths > 0).all() and self.ks.tolist() == _ks_up_to(k)):
            raise ValueError("its recall curves are impossible")


def _ks_up_to(step: int) -> list[int]:
    return [1, 2, 3, 5, step] if step == K_STEPS[0] else [K_STEPS[K_STEPS.index(step) - 1], step]


def k_step(k: int) -> int | None:
    return next((step for step in K_STEPS if k <= step), None)


def make_exam(exact: Any, queries: Queries, k: int) -> Exam:
    is_own = queries.own_rows is not None
    found = exact.nearest(queries.probes, k + 1 + is_own, queries.shown)
    results.sort_nearest(found)
    return Exam(queries, _others(found, queries))


def held_out_exam(exact: Any, held_out: Array, k: int) -> Exam:
    """A row finds its copies at no effort, but a new query may have none. So they do not count."""
    exam = make_exam(exact, Queries(exact.take(held_out), held_out), k)
    distances, pairs = exam.truth.distances, np.column_stack([held_out, np.roll(held_out, 1)])
    to_self, to_stranger = exact.rerank(exam.queries.probes, pairs).T
    if (distances == to_self[:, None]).any(axis=1).mean() > _MOST_COPIED:
        kept, is_shown = _hide_copies(exact, held_out)
    elif (_GAP * np.abs(distances[:, 0]) < to_stranger).mean() > _MOST_COPIED:
        kept, is_shown = _hide_near_copies(exact, exam.queries.probes, held_out)
    else:
        return exam
    if len(kept) == 0:
        return exam
    shown = Visibility(is_shown.astype(np.uint32), 0)
    return make_exam(exact, Queries(exact.take(kept), kept, shown), k)


def _hide_copies(exact: Any, held_out: Array) -> tuple[Array, Array]:
    """Return the held-out rows whose copies can be spared, and which rows are left to show."""
    keys = row_keys(exact.take(slice(None)))
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    ranked = held_out[np.argsort(sizes[groups[held_out]], kind="stable")]
    kept = np.sort(ranked[np.cumsum(sizes[groups[ranked]]) <= len(exact) // 4])
    return kept, np.isin(groups, groups[kept], invert=True)


def _hide_near_copies(exact: Any, probes: Any, held_out: Array) -> tuple[Array, Array]:
    """As `_hide_copies`, for the neighbours that lie before a wide gap. None, if few have any."""
    distances, rows = make_exam(exact, Queries(probes, held_out), _MOST_NEAR_COPIES).truth
    is_gap = distances[:, 1:] > _GAP * np.abs(distances[:, :-1])
    is_copy = np.logical_or.accumulate(is_gap[:, ::-1], axis=1)[:, ::-1]
    order = np.random.default_rng(0).permutation(len(held_out))
    # Hidden rows are no rivals in a shortlist, so many of them would flatter the curve too.
    room = len(exact) // 10 if is_copy[:, 0].mean() > _MOST_COPIED else 0
    chosen = np.sort(order[np.cumsum(1 + is_copy[order].sum(axis=1)) <= room])
    is_shown = np.ones(len(exact), bool)
    is_shown[held_out[chosen]] = is_shown[rows[chosen, :-1][is_copy[chosen]]] = False
    return held_out[chosen], is_shown


def _others(found: Nearest, queries: Queries) -> Nearest:
    if queries.own_rows is None:
        return found
    is_other = results.all_but_own(found.rows, queries.own_rows)
    return Nearest(*(part[is_other].reshape(len(part), -1) for part in found))


def measure_curve(trial: Trial, exam: Exam, exact_cost: float) -> Curve:
    """The exam is for one of K_STEPS."""
    queries, neighbours = exam
    k, is_own = neighbours.rows.shape[1] - 1, queries.own_rows is not None
    ks = np.array(_ks_up_to(k))
    truth, known = neighbours.distances, neighbours.rows[:, :k].copy()
    known[truth[:, k - 1] == truth[:, k], 0] = NO_ROW  # rows that are not listed count too
    if queries.own_rows is not None:
        known = np.column_stack([known, queries.own_rows])
        # Among masses of duplicates every search succeeds, which says nothing of other queries.
        telling = truth[:, 0] < truth[:, k - 1]
        if telling.sum() > len(truth) / 10:
            queries = Queries(queries.probes[telling], queries.own_rows[telling], queries.shown)
            truth, known = truth[telling], known[telling]
    depths = np.unique(np.ceil(_DEPTH_GROWTH ** np.arange(180)).astype(np.int64))
    efforts, savings, recalls, effort, deepest = [], [], [], 2, 0
    while effort < _MOST_EFFORT:
        found, cost = trial(queries, k + is_own, effort, known)
        if cost > exact_cost:
            break
        distances = _others(found, queries).distances
        deepest = int(depths.searchsorted(distances.shape[1])) + 1
        by_k = [_recalls(distances <= truth[:, [each - 1]], each, depths[:deepest]) for each in ks]
        means, promised = np.stack(by_k, axis=1)
        efforts.append(effort)
        savings.append(exact_cost - cost)
        recalls.append(np.pad(promised, ((0, 0), (0, len(depths) - deepest))))
        gain = promised[-1, -1] - recalls[np.searchsorted(efforts, effort / 3)][-1].max()
        has_stalled = effort > 60 and gain < 0.1 * (1 - means[-1, -1])
        is_whole = means[:, -1].min() == 1
        if promised[:, -1].min() >= _HIGHEST_RECALL or is_whole or has_stalled:
            break
        effort = max(effort + 1, round(effort * (1.25 if promised.max() > 0.8 else 1.7)))
    table = np.reshape(recalls, (len(efforts), len(ks), len(depths)))[:, :, :deepest].copy()
    return Curve(np.array(efforts, np.int64), np.array(savings), ks, depths[:deepest], table)


def _recalls(is_hit: Array, k: int, depths: Array) -> tuple[Array, Array]:
    """Return the mean recall at each depth, and the recall that can be promised."""
    n_probes, width = is_hit.shape
    probes, places = np.divmod(np.flatnonzero(is_hit), width)
    earlier = np.arange(len(probes)) - probes.searchsorted(np.arange(n_probes))[probes]
    places, earlier = places[earlier < k], earlier[earlier < k]
    # A hit adds 1 to its probe's count, and 2 * earlier + 1 to the square of that.
    counts, squares = (
        np.bincount(places, added, width).cumsum().take(depths - 1, mode="clip") / n_probes
        for added in (None, 2 * earlier + 1)
    )
    # One more query that fails outright keeps a small sample from promising too much.
    errors = np.sqrt(((squares - counts**2) / k**2 + 1 / n_probes) / n_probes)
    return counts / k, counts / k - _CAUTION * errors
