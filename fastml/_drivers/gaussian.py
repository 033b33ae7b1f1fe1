"""Least squares read as a model: each target is linear in the columns, plus Gaussian noise.

A ridge penalty is then a Gaussian prior on the coefficients.
"""

from typing import Any, NamedTuple

import numpy as np

from fastml._drivers import linear
from fastml._drivers.normal_equations import Totals, factorise
from fastml._runtime.kinds import Array
from fastml._runtime.pool import slices


class Uncertainty(NamedTuple):
    """Variances here are in units of the noise variance."""

    root: Array  # root @ root.T is the covariance of the coefficients
    centre: Array
    at_centre: float  # the variance of the prediction there
    n_parameters: float  # the trace of the hat matrix
    is_determined: Array  # for the intercept, and then each coefficient

    def of_predictions(self, X: Any) -> Array:
        variances = np.full(X.shape[0], self.at_centre)
        for rows in slices(0, X.shape[0] * (self.root.size > 0), 1 + 2**22 // len(self.root)):
            spread = linear.scores(X[rows], self.root.T, centre=self.centre)
            variances[rows] += np.einsum("ij,ij->i", spread, spread)
        return variances

    def of_coefficients(self) -> Array:
        """The intercept comes first."""
        intercept = self.at_centre + ((self.centre @ self.root) ** 2).sum()
        return np.where(self.is_determined, np.append(intercept, (self.root**2).sum(1)), np.nan)


def uncertainty(totals: Totals, centred: bool, alpha: float) -> Uncertainty:
    factor = factorise(totals, centred, alpha)[0]
    root, centre = factor.inverse_root(), totals.moments.mean[: totals.n_columns] * centred
    is_determined = np.zeros(1 + len(centre), bool)
    is_determined[0] = is_determined[1 + factor.live] = True
    if (basis := factor.basis) is not None:
        is_determined[1 + factor.live] = (basis**2).sum(axis=1) > 1 - 1e-12
        tied = centre[factor.live] * ~is_determined[1 + factor.live]
        is_determined[0] = np.linalg.norm(tied - basis @ (tied @ basis)) <= 1e-9 * np.linalg.norm(
            tied
        )
    n_parameters = centred + root.shape[1] - alpha * (root**2).sum()
    return Uncertainty(root, centre, centred / totals.moments.weight, n_parameters, is_determined)
