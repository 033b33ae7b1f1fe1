"""State classification and regression as dual problems, and solve them.

Classification has one problem for each pair of classes, in which the first class is positive. The
coefficients of all pairs share one array, laid out as in `svm_machine.pair_numbers`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import moments, svm_primal
from fastml._drivers.kernel_cache import Band, View
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._drivers.svm_dual import (
    STEPS_PER_ROW,
    TICKS,
    WORKING_SET,
    Outcome,
    Precisions,
    Problem,
    Settings,
    solve,
)
from fastml._drivers.svm_machine import pair_numbers
from fastml._kernels import class_pairs
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import WORTH_A_THREAD, run_all
from fastml._runtime.progress import Advance, progress_bar
from fastml._runtime.vector import DOUBLES

# So far, a column may be offset before gamma="scale" stops counting that as variance.
_MOST_VARIANCE_BETWEEN_COLUMNS = 100


class Trained(NamedTuple):
    # The support vectors, class by class, and how many each class has.
    support: Array
    counts: Array
    coefs: Array
    outcomes: Outcome
    # For the linear kernel, a row of weights for each problem.
    weights: Array | None = None


def scaled_gamma(X: Any, weights: Array) -> float:
    """Return 1 / (n_columns * the variance of all values), or the same without large offsets."""
    means, variances = moments.column_moments(X, weights)
    within = variances.sum()
    total = within + np.square(means - means.mean()).sum()
    if within < 1e-300:  # all rows are the same
        return 1.0
    return float(1 / (total if total <= _MOST_VARIANCE_BETWEEN_COLUMNS * within else within))


def train_regression(
    X: Any,
    kernel: Kernel,
    y: Array,
    costs: Array,
    epsilon: float,
    settings: Settings,
    verbose: bool,
) -> Trained:
    ids = np.flatnonzero(costs)
    level = float(np.partition(y[ids], len(ids) // 2)[len(ids) // 2])
    problem = Problem(y[ids].astype(np.float64) - level, -costs[ids], costs[ids], epsilon)

    def trained(coefs: Array, outcome: Outcome, weights: Array | None = None) -> Trained:
        used, outcome = np.flatnonzero(coefs), outcome._replace(intercept=outcome.intercept + level)
        outcomes = Outcome(*np.array(outcome)[:, None])
        return Trained(ids[used], np.array([len(used)]), coefs[None, used], outcomes, weights)

    def by_dual() -> Trained:
        grams = Precisions(X, kernel, len(ids), costs.max(), settings.tol)
        view = View.of(band := Band(grams.first, ids, settings.cache_bytes))
        rest = settings._replace(cache_bytes=settings.cache_bytes - band.size)
        return _with_weights(trained(*solve(problem, view, grams, rest, advance)), X, grams.first)

    def by_primal() -> Trained:
        coefs, outcome, weights = svm_primal.solve(_rows(X, ids), problem, settings.tol)
        advance(TICKS)
        return trained(coefs, outcome, weights[None])

    with progress_bar("SVR", TICKS, verbose) as advance:
        return _by_best_route(by_dual, by_primal, X, kernel, costs, len(ids), settings)


def train_classes(
    X: Any, kernel: Kernel, codes: Array, k: int, costs: Array, settings: Settings, verbose: bool
) -> Trained:
    require_memory(8 * k * (len(codes) + 10 * k), f"The coefficients of {k:,} classes")
    order = np.argsort(codes, kind="stable")
    order = order[costs[order] > 0]
    pairs = _Pairs(order, np.searchsorted(codes[order], np.arange(k + 1)), costs[order], settings)

    def by_dual() -> Trained:
        grams = Precisions(X, kernel, pairs.largest, costs.max(), settings.tol)
        is_open = pairs.is_contested
        if pairs.largest <= WORKING_SET:
            is_open = is_open & ~pairs.solve_small(grams.first)
        advance(TICKS * int(np.count_nonzero(~is_open)))
        if is_open.any():
            pairs.solve_duals(np.flatnonzero(is_open), grams, advance)
        return _with_weights(pairs.trained(), X, grams.first)

    def by_primal() -> Trained:
        weights = pairs.solve_primals(X, advance)
        return pairs.trained()._replace(weights=weights)

    with progress_bar("SVC", TICKS * len(pairs.firsts), verbose) as advance:
        return _by_best_route(by_dual, by_primal, X, kernel, costs, pairs.largest, settings)


def _by_best_route(
    by_dual: Callable[[], Trained],
    by_primal: Callable[[], Trained],
    X: Any,
    kernel: Kernel,
    costs: Array,
    size: int,
    settings: Settings,
) -> Trained:
    """The linear kernel has two routes. If the quicker falls short of `tol`, the other is tried."""
    if kernel.name != "linear" or not svm_primal.can_solve(X, settings):
        return by_dual()
    is_tall = size > max(WORKING_SET, X.shape[1] ** 2 / 20)
    quicker, other = (
        (by_primal, by_dual) if is_tall and costs.max() < np.inf else (by_dual, by_primal)
    )
    found = quicker()
    if found.outcomes.gap.max() <= settings.tol:
        return found
    return min(found, other(), key=lambda each: np.nan_to_num(each.outcomes.gap.max(), nan=np.inf))


def _rows(X: Any, ids: Array) -> Any:
    return X if len(ids) == X.shape[0] and (np.diff(ids) == 1).all() else X[ids]


class _Pairs:
    """The rows in order of class, and the results of each pair of classes."""

    def __init__(self, order: Array, starts: Array, costs: Array, settings: Settings) -> None:
        self.order, self.starts, self.costs, self.settings = order, starts, costs, settings
        self.counts = np.diff(starts)
        classes = np.arange(len(self.counts))
        self.rows = [slice(starts[c], starts[c + 1]) for c in classes]
        self.firsts, self.seconds = np.nonzero(classes[:, None] < classes)
        self.is_contested = self.counts[self.firsts] * self.counts[self.seconds] > 0
        self.largest = int(np.sort(self.counts)[-2:].sum())
        self.coefs = np.zeros((len(classes) - 1, len(order)))
        self.outcomes = np.zeros((len(self.firsts), len(Outcome._fields)))

    def solve_small(self, gram: Gram) -> Array:
        """Make each value once, and try plain SMO on every pair. Return which pairs that solved."""
        order, k, settings, largest = self.order, len(self.counts), self.settings, self.largest
        within, places = np.empty((len(order), self.counts.max())), np.arange(len(order))
        classes = class_pairs.Classes(self.starts, self.costs, within)
        width, most_steps = -(-largest // DOUBLES) * DOUBLES, STEPS_PER_ROW * largest
        most_steps = most_steps if settings.max_iter < 0 else min(most_steps, settings.max_iter)

        def fill_within(c: int) -> None:
            gram.fill(order[self.rows[c]], order[self.rows[c]], places[self.rows[c]], within)

        def solve_with_later(c: int) -> None:
            across = np.empty((self.counts[c], len(order) - self.starts[c + 1]))
            gram.fill(order[self.rows[c]], order[self.starts[c + 1] :], places, across)
            space = aligned_zeros((largest + 9, width), np.float64)
            scratch = class_pairs.Scratch(space[9:], space[:4], space[4:9])
            outcomes = self.outcomes[self.firsts.searchsorted(c) :]
            class_pairs.solve_with_later(
                classes, c, across, scratch, settings.tol, most_steps, self.coefs, outcomes
            )

        is_long = len(order) ** 2 * (gram.cost + 2) > 4 * WORTH_A_THREAD
        for work, count in (fill_within, k), (solve_with_later, k - 1):
            run_all(work, range(count)) if is_long else list(map(work, range(count)))
        found = Outcome(*self.outcomes.T)
        with np.errstate(invalid="ignore", over="ignore"):
            sums = abs(found.objective) + abs(found.norm_square) / 2  # at least that of all |coefs|
            noise = gram.rounding() * gram.sizes.max() ** 2 * sums
        return np.maximum(found.gap, noise) <= settings.tol

    def solve_duals(self, chosen: Array, grams: Precisions, advance: Advance) -> None:
        cache_bytes = self.settings.cache_bytes
        for_each_row = cache_bytes / len(self.order)
        bands = {
            c: Band(grams.first, self.order[self.rows[c]], for_each_row * self.counts[c])
            for c in np.flatnonzero(self.counts)
        }
        cache_bytes -= sum(band.size for band in bands.values())
        settings = self.settings._replace(cache_bytes=cache_bytes / len(chosen))

        def work(pair: int) -> None:
            view = View.of(bands[self.firsts[pair]], bands[self.seconds[pair]])
            self._keep(pair, *solve(self._problem(pair), view, grams, settings, advance))

        self._run(work, chosen)

    def solve_primals(self, X: Any, advance: Advance) -> Array:
        weights = np.zeros((len(self.firsts), X.shape[1]))

        def work(pair: int) -> None:
            rows, problem = X[self._of_pair(self.order, pair)], self._problem(pair)
            coefs, outcome, weights[pair] = svm_primal.solve(rows, problem, self.settings.tol)
            self._keep(pair, coefs, outcome)
            advance(TICKS)

        self._run(work, np.flatnonzero(self.is_contested))
        return weights

    def _run(self, work: Callable[[int], None], chosen: Array) -> None:
        """Give the threads a pair each, unless there are too few pairs, which are large."""
        # Pairs with the same sum have no class in common, so they seldom wait for a band.
        turns = (self.firsts + self.seconds)[chosen] % len(self.counts)
        in_turn = chosen[np.argsort(turns, kind="stable")].tolist()
        if len(chosen) >= 2 * thread_count() or self.largest <= 4 * WORKING_SET:
            run_all(work, in_turn)
        else:
            for pair in in_turn:
                work(pair)

    def _of_pair(self, values: Array, pair: int) -> Array:
        return np.append(
            values[self.rows[self.firsts[pair]]], values[self.rows[self.seconds[pair]]]
        )

    def _problem(self, pair: int) -> Problem:
        signs = np.repeat([1.0, -1.0], self.counts[[self.firsts[pair], self.seconds[pair]]])
        bounds = signs * self._of_pair(self.costs, pair)
        return Problem(signs, np.minimum(bounds, 0), np.maximum(bounds, 0))

    def _keep(self, pair: int, coefs: Array, outcome: Outcome) -> None:
        a, b = self.firsts[pair], self.seconds[pair]
        self.coefs[b - 1, self.rows[a]] = coefs[: self.counts[a]]
        self.coefs[a, self.rows[b]] = coefs[self.counts[a] :]
        self.outcomes[pair] = outcome

    def trained(self) -> Trained:
        outcomes, is_walkover = self.outcomes.T.copy(), ~self.is_contested
        outcomes[:, is_walkover] = 0  # a class with no weight loses every vote
        outcomes[0, is_walkover] = np.where(self.counts[self.firsts[is_walkover]], 1, -1)
        used = np.flatnonzero(self.coefs.any(axis=0))
        counts = np.diff(np.searchsorted(used, self.starts))
        return Trained(self.order[used], counts, self.coefs.take(used, 1), Outcome(*outcomes))


@np.errstate(invalid="ignore", over="ignore")  # a hard margin may be unbounded
def _with_weights(trained: Trained, X: Any, gram: Gram) -> Trained:
    """For the linear kernel, add up the weights, and move the intercepts to the origin of X."""
    if gram.kernel.name != "linear":
        return trained
    origin = gram.origin()
    weights = np.zeros((len(trained.outcomes.intercept), X.shape[1]))
    vectors, numbers = X[trained.support], pair_numbers(len(trained.counts))
    vectors = vectors - origin if isinstance(X, np.ndarray) else moments.shifted(vectors, origin)
    stops = np.cumsum(trained.counts)
    for first, stop, pairs in zip(stops - trained.counts, stops, numbers, strict=True):
        coefs, own = trained.coefs[:, first:stop], vectors[first:stop]
        weights[pairs] += (
            np.einsum("ci,ij->cj", coefs, own) if isinstance(X, np.ndarray) else coefs @ own
        )
    intercepts = trained.outcomes.intercept - np.einsum("cj,j->c", weights, origin)
    return trained._replace(
        outcomes=trained.outcomes._replace(intercept=intercepts), weights=weights
    )
