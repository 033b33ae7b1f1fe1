"""One solver for every generalised linear model.

Each step multiplies the gradient by an inverse Hessian, corrected by L-BFGS for the steps since
that was made. Making it anew at each step is Newton's method. How often, and in how much detail,
follows from its cost against that of a pass over the rows. Every test is in the Hessian's own norm,
so the columns' units play no part.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._drivers import glm_curvature, glm_steps, glm_wide
from fastml._drivers.families import Dirichlet
from fastml._drivers.glm_curvature import Detail
from fastml._drivers.glm_problem import Objective, Point, Problem
from fastml._drivers.glm_steps import Memory, Step
from fastml._drivers.likelihoods import OneScore
from fastml._runtime.kinds import Array
from fastml._runtime.progress import progress_bar

# Costs in nanoseconds: the Python around a step, and a pass that is too short to economise on.
_STEP_COST, _CHEAP = 100_000, 1_000_000
# The most numbers in the factors of a Hessian, unless Newton's method is asked for by name.
_MOST_FACTORS = 2**23
_MEMORY, _STEPS_AN_ITERATION = 10, 25
# An objective that has fallen to this share of the null model's is as good as zero.
_VANISHED = 1e-13
_MOST_PRECISION = 1e12


class Settings(NamedTuple):
    solver: str  # "auto", "newton", "lbfgs" or "gd"
    max_iter: int
    tol: float
    verbose: bool = False


class Fit(NamedTuple):
    params: Array
    n_iter: int
    converged: bool
    is_exact: bool  # whether the loss has vanished
    objectives: Array  # at the start and after each step


class _Guide:
    """Proposes steps, and decides when the Hessian is worth making again."""

    memory: Memory

    def __init__(self, problem: Objective, solver: str) -> None:
        self.problem, self.solver, size = problem, solver, math.prod(problem.shape)
        self.pass_cost = _STEP_COST + problem.n_rows * problem.row_cost + 40 * size
        scaling, blocks, whole = glm_curvature.details(problem)
        # A sample has 30 rows for each parameter: fewer where they are dear, more where cheap.
        for_a_pass = self.pass_cost / whole.cost_per_row
        self.n_drawn = max(6 * size, min(30 * size, 2 * for_a_pass), for_a_pass / 3)
        self.taxes = glm_steps.taxes_of(problem) if problem.model.l1 else None
        self.choices = [scaling]
        if solver != "gd" and self.taxes is None:
            if by_rows := glm_wide.by_rows(problem, _MOST_FACTORS):
                self.choices = [by_rows] if by_rows.is_needed else [scaling, by_rows]
            elif size * problem.shape[1] <= _MOST_FACTORS:
                self.choices += [blocks] * (problem.shape[0] > 1 or solver == "lbfgs")
        if solver == "newton" or (solver == "auto" and size**2 <= _MOST_FACTORS):
            is_cheap = whole.cost(self.n_drawn) < 3 * self.pass_cost + 10 * _CHEAP
            self.choices = [whole] if is_cheap or solver == "newton" else [*self.choices, whole]
        self.whole, self.detail = whole, self.choices[0]
        self.is_small = self.detail is whole and whole.cost(np.inf) < _CHEAP / 2
        # Since the start, and since the Hessian was made.
        self.spent = self.spent_since = self.gained_since = 0.0
        self.last_gain, self.has_misled = np.inf, False

    @property
    def is_newton(self) -> bool:
        return self.detail is self.whole

    def step(self, point: Point, enough: float) -> Step:
        """Return a step from the point that was evaluated last. A gain of `enough` ends the fit."""
        if not self.spent or self.solver == "newton" or self.is_small:
            step = self._fresh_step(point, self.detail)
        elif self.has_misled and (
            not self.is_exact or self.whole.cost(np.inf) < 10 * self.spent_since
        ):
            self.n_drawn *= 3
            step = self._fresh_step(point, self.detail)
        else:
            step = self._step(point)
            if (
                step.gain > enough
                and self.solver != "gd"
                and (detail := self._due(point, step.gain, enough))
            ):
                step = self._fresh_step(point, detail)
        if (
            self.is_newton
            and not self.is_exact
            and not 0 <= step.gain <= 100 * abs(point.objective)
        ):
            self.n_drawn = np.inf  # no true step promises that, so the sample has missed something
            step = self._fresh_step(point, self.detail)
        return step

    def _fresh_step(self, point: Point, detail: Detail) -> Step:
        self._refresh(detail)
        return self._step(point)

    def learn(self, before: Point, after: Point, step: Step, n_passes: int) -> None:
        cost = n_passes * self.pass_cost + self.detail.cost_per_step
        self.spent, self.spent_since = self.spent + cost, self.spent_since + cost
        self.gained_since += before.objective - after.objective
        self.last_gain, self.has_misled = step.gain, self.is_newton and n_passes > 2
        if self.taxes is None or not self.is_newton:
            self.memory.learn(before, after)

    def _step(self, point: Point) -> Step:
        if self.taxes is None:
            return glm_steps.smooth_step(point, self.memory)
        if self.is_newton:
            return glm_steps.proximal_step(point, self.matrix, self.taxes)
        return glm_steps.orthant_step(point, self.memory, self.taxes)

    def _due(self, point: Point, gain: float, enough: float) -> Detail | None:
        """A better Hessian is made once the steps without it have cost as much as it does."""
        affordable = [each for each in self.choices if each.cost(self.n_drawn) <= self.spent]
        best, slowness = (
            max([*affordable, self.detail], key=self.choices.index),
            gain / self.last_gain,
        )
        if best is not self.detail:
            # At this pace, would the steps end before the change had paid for itself?
            n_steps = 2 * best.cost(self.n_drawn) / self.pass_cost
            is_slow = slowness > 0.1 and gain * min(slowness, 1) ** n_steps > enough
            return best if is_slow else None
        cost = best.cost(self.n_drawn)
        is_stale = self.gained_since > 0.02 * abs(point.objective)
        if not self.is_newton:
            is_urgent = is_stale and isinstance(best, glm_wide.ByRows)
            wait = 2 * cost if is_urgent else max(3 * cost, self.spent / 2)
            return best if self.spent_since >= wait else None
        if is_stale:
            return best if cost <= 3 * self.spent_since else None
        if slowness > 0.1 and best.cost(3 * self.n_drawn) <= self.spent_since * (
            1 if self.taxes is None else 3
        ):
            self.n_drawn *= 3  # the sample may be what holds it back
            return best
        return None

    def _refresh(self, detail: Detail) -> None:
        self.is_exact = (
            self.solver == "newton"
            or detail.cost(np.inf) < 1.3 * detail.cost(self.n_drawn) + _CHEAP
        )
        n_drawn, self.detail = np.inf if self.is_exact else self.n_drawn, detail
        self.spent_since = self.gained_since = 0.0
        if self.taxes is not None and self.is_newton:
            self.matrix = glm_curvature.hessian(self.problem, n_drawn)
        elif self.spent and not self.is_newton:  # the corrections still know what it leaves out
            del self.memory.inverse  # or both would be held at once
            self.memory.inverse = detail.build(self.problem, n_drawn)
            self.memory.least_scale = detail.least_scale
        else:
            self.memory = Memory(
                detail.build(self.problem, n_drawn),
                detail.least_scale,
                _MEMORY * (self.solver != "gd"),
            )


def fit(problem: Objective, settings: Settings, start: Array | None = None) -> Fit:
    """Minimise the objective. A Dirichlet or beta family is left with its best precision."""
    family = problem.model.likelihood.family
    found = minimise(problem, settings, start)
    if not isinstance(family, Dirichlet):
        return found
    # Coefficients and precision take turns. They are nearly independent, so few turns do.
    for _ in range(settings.max_iter):
        before = family.precision
        _fit_precision(problem, family, found.params)
        if abs(np.log(family.precision / before)) <= settings.tol**2:
            return found
        found = minimise(problem, settings, found.params)
    return found._replace(converged=False)


def precision_sums(problem: Problem, params: Array) -> tuple[float, ...]:
    (_, y, weights, _), family = problem.sample, problem.model.likelihood.family
    assert isinstance(family, Dirichlet)
    return tuple(weights @ terms for terms in family.precision_terms(y, problem.means(params)))


def _fit_precision(problem: Objective, family: Dirichlet, params: Array) -> None:
    for _ in range(100):
        first, second = problem.pieces.total(precision_sums, params)
        # Newton's step in 1 / precision, in which the slope is nearly linear.
        factor = (
            1 / np.clip(1 + first / second, 1e-2, 1e2)
            if first < 0
            else np.exp(-min(first / second, 2))
        )
        family.precision = min(family.precision * float(factor), _MOST_PRECISION)
        if abs(factor - 1) < 1e-5 or family.precision == _MOST_PRECISION:
            return


def minimise(
    problem: Objective, settings: Settings, start: Array | None, noise: float = 0.0
) -> Fit:
    """Steps that gain no more than `noise` times the objective are not worth taking."""
    null_objective, slopes = problem.null_fit()
    guide = _Guide(problem, settings.solver)
    if start is None and settings.solver == "auto" and not noise and isinstance(problem, Problem):
        assert slopes is not None
        start = _from_a_sample(problem, settings, slopes, guide)
    point = _first_point(problem, start, null_objective)
    objectives = [point.objective]
    floor = _VANISHED * abs(null_objective if np.isfinite(null_objective) else point.objective)
    n_iterations, converged = 0.0, False
    with progress_bar("fit", settings.max_iter, settings.verbose) as advance:
        while n_iterations < settings.max_iter and not converged:
            share = noise or _enough(problem, guide, settings.tol)
            step = guide.step(point, enough := max(share * abs(point.objective), floor))
            counted = math.ceil(n_iterations)
            is_whole = settings.solver == "gd" or (guide.is_newton and not guide.spent_since)
            n_iterations += 1 if is_whole else 1 / _STEPS_AN_ITERATION
            advance(math.ceil(n_iterations) - counted)
            if not step.gain > enough:
                if guide.is_newton and step.gain > 0 and not _may_leave_range(problem):
                    point = point._replace(params=step.taken(point.params))
                converged = True
                continue
            after, n_passes = glm_steps.search(problem, point, step)
            if after is None:  # rounding, or the edge of the family's range, allows no more
                converged = step.gain < 1e7 * floor + 1e-20 * problem.weight
                break
            guide.learn(point, after, step, n_passes)
            objectives.append((point := after).objective)
            converged = len(objectives) > 4 and min(objectives[-4:]) >= objectives[-5]
    n_iter = min(math.ceil(n_iterations), settings.max_iter)
    return Fit(
        point.params, n_iter, converged, point.objective <= 1e3 * floor, np.array(objectives)
    )


def _enough(problem: Objective, guide: _Guide, tol: float) -> float:
    """Return the share of the objective that a last step may promise to gain."""
    is_quadratic = guide.is_small and problem.model.likelihood.has_true_curvature
    if guide.pass_cost < _CHEAP / 4 and guide.solver != "gd" and not is_quadratic:
        return 1e-4 * tol**2
    # Newton's gain is known well enough to hold every coefficient to a small part of its error.
    return tol**2 * (min(1, 5e5 / problem.n_rows) if guide.is_newton else 1)


def _may_leave_range(problem: Objective) -> bool:
    likelihood = problem.model.likelihood
    if not isinstance(likelihood, OneScore) or likelihood.kernel:
        return False
    with np.errstate(all="ignore"):
        ends, (low, high) = likelihood.link.mean(np.array([-9.0, 9.0])), likelihood.family.bounds
    return not (low < ends.min() and ends.max() < high)


def _from_a_sample(
    problem: Problem, settings: Settings, slopes: Array, guide: _Guide
) -> Array | None:
    """Take the first, rough steps on a part of the rows, which favours those that fit worst."""
    size, weights = math.prod(problem.shape), problem.sample.weights
    n_drawn = max(problem.n_rows / 16, 20 * size)
    if (
        guide.pass_cost < 4 * _CHEAP
        or n_drawn > problem.n_rows / 4
        or not 0 < slopes.sum() < np.inf
    ):
        return None
    rows, chances = problem.draw(slopes / slopes.sum() + weights / weights.sum(), 2 / n_drawn)
    part = Problem(
        problem.sample.take(rows, weights[rows] / chances), problem.model, problem.origin
    )
    return minimise(part, settings._replace(verbose=False), None, noise=size / n_drawn).params


def _first_point(problem: Objective, start: Array | None, null_objective: float) -> Point:
    if start is not None:
        point = problem.evaluate(start)
        if np.isfinite(point.objective) and not point.objective > null_objective:
            return point
    point = problem.evaluate(problem.null_params())
    if not np.isfinite(point.objective) and isinstance(problem.model.likelihood, OneScore):
        point = problem.evaluate(np.mean(problem.pieces.each(_regressed_scores), axis=0))
    if not np.isfinite(point.objective):
        raise ValueError(
            "No coefficients were found whose means lie in the family's range. "
            "Fit an intercept, check the offset, or use the family's default link."
        )
    return point


def _regressed_scores(problem: Problem) -> Array:
    """Return the least-squares fit to the scores of the targets, drawn halfway to their mean."""
    from fastml._drivers import descent
    from fastml._drivers.least_squares_rows import Data

    (X, y, weights, offsets), likelihood = problem.sample, problem.model.likelihood
    assert isinstance(likelihood, OneScore)
    with np.errstate(all="ignore"):
        scores = np.nan_to_num(
            likelihood.link.score((y + np.average(y, 0, weights)) / 2), posinf=0, neginf=0
        )
    wanted = scores[:, None] - (0 if offsets is None else offsets)
    data = Data(X, wanted, weights, problem.model.has_intercept)
    found = descent.fit_rows(data, np.zeros(1), descent.Settings(True, None, 100, 1e-6))
    params = np.append(found.coef, found.intercept + problem.centre @ found.coef)
    return params[None, : problem.shape[1]]
