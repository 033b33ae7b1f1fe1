"""Lloyd's algorithm: minimise sum_i w_i |x_i - c_label(i)|^2 over labels and centres."""

from __future__ import annotations  # or np.random would be imported at once

from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml._drivers.points import Points, row_products
from fastml._drivers.seeding import draw_rows
from fastml._kernels import cluster_sums
from fastml._kernels.cluster_sums import Members, Sums
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.progress import progress_bar

# A sum that has shrunk to this share of its peak has lost too many digits, and is made afresh.
_CANCELLED = 1e-6


class Settings(NamedTuple):
    max_iter: int
    tol: float
    empty_cluster: str
    on_sphere: bool  # whether centres have unit length
    verbose: bool


class Clustering(NamedTuple):
    centres: Array
    labels: Array
    inertia: float
    history: Array


class _Tally:
    """The sums of each cluster, kept current by moving only the rows whose label changes."""

    def __init__(self, points: Points, weights: Array, labels: Array, centres: Array) -> None:
        self.points, self.weights, self.labels = points, weights, labels.copy()
        self.anchors = points.anchors(centres).copy()
        self.sums = no_sums(*centres.shape)
        self.peaks = np.zeros((2, len(centres)))
        self._add(np.arange(len(labels)), self.labels, weights)

    def move_to(self, labels: Array) -> int:
        """Follow the new labels, and return how many changed."""

        def list_moves(rows: slice) -> list[Array]:
            room = 2 * (rows.stop - rows.start)
            moves = Members(np.empty(room, np.int64), np.empty(room, np.int32), np.empty(room))
            parts = labels[rows], self.labels[rows], self.weights[rows]
            count = cluster_sums.list_moves(rows.start, *parts, moves)
            return [part[:count].copy() for part in moves]

        found = pool.run_blocks(list_moves, len(labels), 2)
        rows, labels, weights = map(np.concatenate, zip(*found, strict=True))
        self._add(rows, labels, weights)
        return len(rows) // 2

    def summarise(self) -> tuple[Array, Array]:
        """Return each cluster's mean, and its weighted squared distance from that."""
        means, spreads, stale = self._read()
        if stale.any():
            self._refresh(stale, means)
            means, spreads, stale = self._read()
        if stale.any() and self.anchors[stale].any():  # the new anchors were rough
            self._refresh(stale, means)
            means, spreads, stale = self._read()
        if spreads[~stale].sum() < _CANCELLED * self.sums.squares[stale].sum():
            # Sparse rows are anchored at zero, which may be far from them.
            squares = self.weights * self.points.own_squares(self.labels, means)
            spreads = np.bincount(self.labels, squares, len(means))
        return means, np.maximum(spreads, 0)

    def _read(self) -> tuple[Array, Array, Array]:
        """Return the means, the spreads, and which clusters' sums have cancelled."""
        weights, squares, offsets = self.sums
        shifts = offsets / np.where(weights > 0, weights, 1)[:, None]
        spreads = squares - row_products(shifts, offsets)
        stale = (weights < _CANCELLED * self.peaks[0]) | (spreads < _CANCELLED * self.peaks[1])
        return np.add(shifts, self.anchors, out=shifts), spreads, stale

    def _refresh(self, stale: Array, means: Array) -> None:
        self.anchors[stale] = self.points.anchors(means[stale])
        for array in (*self.sums, *self.peaks):
            array[stale] = 0
        rows = np.flatnonzero(stale[self.labels])
        self._add(rows, self.labels[rows], self.weights[rows])

    def _add(self, rows: Array, labels: Array, weights: Array) -> None:
        def run(block: slice) -> Sums:
            sums = self.sums if block.start == 0 else no_sums(*self.anchors.shape)
            self.points.add(Members(rows[block], labels[block], weights[block]), self.anchors, sums)
            return sums

        # Each block has sums of its own, so it must do much more work than adding those up.
        cost = 5 + self.points.row_cost
        least_rows = max(1, int(8 * self.anchors.size / cost))
        for part in pool.run_blocks(run, len(rows), cost, least_rows)[1:]:
            for total, addend in zip(self.sums, part, strict=True):
                total += addend
        np.maximum(self.peaks, self.sums[:2], out=self.peaks)


def no_sums(k: int, n_columns: int) -> Sums:
    return Sums(np.zeros(k), np.zeros(k), np.zeros((k, n_columns)))


class AnyClusters(Protocol):
    """Rows, each with the label of a centre, wherever they lie."""

    def start(self, centres: Array) -> None:
        """Label every row afresh."""

    def follow(self, centres: Array) -> int:
        """Label the rows by centres that have moved, and return how many labels changed."""

    def summarise(self) -> tuple[Array, Array, Array]:
        """Return each cluster's weight, its mean, and its weighted squared distance from that."""

    def refill(self, empty: Array, centres: Array, rule: str, rng: np.random.Generator) -> None:
        """Give each empty cluster one row, from among those that are not on a centre already."""

    def finish(self, centres: Array) -> tuple[Array, float]:
        """Return the labels by the last centres, and the inertia."""


class Clusters:
    """AnyClusters of rows in this process."""

    def __init__(self, points: Points, weights: Array) -> None:
        self.points, self.weights = points, weights

    def start(self, centres: Array) -> None:
        self.assignment = self.points.assignment(centres)
        self.assignment.update(centres)
        self.tally = _Tally(self.points, self.weights, self.assignment.labels, centres)

    def follow(self, centres: Array) -> int:
        self.assignment.update(centres)
        return self.tally.move_to(self.assignment.labels)

    def summarise(self) -> tuple[Array, Array, Array]:
        means, spreads = self.tally.summarise()
        return self.tally.sums.weights, means, spreads

    def misfits(self, centres: Array) -> Array:
        """Return the squared distance to its centre of each row that may move, and else zero."""
        labels = self.assignment.labels
        squares = self.points.own_squares(labels, centres) * (self.weights > 0)
        masses, sizes, _ = self.tally.sums  # a mean is off by rounding in proportion to these
        return squares * (squares * masses[labels] > 1e-22 * sizes[labels])

    def relabel(self, rows: Array, labels: Array) -> None:
        self.assignment.relabel(rows, labels)
        self.tally.move_to(self.assignment.labels)

    def refill(self, empty: Array, centres: Array, rule: str, rng: np.random.Generator) -> None:
        squares = self.misfits(centres)
        if not (count := min(len(empty), int(np.count_nonzero(squares)))):
            return
        if rule == "random":
            rows = np.unique(draw_rows(self.weights * (squares > 0), count, rng))
        else:
            rows = largest(squares, count)
        self.relabel(rows, empty[: len(rows)])

    def finish(self, centres: Array) -> tuple[Array, float]:
        self.assignment.update(centres)
        labels = self.assignment.labels
        return labels, float((self.weights * self.points.own_squares(labels, centres)).sum())


def largest(values: Array, count: int) -> Array:
    """Return the places of the largest values, from the largest down."""
    places = np.argpartition(values, -count)[-count:]
    return places[np.argsort(-values[places], stable=True)]


def converge(
    clusters: AnyClusters, centres: Array, settings: Settings, rng: np.random.Generator
) -> tuple[Array, list[float]]:
    """Return the last centres and the history. The labels are left one step behind."""
    clusters.start(centres)
    history: list[float] = []
    is_settled = False
    with progress_bar("k-means", settings.max_iter, settings.verbose) as advance:
        while True:
            masses, means, spreads = clusters.summarise()
            if not masses.all() and settings.empty_cluster != "drop":
                clusters.refill(np.flatnonzero(masses == 0), centres, settings.empty_cluster, rng)
                masses, means, spreads = clusters.summarise()
            previous = centres
            centres = _new_centres(means, masses, previous, settings.on_sphere)
            off_mean = _squares(centres - means) if settings.on_sphere else 0
            history.append(float((spreads + masses * off_mean).sum()))
            if len(history) == 1:
                variance = _mean_variance(means, masses, spreads)
            advance(1)

            shifts = _squares(centres - previous)
            # One far row inflates the variance, so a small shift alone proves no convergence.
            is_slow = shifts.sum() <= settings.tol * variance and (
                (masses * shifts).sum() <= 10 * settings.tol * history[-1]
            )
            if settings.empty_cluster == "drop" and not masses.all():
                centres = centres[masses > 0]
                clusters.start(centres)
                if len(history) < settings.max_iter:
                    continue
            if is_settled or is_slow or len(history) == settings.max_iter:
                break
            is_settled = clusters.follow(centres) == 0
    return centres, history


def lloyd(
    points: Points, weights: Array, centres: Array, settings: Settings, rng: np.random.Generator
) -> Clustering:
    dtype = np.float32 if points.X.dtype == np.float32 else np.float64
    return cluster(Clusters(points, weights), centres, settings, rng, dtype)


def cluster(
    clusters: AnyClusters, centres: Array, settings: Settings, rng: np.random.Generator, dtype: Any
) -> Clustering:
    """The last labels are by the centres as `dtype` holds them."""
    centres, history = converge(clusters, centres, settings, rng)
    centres = centres.astype(dtype).astype(np.float64)
    labels, inertia = clusters.finish(centres)
    if settings.empty_cluster == "drop":
        is_used = np.bincount(labels, minlength=len(centres)) > 0
        centres, labels = centres[is_used], (np.cumsum(is_used, dtype=np.int32) - 1)[labels]
    return Clustering(centres, labels, inertia, np.array(history))


def _squares(rows: Array) -> Array:
    return row_products(rows, rows)


def _new_centres(means: Array, masses: Array, previous: Array, on_sphere: bool) -> Array:
    is_defined = masses > 0
    if on_sphere:
        norms = np.sqrt(_squares(means))
        is_defined &= norms > 0
        means = means / np.where(is_defined, norms, 1)[:, None]
    return means if is_defined.all() else np.where(is_defined[:, None], means, previous)


def _mean_variance(means: Array, masses: Array, spreads: Array) -> float:
    centre = np.einsum("i,ij->j", masses / masses.sum(), means)
    return float((spreads + masses * _squares(means - centre)).sum() / masses.sum() / len(centre))
