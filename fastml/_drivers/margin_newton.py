"""Newton's method for a linear support vector machine. Its pace does not depend on units.

A squared loss is piecewise quadratic, so the method ends once it has found the right pieces. A
hinge is rounded, ever more narrowly, about the latest dual coefficients: the method of multipliers.

A point is (weights, intercept of the centred rows, intercept of the rows as given). A constraint
ties the two intercepts, since substituting one for the other would bring the offsets back.
"""

import math
from collections.abc import Callable

import numpy as np

from fastml._drivers.margin_design import Design, solve_cost
from fastml._kernels import margin_loss, small_newton
from fastml._kernels.margin_loss import NARROWING, SQUARE_WIDTH, Loss, State
from fastml._runtime.kinds import Array
from fastml._runtime.pool import checkpoint, run_blocks
from fastml._runtime.vector import DOUBLES

# With more columns, conjugate gradients take the place of a factorisation.
MOST_FACTORED_COLUMNS = 1200
_MOST_CONJUGATE_STEPS, _MOST_SMALL_STEPS, _MOST_EXTRA_STEPS = 500, 200, 30
# A longer step would magnify the rounding in its direction.
_LONGEST_STEP = 1000.0
# Conjugate gradients stop when their last step, times the steps taken, is this share of their gain.
_QUICK, _THOROUGH = 0.1, 1e-6
# A thorough search is dear, so it may leave so many times the goal.
_SLACK = 100


def _new_state(targets: Array, costs: Array) -> State:
    state = State(*np.zeros((len(State._fields), -(-len(costs) // DOUBLES) * DOUBLES)))
    state.targets[: len(costs)], state.costs[: len(costs)] = targets, costs
    state.residuals[:] = state.targets
    return state


def _first_width(loss: Loss, state: State) -> float:
    if loss.is_squared:
        return SQUARE_WIDTH
    return (
        float((np.abs(state.targets - state.speeds) * state.costs).sum() / state.costs.sum()) or 1.0
    )


def solve_small(
    X: Array, loss: Loss, targets: Array, costs: Array, weights: Array, tol: float, max_iter: int
) -> int:
    """Fill in the weights of rows that include their intercept's column, or return -1."""
    state, size = _new_state(targets, costs), len(weights)
    widths = np.full(2, _first_width(loss, state))
    system, products, counted = np.empty((size + 1, size)), np.zeros((size, size)), np.zeros(len(X))
    scratch = small_newton.Scratch(system, products, counted, state.speeds, widths, np.empty(3))
    return small_newton.solve(
        X, loss, state, weights, scratch, tol, min(max_iter, _MOST_SMALL_STEPS)
    )


class Newton:
    """With an `intercept_scaling` of 0 there is no intercept, and with inf it has no penalty."""

    def __init__(
        self, design: Design, loss: Loss, targets: Array, costs: Array, intercept_scaling: float
    ) -> None:
        self.design, self.loss, self.scaling = design, loss, intercept_scaling
        self.state = _new_state(targets, costs)
        self.penalties = np.ones(design.n_columns + 2)
        self.penalties[-2:] = 0, intercept_scaling**-2 if intercept_scaling else 0
        self.tie = np.append(-design.centre, 1)
        self.mean_cost = float(costs.mean())
        # The objective can't be known better than this, for the rounding of the residuals.
        self.noise = 1e-15 * float((costs * np.abs(targets) ** (1 + loss.is_squared)).sum())
        self.counted, self.hessian, self.n_updates = np.empty(0), np.empty(0), 0
        # Conjugate gradients are on trial for as long as factorisations would take. A narrow hinge
        # is too ill-conditioned for them.
        self.can_factor = design.n_columns <= MOST_FACTORED_COLUMNS
        self.spare_time = 6 * solve_cost(design.n_columns)
        is_dear = self.spare_time > 20 * self._product_cost(design.n_rows)
        self.is_on_trial = self.can_factor and is_dear and bool(loss.is_squared)

    def solve(self, weights: Array, shares: Array, tol: float, max_iter: int) -> tuple[int, bool]:
        """Improve the weights, which end with the intercept, and the shares in place.

        Return the number of steps, and whether the objective is within a share `tol` of its least.
        """
        design, state, n = self.design, self.state, len(shares)
        point = np.append(weights, weights[-1])
        point[-2] += design.centre @ weights[:-1]
        step, state.anchors[:n] = 0.0, 0 if self.loss.is_squared else shares
        if weights.any():
            design.multiply(point, state.speeds[:n])
            step = 1.0
        width = _first_width(self.loss, state)
        widths, pull = np.array([width, width]), np.zeros(len(point))
        n_steps, n_extra, is_close = 0, 0, False
        while True:
            checkpoint()
            losses, gap, _ = self._over_rows(margin_loss.advance, step, widths)
            goal = max(tol * (losses + self.penalties @ point**2 / 2), self.noise)
            is_done = is_close and gap <= goal
            n_extra += is_done
            if n_steps == max_iter or (
                is_done and (n_extra > _MOST_EXTRA_STEPS or self.is_balanced())
            ):
                break
            moved = np.flatnonzero(state.changes != 0)
            pull[:-1] += design.sum_rows(moved, state.changes[moved])
            descent = pull - self.penalties * point
            way = self._direction(descent, width, _QUICK)
            is_close = gap <= goal and descent @ way <= 0.1 * goal
            if is_close and not self.can_factor:  # conjugate gradients may only have paused
                way = self._direction(descent, width, _THOROUGH)
                is_close = descent @ way <= _SLACK * goal
            decrement, step, n_steps = float(descent @ way), 0.0, n_steps + 1
            if decrement > 0:
                design.multiply(way, state.speeds[:n])
                step = self._line_search(decrement, float(self.penalties @ way**2), width)
                point += step * way
            widths[0] = width
            if is_close and self.is_on_trial:  # they may only have stalled
                is_close = self._excess(descent) <= 10 * goal
            if gap > goal and decrement <= 0.3 * gap and not self.loss.is_squared:
                width = widths[1] = width * NARROWING
        weights[:-1], weights[-1], shares[:] = point[:-2], point[-1], state.shares[:n]
        return n_steps, bool(is_done)

    def is_balanced(self, share: float = 1e-9) -> bool:
        """Whether the dual coefficients add up to 0, as a free intercept demands."""
        if self.scaling < math.inf:
            return True
        coefs = self.state.shares * self.state.costs
        return bool(abs(coefs.sum()) <= share * np.abs(coefs).sum())

    def _excess(self, descent: Array) -> float:
        """Bound the gain that is left, by the curvature of the penalty alone."""
        slopes = descent[:-2] + self.design.centre * descent[-2]
        return float(slopes @ slopes + (self.scaling * (descent[-2] + descent[-1])) ** 2) / 2

    def _product_cost(self, n_rows: int) -> float:
        return 50_000 + n_rows * self.design.row_cost

    def _over_rows(self, kernel: Callable[..., None], *args: float | Array) -> list[float]:
        def work(block: slice) -> Array:
            kernel(self.loss, self.state, block.start, block.stop, *args, sums := np.zeros(3))
            return sums

        parts = run_blocks(work, len(self.state.costs), 3, DOUBLES)
        return sum(parts[1:], parts[0]).tolist()

    def _line_search(self, decrement: float, penalty_curvature: float, width: float) -> float:
        """Find a step that gains, and at which the slope has risen from -decrement to about 0."""
        low, high, step = 0.0, math.inf, 1.0
        for _ in range(100):
            rise, curvature, height = self._over_rows(margin_loss.probe, step, width)
            slope = rise + step * penalty_curvature - decrement
            is_lower = slope <= 0 or height + step**2 * penalty_curvature / 2 < step * decrement
            if is_lower and (
                abs(slope) <= 0.05 * decrement or (slope < 0 and step == _LONGEST_STEP)
            ):
                return step
            low, high = (step, high) if slope < 0 else (low, step)
            step -= slope / max(curvature + penalty_curvature, 1e-300)
            if not low < step < min(high, 100 * low or high):
                step = 4 * low if high == math.inf else math.sqrt(low * high) if low else high / 10
            step = min(step, _LONGEST_STEP)
        return low

    def _direction(self, descent: Array, width: float, share: float) -> Array:
        # This keeps the intercept's step finite when no loss is curved.
        damping = 1e-8 * self.mean_cost / width
        self.spare_time -= 4 * self._product_cost(0)
        self.is_on_trial = self.is_on_trial and self.spare_time > 0
        if self.is_on_trial or not self.can_factor:
            return self._by_conjugate_gradients(descent, width, damping, share)
        self._update_hessian()
        diagonal = self.hessian.diagonal() / width + self.penalties[:-1]
        diagonal[-1] += damping
        scales = np.abs(diagonal) ** -0.5
        matrix = self.hessian * (scales / width) * scales[:, None]
        matrix.flat[:: len(matrix) + 1] = 1 + 1e-14 * (1 + self.n_updates)  # outweigh rounding
        sides = np.array([descent[:-1], self.tie]) * scales
        free, tied = np.linalg.solve(matrix, sides.T).T * scales
        return self._constrained(free, tied, descent[-1])[0]

    def _update_hessian(self) -> None:
        """Count the rows that have entered or left a curved piece, or all if that is as quick."""
        curvatures, outer = self.state.curvatures, self.design.sum_outer_products
        curved = np.flatnonzero(curvatures != 0)
        changed = np.flatnonzero(curvatures != self.counted) if len(self.counted) else curved
        if 2 * len(changed) + 100 >= len(curved):
            self.hessian, self.n_updates = outer(curved, curvatures[curved]), 0
        else:
            entered, left = changed[curvatures[changed] > 0], changed[curvatures[changed] == 0]
            self.hessian += outer(entered, curvatures[entered]) - outer(left, self.counted[left])
            self.n_updates += 1
        self.counted = curvatures.copy()

    def _constrained(self, free: Array, tied: Array, last: float) -> tuple[Array, float]:
        """Return the step that keeps the tie, and the tie's multiplier.

        `free` and `tied` are the inverse Hessian times the descent and times the tie.
        """
        if self.scaling == math.inf:
            return np.append(free, self.tie @ free), 0.0
        square = self.scaling**2
        multiplier = float((self.tie @ free - square * last) / (self.tie @ tied + square))
        step = np.append(free - multiplier * tied, square * (last + multiplier))
        step[-2] = step[-1] + self.design.centre @ step[:-2]  # the other form may cancel
        return step, multiplier

    def _by_conjugate_gradients(
        self, descent: Array, width: float, damping: float, share: float
    ) -> Array:
        curved = np.flatnonzero(self.state.curvatures != 0)
        factors = self.state.curvatures[curved] / width
        own = self.penalties.copy()
        own[-2] = damping
        inverse = 1 / (
            self.design.sum_squares(self.state.curvatures[: self.design.n_rows] / width) + own[:-1]
        )
        tied, normal = inverse * self.tie, np.append(self.tie, -1)
        way, search, rest = np.zeros(len(descent)), np.zeros(len(descent)), descent.copy()
        product, gained = 1.0, 0.0
        for count in range(1, _MOST_CONJUGATE_STEPS):
            checkpoint()
            guess, multiplier = self._constrained(inverse * rest[:-1], tied, rest[-1])
            rest -= multiplier * normal
            last_product, product = product, rest @ guess
            if not product > 0:
                break
            search = guess + product / last_product * search
            image = own * search
            image[:-1] += self.design.sum_projections(curved, factors, search)
            length = product / (search @ image)
            way += length * search
            rest -= length * image
            gained += length * product
            self.spare_time -= self._product_cost(len(curved))
            if self.is_on_trial and self.spare_time < 0:
                break
            if count > 2 and count * length * product <= share * gained:  # Nash and Sofer's rule
                break
        return way
