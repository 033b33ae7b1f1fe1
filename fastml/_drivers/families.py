"""Distributions of a target given its mean, and links from that mean to a linear score."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fastml._runtime.kinds import Array

_EPSILON = np.finfo(float).eps


def _special() -> Any:
    import scipy.special

    return scipy.special


class Link(NamedTuple):
    """A link: the score of a mean, the mean of a score, and the derivative of the latter."""

    score: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]


def _expit(scores: Array) -> Array:
    return np.exp(-np.logaddexp(0, -scores))


def _to_probabilities(score: Callable, mean: Callable, slope: Callable) -> Link:
    """Means stay inside (0, 1), where variances are positive."""
    return Link(
        score,
        lambda scores: np.clip(mean(scores), _EPSILON, 1 - _EPSILON),
        lambda scores: np.maximum(slope(scores), _EPSILON),
    )


LINKS = {
    "identity": Link(np.positive, np.positive, np.ones_like),
    "log": Link(np.log, np.exp, np.exp),
    "inverse": Link(np.reciprocal, np.reciprocal, lambda s: -1 / s**2),
    "sqrt": Link(np.sqrt, lambda s: s * abs(s), lambda s: 2 * abs(s)),
    "logit": _to_probabilities(
        lambda m: np.log(m / (1 - m)), _expit, lambda s: _expit(s) * _expit(-s)
    ),
    "probit": _to_probabilities(
        lambda m: _special().ndtri(m),
        lambda s: _special().ndtr(s),
        lambda s: np.exp(-(s**2) / 2) / np.sqrt(2 * np.pi),
    ),
    "cloglog": _to_probabilities(
        lambda m: np.log(-np.log1p(-m)),
        lambda s: -np.expm1(-np.exp(np.minimum(s, 10))),
        lambda s: np.exp(np.minimum(s, 10) - np.exp(np.minimum(s, 10))),
    ),
}


class Family:
    """An exponential family of one mean. Subclass it, and pass an instance as `family`.

    The methods work on arrays, element by element.
    """

    default_link: ClassVar[str] = "identity"
    # The open interval of the means, and whether a target may lie on its ends.
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    includes_bounds: ClassVar[bool] = False
    # Whether the variance has a free factor, which standard errors then estimate.
    has_dispersion: ClassVar[bool] = False

    def variance(self, mean: Array) -> Array:
        raise NotImplementedError

    def deviance(self, y: Array, mean: Array) -> Array:
        """Return twice the log-likelihood that is lost by `mean` against a mean of y itself."""
        raise NotImplementedError

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        raise NotImplementedError

    def derivatives(self, y: Array, mean: Array) -> tuple[Array, Array]:
        """Return the derivative of half the deviance in the mean, and the expected second one."""
        variance = self.variance(mean)
        return (mean - y) / variance, 1 / variance


class Gaussian(Family):
    has_dispersion = True

    def variance(self, mean: Array) -> Array:
        return np.ones_like(mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        return (y - mean) ** 2

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        return -((y - mean) ** 2 / dispersion + np.log(2 * np.pi * dispersion)) / 2


class Bernoulli(Family):
    """A target between 0 and 1 is a share of successes, with the trials as its weight."""

    default_link, bounds, includes_bounds = "logit", (0, 1), True

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (_special().rel_entr(y, mean) + _special().rel_entr(1 - y, 1 - mean))

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        return _special().xlogy(y, mean) + _special().xlog1py(1 - y, -mean)


class Poisson(Family):
    default_link, bounds, includes_bounds = "log", (0, np.inf), True

    def variance(self, mean: Array) -> Array:
        return mean

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * _special().kl_div(y, mean)

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        return _special().xlogy(y, mean) - mean - _special().gammaln(y + 1)


class Gamma(Family):
    default_link, bounds, has_dispersion = "log", (0, np.inf), True

    def variance(self, mean: Array) -> Array:
        return mean**2

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (y / mean - 1 - np.log(y / mean))

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        scaled = y / mean / dispersion
        return np.log(scaled) / dispersion - scaled - np.log(y) - _special().gammaln(1 / dispersion)


class Exponential(Gamma):
    has_dispersion = False


class Multinomial(Family):
    """Rows of shares. Densities and deviances are those of whole rows."""

    default_link, bounds, includes_bounds = "softmax", (0, 1), True

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * _special().rel_entr(y * 1.0, mean).sum(axis=1)

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        return _special().xlogy(y * 1.0, mean).sum(axis=1)


class Dirichlet(Family):
    """Rows of shares, whose concentrations are the mean times one precision."""

    default_link, bounds = "softmax", (0, 1)

    def __init__(self, precision: float = 1.0) -> None:
        self.precision = precision

    def shares(self, values: Array) -> Array:
        return values

    def deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (self.log_density(y, y, 1) - self.log_density(y, mean, 1))

    def log_density(self, y: Array, mean: Array, dispersion: float) -> Array:
        counts, gammaln = self.precision * self.shares(mean), _special().gammaln
        terms = (counts - 1) * np.log(self.shares(y)) - gammaln(counts)
        return gammaln(self.precision) + terms.sum(axis=1)

    def misfits(self, y: Array, mean: Array) -> Array:
        """Return the derivatives of the negated log-density in the concentrations."""
        digamma = _special().digamma
        return (
            digamma(self.precision * self.shares(mean))
            - digamma(self.precision)
            - np.log(self.shares(y))
        )

    def information(self, mean: Array) -> Array:
        """Return the second derivatives of the negated log-density in each share of the mean."""
        return self.precision**2 * _trigamma(self.precision * self.shares(mean))

    def precision_terms(self, y: Array, mean: Array) -> tuple[Array, Array]:
        """Return the first and the expected second derivative in the precision's logarithm."""
        shares = self.shares(mean)
        whole = self.precision**2 * _trigamma(np.array(self.precision))
        first = self.precision * (shares * self.misfits(y, mean)).sum(axis=1)
        return first, (shares**2 * self.information(mean)).sum(axis=1) - whole


class Beta(Dirichlet):
    """One share, as in Ferrari and Cribari-Neto (2004): a Dirichlet of y and 1 - y."""

    default_link = "logit"

    def shares(self, values: Array) -> Array:
        return np.column_stack([values, 1 - values])

    def derivatives(self, y: Array, mean: Array) -> tuple[Array, Array]:
        misfits = self.misfits(y, mean)
        return self.precision * (misfits[:, 0] - misfits[:, 1]), self.information(mean).sum(axis=1)


def _trigamma(x: Array) -> Array:
    """A recurrence and the asymptotic series: good to 1e-9, and far quicker than SciPy's."""
    far = 1 / (x + 6)
    series = 1 / 6 + far**2 * (-1 / 30 + far**2 * (1 / 42 - far**2 / 30))
    return far + far**2 * (0.5 + far * series) + sum(1 / (x + k) ** 2 for k in range(6))


FAMILIES: dict[str, type[Family]] = {
    cls.__name__.lower(): cls
    for cls in (Gaussian, Bernoulli, Multinomial, Poisson, Gamma, Exponential, Beta, Dirichlet)
}
