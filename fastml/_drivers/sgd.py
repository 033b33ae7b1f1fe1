"""Stochastic gradient descent on the mean weighted loss plus l2 |b|^2 / 2 + l1 |b|_1.

The named schedules step in the user's units. "auto" centres and scales each column as a change of
variables, takes steps that cannot overshoot, and slows down whenever the objective stalls.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.sgd_columns import Columns, tally
from fastml._drivers.sparse_rows import used_columns
from fastml._kernels import sgd, sgd_losses
from fastml._kernels.sgd import ABOVE, BELOW, COEF, DECAY, LAG, MASS, STEP, TAX
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import WORTH_A_THREAD, checkpoint, run_all, slices
from fastml._runtime.progress import progress_bar
from fastml._runtime.vector import DOUBLES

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
# Epochs of fewer rows are judged several at a time, since their losses are noisy.
_LEAST_JUDGED = 500
_CHUNK_COST = 10_000_000


class Settings(NamedTuple):
    loss: str
    epsilon: float
    l2: float
    l1: float
    alpha: float
    has_intercept: bool
    schedule: str
    eta0: float
    power_t: float
    average_from: float  # the steps that are left out of the average, or infinity
    shuffle: bool
    max_epochs: int
    is_whole: bool  # False for a batch that more will follow
    tol: float | None
    patience: int
    verbose: bool


class State(NamedTuple):
    """What training needs in order to go on. Arrays are by model, and the intercept comes last."""

    coef: Array
    lags: Array | None  # see the kernel's table
    owed: Array | None
    n_steps: Array
    tallies: Array  # of each column, and then of the target
    weight: float
    n_rows: int
    length: float  # the mean squared length of a scaled row

    @classmethod
    def starting_at(cls, coef: Array) -> "State":
        return cls(coef, None, None, np.zeros(len(coef)), np.zeros((coef.shape[1], 4)), 0.0, 0, 0.0)

    def reported(self, average_from: float) -> Array:
        if self.lags is None:
            return self.coef
        return self.coef - self.lags / np.maximum(self.n_steps - average_from, 1)[:, None]


class Job(NamedTuple):
    X: Any
    targets: Array  # each row's target and weight
    positives: list[float]  # for each model, the class that it tells from the rest, or NaN
    held_out: Array | None  # marks the rows that judge when to stop


class Outcome(NamedTuple):
    state: State
    n_epochs: int
    converged: bool


def train(job: Job, state: State, settings: Settings, rng: "np.random.Generator") -> Outcome:
    """A sparse batch is trained on the columns that it touches, and costs little for the rest."""
    X = job.X
    require_memory(8 * X.shape[1] * (4 * len(state.coef) + 30), "These coefficients")
    if isinstance(X, np.ndarray) or X.shape[1] < 2 * X.nnz:
        return _train(job, state, settings, rng)
    used, numbers = used_columns(X)
    is_needed = state.tallies[:, MASS] > state.weight / 2  # centred, so present even when zero
    is_needed[used] = is_needed[-1] = True
    kept = np.flatnonzero(is_needed)
    columns = np.searchsorted(kept, used).astype(X.indices.dtype)[numbers]
    narrow = type(X)((X.data, columns, X.indptr), (X.shape[0], len(kept) - 1))
    by_column = {
        name: part
        for name in ("coef", "lags", "owed")
        if (part := getattr(state, name)) is not None
    }
    parts: dict[str, Any] = {name: part[..., kept] for name, part in by_column.items()}
    found = _train(
        job._replace(X=narrow), state._replace(tallies=state.tallies[kept], **parts), settings, rng
    )

    parts = {"tallies": state.tallies.copy()}
    parts["tallies"][kept] = found.state.tallies
    for name in ("coef", "lags", "owed"):
        if (part := getattr(found.state, name)) is not None:
            parts[name] = (
                np.array(by_column[name])
                if name in by_column
                else np.zeros((*part.shape[:-1], len(is_needed)))
            )
            parts[name][..., kept] = part
    return found._replace(state=found.state._replace(**parts))


def _train(job: Job, state: State, settings: Settings, rng: "np.random.Generator") -> Outcome:
    weights = job.targets[:, 1] * (1 if job.held_out is None else ~job.held_out)
    order = np.flatnonzero(weights).astype(np.int32)
    state, columns, sizes = _survey(job, weights, len(order), state, settings)
    job.targets[:, 1] *= state.n_rows / state.weight
    rule, seeds = (
        _first_rule(state, settings, job, len(order)),
        rng.integers(2**62, size=len(state.coef)),
    )

    def fit_one(model: int) -> tuple[Array, float, int, bool]:
        run = _Run(job, columns, rule._replace(positive=job.positives[model]), state.n_steps[model])
        run.fill(state, model, sizes, settings)
        n_epochs, converged = run.epochs(order.copy(), settings, int(seeds[model]), advance)
        return run.results(), run.n_steps, n_epochs, converged

    models, cost = (
        range(len(state.coef)),
        len(order) * linear.row_cost(job.X, 1) * min(settings.max_epochs, 10),
    )
    with progress_bar("fit", settings.max_epochs * len(models), settings.verbose) as advance:
        found = run_all(fit_one, models) if cost > WORTH_A_THREAD else list(map(fit_one, models))
    fields, n_steps, n_epochs, converged = map(np.array, zip(*found, strict=True))
    lags = fields[:, 1].copy() if settings.average_from < np.inf else None
    owed = fields[:, 2:].copy() if settings.l1 else None
    state = state._replace(coef=fields[:, 0].copy(), lags=lags, owed=owed, n_steps=n_steps)
    return Outcome(state, int(n_epochs.max()), bool(converged.all()))


def _survey(
    job: Job, weights: Array, n_rows: int, state: State, settings: Settings
) -> tuple[State, Columns, Array]:
    """Add the rows to the tallies. Return the state, the columns and their step sizes."""
    is_auto, before, is_regression = settings.schedule == "auto", state, np.isnan(job.positives[0])
    y = np.ascontiguousarray(job.targets[:, :1]) if is_regression else np.zeros((0, 1))
    parts = (
        tally(job.X, weights, state.tallies[:-1]),
        tally(y, weights[: len(y)], state.tallies[-1:]),
    )
    state = state._replace(
        tallies=np.vstack(parts), weight=state.weight + weights.sum(), n_rows=state.n_rows + n_rows
    )
    columns = Columns.of(state.tallies[:-1], state.weight, is_auto and settings.has_intercept)
    if not is_auto:
        return state, columns, np.ones(len(columns.shares))

    coef = state.coef.copy()
    if before.weight:
        # A coefficient that was learnt on a far smaller spread would now throw the scores far off.
        earlier = Columns.of(before.tallies[:-1], before.weight, settings.has_intercept)
        grown = np.flatnonzero((columns.squares > 9 * earlier.squares) & (earlier.squares > 0))
        cuts = coef[:, grown] * (1 - 3 * np.sqrt(earlier.squares[grown] / columns.squares[grown]))
        coef[:, grown] -= cuts
        coef[:, -1] += cuts @ earlier.centres[grown]
    elif is_regression and settings.has_intercept and not coef.any():
        coef[:, -1] = _typical(y[:, 0], weights, settings)[0]
    sizes, added = columns.step_sizes(), state.tallies[:-1, MASS] - before.tallies[:-1, MASS]
    masses = np.where(columns.centres != 0, weights.sum(), added)
    total = before.length * before.weight + np.einsum("i,i,i", masses, columns.squares, sizes)
    return state._replace(coef=coef, length=total / state.weight), columns, sizes


def _typical(y: Array, weights: Array, settings: Settings) -> tuple[float, float]:
    """Return a level of the targets and their distance from it; medians, for robust losses."""
    if settings.loss.startswith("squared"):
        return np.einsum("i,i", weights, y) / weights.sum(), 0.0
    few = y[weights > 0][:: len(y) // 4096 + 1]
    level = float(np.median(few))
    return level, float(np.median(abs(few - level)))


def _first_rule(state: State, settings: Settings, job: Job, n_rows: int) -> sgd.Rule:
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
    numbers = (
        float(settings.epsilon),
        np.nan,
        float(rate),
        start,
        float(power),
        fade,
        implicit,
        unseen,
    )
    return sgd.Rule(loss, *numbers, float(settings.average_from), int(settings.l1 > 0))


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


class _Run:
    """The training of one model."""

    def __init__(self, job: Job, columns: Columns, rule: sgd.Rule, n_steps: float) -> None:
        self.job, self.columns, self.rule, self.n_steps = job, columns, rule, float(n_steps)
        X, width, n_fields = job.X, job.X.shape[1], 8 if rule.has_l1 else 4
        self.rows: Any
        if isinstance(X, np.ndarray):
            whole = aligned_zeros((n_fields + 1, linear.padded(width + 1, DOUBLES)), float)
            whole[-1, width] = 1
            self.rows = sgd.Dense(X, columns.centres, whole[-1])
            self.table, self.fields = whole[:-1].reshape(-1), whole[:-1, : width + 1]
        else:
            centred = np.append(np.flatnonzero(columns.centres), width)
            centres, room = np.append(columns.centres[centred[:-1]], -1), width + 1
            self.rows = sgd.Sparse(
                as_csr(X), n_fields, centred, centres, np.empty(room, np.int64), np.empty(room)
            )
            self.table = aligned_zeros(((width + 1) * n_fields,), float)
            self.fields = self.table.reshape(-1, n_fields).T
        self.chunk = int(_CHUNK_COST / (20 + 3 * linear.row_cost(X, 1))) + 1

    def fill(self, state: State, model: int, sizes: Array, settings: Settings) -> None:
        fields, shares = self.fields, self.columns.shares
        per_visit = np.divide(sizes, shares, out=np.zeros(len(sizes)), where=shares > 0)
        fields[COEF], fields[LAG] = (
            state.coef[model],
            0 if state.lags is None else state.lags[model],
        )
        fields[STEP, :-1], fields[STEP, -1] = sizes, settings.has_intercept
        fields[DECAY, :-1] = settings.l2 * per_visit
        if self.rule.has_l1:
            fields[TAX, :-1] = settings.l1 * per_visit
            fields[[ABOVE, BELOW]] = 0 if state.owed is None else state.owed[model]
        for field in (COEF, LAG):
            fields[field, -1] += np.einsum("i,i", fields[field, :-1], self.columns.centres)

    def results(self) -> Array:
        """Return the coefficients and lags about the user's origin, and any L1 that is owed."""
        found = self.fields[[COEF, LAG, ABOVE, BELOW][: 2 + 2 * self.rule.has_l1]]
        found[:2, -1] -= np.einsum("ij,j->i", found[:2, :-1], self.columns.centres)
        return found

    def _mean_loss(self, order: Array, rule: sgd.Rule) -> float:
        loss = np.zeros(1)
        for part in slices(0, len(order), self.chunk):
            checkpoint()
            sgd.descend(
                self.rows,
                self.job.targets,
                order[part],
                rule,
                self.n_steps + part.start,
                self.table,
                loss,
            )
        return float(loss[0]) / len(order)

    def _epoch(self, order: Array, settings: Settings, seed: int) -> float:
        """Take a step on each row, and return the figure by which progress is judged."""
        for part in slices(0, len(order) * settings.shuffle, 1 << 21):
            sgd.shuffle(order, part.start, part.stop, hash((seed, self.n_steps, part.start)))
        loss = self._mean_loss(order, self.rule)
        self.n_steps += len(order)
        coef = self.fields[COEF, :-1]
        loss += settings.l2 / 2 * np.einsum("i,i", coef, coef) + (
            settings.l1 and settings.l1 * abs(coef).sum()
        )
        if not math.isfinite(loss):
            raise ValueError(
                "Floating-point overflow: the steps are too long for the scale of X or y. "
                'Use learning_rate="auto", which adapts to it.'
            )
        if self.job.held_out is None:
            return loss
        return self._mean_loss(
            np.flatnonzero(self.job.held_out).astype(np.int32), self.rule._replace(rate=0.0)
        )

    def epochs(
        self, order: Array, settings: Settings, seed: int, advance: Callable[[int], object]
    ) -> tuple[int, bool]:
        """Return how many epochs were run, and whether they were enough."""
        is_auto, n_rows, n_epochs = settings.schedule == "auto", len(order), 0
        together = min(-(-_LEAST_JUDGED // n_rows), -(-settings.max_epochs // 50)) if is_auto else 1
        order, best, first, stalls = np.tile(order, together), np.inf, 0.0, 0
        while n_epochs < settings.max_epochs:
            count = min(together, settings.max_epochs - n_epochs)
            loss = self._epoch(
                order if count == together else np.tile(np.unique(order), count), settings, seed
            )
            n_epochs, first = n_epochs + count, first or loss
            advance(count)
            if settings.tol is None or not settings.is_whole:
                continue
            least_gain = settings.tol * (max(loss, 1e-4 * first) if is_auto else 1)
            stalls, best = stalls + 1 if loss >= best - least_gain else 0, min(best, loss)
            if is_auto and stalls:
                self.rule = self.rule._replace(rate=self.rule.rate / 2)
            if stalls >= settings.patience:
                if settings.schedule != "adaptive" or self.rule.rate <= 1e-6:
                    return n_epochs, True
                self.rule, stalls = self.rule._replace(rate=self.rule.rate / 5), 0
        return n_epochs, settings.tol is None or not settings.is_whole
