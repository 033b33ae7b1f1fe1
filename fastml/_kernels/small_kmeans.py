"""Whole runs of k-means on many small sets of rows, for which a step in Python would cost most.

The method is that of the drivers: greedy k-means++, then Lloyd's steps with one bound for each row.
"""

import math
from typing import NamedTuple

from fastml._kernels.distances import fold
from fastml._kernels.terms import SQUARE
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import DOWN, UP, maximum, minimum, sqrt, unsigned

# Rounding must not choose between trials that are equally good.
_BETTER = 1 - 1e-9


class Sets(NamedTuple):
    """Set s is rows[starts[s]:starts[s + 1]], all of positive weight."""

    rows: Array
    starts: Array
    counts: Array  # of the centres that each should get
    draws: Array  # uniform numbers by set, run, centre and trial
    centres: Output  # by set and centre


class Scratch(NamedTuple):
    points: Output  # one set's rows
    weights: Output
    labels: Output
    squares: Output  # to the nearest seed; later, each row's lead
    trials: Output  # those squares with each trial added
    seeds: Output
    centres: Output
    offsets: Output  # each cluster's weighted sum, about its seed
    masses: Output
    sizes: Output


@kernel
def cluster_sets(
    X: Array, weights: Array, sets: Sets, max_iter: int, tol: float, scratch: Scratch
) -> None:
    for s in range(len(sets.counts)):
        rows, k, best = sets.rows[sets.starts[s] : sets.starts[s + 1]], sets.counts[s], math.inf
        points = scratch.points[: len(rows)]
        for i in range(len(rows)):
            scratch.weights[i] = weights[rows[i]]
            _copy(X[rows[i]], points[i])
        for run in range(sets.draws.shape[1]):
            _seed(points, k, sets.draws[s, run], scratch)
            inertia = _lloyd(points, k, max_iter, tol, scratch)
            if run == 0 or inertia < best * _BETTER:
                best = inertia
                for c in range(k):
                    _copy(scratch.centres[c], sets.centres[s, c])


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
def _seed(points: Array, k: int, draws: Array, scratch: Scratch) -> None:
    weights, squares, total = scratch.weights, scratch.squares[: len(points)], 0.0
    for i in range(len(points)):
        squares[i] = 1.0
        total += weights[i]
    for c in range(k):
        best, least = 0, math.inf
        for trial in range(draws.shape[1] if c else 1):
            seed, left = points[_draw(weights, squares, draws[c, trial] * total)], 0.0
            for i in range(len(points)):
                square = minimum(fold(SQUARE, points[i], seed), squares[i] if c else math.inf)
                scratch.trials[trial, i] = square
                left += weights[i] * square
            if trial == 0 or left < least * _BETTER:
                best, least = trial, left
                _copy(seed, scratch.seeds[c])
        total = least
        _copy(scratch.trials[best, : len(points)], squares)


@subroutine
def _lloyd(points: Array, k: int, max_iter: int, tol: float, scratch: Scratch) -> float:
    """Return the inertia as of the last step."""
    leads, centres, inertia, loss = scratch.squares, scratch.centres[:k], 0.0, 0.0
    for c in range(k):
        scratch.masses[c], scratch.sizes[c] = 0, 0
        for j in range(points.shape[1]):
            centres[c, j], scratch.offsets[c, j] = scratch.seeds[c, j], 0
    for i in range(len(points)):
        leads[i], scratch.labels[i] = 0, -1
    for _ in range(max_iter):
        for i in range(len(points)):
            leads[i] -= loss
            if not leads[i] > 0:
                inertia += _assign(points[i], i, centres, scratch)
        gain, largest = _move_centres(centres, scratch)
        inertia, loss = inertia - gain, 2 * sqrt(largest) * UP
        if gain == 0 or gain * k * points.shape[1] <= tol * inertia:
            break
    return inertia


@helper
def _assign(point: Array, i: int, centres: Array, scratch: Scratch) -> float:
    """Move a row to its nearest centre, and return the change in the inertia."""
    old, new, best, second, own = scratch.labels[i], 0, math.inf, math.inf, 0.0
    for c in range(len(centres)):
        square = fold(SQUARE, point, centres[c])
        new, own = c if square < best else new, square if c == old else own
        best, second = minimum(best, square), minimum(second, maximum(best, square))
    scratch.squares[i], scratch.labels[i] = sqrt(second) * DOWN - sqrt(best), new
    if new != old:
        _add(point, scratch.weights[i], new, scratch)
        if old >= 0:
            _add(point, -scratch.weights[i], old, scratch)
    return scratch.weights[i] * (best - own)


@helper
def _add(point: Array, weight: float, label: int, scratch: Scratch) -> None:
    c = unsigned(label)
    offsets, seed = scratch.offsets[c], scratch.seeds[c]
    scratch.masses[c] += weight
    scratch.sizes[c] += 1 if weight > 0 else -1
    for j in range(len(point)):
        offsets[j] += weight * (point[j] - seed[j])


@helper
def _move_centres(centres: Output, scratch: Scratch) -> tuple[float, float]:
    """Return the fall in the inertia, and the largest squared move."""
    gain = largest = 0.0
    for c in range(len(centres)):
        if scratch.sizes[c] > 0 and scratch.masses[c] > 0:
            move = 0.0
            for j in range(centres.shape[1]):
                mean = scratch.seeds[c, j] + scratch.offsets[c, j] / scratch.masses[c]
                move, centres[c, j] = SQUARE.add(move, mean, centres[c, j]), mean
            gain, largest = gain + scratch.masses[c] * move, maximum(largest, move)
    return gain, largest
