"""Losses and their derivatives in the score, for the most used families and links."""

from typing import NamedTuple

from fastml._kernels.elementary import exp, log, log1p
from fastml._kernels.probabilities import BATCH, exponentiate, logistic, normalise, subtract_largest
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    DOUBLES,
    Vector,
    load_doubles,
    maximum,
    minimum,
    reduce_sum,
    select,
    store,
    unsigned,
    zero_doubles,
)


class Logistic(NamedTuple):
    """The Bernoulli family with the logit link. Subclasses are the other pairs."""

    least: float = 1e-300  # stands in for a target of zero in a logarithm

    @helper
    def terms(self, score: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
        """Return the loss, and its first two derivatives."""
        decay = exp(-abs(score))
        yes, no = logistic(score, decay), logistic(-score, decay)
        return (
            score * select(score < 0.0, -y, 1.0 - y) + log1p(decay),
            (1.0 - y) * yes - y * no,
            yes * no,
        )


@helper
def _without_cancellation(value: Vector, gap: Vector, factor: Vector) -> Vector:
    """Return a value of factor * (e^gap - 1 - gap), by its series if the gap is small."""
    series = gap * gap * (0.5 + gap * (1 / 6 + gap * (1 / 24 + gap * (1 / 120))))
    return select(abs(gap) < 1e-3, factor * series, value)


class LogPoisson(Logistic):
    @helper
    def terms(self, score: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
        mean, gap = exp(score), score - log(maximum(y, self.least))
        return _without_cancellation((mean - y) - y * gap, gap, y), mean - y, mean


class LogGamma(Logistic):
    @helper
    def terms(self, score: Vector, y: Vector) -> tuple[Vector, Vector, Vector]:
        excess = log(y) - score
        ratio = exp(excess)
        return _without_cancellation((ratio - 1.0) - excess, excess, 1.0), 1.0 - ratio, ratio


@kernel
def derive(
    pair: Logistic, scores: Output, y: Array, weights: Array, slopes: Output, loss: Output
) -> None:
    """Set the weighted loss and slopes, and put the weighted curvatures in place of the scores."""
    totals, whole = zero_doubles(), len(y) - len(y) % DOUBLES
    for i in range(0, whole, DOUBLES):
        losses, firsts, seconds = pair.terms(load_doubles(scores, i), load_doubles(y, i))
        shares = load_doubles(weights, i)
        totals = totals + shares * losses
        store(slopes, i, shares * firsts)
        store(scores, i, shares * seconds)
    loss[0] = reduce_sum(totals)
    for i in range(whole, len(y)):
        value, first, second = pair.terms(scores[i, 0], y[i])
        loss[0] += weights[i] * value
        slopes[i, 0], scores[i, 0] = weights[i] * first, weights[i] * second


@kernel
def derive_softmax(
    scores: Output, y: Array, weights: Array, width: int, slopes: Output, loss: Output
) -> None:
    """As `derive`, on flat arrays of rows of this width. Probabilities replace the scores."""
    total = 0.0
    for first in range(0, len(weights), BATCH):
        last = minimum(first + BATCH, len(weights))
        for i in range(first, last):
            subtract_largest(scores, i * width, (i + 1) * width)
            own = 0.0
            for at in range(i * width, (i + 1) * width):
                own += y[unsigned(at)] * scores[unsigned(at)]
            total -= weights[i] * own
        exponentiate(scores, first * width, last * width)
        for i in range(first, last):
            weight = weights[i]
            total += weight * log(normalise(scores, i * width, (i + 1) * width))
            for at in range(i * width, (i + 1) * width):
                slopes[unsigned(at)] = weight * (scores[unsigned(at)] - y[unsigned(at)])
    loss[0] = total
