from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastml._core import params
from fastml._core.tables import Table, number_table
from fastml._drivers import bayes
from fastml._drivers.bayes import Statistics
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array
from fastml.naive_bayes._base import NaiveBayes, priors, refuse_sparse


class WithNormals(NaiveBayes):
    """A model in which columns of numbers are normal within each class."""

    var_smoothing: float
    theta_: Array
    var_: Array
    _moments: Array
    _levels: Array | None = None  # a saved model may lack them
    _varies: Array

    def _normal_statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        sums = bayes.moments(table.X, batch, n_classes)
        sums[:, :, list(table.books)] = 0
        return Statistics(moments=sums, levels=bayes.levels(table.X, batch.weights))

    def _normal_attributes(self, found: Statistics, before: Any) -> dict[str, Any]:
        if before:
            earlier = Statistics((), np.array([*map(before, self._moments)]), self._levels)
            found = earlier.merge(found._replace(sums=()))
        steps = np.zeros(1) if found.levels is None else bayes.steps_between(found.levels)
        means, variances, added, varies = bayes.normals(found.moments, steps, self.var_smoothing)
        variances[np.isnan(means)] = np.nan
        kept = {"_moments": found.moments, "_levels": found.levels, "_varies": varies}
        return {"theta_": means, "var_": variances, "epsilon_": added} | kept

    def _normal_scores(self, X: Array, is_whole: bool) -> Array:
        # A constant column says nothing of the class, and its huge terms would drown the others.
        is_used = ~np.isnan(self.theta_[0]) if is_whole else self._varies
        log_priors = np.ascontiguousarray(self._log_priors(), np.float64).reshape(-1)
        return bayes.normal_scores(X, self.theta_, self.var_, is_used, log_priors)

    def _draw_normals(self, codes: Array, rng: "np.random.Generator") -> Array:
        return rng.normal(self.theta_[codes], np.sqrt(self.var_ * self._varies)[codes])


class GaussianNB(WithNormals):
    """Naive Bayes with a normal distribution for each column and class.

    Parameters
    ----------
    priors : array of shape (n_classes,) or None
        The probabilities of the classes. None takes their shares of the rows.
    var_smoothing : float
        Each variance gets this share of its own column's variance more.

    Attributes
    ----------
    classes_, class_count_, class_prior_ : arrays of shape (n_classes,)
    theta_, var_ : arrays of shape (n_classes, n_features)
        The means and variances. NaN for a column that had no values.
    epsilon_ : array of shape (n_features,)
        What was added to each column's variances.
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "priors": params.ARRAY | params.NONE,
        "var_smoothing": params.finite(0),
    }
    class_prior_: Array

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors = priors
        self.var_smoothing = var_smoothing

    def _table(self, X: Any, is_first: bool) -> Table:
        refuse_sparse(X, self)
        return number_table(X, None if is_first else self)

    def _statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        return self._normal_statistics(table, batch, n_classes)

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        shares = priors(self.priors, "priors", counts)
        if self.priors is not None and not np.isclose(np.asarray(self.priors).sum(), 1):
            raise ValueError("The sum of the priors should be 1.")
        attributes = self._normal_attributes(found, before)
        are_tiny = ~np.isnan(found.levels[1]) & (abs(attributes["theta_"][0]) < 1e-130)
        if are_tiny.any() and not attributes["_varies"].any():
            raise ValueError(
                f"Column {are_tiny.argmax()} of X varies by less than 1e-150, which underflows "
                "when squared, and no column varies more. Multiply X by a large number."
            )
        return {"class_prior_": shares} | attributes

    def _log_priors(self) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.class_prior_)

    def _scores(self, X: Any, is_whole: bool) -> Array:
        refuse_sparse(X, self)
        return self._normal_scores(self._read_numbers(X), is_whole)

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Array:
        return self._draw_normals(codes, rng)
