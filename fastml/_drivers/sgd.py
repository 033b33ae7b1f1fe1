"""Stochastic gradient descent on the mean weighted loss plus l2 |b|^2 / 2 + l1 |b|_1.

The named schedules step in the user's units. "auto" centres and scales each column as a change of
variables, takes steps that cannot overshoot, and slows down whenever the objective stalls.
"""

import math
from typing import NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.histories import sum_histories
from fastml._drivers.sgd_columns import Columns, tally
from fastml._drivers.sgd_epochs import Job, Run, Settings
from fastml._drivers.sparse_rows import used_columns
from fastml._kernels import sgd, sgd_losses
from fastml._kernels.sgd import MASS
from fastml._kernels.sgd_batches import Schedule
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import WORTH_A_THREAD, run_all
from fastml._runtime.progress import progress_bar

LOSSES = {
    "squared_error": sgd_losses.SQUARED,
    "huber": sgd_losses.HUBER,
    "epsilon_insensitive": sgd_losses.INSENSITIVE,
    "squared_epsilon_insensitive": sgd_losses.SQUARED_INSENSITIVE,
    "log_loss": sgd_losses.LOGISTIC,
    "hinge": sgd_losses.HINGE,
    "squared_hinge": sgd_losses.SQUARED_HINGE,
    "modified_huber": sgd_losses.MODIFIED_HUBER,
    "perceptron": sgd_losses.PERCEPTRON,
}
# How far a first step of "auto" reaches, in scores for each unit of slope.
_REACH = {"log_loss": 8.0, "hinge": 4.0}
# The steps, for each unit of a row's squared length, after which "auto" begins to slow down.
_PLATEAU = 10


class State(NamedTuple):
    """What training needs in order to go on."""

    # By model, field and column, with the intercept last. The fields are the coefficients, and as
    # many of the next ones in the kernel's model as are in use.
    models: Array
    n_steps: Array
    tallies: Array  # of each column, and then of the target
    weight: float
    n_rows: int
    length: float  # the mean squared length of a scaled row

    @classmethod
    def starting_at(cls, coef: Array) -> "State":
        return cls(coef[:, None], np.zeros(len(coef)), np.zeros((coef.shape[1], 4)), 0.0, 0, 0.0)

    def reported(self, average_from: float) -> Array:
        if average_from == np.inf:
            return self.models[:, 0]
        counts = np.maximum(self.n_steps - average_from, 1)
        return self.models[:, 0] - self.models[:, 1] / counts[:, None]


class Outcome(NamedTuple):
    state: State
    costs: Array  # of each epoch, summed over the models
    converged: bool


def train(job: Job, state: State, settings: Settings, rng: "np.random.Generator") -> Outcome:
    """A sparse batch is trained on the columns that it touches, and costs little for the rest."""
    X, n_fields = job.X, 4 if settings.l1 else 2 if settings.average_from < np.inf else 1
    require_memory(8 * X.shape[1] * (4 * n_fields * len(state.models) + 30), "These coefficients")
    if (lacking := n_fields - state.models.shape[1]) > 0:
        state = state._replace(models=np.pad(state.models, ((0, 0), (0, lacking), (0, 0))))
    if isinstance(X, np.ndarray) or X.shape[1] < 2 * X.nnz:
        return _train(job, state, settings, rng)
    used, numbers = used_columns(X)
    is_needed = state.tallies[:, MASS] > state.weight / 2  # centred, so present even when zero
    is_needed[used] = is_needed[-1] = True
    kept = np.flatnonzero(is_needed)
    columns = np.searchsorted(kept, used).astype(X.indices.dtype)[numbers]
    narrow = type(X)((X.data, columns, X.indptr), (X.shape[0], len(kept) - 1))
    part = state._replace(models=state.models[..., kept], tallies=state.tallies[kept])
    found = _train(job._replace(X=narrow), part, settings, rng)
    models, tallies = state.models.copy(), state.tallies.copy()
    models[..., kept], tallies[kept] = found.state.models, found.state.tallies
    return found._replace(state=found.state._replace(models=models, tallies=tallies))


def _train(job: Job, state: State, settings: Settings, rng: "np.random.Generator") -> Outcome:
    weights = job.targets[:, 1] * (1 if job.held_out is None else ~job.held_out)
    rows = np.flatnonzero(weights).astype(np.int32)
    state, columns = _survey(job, weights, len(rows), state, settings)
    if state.n_rows != state.weight:
        job.targets[:, 1] *= state.n_rows / state.weight
    rule, schedule = _plan(state, settings, job, len(rows))
    models, seeds = range(len(state.models)), rng.integers(2**62, size=len(state.models)).tolist()

    def fit_one(model: int) -> tuple[Array, float, list[float], bool]:
        own = rule._replace(positive=job.positives[model])
        run = Run(job, settings, columns, own, schedule, state.models[model], state.n_steps[model])
        costs, converged = run.epochs(rows, seeds[model], advance)
        return run.finish(), run.n_steps, costs, converged

    cost = len(rows) * 3 * linear.row_cost(job.X, 1) * min(settings.max_epochs, 10)
    with progress_bar("fit", settings.max_epochs * len(models), settings.verbose) as advance:
        found = run_all(fit_one, models) if cost > WORTH_A_THREAD else list(map(fit_one, models))
    fields, n_steps, costs, converged = zip(*found, strict=True)
    state = state._replace(models=np.array(fields), n_steps=np.array(n_steps))
    return Outcome(state, sum_histories(costs), all(converged))


def _survey(
    job: Job, weights: Array, n_rows: int, state: State, settings: Settings
) -> tuple[State, Columns]:
    """Add the rows to the tallies, and bring the state up to date with them."""
    is_auto, before, tallies = settings.schedule == "auto", state, state.tallies.copy()
    y, weight = np.ascontiguousarray(job.targets[:, :1]), float(weights.sum())
    tally(job.X, weights, tallies[:-1], is_first=not before.weight)
    if is_regression := math.isnan(job.positives[0]):
        tally(y, weights, tallies[-1:], is_first=not before.weight)
    state = state._replace(
        tallies=tallies, weight=state.weight + weight, n_rows=state.n_rows + n_rows
    )
    columns = Columns.of(tallies[:-1], state.weight, is_auto and settings.has_intercept)
    if not is_auto:
        return state, columns

    models = state.models.copy()
    coef = models[:, 0]
    if before.weight:
        # A coefficient that was learnt on a far smaller spread would now throw the scores far off.
        earlier = Columns.of(before.tallies[:-1], before.weight, settings.has_intercept)
        grown = np.flatnonzero((columns.squares > 9 * earlier.squares) & (earlier.squares > 0))
        cuts = coef[:, grown] * (1 - 3 * np.sqrt(earlier.squares[grown] / columns.squares[grown]))
        coef[:, grown] -= cuts
        coef[:, -1] += cuts @ earlier.centres[grown]
    elif is_regression and settings.has_intercept and not coef.any():
        coef[:, -1] = _typical(y[:, 0], weights, settings)[0]
    masses = np.where(columns.centres != 0, weight, tallies[:-1, MASS] - before.tallies[:-1, MASS])
    total = before.length * before.weight + np.einsum(
        "i,i,i", masses, columns.squares, columns.step_sizes()
    )
    return state._replace(models=models, length=float(total / state.weight)), columns


def _typical(y: Array, weights: Array, settings: Settings) -> tuple[float, float]:
    """Return a level of the targets and their distance from it; medians, for robust losses."""
    if settings.loss.startswith("squared"):
        return np.einsum("i,i", weights, y) / weights.sum(), 0.0
    few = y[weights > 0][:: len(y) // 4096 + 1]
    level = float(np.median(few))
    return level, float(np.median(abs(few - level)))


def _plan(state: State, settings: Settings, job: Job, n_rows: int) -> tuple[sgd.Rule, Schedule]:
    loss, rate, start, power = LOSSES[settings.loss], settings.eta0, 1.0, 0.0
    fade, implicit, unseen = 0.0, 0.0, 0.0
    match settings.schedule:
        case "invscaling":
            power = settings.power_t
        case "optimal":  # Bottou's 1 / (alpha (t0 + t)), from a first rate of alpha^-1/4
            rate, start, power = 1 / settings.alpha, settings.alpha**-0.75, 1.0
        case "pa1" | "pa2":  # passive-aggressive steps are implicit ones at a fixed rate
            implicit, unseen = 1.0, float(settings.has_intercept)
            if settings.schedule == "pa2":
                loss = LOSSES[f"squared_{settings.loss}"]
        case "auto":
            length = max(state.length + settings.has_intercept, 1)
            start, power, implicit = _PLATEAU * length, 0.5, 1.0
            rate = settings.eta0 / 0.01 * _reach(state, settings, job) / length * math.sqrt(start)
            fade = settings.is_whole / (settings.max_epochs * n_rows)
    numbers = map(float, (settings.epsilon, np.nan, implicit, unseen, settings.average_from))
    rule = sgd.Rule._make((loss, *numbers, int(settings.l1 > 0)))
    return rule, Schedule(*map(float, (rate, start, power, fade)))


def _reach(state: State, settings: Settings, job: Job) -> float:
    """A loss whose slope is bounded needs steps in the units of the target."""
    if not np.isnan(job.positives[0]) or settings.loss.startswith("squared"):
        return _REACH.get(settings.loss, 1.0)
    spread = math.sqrt(
        Columns.of(state.tallies[-1:], state.weight, settings.has_intercept).squares[0]
    )
    if settings.is_whole and settings.has_intercept:  # outliers should not set the step
        spread = min(
            spread, 3 * _typical(job.targets[:, 0], job.targets[:, 1], settings)[1] or spread
        )
    return max(1.0, spread / max(settings.epsilon, 1e-100)) if settings.loss == "huber" else spread
