"""Classes so small that each pair is one working set: make each value once, and try plain SMO."""

from typing import NamedTuple

import numpy as np

from fastml._drivers.kernel_values import Gram
from fastml._drivers.svm_dual import STEPS_PER_ROW, Outcome, Settings
from fastml._kernels import class_pairs
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.pool import WORTH_A_THREAD, checkpoint, run_all
from fastml._runtime.vector import DOUBLES


class Solved(NamedTuple):
    """The first axis of each has the sets of costs. Coefficients and decisions share a layout."""

    coefs: Array
    decisions: Array
    outcomes: Array
    is_optimal: Array


def solve(gram: Gram, order: Array, starts: Array, costs: Array, settings: Settings) -> Solved:
    """Solve every pair for each row of `costs`. Class c has rows order[starts[c]:starts[c + 1]]."""
    counts, k, places = np.diff(starts), len(starts) - 1, np.arange(len(order))
    largest, within = int(np.sort(counts)[-2:].sum()), np.empty((len(order), counts.max()))
    width, most_steps = -(-largest // DOUBLES) * DOUBLES, STEPS_PER_ROW * largest
    most_steps = most_steps if settings.max_iter < 0 else min(most_steps, settings.max_iter)
    coefs, decisions = (np.zeros((len(costs), k - 1, len(order))) for _ in range(2))
    outcomes = np.zeros((len(costs), k * (k - 1) // 2, len(Outcome._fields)))

    def fill_within(c: int) -> None:
        own = slice(starts[c], starts[c + 1])
        gram.fill(order[own], order[own], places[own], within)

    def solve_with_later(c: int) -> None:
        across = np.empty((counts[c], len(order) - starts[c + 1]))
        gram.fill(order[starts[c] : starts[c + 1]], order[starts[c + 1] :], places, across)
        space = aligned_zeros((largest + 9, width), np.float64)
        scratch = class_pairs.Scratch(space[9:], space[:4], space[4:9])
        first_pair = c * (2 * k - c - 1) // 2
        for i in range(len(costs)):
            checkpoint()
            classes = class_pairs.Classes(starts, costs[i], within)
            out = class_pairs.Results(coefs[i], decisions[i], outcomes[i, first_pair:])
            class_pairs.solve_with_later(classes, c, across, scratch, settings.tol, most_steps, out)

    is_long = len(order) ** 2 * (gram.cost + 2 * len(costs)) > 4 * WORTH_A_THREAD
    for work, count in (fill_within, k), (solve_with_later, k - 1):
        if is_long:
            run_all(work, range(count))
        else:
            for c in range(count):
                work(c)
    found = Outcome(*outcomes.transpose(2, 0, 1))
    with np.errstate(invalid="ignore", over="ignore"):
        sums = abs(found.objective) + abs(found.norm_square) / 2  # at least that of all |coefs|
        noise = gram.rounding() * gram.sizes.max() ** 2 * sums
    return Solved(coefs, decisions, outcomes, np.maximum(found.gap, noise) <= settings.tol)
