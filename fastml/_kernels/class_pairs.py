"""One against one: solve many small pairs of classes in one call."""

from typing import NamedTuple

from fastml._kernels.smo import Dual, intercept_and_gap, optimise
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output


class Classes(NamedTuple):
    """Class c has rows starts[c] to starts[c + 1]. `within` holds their values with each other."""

    starts: Array
    costs: Array
    within: Array


class Scratch(NamedTuple):
    gram: Output
    dual: Output
    steps: Output


class Results(NamedTuple):
    coefs: Output
    decisions: Output
    outcomes: Output


@kernel
def solve_with_later(
    classes: Classes,
    first: int,
    across: Array,
    scratch: Scratch,
    tol: float,
    most_steps: int,
    out: Results,
) -> None:
    """Solve one class against each later one, given its values with their rows."""
    starts, gram, space = classes.starts, scratch.gram, scratch.dual
    own, n_own = starts[first], starts[first + 1] - starts[first]
    for i in range(n_own):
        _copy(classes.within[own + i], gram[i, :n_own])
    for second in range(first + 1, len(starts) - 1):
        other, size = starts[second], n_own + starts[second + 1] - starts[second]
        column = other - starts[first + 1]
        for i in range(n_own):
            _copy(across[i, column:], gram[i, n_own:size])
        for j in range(size - n_own):
            _copy(classes.within[other + j], gram[n_own + j, n_own:size])
            for i in range(n_own):
                gram[n_own + j, i] = across[i, column + j]
        dual = Dual(space[0, :size], space[1], space[2], space[3], 0.0)
        for i in range(size):
            bound = classes.costs[own + i] if i < n_own else -classes.costs[other + i - n_own]
            dual.coefs[i], dual.residuals[i] = 0, 1 if i < n_own else -1
            dual.lower[i], dual.upper[i] = min(bound, 0), max(bound, 0)
        outcome = out.outcomes[second - first - 1]
        outcome[1] = optimise(gram, dual, scratch.steps, tol, most_steps)
        outcome[0], outcome[2] = intercept_and_gap(dual)
        gains = losses = 0.0
        for i in range(size):
            gains, losses = gains + abs(dual.coefs[i]), losses + dual.coefs[i] * dual.residuals[i]
        outcome[3], outcome[4] = gains - losses, (gains + losses) / 2
        for i in range(size):
            row, at = (second - 1, own + i) if i < n_own else (first, other + i - n_own)
            out.coefs[row, at] = dual.coefs[i]
            out.decisions[row, at] = (1 if i < n_own else -1) - dual.residuals[i] + outcome[0]


@helper
def _copy(source: Array, target: Output) -> None:
    for j in range(len(target)):
        target[j] = source[j]
