"""A family and a link together: the loss of a block of scores, and its derivatives."""

from typing import Any

import numpy as np

from fastml._drivers import families, linear
from fastml._drivers.families import LINKS, Dirichlet, Family, Link
from fastml._kernels import likelihoods
from fastml._runtime.kinds import Array

_KERNELS = {
    (families.Bernoulli, LINKS["logit"]): likelihoods.Logistic(),
    (families.Poisson, LINKS["log"]): likelihoods.LogPoisson(),
    (families.Gamma, LINKS["log"]): likelihoods.LogGamma(),
    (families.Exponential, LINKS["log"]): likelihoods.LogGamma(),
}
# How far inside its bounds a first mean lies, when every target is on one of them.
_MARGIN = 1e-12


class OneScore:
    """One score for each row. Its state is the weighted curvature of the loss."""

    def __init__(self, family: Family, link: Link) -> None:
        self.family, self.link = family, link
        self.kernel: Any = _KERNELS.get((type(family), link))
        self.has_true_curvature = bool(self.kernel)  # and not just its expected value
        # Nanoseconds for each score.
        self.cost = 6 if self.kernel else 300 if isinstance(family, Dirichlet) else 50

    def means(self, scores: Array) -> Array:
        return self.link.mean(scores[:, 0])

    def level(self, mean: Any) -> Array:
        """Return the score of the mean target."""
        low, high = self.family.bounds
        mean = low + _MARGIN if mean <= low else high - _MARGIN if mean >= high else mean
        with np.errstate(all="ignore"):
            return self.link.score(np.array([mean]))

    def derive(self, scores: Array, y: Array, weights: Array) -> tuple[float, Array]:
        """Return the loss and its slopes in the scores, and put the state in place of those."""
        if not self.kernel:
            return self.derive_expected(scores, y, weights)
        slopes, loss = np.empty_like(scores), np.empty(1)
        likelihoods.derive(self.kernel, scores, y, weights, slopes, loss)
        return loss[0], slopes

    def derive_expected(self, scores: Array, y: Array, weights: Array) -> tuple[float, Array]:
        """As `derive`, for any family and link, with Fisher's information as the curvature."""
        with np.errstate(all="ignore"):
            means, rates = self.means(scores), self.link.slope(scores[:, 0])
            first, second = self.family.derivatives(y, means)
            loss = np.einsum("i,i", weights, self.family.deviance(y, means)) / 2
            scores[:, 0], (low, high) = weights * second * rates * rates, self.family.bounds
            is_possible = low < means.min() and means.max() < high
            return loss if is_possible else np.inf, (weights * first * rates)[:, None]


class ClassScores:
    """One score for each class, under a softmax. Its state is the means.

    A row's curvature is the sum, over pairs of classes k and l, of w m_k m_l (s_k + s_l) times the
    square of the difference of their scores. `stiffness` gives s.
    """

    def __init__(self, family: Family) -> None:
        self.family, self.has_true_curvature = family, not isinstance(family, Dirichlet)
        self.cost = 5 if self.has_true_curvature else 300

    def means(self, scores: Array) -> Array:
        return linear.softmax(scores.copy())

    def level(self, mean: Any) -> Array:
        scores = np.log(np.maximum(mean, _MARGIN))
        return scores - scores.mean()

    def derive(self, scores: Array, y: Array, weights: Array) -> tuple[float, Array]:
        if isinstance(self.family, Dirichlet):
            means = linear.softmax(scores)
            with np.errstate(all="ignore"):
                misfits = self.family.misfits(y, means)
                misfits -= (means * misfits).sum(axis=1, keepdims=True)
                loss = np.einsum("i,i", weights, self.family.deviance(y, means)) / 2
                return loss, self.family.precision * weights[:, None] * means * misfits
        slopes, total = np.empty_like(scores), np.empty(1)
        flat = scores.reshape(-1), y.reshape(-1)
        likelihoods.derive_softmax(*flat, weights, y.shape[1], slopes.reshape(-1), total)
        return total[0], slopes

    def stiffness(self, means: Array) -> Array | None:
        """Return None where it is one half throughout."""
        if not isinstance(self.family, Dirichlet):
            return None
        own = means * self.family.information(means)
        return own - (means * own).sum(axis=1, keepdims=True) / 2


Likelihood = OneScore | ClassScores


def likelihood_of(family: Family, link: Link | None) -> Likelihood:
    """A link of None is the softmax."""
    return ClassScores(family) if link is None else OneScore(family, link)
