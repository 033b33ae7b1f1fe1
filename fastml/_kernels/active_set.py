"""An active-set method for the problem of smo.py, whose pace does not depend on conditioning.

The coefficients in a basis are kept optimal among themselves. One more moves, with the basis
following it, until it is optimal too and joins them, or until some coefficient meets a bound.
"""

import math
from typing import NamedTuple

from fastml._kernels.short_rows import add, dot
from fastml._kernels.smo import Dual
from fastml._runtime.kernel import helper, kernel, subroutine
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import maximum, minimum, sqrt


class Basis(NamedTuple):
    members: Output
    is_member: Output
    # The range in which each moving coefficient keeps its cost.
    floors: Output
    ceilings: Output
    # The lower Cholesky factor of the members' kernel values plus `lift`. The lift changes no
    # curvature along which the sum stays 0, and makes the matrix positive definite.
    factor: Output
    lift: float
    # The factor's inverse times ones, and times the entering column; and each member's speed.
    ones: Output
    column: Output
    speeds: Output


@kernel
def pivot(
    gram: Array, dual: Dual, basis: Basis, tol: float, rounding: float, most_work: int
) -> int:
    """Move until no rise is `tol` above a fall. Return the work done, in steps of SMO."""
    coefs, size, work = dual.coefs, 0, 0
    entering, sign = _most_violating(dual, basis, -1e300, 0.0)
    while entering >= 0 and work < most_work:
        work += 2 + size // 2
        lifted = gram[entering, entering] + basis.lift
        pivot_square, curvature = _find_speeds(gram[entering], basis, size, lifted)
        is_curved = pivot_square > rounding * lifted
        blocking, is_bound = -1, False
        if size:
            slope = sign * (_level(dual, basis, entering) - _level(dual, basis, basis.members[0]))
            step = maximum(slope, 0.0) / maximum(curvature, rounding * abs(lifted))
            room = _room(dual, basis, entering, sign)
            step, is_bound = minimum(step, room), room <= step
            for k in range(size):
                speed = sign * basis.speeds[k]
                room = _room(dual, basis, basis.members[k], speed)
                if room < step * abs(speed):
                    step, blocking, is_bound = room / abs(speed), k, False
            _move(gram, dual, basis, entering, sign * step, sign * is_bound)
            for k in range(size):
                speed = sign * basis.speeds[k]
                _move(gram, dual, basis, basis.members[k], speed * step, speed * (k == blocking))
        if blocking >= 0:
            _remove(basis, size, blocking)
            size -= 1
            continue
        if is_curved and not is_bound:
            for k in range(size):
                basis.factor[size, k] = basis.column[k]
            basis.factor[size, size] = sqrt(pivot_square)
            basis.members[size], basis.is_member[entering] = entering, True
            size += 1
        if size == 0 or not abs(coefs[entering]) < math.inf:
            break
        entering, sign = _most_violating(
            dual, basis, _level(dual, basis, basis.members[0]), tol / 2
        )
    return work


@helper
def _level(dual: Dual, basis: Basis, i: int) -> float:
    """Return the intercept at which a moving coefficient would be optimal."""
    return dual.residuals[i] - (dual.epsilon if basis.ceilings[i] > 0 else -dual.epsilon)


@helper
def _room(dual: Dual, basis: Basis, i: int, way: float) -> float:
    return basis.ceilings[i] - dual.coefs[i] if way > 0 else dual.coefs[i] - basis.floors[i]


@subroutine
def _most_violating(dual: Dual, basis: Basis, level: float, least: float) -> tuple[int, float]:
    """Return the coefficient that is keenest to move, or -1, and which way. Note its range."""
    found, sign = -1, 0.0
    for i in range(len(dual.coefs)):
        rise = dual.residuals[i] - dual.rise_cost(i) - level
        fall = level - dual.residuals[i] - dual.fall_cost(i)
        if maximum(rise, fall) > least and not basis.is_member[i]:
            found, sign, least = i, 1.0 if rise > fall else -1.0, maximum(rise, fall)
    if found >= 0:
        coef, has_kink = dual.coefs[found], dual.epsilon > 0
        is_positive = coef > 0 or (coef == 0 and sign > 0)
        basis.floors[found] = 0.0 if has_kink and is_positive else dual.lower[found]
        basis.ceilings[found] = 0.0 if has_kink and not is_positive else dual.upper[found]
    return found, sign


@subroutine
def _find_speeds(row: Array, basis: Basis, size: int, lifted: float) -> tuple[float, float]:
    """Find how the members follow a unit move. Return the next pivot squared, and the curvature."""
    ones, column, speeds = basis.ones, basis.column, basis.speeds
    ones_square = overlap = 0.0
    for k in range(size):
        known, diagonal = basis.factor[k, :k], basis.factor[k, k]
        ones[k] = (1 - dot(known, ones)) / diagonal
        value = row[basis.members[k]] + basis.lift
        column[k] = (value - dot(known, column)) / diagonal
        ones_square += ones[k] * ones[k]
        overlap += ones[k] * column[k]
        lifted -= column[k] * column[k]
    multiplier = (1 - overlap) / ones_square
    for k in range(size):
        speeds[k] = -column[k] - multiplier * ones[k]
    for k in range(size - 1, -1, -1):
        speeds[k] /= basis.factor[k, k]
        add(-speeds[k], basis.factor[k], speeds[:k])
    return lifted, lifted + multiplier * (1 - overlap)


@subroutine
def _move(gram: Array, dual: Dual, basis: Basis, i: int, change: float, stop: float) -> None:
    """Change a coefficient. If `stop` has a sign, it lands exactly on that end of its range."""
    moved = dual.coefs[i] + (change if stop == 0 else stop * math.inf)
    moved = minimum(maximum(moved, basis.floors[i]), basis.ceilings[i])
    add(dual.coefs[i] - moved, gram[i], dual.residuals)
    dual.coefs[i] = moved


@subroutine
def _remove(basis: Basis, size: int, place: int) -> None:
    """Drop a row of the factor, and rotate pairs of columns until it is triangular again."""
    factor, cosines, sines = basis.factor, basis.ones, basis.column
    basis.is_member[basis.members[place]] = False
    for k in range(place, size - 1):
        basis.members[k] = basis.members[k + 1]
        old, new = factor[k + 1], factor[k]
        for j in range(place):
            new[j] = old[j]
        carried = old[place]
        for j in range(place, k):
            new[j] = cosines[j] * carried + sines[j] * old[j + 1]
            carried = cosines[j] * old[j + 1] - sines[j] * carried
        new[k] = sqrt(carried * carried + old[k + 1] * old[k + 1])
        cosines[k], sines[k] = carried / new[k], old[k + 1] / new[k]
