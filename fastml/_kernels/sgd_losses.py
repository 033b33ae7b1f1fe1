"""Losses for stochastic gradient descent, each with the slope at the end of its own step.

A step of slope g moves the score by -reach * g. Taking g where the step ends (Toulis and Airoldi's
implicit update) means that no step overshoots. A reach of zero gives the plain gradient.
"""

from fastml._kernels.elementary import exp, log1p
from fastml._kernels.probabilities import logistic
from fastml._runtime.kernel import helper
from fastml._runtime.vector import maximum, minimum, select

SQUARED, HUBER, INSENSITIVE, SQUARED_INSENSITIVE = range(4)
LOGISTIC, HINGE, SQUARED_HINGE, MODIFIED_HUBER, PERCEPTRON = range(4, 9)


@helper
def loss_and_slope(
    loss: int, score: float, y: float, epsilon: float, reach: float
) -> tuple[float, float]:
    """For the losses of classes, y is -1 or 1."""
    if loss < LOGISTIC:
        value, size = _of_error(loss, abs(score - y), epsilon, reach)
        return value, select(score < y, -size, size)
    value, size = _of_margin(loss, score * y, reach)
    return value, -y * size


@helper
def _of_error(loss: int, error: float, epsilon: float, reach: float) -> tuple[float, float]:
    if loss == SQUARED:
        return error * error / 2, error * (1 / (1 + reach))
    if loss == HUBER:
        inner = minimum(error, epsilon)
        return inner * (error - inner / 2), minimum(error / (1 + reach), epsilon)
    return _of_excess(maximum(error - epsilon, 0.0), loss == SQUARED_INSENSITIVE, reach)


@helper
def _of_excess(excess: float, is_squared: bool, reach: float) -> tuple[float, float]:
    if is_squared:
        return excess * excess, 2 * excess / (1 + 2 * reach)
    return excess, minimum(excess / maximum(reach, 1e-300), 1.0)


@helper
def _of_margin(loss: int, margin: float, reach: float) -> tuple[float, float]:
    if loss == LOGISTIC:
        decay = exp(-abs(margin))
        wrong = logistic(-margin, decay)
        return maximum(-margin, 0.0) + log1p(decay), wrong / (1 + reach * wrong * (1 - wrong))
    if loss == PERCEPTRON:
        return maximum(-margin, 0.0), select(margin <= 0.0, 1.0, 0.0)
    value, size = _of_excess(maximum(1 - margin, 0.0), loss != HINGE, reach)
    if loss == MODIFIED_HUBER:
        return select(margin < -1.0, -4 * margin, value), minimum(size, 4.0)
    return value, size
