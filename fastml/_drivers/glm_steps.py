"""Directions of descent, and the search along them."""

from collections import deque
from typing import NamedTuple

import numpy as np

from fastml._drivers.glm_curvature import Inverse, inverse_of
from fastml._drivers.glm_problem import Objective, Point
from fastml._kernels import lasso
from fastml._runtime.kinds import Array

_MOST_TRIALS = 50


class Step(NamedTuple):
    move: Array
    gain: float  # the fall in the objective along the whole move, if its slope stayed as it is
    signs: Array | None = None  # if given, coefficients stop at zero rather than take other signs

    def taken(self, params: Array, length: float = 1.0) -> Array:
        moved = params + length * self.move
        return moved if self.signs is None else np.where(moved * self.signs < 0, 0, moved)


class Memory:
    """L-BFGS: an inverse Hessian, corrected by the latest moves and their changes in gradient.

    With a length of zero, the latest pair still sets the scale, as Barzilai and Borwein do.
    """

    def __init__(self, inverse: Inverse, least_scale: float | None, length: int) -> None:
        self.inverse, self.least_scale, self.length = inverse, least_scale, length
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=max(length, 1))

    def learn(self, before: Point, after: Point) -> None:
        move, change = after.params - before.params, after.gradient - before.gradient
        if (bend := np.vdot(move, change)) > 0:
            self.pairs.append((move, change, bend))

    def times(self, gradient: Array, free: Array | None = None) -> Array:
        """Multiply by the inverse; if `free` numbers some parameters, by that for them alone."""
        pairs, vector, inverse = list(self.pairs), gradient.copy(), self.inverse
        if free is not None:
            parts = [(move.take(free), change.take(free)) for move, change, _ in pairs]
            pairs = [(*part, bend) for part in parts if (bend := np.vdot(*part)) > 0]
            vector = gradient.take(free)

            def inverse(part: Array) -> Array:
                return self.inverse(_scattered(part, free, gradient.shape)).take(free)

        scale = 1.0
        if pairs and self.least_scale is not None:
            _, change, bend = pairs[-1]
            scale = max(self.least_scale, bend / np.vdot(change, inverse(change)))
        pairs, shares = pairs[: self.length], []
        for move, change, bend in reversed(pairs):
            shares.append(np.vdot(move, vector) / bend)
            vector -= shares[-1] * change
        vector = scale * inverse(vector)
        for (move, change, bend), share in zip(pairs, reversed(shares), strict=True):
            vector += (share - np.vdot(change, vector) / bend) * move
        return vector if free is None else _scattered(vector, free, gradient.shape)


def _scattered(values: Array, places: Array, shape: tuple[int, ...]) -> Array:
    whole = np.zeros(shape)
    whole.put(places, values)
    return whole


def smooth_step(point: Point, memory: Memory) -> Step:
    move = -memory.times(point.gradient)
    if len(move) > 1:
        move -= move.mean(axis=0)  # the classes' coefficients add up to zero at the optimum
    return Step(move, -np.vdot(move, point.gradient))


def taxes_of(problem: Objective) -> Array:
    """Return each parameter's L1 penalty."""
    taxes = np.zeros(problem.shape)
    taxes[:, : problem.n_columns] = problem.model.l1
    return taxes


def orthant_step(point: Point, memory: Memory, taxes: Array) -> Step:
    """Step within the signs that the coefficients have or are drawn to (Andrew and Gao, 2007)."""
    params, gradient = point.params.ravel(), point.gradient.ravel()
    free = np.flatnonzero((params != 0) | (abs(gradient) >= taxes.ravel()))
    own, tax = params[free], taxes.take(free)
    signs = np.where(own != 0, np.sign(own), -np.sign(gradient[free])) * (tax > 0)
    slopes = gradient[free] + tax * signs
    move = -memory.times(_scattered(slopes, free, taxes.shape), free).take(free)
    move[(own == 0) & (move * signs < 0)] = 0
    return Step(
        _scattered(move, free, taxes.shape), -(move @ slopes), _scattered(signs, free, taxes.shape)
    )


def proximal_step(point: Point, matrix: Array, taxes: Array) -> Step:
    """Minimise the quadratic model plus the L1 penalty.

    Sweeps of single coordinates find the signs. Between them, a Newton step within those signs
    spares the many sweeps that correlated columns would take.
    """
    start, tax, matrix = point.params.ravel(), taxes.ravel(), matrix.copy()
    np.fill_diagonal(matrix, np.where(matrix.diagonal() > 0, matrix.diagonal() * (1 + 1e-10), 1))
    found, gradient = start.copy(), point.gradient.flatten()

    def gain() -> float:
        return float(tax @ (abs(start) - abs(found)) - point.gradient.ravel() @ (found - start))

    def value(trial: Array) -> float:
        return (gradient + matrix @ (trial - found) / 2) @ (trial - found) + tax @ (
            abs(trial) - abs(found)
        )

    lasso.sweep(matrix, tax, found, gradient, 1, 0.0)
    for _ in range(_MOST_TRIALS):
        if lasso.sweep(matrix, tax, found, gradient, 30, 1e-9 * gain()):
            break
        if not len(free := np.flatnonzero((found != 0) | (tax == 0))):
            continue
        signs, move = np.sign(found) * (tax > 0), np.zeros_like(found)
        move[free] = -inverse_of(matrix[np.ix_(free, free)])((gradient + tax * signs)[free])
        crossing = move * signs < 0
        first = (-found[crossing] / move[crossing]).min(initial=1)
        trials = [Step(move, 0, signs).taken(found, length) for length in (1, first**0.5, first)]
        best = min([found, *trials], key=value)
        gradient, found = gradient + matrix @ (best - found), best
    return Step((found - start).reshape(taxes.shape), gain())


def search(problem: Objective, point: Point, step: Step) -> tuple[Point | None, int]:
    """Return a point that is lower enough, if rounding leaves one, and the passes that it took."""
    length = 1.0
    for count in range(1, _MOST_TRIALS):
        trial = problem.evaluate(step.taken(point.params, length))
        rise = trial.objective - point.objective
        if rise <= -1e-4 * length * step.gain:
            return trial, count
        if rise <= 1e-11 * abs(point.objective) and step.gain <= 1e-9 * abs(point.objective):
            return trial, count  # the objective is too coarse to judge so small a step
        least = step.gain * length / (2 * (rise + step.gain * length)) if rise < np.inf else 0
        length *= min(max(least, 0.1), 0.5)
        if length * step.gain <= 1e-16 * abs(point.objective):
            break
    return None, count
