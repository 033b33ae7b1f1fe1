"""The dual problem of every kernel machine: over coefs a, maximise

    targets @ a - epsilon * |a|_1 - a @ K @ a / 2,   with lower <= a <= upper and sum(a) = 0.

Each round solves it over a working set of a few hundred rows, and then updates all residuals in one
parallel pass, as ThunderSVM does. Shrinking is the same step on a larger scale: the rows that may
still move are solved as a problem of their own.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.kernel_cache import Band, View
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._kernels import active_set, smo
from fastml._kernels.smo import Dual
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import checkpoint
from fastml._runtime.progress import Advance

WORKING_SET = 512
# A working set and a shrunken problem are solved until the gap has fallen to these shares.
_ROUND_SHARE, _SHRUNKEN_SHARE = 0.15, 0.03
# SMO has so many steps for each row of a working set. Then the active-set method takes over.
STEPS_PER_ROW = 40
_MOST_PIVOT_WORK = 400_000
# A problem is one block if it is this small, or if it is shrunken and its values are cheap.
_SMALL_BLOCK, _LARGEST_BLOCK, _LONGEST_FILL = 1024, 4096, 20e6
# Steps times rows in one call of SMO, which keeps the wait for Ctrl-C short.
_MOST_STEP_ROWS = 10**8
# The length of one problem on a progress bar.
TICKS = 100


class Settings(NamedTuple):
    tol: float
    max_iter: int
    shrinking: bool
    cache_bytes: float


class Problem(NamedTuple):
    targets: Array
    lower: Array
    upper: Array
    epsilon: float = 0.0


class Outcome(NamedTuple):
    """Numbers for one problem, or arrays for many."""

    intercept: Any
    n_steps: Any
    # The most by which a pair of rows violates optimality, or may do so unseen through rounding.
    gap: Any
    # a @ K @ a, the squared length of the weights in the kernel's feature space.
    norm_square: Any
    objective: Any


class Precisions:
    """The rows in float32 where that can make headway, as it is twice as quick, and in float64."""

    def __init__(self, X: Any, kernel: Kernel, size: int, largest_coef: float, tol: float) -> None:
        self.precise = functools.cache(lambda: Gram(X, kernel, np.float64))
        is_given_precisely = kernel.name == "precomputed" and X.dtype == np.float64
        if size > WORKING_SET and tol > 1e-20 and not is_given_precisely:
            self.first = Gram(X, kernel, np.float32)
            rounding, peak = self.first.rounding(), min(self.first.sizes.max(), 1e30)
            if rounding < 1e-5 and 1e-10 < peak < 1e10 and rounding * peak**2 * largest_coef < 1:
                return
        self.first = self.precise()
        if not self.first.sizes.max() < 1e140:
            raise ValueError(
                "The kernel's values are too large for float64. Scale the columns of X, or lower "
                "gamma or degree."
            )


def solve(
    problem: Problem, view: View, grams: Precisions, settings: Settings, advance: Advance
) -> tuple[Array, Outcome]:
    """Solve one problem. The view has caches of its own, and `settings` pay for any others."""
    solver = _Solver(problem, settings, advance)
    outcome = solver.solve(view, settings.cache_bytes)
    if view.gram.dtype == np.float32 and not outcome.gap <= settings.tol:
        band = Band(grams.precise(), view.ids, settings.cache_bytes)
        outcome = solver.solve(View.of(band), settings.cache_bytes - band.size)
    advance(TICKS - solver.ticks)
    return solver.dual.coefs, outcome


class _Solver:
    def __init__(self, problem: Problem, settings: Settings, advance: Advance) -> None:
        self.targets, self.settings, self.advance = problem.targets, settings, advance
        self.dual = Dual(np.zeros(len(self.targets)), self.targets.copy(), *problem[1:])
        automatic = max(10**7, 1000 * len(self.targets))
        self.most_steps = automatic if settings.max_iter < 0 else settings.max_iter
        self.n_steps = self.ticks = 0
        self.first_gap = float(np.ptp(self.targets))

    def solve(self, view: View, cache_bytes: float) -> Outcome:
        """Go on from the last solution, as far as the precision of these kernel values allows."""
        dual, summary = self.dual, np.empty(2)
        self.sizes, self.rounding = view.gram.sizes, view.gram.rounding()
        if len(support := np.flatnonzero(dual.coefs)):
            dual.residuals[:] = self.targets
            view.add_sums(support, -dual.coefs[support], dual.residuals)
        with np.errstate(invalid="ignore", over="ignore"):  # a hard margin may be unbounded
            self._descend(dual, view, self.settings.tol, cache_bytes)
            smo.summarise(dual, summary)
            gap = np.maximum(summary[1], self._noise(dual, view))
            norm_square = (dual.coefs * (self.targets - dual.residuals)).sum()
            gains = (dual.coefs * self.targets - dual.epsilon * np.abs(dual.coefs)).sum()
            return Outcome(summary[0], self.n_steps, gap, norm_square, gains - norm_square / 2)

    def _report(self, gap: float) -> None:
        """The gap falls about geometrically, so its logarithm measures progress."""
        if self.settings.tol < gap < self.first_gap:
            share = math.log(self.first_gap / gap) / math.log(self.first_gap / self.settings.tol)
            if (ticks := int(share * TICKS)) > self.ticks:
                self.advance(ticks - self.ticks)
                self.ticks = ticks

    def _noise(self, dual: Dual, view: View) -> float:
        """Return the error to expect in a residual."""
        support = np.flatnonzero(dual.coefs)
        sizes = self.sizes[view.ids[support]]
        spread = math.sqrt(np.square(dual.coefs[support] * sizes).sum())
        return self.rounding * spread * sizes.max(initial=0)

    def _descend(self, dual: Dual, view: View, tol: float, budget: float) -> None:
        size, recent, least_gap = len(dual.coefs), np.empty(0, np.int64), math.inf
        is_one_block = self._suits_one_block(view, budget)
        while self.n_steps < self.most_steps:
            checkpoint()
            rises, falls = _rates(dual)
            highest, lowest = rises.max(), falls.min()
            goal = float(max(tol, self._noise(dual, view)))
            if not highest - lowest > goal:
                return
            least_gap = min(least_gap, float(highest - lowest))
            self._report(least_gap)
            if is_one_block:
                part = _part(dual, members := np.arange(size))
                if self._solve_block(part, view.block(members), goal):
                    dual.coefs[:], dual.residuals[:] = part.coefs, part.residuals
                    return
                is_one_block = size <= WORKING_SET  # else it is too large to pivot on
            elif self._should_shrink(view, may_move := (rises >= lowest) | (falls <= highest)):
                part = _part(dual, members := np.flatnonzero(may_move))
                band = Band(view.gram, view.ids[members], budget)
                near = max(goal, _SHRUNKEN_SHARE * least_gap)
                self._descend(part, View.of(band), near, budget - band.size)
                del band
            else:
                recent = _working_set(rises, falls, recent)
                part = _part(dual, members := np.sort(recent))
                near = max(0.9 * goal, _ROUND_SHARE * least_gap)
                self._solve_block(part, view.block(members), near)
            if not _adopt(dual, view, members, part.coefs):
                return

    def _suits_one_block(self, view: View, budget: float) -> bool:
        size, gram = len(view.ids), view.gram
        if size <= _SMALL_BLOCK:
            return size <= WORKING_SET or not view.bands[0].keeps
        fits = size <= _LARGEST_BLOCK and size**2 * gram.dtype.itemsize <= budget
        return fits and size < len(self.targets) and size**2 * gram.cost <= _LONGEST_FILL

    def _should_shrink(self, view: View, may_move: Array) -> bool:
        count, band = int(np.count_nonzero(may_move)), view.bands[0]
        if not self.settings.shrinking or 2 * count > len(may_move):
            return False
        # Reading a long cached row may be cheaper than making a short one again.
        is_cached = band.keeps and count <= len(band.values)
        return not (is_cached and count * band.gram.cost > len(may_move))

    def _solve_block(self, dual: Dual, block: Array, tol: float) -> bool:
        """Return whether SMO sufficed."""
        size, left = len(block), self.most_steps - self.n_steps
        allowed = min(STEPS_PER_ROW * size, _MOST_STEP_ROWS // size, left)
        steps = smo.optimise(block, dual, aligned_zeros((5, block.shape[1]), float), tol, allowed)
        self.n_steps += steps
        if steps == allowed < left and size <= WORKING_SET:
            self.n_steps += min(_pivot(block, dual, tol, self.rounding, left - steps), left - steps)
        return steps < allowed


def _rates(dual: Dual) -> tuple[Array, Array]:
    rises, falls = np.empty((2, len(dual.coefs)))
    smo.rate(dual, rises, falls)
    return rises, falls


def _part(dual: Dual, members: Array) -> Dual:
    coefs, residuals, lower, upper, epsilon = dual
    return Dual(coefs[members], residuals[members], lower[members], upper[members], epsilon)


def _adopt(dual: Dual, view: View, members: Array, coefs: Array) -> bool:
    """Take over new coefficients, and return whether any differ."""
    decreases = dual.coefs[members] - coefs
    changed = np.flatnonzero(decreases)
    if len(changed):
        view.add_sums(members[changed], decreases[changed], dual.residuals)
        dual.coefs[members] = coefs
    return len(changed) > 0


def _working_set(rises: Array, falls: Array, previous: Array) -> Array:
    """Return the worst violators on each side, and then the newest free rows of the last set."""
    count = WORKING_SET // 4 if len(previous) else WORKING_SET // 2
    worst = np.append(np.argpartition(-rises, count)[:count], np.argpartition(falls, count)[:count])
    is_bound = rises[previous] != falls[previous]
    wanted = np.append(worst, previous[np.argsort(is_bound, kind="stable")])
    return wanted[np.sort(np.unique(wanted, return_index=True)[1])[:WORKING_SET]]


def _pivot(block: Array, dual: Dual, tol: float, rounding: float, most_work: int) -> int:
    size, diagonal = len(block), np.sort(np.abs(block.diagonal()))
    lift = float(diagonal[size // 2] or diagonal[-1] or 1)
    floors, ceilings, ones, column, speeds = np.empty((5, size))
    members, is_member = np.empty(size, np.int64), np.zeros(size, bool)
    factor = np.empty((size, size))
    basis = active_set.Basis(
        members, is_member, floors, ceilings, factor, lift, ones, column, speeds
    )
    return active_set.pivot(block, dual, basis, tol, 2 * rounding, min(most_work, _MOST_PIVOT_WORK))
