"""The epochs of one linear model: while a thread steps on some rows, others prepare the next."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.linear import padded
from fastml._drivers.sgd_columns import Columns
from fastml._kernels import sgd, sgd_batches
from fastml._kernels.sgd_batches import STEP, Schedule
from fastml._kernels.shuffling import shuffle
from fastml._kernels.sparse import as_csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import checkpoint, run_all, slices
from fastml._runtime.vector import DOUBLES

# Epochs of fewer rows are judged several at a time, since their losses are noisy.
_LEAST_JUDGED = 300
_MOST_SHUFFLED = 1 << 21
# The values in a batch, and the batches that are prepared at once.
_DENSE_BATCH, _SPARSE_BATCH, _AT_ONCE = 1 << 17, 3 << 15, 3
# Fewer values are in the cache, where fetching them is too little work to share.
_LEAST_SHARED = 1 << 21
_SMALL_BATCH, _SMALL_ROWS = 1 << 14, 128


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


class Job(NamedTuple):
    X: Any
    targets: Array  # each row's target and weight
    positives: list[float]  # for each model, the class that it tells from the rest, or NaN
    held_out: Array | None  # marks the rows that judge when to stop


class Run:
    """`start` has the coefficients, then any lags and any owed penalty, about the user's origin."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        columns: Columns,
        rule: sgd.Rule,
        schedule: Schedule,
        start: Array,
        n_steps: float,
    ) -> None:
        self.job, self.settings, self.columns = job, settings, columns
        self.rule, self.schedule, self.n_steps = rule, schedule, float(n_steps)
        X, self.width = job.X, job.X.shape[1]
        self.is_dense, stride = isinstance(X, np.ndarray), padded(self.width + 1, DOUBLES)
        self.table = aligned_zeros((len(sgd.Model._fields), stride), float)
        self.table[: len(start), : self.width + 1], self.n_kept = start, len(start)
        self._move_origin(1)
        self.model = sgd.Model(*self.table)
        self.sizes = aligned_zeros((2, stride) if self.is_dense else (stride, 2), float)
        self.centred = np.append(np.flatnonzero(columns.centres), self.width)
        self.per_row = stride if self.is_dense else X.nnz // X.shape[0] + len(self.centred)
        self.batch_rows = (_DENSE_BATCH if self.is_dense else _SPARSE_BATCH) // self.per_row + 1
        self.batches: dict[int, Any] = {}
        self.steps = columns.step_sizes() if settings.schedule == "auto" else np.ones(self.width)
        (self.sizes if self.is_dense else self.sizes.T)[STEP, self.width] = settings.has_intercept
        self.sized_until = 0.0

    def _move_origin(self, sign: int) -> None:
        self.table[:2, self.width] += sign * np.einsum(
            "ij,j->i", self.table[:2, : self.width], self.columns.centres
        )

    def finish(self) -> Array:
        """Return what `start` has become."""
        self._move_origin(-1)
        return self.table[: self.n_kept, : self.width + 1]

    def _set_sizes(self, n_rows: int) -> None:
        settings, t, damping = self.settings, self.n_steps + n_rows / 2, 0.0
        if settings.schedule == "auto":
            # Where the penalty's curvature leads, a rate above 2 / (l2 t) adds nothing but noise.
            damping = self.schedule.rate / math.sqrt(self.schedule.start + t) * settings.l2 * t / 2
        numbers = damping, float(settings.l2), float(settings.l1), int(self.is_dense)
        sgd.set_sizes(self.steps, self.columns.shares, *numbers, self.sizes, self.model.taxes)
        self.sized_until = 1.5 * t

    def _new_batch(self, n_rows: int, n_entries: int) -> Any:
        X, facts, centres = self.job.X, np.empty((n_rows, 4)), self.columns.centres
        if self.is_dense:
            values = aligned_zeros((n_rows, self.per_row), float)
            values[:, self.width] = 1
            return sgd_batches.Dense(X, centres, self.sizes, facts, values)
        entries = np.empty(n_entries, X.indices.dtype), *np.empty((3, n_entries))
        shared = as_csr(X), self.centred, centres[self.centred[:-1]], self.sizes
        return sgd_batches.Sparse(*shared, facts, np.zeros(n_rows + 1, np.int64), *entries)

    @functools.cached_property
    def _small_batch(self) -> Any:
        X, longest = self.job.X, self.per_row
        if not self.is_dense:
            longest = int(np.diff(X.indptr).max()) + len(self.centred)
        n_rows = min(_SMALL_ROWS, _SMALL_BATCH // longest + 1)
        return self._new_batch(n_rows, n_rows * longest)

    def _mean_loss(self, order: Array, schedule: Schedule) -> float:
        """Step on these rows in turn."""
        loss = np.zeros(1)
        if len(order) * self.per_row < _LEAST_SHARED:
            job = self._small_batch, self.job.targets, order, schedule
            sgd.prepare_and_descend(*job, self.rule, self.n_steps, self.model, loss)
            checkpoint()
        else:
            self._step_with_help(order, schedule, loss)
        return loss.item() / len(order)

    def _step_with_help(self, order: Array, schedule: Schedule, loss: Array) -> None:
        parts = list(enumerate(slices(0, len(order), self.batch_rows)))

        def prepare(number: int, part: slice) -> None:
            slot, rows, needed = number % (2 * _AT_ONCE), order[part], 0
            job = self.job.targets, rows, schedule, self.n_steps + part.start
            while True:
                if needed or slot not in self.batches or len(self.batches[slot].facts) < len(rows):
                    room = max(needed, len(rows) * self.per_row)
                    self.batches[slot] = self._new_batch(len(rows), room + room // 4)
                if not (needed := sgd_batches.prepare(self.batches[slot], *job)):
                    return

        def descend(ready: list[tuple[int, slice]]) -> None:
            for number, part in ready:
                batch, done = self.batches[number % (2 * _AT_ONCE)], self.n_steps + part.start
                sgd.descend(batch, part.stop - part.start, self.rule, done, self.model, loss)

        prepare(*parts[0])
        ready = parts[:1]
        for first in range(1, len(parts), _AT_ONCE):
            checkpoint()
            coming = parts[first : first + _AT_ONCE]
            tasks = [functools.partial(prepare, *each) for each in coming]
            run_all(operator.call, [functools.partial(descend, ready), *tasks])
            ready = coming
        descend(ready)

    def _epoch(self, order: Array, seed: int) -> float:
        """Take a step on each row, and return the figure by which progress is judged."""
        settings, coef = self.settings, self.model.coef[: self.width]
        for first in range(0, len(order) * settings.shuffle, _MOST_SHUFFLED):
            own_seed = seed * (2 * int(self.n_steps + first) + 1) % 2**63
            shuffle(order, first, min(first + _MOST_SHUFFLED, len(order)), own_seed)
        if self.n_steps + len(order) / 2 > self.sized_until:
            self._set_sizes(len(order))
        loss = self._mean_loss(order, self.schedule)
        self.n_steps += len(order)
        loss += settings.l2 / 2 * float(np.einsum("i,i", coef, coef))
        loss += settings.l1 and settings.l1 * abs(coef).sum()
        if not math.isfinite(loss):
            raise ValueError(
                "Floating-point overflow: the steps are too long for the scale of X or y. "
                'Use learning_rate="auto", which adapts to it.'
            )
        if self.job.held_out is None:
            return loss
        return self._mean_loss(
            np.flatnonzero(self.job.held_out).astype(np.int32), self.schedule._replace(rate=0.0)
        )

    def epochs(
        self, rows: Array, seed: int, advance: Callable[[int], object]
    ) -> tuple[list[float], bool]:
        """Return the figure of each epoch, and whether the epochs were enough."""
        settings = self.settings
        costs: list[float] = []
        is_auto, is_judged = (
            settings.schedule == "auto",
            settings.is_whole and settings.tol is not None,
        )
        together = (
            min(-(-_LEAST_JUDGED // len(rows)), -(-settings.max_epochs // 50)) if is_auto else 1
        )
        order, best, stalls = np.tile(rows, together), np.inf, 0
        while len(costs) < settings.max_epochs:
            count = min(together, settings.max_epochs - len(costs))
            loss = self._epoch(order if count == together else np.tile(rows, count), seed)
            costs += [loss] * count
            advance(count)
            unit = self._unit(loss, costs[0], len(rows)) if is_auto else 1
            has_stalled = is_judged and loss >= best - (settings.tol or 0) * unit
            # Slowing down lowers the loss by itself, so under "auto" a gain forgives no stall.
            stalls, best = stalls * (is_auto or has_stalled) + has_stalled, min(best, loss)
            if is_auto and has_stalled:
                self._slow_down(2)
            if stalls >= settings.patience:
                if settings.schedule != "adaptive" or self.schedule.rate <= 1e-6:
                    return costs, True
                self._slow_down(5)
                stalls = 0
        return costs, not is_judged

    def _unit(self, loss: float, first_loss: float, n_rows: int) -> float:
        """Return the gain of which `tol` is a share. The losses of classes start near 1.

        Few rows leave the optimum itself so uncertain that small gains are not worth having.
        """
        unit = max(loss, 1e-4 * first_loss) * min(max(1000 / n_rows, 1), 10)
        return unit if math.isnan(self.rule.positive) else max(unit, 1)

    def _slow_down(self, factor: int) -> None:
        self.schedule = self.schedule._replace(rate=self.schedule.rate / factor)
