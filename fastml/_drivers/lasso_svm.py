"""Linear classification with few non-zero weights: over w and b, minimise

    |w|_1 + |b| / intercept_scaling + sum(costs * max(0, 1 - targets * (X @ w + b))^2).

Coordinate descent finds which weights are not 0. It takes turns of about equal length with Newton's
method on those weights, which correlated and offset columns do not slow.
"""

import math
from typing import Any

import numpy as np

from fastml._drivers.margin_design import Design, solve_cost
from fastml._kernels import lasso_descent
from fastml._kernels.lasso_descent import Descent
from fastml._kernels.sparse import Csr
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import BLOCK_COST, checkpoint, run_blocks
from fastml._runtime.vector import DOUBLES

# Nanoseconds for an entry in coordinate descent, and for the Python around a step of Newton's.
_ENTRY_COST, _STEP_COST = 2, 500_000
# Newton's method leaves larger sets of weights to coordinate descent.
_MOST_FACTORED = 3000
# A step solves its system again for each weight that reaches 0, so many times at most.
_MOST_SOLVES = 20
# Most problems need no more.
_FEW_TURNS = 10


class Lasso:
    """The columns of X, and one more for the intercept, which is penalised like the others."""

    def __init__(self, X: Any, scaling: float) -> None:
        self.n_rows, self.scaling = X.shape[0], scaling
        self.padded = -(-self.n_rows // DOUBLES) * DOUBLES
        self.columns: lasso_descent.Columns
        if isinstance(X, np.ndarray):
            require_memory(2 * X.nbytes, "X and its transpose")
            self.transpose = np.zeros((X.shape[1] + 1, self.padded), X.dtype)
            self.transpose[-1, : self.n_rows] = scaling

            def copy(rows: slice) -> None:
                self.transpose[:-1, rows] = X[rows].T

            run_blocks(copy, self.n_rows, 10 * X.shape[1], DOUBLES)
            self.columns = lasso_descent.DenseColumns(self.transpose)
            self.lengths = np.full(X.shape[1] + 1, self.n_rows // 2 + 1)
        else:
            by_column = X.tocsc()
            self.columns = lasso_descent.SparseColumns(
                Csr(
                    np.append(by_column.indptr, np.int64(X.nnz + self.n_rows)),
                    np.append(by_column.indices, np.arange(self.n_rows, dtype=np.int32)),
                    np.append(by_column.data, np.full(self.n_rows, scaling, X.dtype)),
                )
            )
            self.lengths = np.diff(self.columns.X.starts)
        self.used = np.flatnonzero(self.lengths > 0)

    def solve(
        self, targets: Array, costs: Array, tol: float, max_iter: int, weights: Array
    ) -> tuple[int, bool]:
        """Fill in the weights. Return the number of turns, and whether they sufficed."""
        state = self._start(targets, costs, weights)
        n_turns, is_done = self._take_turns(state, tol, min(max_iter, _FEW_TURNS))
        if not is_done and n_turns < max_iter:
            # A margin that is nearly hard blocks every step, so soften it and harden it by stages.
            state = self._start(targets, costs, weights)
            for power in range(int(math.log10(self._pulls(state).max())) - 1, -1, -1):
                stage = state._replace(factors=state.factors / 10.0**power)
                self._newton_step(stage, np.flatnonzero(weights != 0))
                n_turns += self._take_turns(stage, 1e-4, min(max_iter - n_turns, 3 * _FEW_TURNS))[0]
            more, is_done = self._take_turns(state, tol, max_iter - n_turns)
            n_turns += more
        weights[-1] *= self.scaling
        return n_turns, is_done

    def _start(self, targets: Array, costs: Array, weights: Array) -> Descent:
        factors = np.zeros(self.padded)
        factors[: self.n_rows] = 2 * costs * targets
        weights[:], n_active = 0, np.array([len(self.used)])
        return Descent(np.sign(factors), factors, weights, self.used.copy(), n_active, np.zeros(1))

    def _take_turns(self, state: Descent, tol: float, most: int) -> tuple[int, bool]:
        n_idle = 0
        for turn in range(1, most + 1):
            before = _objective(state.residuals, state.factors, state.weights[self.used])
            if self._descend(state, 10 * math.sqrt(tol)):
                return turn, True
            if len(support := np.flatnonzero(state.weights != 0)) > _MOST_FACTORED:
                continue
            # Where rounding hides optimality, steps that cannot gain show it.
            after = _objective(state.residuals, state.factors, state.weights[support])
            gain = before - after + self._newton_step(state, support)
            if gain <= tol * after:
                gain = self._newton_step(state, self._wanted(state))
            # One idle turn may only have brought a tiny weight to 0, on its way to the other sign.
            n_idle = n_idle + 1 if gain <= tol * after else 0
            if n_idle == 3:
                return turn, True
        return most, False

    def _descend(self, state: Descent, slack: float) -> bool:
        """Go on for as long as a step of Newton's would take. Return whether that sufficed."""
        spent, due = 0.0, float(_STEP_COST)
        while spent < due:
            checkpoint()
            time = max(min(due - spent, 5 * BLOCK_COST), _STEP_COST)
            if lasso_descent.descend(self.columns, state, slack, int(time / _ENTRY_COST)):
                return True
            lengths = self.lengths[self.used[state.weights[self.used] != 0]]
            size, entries = min(len(lengths), _MOST_FACTORED), float(lengths.sum())
            spent += max(time, _ENTRY_COST * entries)
            due = entries * (10 + entries / self.n_rows / 4) + _MOST_SOLVES / 4 * solve_cost(size)
        return False

    def _pulls(self, state: Descent) -> Array:
        pulls = np.empty(len(state.weights))
        lasso_descent.find_pulls(self.columns, state, pulls)
        return np.abs(pulls)

    def _wanted(self, state: Descent) -> Array:
        """Return the columns that have a weight, and those that are keenest to have one."""
        keenness = np.where(state.weights != 0, np.inf, self._pulls(state))
        count = min(np.count_nonzero(keenness > 1), np.count_nonzero(state.weights) + 5)
        return np.argsort(-keenness)[:count]

    def _design(self, chosen: Array) -> Design:
        if isinstance(self.columns, lasso_descent.DenseColumns):
            return Design(self.transpose[chosen, : self.n_rows].T.copy()).centred
        import scipy.sparse as sp

        starts, rows, values = self.columns.X
        whole = sp.csc_array((values, rows, starts), (self.n_rows, len(self.lengths)))
        return Design(whole[:, chosen].tocsr()).centred

    def _newton_step(self, state: Descent, chosen: Array) -> float:
        """Improve the chosen weights, the rest being 0, and return the gain in prospect."""
        residuals, factors = state.residuals[: self.n_rows], state.factors[: self.n_rows]
        start, speeds = state.weights[chosen], np.empty(self.n_rows)
        if not len(chosen):
            return 0.0
        design, curved = self._design(chosen), np.flatnonzero(residuals * factors > 0)
        curvatures = np.abs(factors[curved])
        pulls = design.sum_rows(curved, curvatures * residuals[curved])
        with blas.one_thread():
            hessian = design.sum_outer_products(curved, curvatures)
            way = _within_signs(hessian, pulls, design.centre, start)
        design.multiply(way, speeds)
        tax = float(np.abs(start + way[:-1]).sum() - np.abs(start).sum())
        step = _line_search(residuals, factors, speeds, tax)
        moved, weights = residuals - step * speeds, start + step * way[:-1]
        if _objective(moved, factors, weights) < _objective(residuals, factors, start):
            # A long step can part the residuals from the weights. Fresh ones are noisier, though.
            design.multiply(np.append(weights, design.centre @ weights), speeds)
            fresh, noise = np.sign(factors) - speeds, np.abs(design.centre) @ np.abs(weights)
            has_drifted = np.abs(fresh - moved).max() > 1e-12 + 2e-15 * noise
            residuals[:], state.weights[chosen] = fresh if has_drifted else moved, weights
        return float(pulls @ way - tax)


def _line_search(residuals: Array, factors: Array, speeds: Array, tax: float) -> float:
    """Return the best step up to 1, given the penalty's slope. It takes in the rows that block."""
    low, high, step = 0.0, 1.0, 1.0
    for _ in range(60):
        moved = residuals - step * speeds
        weighted = np.abs(factors) * (moved * factors > 0) * speeds
        slope, curvature = tax - (weighted * moved).sum(), (weighted * speeds).sum()
        low, high = (step, high) if slope < 0 else (low, step)
        if low == 1 or abs(slope) <= 1e-9 * step * curvature:
            break
        step -= slope / max(curvature, 1e-100)
        step = step if low < step < high else (low + high) / 2
    return step


def _objective(residuals: Array, factors: Array, weights: Array) -> float:
    losses = np.maximum(residuals * factors, 0) * np.abs(residuals)
    return float(np.abs(weights).sum() + losses.sum() / 2)


def _within_signs(hessian: Array, pulls: Array, centre: Array, start: Array) -> Array:
    """Minimise the quadratic model, holding each weight at 0 once it gets there.

    The columns are centred, so the move ends with its product with the centre. A constraint ties
    that to the rest, since substituting it would bring the offsets back.
    """
    size, tie = len(pulls), np.append(-centre, 1)
    signs = np.sign(np.where(start != 0, start, pulls[:-1] + centre * pulls[-1]))
    diagonal = np.where(hessian.diagonal() > 0, hessian.diagonal(), hessian[-1, -1] or 1)
    scales = diagonal**-0.5
    system = np.zeros((size + 1, size + 1))
    system[:-1, :-1] = hessian * scales * scales[:, None] + 1e-12 * np.eye(size)
    system[-1, :-1] = system[:-1, -1] = tie * scales / np.abs(tie * scales).max()
    descent = np.append((pulls - np.append(signs, 0)) * scales, 0)
    move, is_free = np.zeros(size), np.ones(size + 1, bool)
    for _ in range(_MOST_SOLVES):
        checkpoint()
        way = np.zeros(size + 1)
        way[is_free] = np.linalg.solve(system[is_free][:, is_free], descent[is_free])
        way = way[:-1] * scales
        shrinking = np.flatnonzero(way[:-1] * signs < 0)
        rooms = np.abs((start + move[:-1])[shrinking] / way[shrinking])
        step = rooms.min(initial=1)
        move += step * way
        if step == 1:
            break
        stopped = shrinking[rooms == step]
        move[stopped], is_free[stopped] = -start[stopped], False
        descent *= 1 - step
    return move
