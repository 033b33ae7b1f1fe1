"""What approximate structures share: the exact one beneath them, and the promise of recall."""

from __future__ import annotations  # or np.random would be imported at once

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from fastml._drivers import calibration, results
from fastml._drivers.calibration import K_STEPS, Curve, Exam, Queries
from fastml._drivers.projection import MainAxes
from fastml._drivers.results import ALL_VISIBLE, Goal, Pairs
from fastml._drivers.saved_arrays import check_arrays, named, unnamed
from fastml._kernels import shortlist
from fastml._kernels.collect import NO_ROW, Nearest, Visibility
from fastml._runtime import pool
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.vector import DOUBLES

Result = TypeVar("Result")

_MOST_PROBES = 4096
_AXES_SAMPLE = 4096
_MOST_CANDIDATES = 1 << 20
_EXACT = Goal(1.0)
# A filter that leaves more than this share of the rows strands too few probes to matter.
_LIGHT_FILTER = 0.99


class Plan(NamedTuple):
    k: int  # one of K_STEPS
    effort: int
    depth: int  # the candidates to re-rank


class Candidates(NamedTuple):
    keys: Array  # by probe, as in a Shortlist
    cost: float  # the nanoseconds that the search should take, but for keeping and re-ranking them
    failed: Array  # by probe: whether it needs an exact search


def empty_shortlist(n_probes: int, depth: int) -> shortlist.Shortlist:
    keys = aligned_zeros((n_probes, -(-depth // DOUBLES) * DOUBLES), np.float64)
    keys.fill(shortlist.EMPTY)
    return shortlist.Shortlist(keys, depth)


class Approximate:
    """Finds candidates by estimates, and re-ranks them by the rows of an exact structure.

    Recall is measured on `queries` if there are any, and else on the rows at `held_out`, which
    nothing was trained on.
    """

    keeping_cost: float  # the nanoseconds that each place in a probe's shortlist adds

    def __init__(self, exact: Any, held_out: Array, queries: Any = None) -> None:
        self.exact, self.held_out, self.queries = exact, held_out, queries
        self.measured_on = ALL_VISIBLE, len(exact)  # the rows that `queries` see, and how many
        self.curves: dict[int, Curve] = {}
        self._last_plan: tuple[Any, Plan | None] = (None, None)

    def shortlist(
        self, probes: Any, k: int, effort: int, depth: int, shown: Visibility, own: Any = None
    ) -> Candidates:
        """`own` has the probes' rows, if they are rows of this structure."""
        raise NotImplementedError

    def _filler(self, k: int, effort: int, depth: int, shown: Visibility) -> Any:
        """Return what does the same for one probe inside a kernel, or None."""
        raise NotImplementedError

    def _exact_cost(self, probes: Any) -> float:
        """Return the nanoseconds a probe that this structure has to beat."""
        return self.exact.batch_cost(probes) / probes.shape[0]

    def _most_depth(self, k: int, effort: int) -> int:
        """Return the most candidates that are worth re-ranking."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.exact)

    def take(self, positions: Any) -> Any:
        return self.exact.take(positions)

    def prefers_copy(self, n_allowed: int, n_results: int) -> bool:
        return 8 * n_allowed < len(self)

    def nearest(self, probes: Any, k: int, visibility: Visibility) -> Nearest:
        return self.exact.nearest(probes, k, visibility)

    def within(self, probes: Any, limit: float, visibility: Visibility) -> Pairs:
        return self.exact.within(probes, limit, visibility)

    def approximately(
        self, probes: Any, k: int, visibility: Visibility, goal: Goal, allowed_share: float = 1.0
    ) -> Nearest:
        """`allowed_share` is the share of the rows that a filter has left visible."""
        if (plan := self.plan(k, goal)) is None:
            return self.nearest(probes, k, visibility)
        if goal.effort or allowed_share > _LIGHT_FILTER:
            return self._by_plan(probes, k, visibility, plan)
        is_stranded = self._stranded(probes, plan, visibility, allowed_share)
        nearest = results.empty_nearest(probes.shape[0], k)
        if len(at := np.flatnonzero(is_stranded)):
            nearest.distances[at], nearest.rows[at] = self.nearest(probes[at], k, visibility)
        # The neighbours that are left lie further out, among more rows with like estimates.
        plan = plan._replace(depth=min(round(plan.depth / allowed_share), len(self)))
        if len(at := np.flatnonzero(~is_stranded)):
            nearest.distances[at], nearest.rows[at] = self._by_plan(probes[at], k, visibility, plan)
        return nearest

    def _by_plan(self, probes: Any, k: int, visibility: Visibility, plan: Plan) -> Nearest:
        nearest = results.empty_nearest(probes.shape[0], k)

        def run(block: slice) -> None:
            found, _ = self._search(probes[block], *plan, visibility)
            results.merge_nearest(results.nearest_of(nearest, block), found)

        _in_blocks(run, probes.shape[0], plan.depth, "search")
        return nearest

    def _stranded(self, probes: Any, plan: Plan, shown: Visibility, share: float) -> Array:
        """Mark the probes around which a filter leaves far less than its usual share of the rows.

        Their neighbours lie in other regions, and the curves say nothing of such a search.
        """
        depth = min(round((plan.k + 10) / share), len(self))

        def run(block: slice) -> Array:
            keys, _, failed = self.shortlist(probes[block], plan.k, plan.effort, depth, ALL_VISIBLE)
            rows = np.empty((len(keys), depth), np.int64)
            shortlist.rows_of(keys, len(self), rows)
            rows = np.take_along_axis(rows, self.exact.rerank(probes[block], rows).argsort(), 1)
            is_real = rows != NO_ROW
            is_shown = is_real & (shown.hidden_from.take(rows, mode="clip") > shown.version)
            # Only the nearer candidates are surely near, but fewer rows need a wider margin.
            for count, least in (depth, 0.5), (depth // 2, 0.29):
                usual = share * is_real[:, :count].sum(axis=1)
                failed = failed | (is_shown[:, :count].sum(axis=1) <= least * usual)
            return failed

        return np.concatenate(_in_blocks(run, probes.shape[0], depth, "filter"))

    def finder(self, k: int, visibility: Visibility, goal: Goal = _EXACT) -> Any:
        if (plan := self.plan(k, goal)) is None:
            return self.exact.finder(k, visibility)
        if (filler := self._filler(*plan, visibility)) is None:
            return None
        best = empty_shortlist(1, max(plan.k, plan.depth))
        candidates = results.empty_nearest(1, plan.depth)
        return shortlist.Reranker(filler, self.exact.measure.metric, self.exact.X, best, candidates)

    def plan(self, k: int, goal: Goal) -> Plan | None:
        """Return None to search exactly."""
        key, plan = self._last_plan
        if key != (k, goal):
            plan = self._make_plan(k, goal)
            self._last_plan = (k, goal), plan
        return plan

    def _make_plan(self, k: int, goal: Goal) -> Plan | None:
        step = calibration.k_step(k)
        if step is None or 20 * step > len(self) or goal == _EXACT:
            return None
        if goal.effort:
            return Plan(step, goal.effort, min(self._most_depth(k, goal.effort), len(self)))
        if (found := self.curve(step).cheapest(k, goal.recall, self._depth_cost())) is None:
            return None
        return Plan(step, found[0], min(max(found[1], k), len(self)))

    def _depth_cost(self) -> float:
        return self.keeping_cost + self.exact.rerank_cost()

    def calibrated(
        self, queries: Any, exam: Exam | None = None, rows: tuple[Visibility, int] | None = None
    ) -> Self:
        """Return a copy whose recall is measured on these queries, or on the held-out rows."""
        other = copy.copy(self)
        Approximate.__init__(other, self.exact, self.held_out, queries)
        other.measured_on = rows or other.measured_on
        other.curve(K_STEPS[0], exam if queries is None else None)
        return other

    def curve(self, k: int, exam: Exam | None = None) -> Curve:
        if k not in self.curves:
            exam = exam or self._exam(k)
            exact_cost = self._exact_cost(exam.queries.probes)
            self.curves[k] = calibration.measure_curve(
                self._for_exam(exam)._trial, exam, exact_cost
            )
        return self.curves[k]

    def _exam(self, k: int) -> Exam:
        if self.queries is None:
            return calibration.held_out_exam(self.exact, self.held_out, k)
        return calibration.make_exam(
            self.exact, Queries(self.queries, None, self.measured_on[0]), k
        )

    def _for_exam(self, exam: Exam) -> Self:
        """Return a structure in which the rows that the exam hides give a search no help."""
        return self

    def _trial(self, queries: Queries, k: int, effort: int, known: Array) -> tuple[Nearest, float]:
        (probes, own_rows, shown), depth = queries, min(self._most_depth(k, effort), len(self))

        def run(block: slice) -> tuple[Nearest, float]:
            own = None if own_rows is None else own_rows[block]
            return self._search(probes[block], k, effort, depth, shown, own, known[block])

        parts, costs = zip(*_in_blocks(run, probes.shape[0], depth, "calibrate"), strict=True)
        found = Nearest(*map(np.concatenate, zip(*parts, strict=True)))
        return found, sum(costs) / probes.shape[0]

    def _search(
        self,
        probes: Any,
        k: int,
        effort: int,
        depth: int,
        shown: Visibility,
        own: Any = None,
        known: Any = None,
    ) -> tuple[Nearest, float]:
        """Return the candidates in the order of their estimates, with exact distances.

        Where the true neighbours are `known`, the other candidates are not worth a distance.
        """
        keys, cost, failed = self.shortlist(probes, k, effort, depth, shown, own)
        rows = np.empty((len(keys), depth), np.int64)
        shortlist.rows_of(keys, len(self), rows)
        failed = failed | (rows[:, min(k, depth) - 1] == NO_ROW)
        if known is not None:
            shortlist.drop_unknown(known, np.zeros(len(self), bool), rows)
        found = Nearest(self.exact.rerank(probes, rows), rows)
        if failed.any():
            nearest = self.nearest(probes[failed], depth, shown)
            results.sort_nearest(nearest)
            found.distances[failed], found.rows[failed] = nearest
        return found, cost

    def arrays(self) -> dict[str, Array]:
        arrays = {**self.exact.arrays(), "held_out": self.held_out}
        for k, curve in list(self.curves.items()):
            arrays |= named(f"curve{k}", curve)
        return arrays

    def restore_curves(self, arrays: dict[str, Array]) -> Self:
        check_arrays((self.held_out, (len(self.held_out) or 1,), np.int64))
        if not 0 <= self.held_out.min() <= self.held_out.max() < len(self):
            raise ValueError("its held-out rows are not among its rows")
        for k in K_STEPS:
            if f"curve{k}_ks" in arrays:
                self.curves[k] = unnamed(f"curve{k}", Curve, arrays)
                self.curves[k].check(k)
        return self


def hold_out(exact: Any, rng: np.random.Generator) -> Array:
    """Draw rows to measure recall on. Copies of one row count once, or they could decide it."""
    drawn = rng.choice(len(exact), min(calibration.N_QUERIES, len(exact) // 4), replace=False)
    rows = exact.take(drawn)
    if not isinstance(rows, np.ndarray):
        rows = np.split(rows.indices, rows.indptr[1:-1])
    return np.sort(list({row.tobytes(): at for row, at in zip(rows, drawn, strict=True)}.values()))


def prepare_training(flat: Any, rng: np.random.Generator) -> tuple[Array, Exam, Array, MainAxes]:
    """Return the held-out rows, their exam, the other rows in random order, and the axes."""
    held_out = hold_out(flat, rng)
    exam = calibration.held_out_exam(flat, held_out, K_STEPS[0])
    others = rng.permutation(np.setdiff1d(np.arange(len(flat)), held_out, assume_unique=True))
    near = exam.truth.rows[:, : K_STEPS[0] : 4]
    pairs = near.ravel(), np.asarray(exam.queries.own_rows).repeat(near.shape[1])
    return held_out, exam, others, MainAxes(flat, others[:_AXES_SAMPLE], pairs)


def _in_blocks(
    run: Callable[[slice], Result], n_probes: int, depth: int, label: str
) -> list[Result]:
    """Blocks are large, since the probes of a block share what they read."""
    if n_probes < 32:
        return [run(slice(0, n_probes))]
    threads, most = thread_count(), max(1, min(_MOST_PROBES, _MOST_CANDIDATES // depth))
    n_blocks = -(-n_probes // (most * threads)) * threads
    return pool.run_with_progress(run, pool.slices(0, n_probes, -(-n_probes // n_blocks)), label)
