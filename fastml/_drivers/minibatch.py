"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that it won."""

from __future__ import annotations  # or np.random would be imported at once

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import no_sums
from fastml._drivers.points import DensePoints, SparsePoints, take
from fastml._drivers.seeding import draw_rows
from fastml._drivers.sparse_rows import used_columns
from fastml._kernels.cluster_sums import Members
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml._runtime.progress import progress_bar

# Starved centres are looked for each time that the centres have had this many rows each.
_ROWS_BETWEEN_RESTARTS = 10
# A difference below this share of its terms has lost too many digits.
_CANCELLED = 1e-6


class Schedule(NamedTuple):
    batch_size: int
    most_steps: int
    tol: float
    patience: float
    verbose: bool


class RunningMeans:
    """For dense batches."""

    def __init__(self, centres: Array, masses: Array, n_seen: int, starved_share: float) -> None:
        self.masses, self.n_seen, self.starved_share = masses.copy(), n_seen, starved_share
        self._allocate(*centres.shape)
        self._put(slice(None), centres)

    def _allocate(self, k: int, width: int) -> None:
        self.values = np.empty((k, width))

    def centres(self) -> Array:
        return self.values.copy()

    def learn(self, batch: Any, weights: Array, rng: np.random.Generator) -> float:
        """Move the centres, and return the batch's inertia before the move."""
        inertia = self._move(batch, weights)
        period, before = _ROWS_BETWEEN_RESTARTS * len(self.masses), self.n_seen
        self.n_seen += len(weights)
        if self.n_seen // period > before // period:
            self._restart_starved(batch, weights, rng)
        return inertia

    def _put(self, labels: Any, centres: Array) -> None:
        self.values[labels] = centres

    def _divisors(self) -> Array:
        return np.where(self.masses > 0, self.masses, 1)

    def measure(self, batch: Any) -> tuple[Array, Array]:
        """Return each row's label, and its squared distance from that centre."""
        points = DensePoints(batch, len(self.masses))
        labels = points.nearest(self.values)
        return labels, points.own_squares(labels, self.values)

    def _move(self, batch: Any, weights: Array) -> float:
        points, sums = DensePoints(batch, len(self.masses)), no_sums(*self.values.shape)
        members = Members(np.arange(len(batch)), points.nearest(self.values), weights)
        points.add(members, self.values, sums)
        self.masses += sums.weights
        self.values += sums.offsets / self._divisors()[:, None]
        return float(sums.squares.sum())

    def _restart_starved(self, batch: Any, weights: Array, rng: np.random.Generator) -> None:
        is_starved = self.masses < min(self.starved_share, 1) * self.masses.max()
        if is_starved.any():
            starved = np.argsort(self.masses)[: min(is_starved.sum(), len(weights) // 2)]
            rows = np.unique(draw_rows(weights, len(starved), rng))
            self.masses[starved[: len(rows)]] = self.masses[~is_starved].min()
            self._put(starved[: len(rows)], densified(batch[rows]))


class RunningSums(RunningMeans):
    """For sparse batches. It keeps sums, by column, so that a step touches only the used ones."""

    def _allocate(self, k: int, width: int) -> None:
        self.sums, self.squares = np.empty((width, k)), np.empty(k)

    def centres(self) -> Array:
        return np.divide(self.sums.T, self._divisors()[:, None], order="C")

    def _put(self, labels: Any, centres: Array) -> None:
        self.sums[:, labels] = np.multiply(centres.T, self._divisors()[labels], order="C")
        self.squares[labels] = np.einsum("ij,ij->i", centres, centres, dtype=float)

    def measure(self, batch: Any) -> tuple[Array, Array]:
        return self._compare(batch, *used_columns(batch))[:2]

    def _compare(self, batch: Any, columns: Array, renumbered: Array) -> tuple[Array, Array, Array]:
        """As `measure`, and then each centre's square outside these columns."""
        parts, shape = (batch.data, renumbered, batch.indptr), (batch.shape[0], len(columns) + 1)
        points, divisors = SparsePoints(type(batch)(parts, shape)), self._divisors()
        # One more column, of zeros, stands for all the unused ones.
        own = np.empty((shape[1], len(divisors)))
        inside = np.divide(self.sums.take(columns, 0), divisors, out=own[:-1])
        outside = self.squares - np.einsum("ij,ij->j", inside, inside)
        for c in np.flatnonzero(outside < _CANCELLED * self.squares):
            outside[c] = ((np.delete(self.sums[:, c], columns) / divisors[c]) ** 2).sum()
        own[-1] = np.sqrt(outside)
        return *points.measure(own.T), outside

    def _move(self, batch: Any, weights: Array) -> float:
        columns, renumbered = used_columns(batch)
        labels, squares, outside = self._compare(batch, columns, renumbered)
        used, divisors = self.sums.take(columns, 0), self._divisors()
        won, lengths = np.bincount(labels, weights, len(divisors)), np.diff(batch.indptr)
        if (is_first := (self.masses == 0) & (won > 0)).any():
            self.sums[:, is_first] = used[:, is_first] = outside[is_first] = 0
        self.masses += won
        cells = renumbered.astype(np.int64) * len(won) + labels.repeat(lengths)
        np.add.at(used.reshape(-1), cells, batch.data * weights.repeat(lengths))
        self.sums[columns] = used
        used /= self._divisors()
        outside *= (divisors / self._divisors()) ** 2
        self.squares = outside + np.einsum("ij,ij->j", used, used)
        return float((weights * squares).sum())


def running_means(X: Any, *state: Any) -> RunningMeans:
    return (RunningMeans if isinstance(X, np.ndarray) else RunningSums)(*state)


class Sampler:
    """Draws rows in proportion to their weights."""

    def __init__(self, X: Any, weights: Array, rng: np.random.Generator) -> None:
        self.X, self.rng = X, rng
        self.totals = None if weights.min() == weights.max() else np.cumsum(weights)
        self.mean_weight = float(weights.mean())

    def draw(self, count: int) -> Any:
        if self.totals is None:
            rows = self.rng.integers(self.X.shape[0], size=count)
        else:
            rows = np.searchsorted(self.totals, (1 - self.rng.random(count)) * self.totals[-1])
        return take(self.X, rows)


def run_batches(means: RunningMeans, sampler: Sampler, schedule: Schedule) -> tuple[Array, float]:
    """Return the inertia of each batch, and their smoothed one, scaled up to all the rows."""
    (n_rows, n_columns), size = sampler.X.shape, schedule.batch_size
    weights, memory = np.full(size, sampler.mean_weight), min(2 * size / (n_rows + 1), 1)
    smoothed, best, best_step, least_shift = 0.0, math.inf, 0, 0.0
    history = []
    if schedule.tol:
        sample = sampler.draw(max(size, 1000))
        shares = np.full(sample.shape[0], 1 / sample.shape[0])
        variance = Space(sample, 1, False).inertia((shares @ sample)[None], shares) / n_columns
        least_shift = schedule.tol * variance
    with progress_bar("mini-batch k-means", schedule.most_steps, schedule.verbose) as advance:
        for step in range(1, schedule.most_steps + 1):
            before = means.centres() if schedule.tol else 0
            inertia = means.learn(sampler.draw(size), weights, sampler.rng) * n_rows / size
            history.append(inertia)
            advance(1)
            # The first batch tells of the start alone, so the average begins with the second.
            smoothed = inertia if step <= 2 else smoothed + memory * (inertia - smoothed)
            if step <= 2 or smoothed < best:
                best, best_step = smoothed, step
            is_still = schedule.tol and ((means.centres() - before) ** 2).sum() <= least_shift
            if step > 1 and (is_still or step - best_step >= schedule.patience):
                break
    return np.array(history), smoothed
