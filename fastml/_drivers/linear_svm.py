"""Linear support vector machines: over weights w and an intercept b, minimise

    (|w|^2 + (b / intercept_scaling)^2) / 2 + sum(costs * loss(targets - X @ w - b)).

Coordinate descent on the dual is the quickest way for wide data, if it is well scaled. It
gets about as long as Newton's method would need, which then finishes what is left.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._drivers.margin_design import Design, solve_cost
from fastml._drivers.margin_newton import MOST_FACTORED_COLUMNS, Newton, solve_small
from fastml._kernels import dual_descent
from fastml._kernels.margin_loss import Loss
from fastml._runtime import blas
from fastml._runtime.config import thread_count
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory
from fastml._runtime.pool import BLOCK_COST, WORTH_A_THREAD, checkpoint, run_all
from fastml._runtime.progress import progress_bar

# Up to so many columns, the Hessian costs no more than a few passes over the rows.
_NARROW = 128
# So many rows for each column slow the descent, and not Newton's method.
_TALL = 10
# There, a loss with a corner gets a tolerance that grows after so many passes, up to this factor.
_STRICT_PASSES, _MOST_SLACK = 20, 100
# Up to so many rows times squared columns, plain loops beat calls from Python.
_SMALL = 1.5e7
# So many values stay in a core's own cache.
_CACHED = 60_000
# The most values in rows that are copied to find a basis of them.
_MOST_COPIED = 1 << 23


class Settings(NamedTuple):
    # 0 stands for no intercept.
    intercept_scaling: float
    # The share by which the objective may exceed its least value.
    tol: float
    max_iter: int
    verbose: bool
    # Whether the penalty is that of lasso_svm.py instead.
    is_lasso: bool


class Fitted(NamedTuple):
    weights: Array
    intercepts: Array
    n_iter: int
    has_converged: bool


def train(
    X: Any,
    loss: Loss,
    problem: Callable[[int], tuple[Array, Array]],
    count: int,
    settings: Settings,
) -> Fitted:
    """Solve `count` problems on the same rows. `problem` gives the targets and costs of each."""
    require_memory(8 * (count + 12) * X.shape[1], f"The weights of {X.shape[1]:,} columns")
    design, weights = Design(X), np.zeros((count, X.shape[1] + 1))

    if settings.is_lasso:
        from fastml._drivers.lasso_svm import Lasso

        lasso = Lasso(design.X, settings.intercept_scaling)

    def work(number: int) -> tuple[int, bool]:
        targets, costs = problem(number)
        if not costs.any():
            result = 0, True
        elif settings.is_lasso:
            result = lasso.solve(targets, costs, settings.tol, settings.max_iter, weights[number])
        else:
            result = _solve(design, loss, targets, costs, settings, weights[number])
        advance(1)
        return result

    with progress_bar("linear SVM", count, settings.verbose) as advance:
        is_serial = _suits_descent(design, loss) or _is_small(design) or count >= 2 * thread_count()
        if is_serial and 10 * design.n_rows * design.row_cost > WORTH_A_THREAD / count:
            results = run_all(work, range(count))
        else:
            results = list(map(work, range(count)))
    n_iter, has_converged = max(n for n, _ in results), all(is_done for _, is_done in results)
    return Fitted(
        np.ascontiguousarray(weights[:, :-1]), weights[:, -1].copy(), n_iter, has_converged
    )


def _is_small(design: Design) -> bool:
    return design.n_columns <= _NARROW and design.n_rows * (design.n_columns + 25) ** 2 <= _SMALL


def _is_tall(design: Design) -> bool:
    return design.n_columns <= min(design.n_rows / _TALL, MOST_FACTORED_COLUMNS)


def _suits_descent(design: Design, loss: Loss) -> bool:
    return design.n_columns > _NARROW and not (loss.is_squared and _is_tall(design))


def _suits_span(design: Design, loss: Loss) -> bool:
    """Whether Newton's method should take as many unknowns as rows, and not one for each column."""
    n_rows, n_columns = design.n_rows, design.n_columns
    if not design.is_dense or n_rows * n_columns > _MOST_COPIED:
        return False
    # Conjugate gradients serve a squared loss well, so there the basis must save more.
    if loss.is_squared:
        is_wide = 3 * n_rows < n_columns <= MOST_FACTORED_COLUMNS
    else:
        is_wide = n_rows < min(0.7 * n_columns, MOST_FACTORED_COLUMNS)
    return is_wide and design.can_rotate


def _solve(
    design: Design, loss: Loss, targets: Array, costs: Array, settings: Settings, weights: Array
) -> tuple[int, bool]:
    """Fill in the weights. Return the number of iterations, and whether they sufficed."""
    scaling, tol, max_iter = settings[:3]
    shares = np.zeros(len(costs))
    if _is_small(design):
        rows = np.full((len(costs), len(weights)), scaling)
        rows[:, :-1] = design.X if design.is_dense else design.X.toarray()
        if (n_steps := solve_small(rows, loss, targets, costs, weights, tol, max_iter)) >= 0:
            weights[-1] *= scaling
            return n_steps, True
        weights[:] = 0
    elif _suits_descent(design, loss):
        n_passes, is_done = _descend(design, loss, targets, costs, settings, weights, shares)
        if is_done:
            return n_passes, True
    with blas.one_thread():
        if not _suits_span(design, loss):
            newton = Newton(design.centred, loss, targets, costs, scaling)
            return newton.solve(weights, shares, tol, max_iter)
        narrow, basis = design.in_own_span
        own = np.append(weights[:-1] @ basis, weights[-1])
        result = Newton(narrow, loss, targets, costs, scaling).solve(own, shares, tol, max_iter)
        weights[:-1], weights[-1] = basis @ own[:-1], own[-1]
        return result


def _descend(
    design: Design,
    loss: Loss,
    targets: Array,
    costs: Array,
    settings: Settings,
    weights: Array,
    shares: Array,
) -> tuple[int, bool]:
    """Fill in the weights and shares. Return the number of passes, and whether they sufficed."""
    table, order = aligned_zeros((len(costs), 4), np.float64), np.flatnonzero(costs)
    table[:, dual_descent.TARGET], table[:, dual_descent.COST] = targets, costs
    counts, sums = np.zeros(5, np.int64), np.zeros(4)
    counts[dual_descent.N_ACTIVE], sums[dual_descent.CUT_OFF] = len(order), np.inf
    must_fetch = int(design.n_rows * design.row_length > _CACHED)
    state = dual_descent.Descent(
        table, order, weights, counts, sums, settings.intercept_scaling**2, must_fetch
    )
    # What Newton's method costs, in passes of its own and in nanoseconds of Python.
    passes, fixed = min(design.n_columns / 10, 60), 600_000
    n_unknowns = design.n_rows if _suits_span(design, loss) else design.n_columns
    if n_unknowns <= MOST_FACTORED_COLUMNS:
        fixed += 6 * int(solve_cost(n_unknowns))
    visit = 20 + design.row_cost
    left = int((passes * len(order) + fixed / visit) * (1 if loss.is_squared else 4))
    left, is_done, n_passes = min(left, settings.max_iter * len(order)), False, 0
    while left > 0 and not is_done:
        checkpoint()
        visits = min(left, int(5 * BLOCK_COST / visit) + 1)
        slack = min(max(n_passes / _STRICT_PASSES, 1) ** 2, _MOST_SLACK) if _is_tall(design) else 1
        is_done = bool(dual_descent.descend(design.rows, loss, state, settings.tol * slack, visits))
        left, n_passes = left - visits, -(-int(counts[dual_descent.N_VISITS]) // len(order))
    shares[:] = table[:, dual_descent.SHARE]
    return n_passes, is_done
