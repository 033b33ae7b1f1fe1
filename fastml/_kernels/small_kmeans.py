"""Whole runs of k-means on many small sets of rows, for which a step in Python would cost most.

The method is that of the drivers: greedy k-means++, then Lloyd's steps with one bound for each row.
Where steps crawl, rows are assigned to centres that run ahead of the means (Nesterov's momentum).
The last step is a plain one.
"""

import math
from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.sparse import Csr
from fastml._kernels.sparse_centres import CANCELLED
from fastml._kernels.terms import PRODUCT, SQUARE
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import DOWN, UP, fma, maximum, minimum, sqrt, unsigned

# Rounding must not choose between trials that are equally good.
_BETTER = 1 - 1e-9
_MOMENTUM = 0.8
# Steps crawl once they gain less than this share of the inertia.
_CRAWL = 1e-3


class Sets(NamedTuple):
    """Set s is rows[starts[s]:starts[s + 1]], all of positive weight."""

    rows: Array
    starts: Array
    counts: Array  # of the centres that each should get
    draws: Array  # uniform numbers by set, run, centre and trial
    centres: Output  # by set and centre


class DenseSet(NamedTuple):
    """The rows of one set at a time, as a copy. Their sums are about the seeds."""

    X: Array
    points: Output

    @helper
    def put(self, i: int, row: int) -> None:
        _copy(self.X[row], self.points[i])

    @helper
    def write(self, i: int, out: Output) -> None:
        _copy(self.points[i], out)

    @helper
    def square(self, i: int, centre: Array, centre_square: float) -> float:
        return fold(SQUARE, self.points[unsigned(i)], centre)

    @helper
    def anchor(self, seed: float) -> float:
        return seed

    @helper
    def add(self, i: int, weight: float, anchor: Array, offsets: Output) -> None:
        point = self.points[unsigned(i)]
        for j in range(len(point)):
            offsets[j] += weight * (point[j] - anchor[j])


class SparseSet(NamedTuple):
    """The same for sparse rows, whose sums are about zero."""

    X: Csr
    rows: Output
    squares: Output
    spare: Output  # one dense row

    @helper
    def put(self, i: int, row: int) -> None:
        values = self.X.values[self.X.starts[row] : self.X.starts[row + 1]]
        self.rows[i], self.squares[i] = row, fold(PRODUCT, values, values)

    @helper
    def write(self, i: int, out: Output) -> None:
        for j in range(len(out)):
            out[j] = 0
        self.add(i, 1.0, out, out)

    @helper
    def square(self, i: int, centre: Array, centre_square: float) -> float:
        X, row, even, odd = self.X, self.rows[unsigned(i)], 0.0, 0.0
        for at in range(X.starts[unsigned(row)], X.starts[unsigned(row + 1)]):
            value = X.values[unsigned(at)] * 1.0
            even, odd = odd, fma(value, centre[unsigned(X.columns[unsigned(at)])], even)
        squares = self.squares[unsigned(i)] + centre_square
        if squares - 2 * (even + odd) >= squares * CANCELLED:
            return squares - 2 * (even + odd)
        self.write(i, self.spare)
        return fold(SQUARE, self.spare, centre)

    @helper
    def anchor(self, seed: float) -> float:
        return 0.0

    @helper
    def add(self, i: int, weight: float, anchor: Array, offsets: Output) -> None:
        X, row = self.X, self.rows[unsigned(i)]
        for at in range(X.starts[row], X.starts[row + 1]):
            offsets[unsigned(X.columns[unsigned(at)])] += weight * X.values[unsigned(at)]


Set = DenseSet | SparseSet


class Scratch(NamedTuple):
    weights: Output
    labels: Output
    squares: Output  # to the nearest seed; later, each row's lead
    trials: Output  # those squares with each trial added
    seeds: Output  # later, the anchors of the sums
    means: Output
    moves: Output  # of the means, in the last step
    centres: Output  # by which rows are labelled
    offsets: Output  # each cluster's weighted sum, about its anchor
    masses: Output
    centre_squares: Output
    sizes: Output


@kernel
def cluster_sets(
    points: Set, weights: Array, sets: Sets, max_iter: int, tol: float, scratch: Scratch
) -> None:
    for s in range(len(sets.counts)):
        rows, k, best = sets.rows[sets.starts[s] : sets.starts[s + 1]], sets.counts[s], math.inf
        for i in range(len(rows)):
            scratch.weights[i] = weights[rows[i]]
            points.put(i, rows[i])
        for run in range(sets.draws.shape[1]):
            _seed(points, len(rows), k, sets.draws[s, run], scratch)
            inertia = _lloyd(points, len(rows), k, max_iter, tol, scratch)
            if run == 0 or inertia < best * _BETTER:
                best = inertia
                for c in range(k):
                    _copy(scratch.means[c], sets.centres[s, c])


@helper
def _copy(source: Array, to: Output) -> None:
    for j in range(len(source)):
        to[j] = source[j]


@helper
def _draw(weights: Array, squares: Array, target: float) -> int:
    for i in range(len(squares)):
        target -= weights[i] * squares[i]
        if target < 0:
            return i
    return len(squares) - 1


@subroutine
def _seed(points: Set, n: int, k: int, draws: Array, scratch: Scratch) -> None:
    weights, squares, total = scratch.weights, scratch.squares[:n], 0.0
    seed = scratch.centres[0]
    for i in range(n):
        squares[i] = 1.0
        total += weights[i]
    for c in range(k):
        best, least = 0, math.inf
        for trial in range(draws.shape[1] if c else 1):
            points.write(_draw(weights, squares, draws[c, trial] * total), seed)
            seed_square, left = fold(PRODUCT, seed, seed), 0.0
            for i in range(n):
                square = minimum(points.square(i, seed, seed_square), squares[i] if c else math.inf)
                scratch.trials[trial, i] = square
                left += weights[i] * square
            if trial == 0 or left < least * _BETTER:
                best, least = trial, left
                _copy(seed, scratch.seeds[c])
        total = least
        _copy(scratch.trials[best, :n], squares)


@subroutine
def _lloyd(points: Set, n: int, k: int, max_iter: int, tol: float, scratch: Scratch) -> float:
    """Return the inertia as of the last step."""
    leads, centres, inertia, loss = scratch.squares, scratch.centres[:k], 0.0, 0.0
    for c in range(k):
        scratch.masses[c], scratch.sizes[c] = 0, 0
        for j in range(centres.shape[1]):
            centres[c, j], scratch.offsets[c, j] = scratch.seeds[c, j], 0
            scratch.means[c, j], scratch.seeds[c, j] = centres[c, j], points.anchor(centres[c, j])
    for i in range(n):
        leads[i], scratch.labels[i] = 0, -1
    settled, momentum = math.inf, 0.0
    for _ in range(max_iter):
        for c in range(k):
            scratch.centre_squares[c] = fold(PRODUCT, centres[c], centres[c])
        for i in range(n):
            leads[i] -= loss
            if not leads[i] > 0:
                inertia += _assign(points, i, centres, scratch)
        gain = _update_means(k, scratch)
        inertia -= _off_means(k, scratch)
        is_slow = gain == 0 or gain * k * centres.shape[1] <= tol * inertia
        crawls = not is_slow and inertia < settled and gain < _CRAWL * inertia
        settled = inertia
        if is_slow and momentum == 0:
            break
        momentum = _MOMENTUM * crawls
        loss = 2 * _move_centres(k, momentum, scratch) * UP
        inertia += _off_means(k, scratch)
    return settled


@helper
def _assign(points: Set, i: int, centres: Array, scratch: Scratch) -> float:
    """Move a row to its nearest centre, and return the change in the inertia."""
    old, new, best, second, own = scratch.labels[i], 0, math.inf, math.inf, 0.0
    for c in range(len(centres)):
        square = points.square(i, centres[c], scratch.centre_squares[c])
        new, own = c if square < best else new, square if c == old else own
        best, second = minimum(best, square), minimum(second, maximum(best, square))
    scratch.squares[i], scratch.labels[i] = sqrt(second) * DOWN - sqrt(best), new
    if new != old:
        _add(points, i, scratch.weights[i], new, scratch)
        if old >= 0:
            _add(points, i, -scratch.weights[i], old, scratch)
    return scratch.weights[i] * (best - own)


@helper
def _add(points: Set, i: int, weight: float, label: int, scratch: Scratch) -> None:
    c = unsigned(label)
    scratch.masses[c] += weight
    scratch.sizes[c] += 1 if weight > 0 else -1
    points.add(i, weight, scratch.seeds[c], scratch.offsets[c])


@helper
def _update_means(k: int, scratch: Scratch) -> float:
    """Return their weighted squared moves, which is what a plain step takes from the inertia."""
    gain = 0.0
    for c in range(k):
        means, moves, mass = scratch.means[c], scratch.moves[c], scratch.masses[c]
        has_rows = scratch.sizes[c] > 0 and mass > 0
        for j in range(len(means)):
            mean = scratch.seeds[c, j] + scratch.offsets[c, j] / mass if has_rows else means[j]
            moves[j], means[j] = mean - means[j], mean
        gain += mass * fold(PRODUCT, moves, moves)
    return gain


@subroutine
def _off_means(k: int, scratch: Scratch) -> float:
    """Return how much more the inertia is about the centres than about the means."""
    total = 0.0
    for c in range(k):
        total += scratch.masses[c] * fold(SQUARE, scratch.centres[c], scratch.means[c])
    return total


@helper
def _move_centres(k: int, momentum: float, scratch: Scratch) -> float:
    """Return the longest move. It overwrites the moves of the means."""
    largest = 0.0
    for c in range(k):
        centre, moves = scratch.centres[c], scratch.moves[c]
        for j in range(len(centre)):
            ahead = scratch.means[c, j] + momentum * moves[j]
            moves[j], centre[j] = ahead - centre[j], ahead
        largest = maximum(largest, fold(PRODUCT, moves, moves))
    return sqrt(largest)
