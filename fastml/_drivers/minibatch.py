"""Mini-batch k-means (Sculley, 2010): each centre is the running mean of the rows that it won."""

from __future__ import annotations  # or np.random would be imported at once

import math
from typing import Any, NamedTuple

import numpy as np

from fastml._core.matrices import densified
from fastml._drivers.kmeans import Space
from fastml._drivers.lloyd import no_sums
from fastml._drivers.points import take
from fastml._drivers.seeding import draw_rows
from fastml._kernels.cluster_sums import Members
from fastml._runtime.kinds import Array
from fastml._runtime.progress import progress_bar

# Starved centres are looked for each time that the centres have had this many rows each.
_ROWS_BETWEEN_RESTARTS = 10


class Schedule(NamedTuple):
    batch_size: int
    most_steps: int
    tol: float
    patience: float
    verbose: bool


class RunningMeans:
    def __init__(self, centres: Array, masses: Array, n_seen: int, starved_share: float) -> None:
        self.centres, self.masses = centres.astype(np.float64), masses.copy()
        self.n_seen, self.starved_share = n_seen, starved_share

    def learn(self, batch: Any, weights: Array, rng: np.random.Generator) -> float:
        """Move the centres, and return the batch's inertia before the move."""
        space = Space(batch, len(self.centres), False)
        points, centres = space.points, space.inward(self.centres)
        labels, anchors = points.nearest(centres), points.anchors(centres)
        sums = no_sums(*centres.shape)
        points.add(Members(np.arange(len(labels)), labels, weights), anchors, sums)
        self.masses += sums.weights
        rates = 1 / np.where(self.masses > 0, self.masses, 1)[:, None]
        if anchors is centres:
            inertia = sums.squares.sum()
            self.centres += rates * sums.offsets
        else:  # sparse rows are summed about zero, in the columns that they use
            inertia = (weights * points.own_squares(labels, centres)).sum()
            self.centres *= 1 - rates * sums.weights[:, None]
            if space.columns is None:
                self.centres += rates * sums.offsets
            else:
                self.centres[:, space.columns] += rates * sums.offsets[:, :-1]

        period, before = _ROWS_BETWEEN_RESTARTS * len(centres), self.n_seen
        self.n_seen += len(labels)
        if self.n_seen // period > before // period:
            self._restart_starved(batch, weights, rng)
        return float(inertia)

    def _restart_starved(self, batch: Any, weights: Array, rng: np.random.Generator) -> None:
        is_starved = self.masses < min(self.starved_share, 1) * self.masses.max()
        if is_starved.any():
            starved = np.argsort(self.masses)[: min(is_starved.sum(), len(weights) // 2)]
            rows = np.unique(draw_rows(weights, len(starved), rng))
            self.centres[starved[: len(rows)]] = densified(batch[rows])
            self.masses[starved[: len(rows)]] = self.masses[~is_starved].min()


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


def run_batches(means: RunningMeans, sampler: Sampler, schedule: Schedule) -> tuple[int, float]:
    """Return the number of steps, and the smoothed inertia scaled up to all the rows."""
    (n_rows, n_columns), size = sampler.X.shape, schedule.batch_size
    weights, memory = np.full(size, sampler.mean_weight), min(2 * size / (n_rows + 1), 1)
    smoothed, best, best_step, least_shift = 0.0, math.inf, 0, 0.0
    if schedule.tol:
        sample = sampler.draw(max(size, 1000))
        shares = np.full(sample.shape[0], 1 / sample.shape[0])
        variance = Space(sample, 1, False).inertia((shares @ sample)[None], shares) / n_columns
        least_shift = schedule.tol * variance
    with progress_bar("mini-batch k-means", schedule.most_steps, schedule.verbose) as advance:
        for step in range(1, schedule.most_steps + 1):
            before = means.centres.copy() if schedule.tol else means.centres
            inertia = means.learn(sampler.draw(size), weights, sampler.rng) * n_rows / size
            advance(1)
            # The first batch tells of the start alone, so the average begins with the second.
            smoothed = inertia if step <= 2 else smoothed + memory * (inertia - smoothed)
            if step <= 2 or smoothed < best:
                best, best_step = smoothed, step
            is_still = schedule.tol and ((means.centres - before) ** 2).sum() <= least_shift
            if step > 1 and (is_still or step - best_step >= schedule.patience):
                break
    return step, smoothed
