"""State classification and regression as dual problems, and solve them.

Classification has one problem for each pair of classes, in which the first class is positive. The
coefficients of all pairs share one array, laid out as in `svm_machine.pair_numbers`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import moments, svm_primal, svm_small
from fastml._drivers.kernel_cache import Band, View
from fastml._drivers.kernel_values import Gram, Kernel
from fastml._drivers.svm_dual import (
    TICKS,
    WORKING_SET,
    Outcome,
    Precisions,
    Problem,
    Settings,
    solve,
)
from fastml._drivers.svm_machine import Machine, pair_numbers
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_all
from fastml._runtime.progress import Advance, progress_bar

# So far, a column may be offset before gamma="scale" stops counting that as variance.
_MOST_VARIANCE_BETWEEN_COLUMNS = 100
# Up to so many rows, SMO beats Newton's method if it needs no more than so many steps for each.
_MOST_TRIAL_ROWS, _TRIAL_STEPS = 2000, 25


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
    n_columns = X.shape[1]
    if not isinstance(X, np.ndarray) and 0 < 4 * X.nnz < n_columns:  # skip the empty columns
        used, places = np.unique(X.indices, return_inverse=True)
        X = type(X)((X.data, places.astype(X.indptr.dtype), X.indptr), (X.shape[0], len(used)))
    means, variances = moments.column_moments(X, weights)
    within, mean = variances.sum(), means.sum() / n_columns
    total = within + np.square(means - mean).sum() + (n_columns - len(means)) * mean**2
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
    if _should_drop(ids := np.flatnonzero(costs), costs, kernel):
        found = train_regression(X[ids], kernel, y[ids], costs[ids], epsilon, settings, verbose)
        return found._replace(support=ids[found.support])
    level = float(np.partition(y[ids], len(ids) // 2)[len(ids) // 2])
    problem = Problem(y[ids].astype(np.float64) - level, -costs[ids], costs[ids], epsilon)

    def trained(coefs: Array, outcome: Outcome, weights: Array | None = None) -> Trained:
        used, outcome = np.flatnonzero(coefs), outcome._replace(intercept=outcome.intercept + level)
        outcomes = Outcome(*np.array(outcome)[:, None])
        return Trained(ids[used], np.array([len(used)]), coefs[None, used], outcomes, weights)

    def by_dual(settings: Settings) -> Trained:
        grams = Precisions(X, kernel, len(ids), costs.max(), settings.tol)
        view = View.of(band := Band(grams.first, ids, settings.cache_bytes))
        rest = settings._replace(cache_bytes=settings.cache_bytes - band.size)
        return _with_weights(trained(*solve(problem, view, grams, rest, advance)), X, grams.first)

    def by_primal() -> Trained:
        coefs, outcome, weights = svm_primal.solve(X, problem, settings.tol)
        advance(TICKS)
        return trained(coefs, outcome, weights[None])

    with progress_bar("SVR", TICKS, verbose) as advance:
        return _by_best_route(by_dual, by_primal, X, kernel, costs, len(ids), settings)


def train_classes(
    X: Any, kernel: Kernel, codes: Array, k: int, costs: Array, settings: Settings, verbose: bool
) -> Trained:
    require_memory(8 * k * (len(codes) + 10 * k), f"The coefficients of {k:,} classes")
    if _should_drop(ids := np.flatnonzero(costs), costs, kernel):
        found = train_classes(X[ids], kernel, codes[ids], k, costs[ids], settings, verbose)
        return found._replace(support=ids[found.support])
    pairs = _Pairs(codes, k, costs, settings)

    def by_dual(settings: Settings) -> Trained:
        grams = Precisions(X, kernel, pairs.largest, costs.max(), settings.tol)
        is_open = pairs.is_contested
        if pairs.largest <= WORKING_SET:
            is_open = is_open & ~pairs.solve_small(grams.first)
        advance(TICKS * int(np.count_nonzero(~is_open)))
        if is_open.any():
            pairs.solve_duals(np.flatnonzero(is_open), grams, settings, advance)
        return _with_weights(pairs.trained(), X, grams.first)

    def by_primal() -> Trained:
        weights = pairs.solve_primals(X, advance)
        return pairs.trained()._replace(weights=weights)

    with progress_bar("SVC", TICKS * len(pairs.firsts), verbose) as advance:
        return _by_best_route(by_dual, by_primal, X, kernel, costs, pairs.largest, settings)


def held_out_decisions(
    X: Any, kernel: Kernel, codes: Array, k: int, costs: Array, settings: Settings, folds: Array
) -> Array:
    """Return decisions[row, other class], each from a fit without the row's fold, if it has one."""
    pairs, decisions = _Pairs(codes, k, costs, settings), np.zeros((len(codes), k - 1))
    left = np.arange(folds.max() + 1)
    if pairs.largest <= WORKING_SET and len(left):
        # A row that costs nothing changes nothing, and SMO keeps its residual all the same.
        own = folds[pairs.order]
        each = np.where(own == left[:, None], 0, pairs.costs)
        gram = Gram(X, kernel, np.float64)
        found = svm_small.solve(gram, pairs.order, pairs.starts, each, settings)
        decisions[pairs.order] = found.decisions[own, :, np.arange(len(own))]
        left = left[(pairs.is_contested & ~found.is_optimal).any(axis=1)]
    for fold in left:
        kept, held = np.where(folds == fold, 0, costs), np.flatnonzero(folds == fold)
        trained = train_classes(X, kernel, codes, k, kept, settings, False)
        rows, vectors, intercepts = X[held], trained.weights, trained.outcomes.intercept
        if kernel.name == "precomputed":
            rows = rows[:, trained.support]
        elif kernel.name != "linear":
            vectors = X[trained.support]
        machine = Machine(vectors, kernel, trained.coefs, trained.counts, intercepts, 1.0)
        by_pair = machine.apply(rows, np.transpose, len(intercepts))
        decisions[held] = np.take_along_axis(by_pair, pair_numbers(k)[codes[held]], axis=1)
    return decisions


def _by_best_route(
    by_dual: Callable[[Settings], Trained],
    by_primal: Callable[[], Trained],
    X: Any,
    kernel: Kernel,
    costs: Array,
    size: int,
    settings: Settings,
) -> Trained:
    """The linear kernel has two routes. If the quicker falls short of `tol`, the other is tried."""
    if kernel.name != "linear" or not svm_primal.can_solve(X, settings):
        return by_dual(settings)
    is_tall = size > max(WORKING_SET, X.shape[1] ** 2 / 20) and costs.max() < np.inf
    routes: list[Callable[[], Trained]] = [partial(by_dual, settings), by_primal]
    if is_tall:
        routes.reverse()
    if is_tall and size <= _MOST_TRIAL_ROWS:
        routes.insert(0, partial(by_dual, settings._replace(max_iter=_TRIAL_STEPS * size)))
    attempts = []
    for route in routes:
        attempts.append(route())
        if attempts[-1].outcomes.gap.max() <= settings.tol:
            return attempts[-1]
    return min(attempts, key=lambda each: np.nan_to_num(each.outcomes.gap.max(), nan=np.inf))


def _should_drop(used: Array, costs: Array, kernel: Kernel) -> bool:
    """Rows without weight must not count in the centre of the rows, or in their rounding."""
    return 0 < len(used) < len(costs) and kernel.name != "precomputed"


class _Pairs:
    """The rows in order of class, and the results of each pair of classes."""

    def __init__(self, codes: Array, k: int, costs: Array, settings: Settings) -> None:
        order = np.argsort(codes, kind="stable")
        order = order[costs[order] > 0]
        starts = np.searchsorted(codes[order], np.arange(k + 1))
        self.order, self.starts, self.costs, self.settings = order, starts, costs[order], settings
        self.counts = np.diff(starts)
        classes = np.arange(len(self.counts))
        self.rows = [slice(starts[c], starts[c + 1]) for c in classes]
        self.firsts, self.seconds = np.nonzero(classes[:, None] < classes)
        self.is_contested = self.counts[self.firsts] * self.counts[self.seconds] > 0
        self.largest = int(np.sort(self.counts)[-2:].sum())
        self.coefs = np.zeros((len(classes) - 1, len(order)))
        self.outcomes = np.zeros((len(self.firsts), len(Outcome._fields)))

    def solve_small(self, gram: Gram) -> Array:
        """Return which pairs plain SMO has solved."""
        found = svm_small.solve(gram, self.order, self.starts, self.costs[None], self.settings)
        self.coefs, self.outcomes = found.coefs[0], found.outcomes[0]
        return found.is_optimal[0]

    def solve_duals(
        self, chosen: Array, grams: Precisions, settings: Settings, advance: Advance
    ) -> None:
        cache_bytes = settings.cache_bytes
        for_each_row = cache_bytes / len(self.order)
        bands = {
            c: Band(grams.first, self.order[self.rows[c]], for_each_row * self.counts[c])
            for c in np.flatnonzero(self.counts)
        }
        cache_bytes -= sum(band.size for band in bands.values())
        settings = settings._replace(cache_bytes=cache_bytes / len(chosen))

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
