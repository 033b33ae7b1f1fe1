"""Linear discriminant analysis."""

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._core.matrices import as_numbers, name_bad_value
from fastml._core.roles import Classifier
from fastml._drivers import linear
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.decomposition._projection import Projection, reading

__all__ = ["LinearDiscriminantAnalysis"]

_SHARE = params.Rule("a share from 0 to 1", lambda v: params.real(0).accepts(v) and v <= 1)


class LinearDiscriminantAnalysis(Classifier, Projection):
    """Classify by Gaussians that share a covariance, and project on what parts their means most.

    Parameters
    ----------
    solver : "svd", "lsqr" or "eigen"
        With "svd" the classes' covariances are pooled by their sizes, and else by `priors`.
        The route is chosen from the shape of X.
    shrinkage : None, float or "auto"
        The share by which the covariance moves to a multiple of the identity. "auto" shrinks each
        class's correlations by Ledoit and Wolf's share.
    priors : array of shape (n_classes,) or None
        By default, each class's share of the weight.
    n_components : int or None
        The columns of `transform`; at most, and by default, min(n_classes - 1, n_features).
    store_covariance : bool
        Whether "svd" keeps `covariance_`, as the other solvers do.
    tol : float
        A standardised spread below this counts as none.
    covariance_estimator : estimator or None
        It is fitted to each class, and its `covariance_` is used.

    Attributes
    ----------
    coef_, intercept_ : the linear scores; one row for each class, or one in all for two classes
    scalings_ : array of shape (n_features, min(n_classes - 1, n_features))
        `transform` is (X - xbar_) @ scalings_, which has unit variance within the classes.
    explained_variance_ratio_ : each component's share of the variance between the classes
    means_, priors_, classes_ : one entry for each class
    xbar_ : array of shape (n_features,)
    covariance_ : array of shape (n_features, n_features), if it is kept
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "solver": params.one_of("svd", "lsqr", "eigen"),
        "shrinkage": _SHARE | params.one_of("auto") | params.NONE,
        "priors": params.ARRAY | params.NONE,
        "n_components": params.integer(1) | params.NONE,
        "store_covariance": params.BOOLEAN,
        "tol": params.Rule("a number between 0 and 1", lambda v: _SHARE.accepts(v) and v < 1),
        "covariance_estimator": params.Rule("an estimator", lambda v: hasattr(v, "fit"))
        | params.NONE,
    }
    classes_: Array
    coef_: Array
    scalings_: Array
    explained_variance_ratio_: Array
    xbar_: Array
    _offsets: Array  # the scores of xbar_, which keep the digits that intercept_ may lose

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-6,
        covariance_estimator: Any = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the model. A weight counts as that many copies of a row."""
        from fastml._drivers.discriminants import Labelled

        self._check_params()
        if self.covariance_estimator is not None and (self.shrinkage or sample_weight is not None):
            raise ValueError("covariance_estimator goes with neither shrinkage nor sample_weight.")
        with reading(X, sample_weight) as (names, X, weights):
            labels = targets.single_output(targets.check_labels(y, X.shape[0], type(self).__name__))
            classes, codes = targets.encode_labels(labels)
            totals = np.bincount(codes, weights)
            return self._fit_classes(
                names,
                X.shape[1],
                classes,
                totals,
                lambda priors: Labelled(densified(X), codes, weights, priors),
            )

    def _fit_classes(
        self, names: Any, width: int, classes: Array, totals: Array, with_priors: Callable
    ) -> Self:
        from fastml._drivers.discriminants import Options, discriminants

        estimate = self._estimate if self.covariance_estimator is not None else None
        keeps_matrix = self.store_covariance or self.solver != "svd"
        needs_matrix = bool(keeps_matrix or estimate or self.shrinkage == "auto")
        by_priors = self.priors is not None and self.solver != "svd"
        tol = max(self.tol, 1e-8)
        options = Options(self.shrinkage or 0.0, estimate, tol, needs_matrix, by_priors)
        count, priors = self._count(len(classes), width), self._priors(totals / totals.sum())
        found = discriminants(with_priors(priors), options)
        coef, offsets = found.coef, found.offsets
        if len(classes) == 2:
            coef, offsets = coef[1:] - coef[:1], offsets[1:] - offsets[:1]
        vars(self).pop("covariance_", None)
        self._set_fitted(
            names,
            width,
            classes_=classes,
            priors_=priors,
            means_=found.means,
            xbar_=found.centre,
            coef_=coef,
            intercept_=offsets - np.einsum("cj,j->c", coef, found.centre),
            scalings_=found.scalings,
            explained_variance_ratio_=found.shares[:count],
            _offsets=offsets,
            **({"covariance_": found.covariance} if keeps_matrix else {}),
        )
        return self

    def _estimate(self, X: Array) -> Array:
        (estimator := copy.deepcopy(self.covariance_estimator)).fit(X)
        return np.atleast_2d(estimator.covariance_)

    def _count(self, n_classes: int, width: int) -> int:
        if n_classes < 2:
            raise ValueError("y has only one class, and at least two are needed.")
        if (self.n_components or 1) > (most := min(n_classes - 1, width)):
            raise ValueError(
                f"n_components cannot be larger than min(n_features, n_classes - 1) = {most}."
            )
        return self.n_components or most

    def _priors(self, shares: Array) -> Array:
        if self.priors is None:
            return shares
        priors = as_numbers(self.priors, "priors").astype(float)
        if priors.shape != shares.shape or not (np.isfinite(priors) & (priors >= 0)).all():
            raise ValueError(f"priors must be {len(shares)} non-negative numbers; got {priors}.")
        if abs(priors.sum() - 1) > 1e-5:
            warnings.warn("The priors do not sum to 1. Renormalizing.", stacklevel=4)
        if not (priors := priors * (shares > 0)).any():
            raise ValueError("priors is zero for every class that has weight.")
        return priors / priors.sum()

    def _coefficients(self) -> tuple[Array, Array]:
        return self.scalings_.T[: self._n_features_out], self.xbar_

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def _scores(self, X: Any) -> tuple[Array, Any]:
        self._check_fitted()
        by_column = len(self.coef_) <= linear.MOST_BY_COLUMN
        rows = self._check_like_fit(X, scan=False, keep_fortran=by_column)
        scores = linear.scores(rows, self.coef_, self._offsets, centre=self.xbar_)
        name_bad_value(X, scores)
        return scores, rows.dtype

    def decision_function(self, X: Any) -> Array:
        """Return each class's log-probability up to a constant, or for two their difference."""
        scores, dtype = self._scores(X)
        return (scores[:, 0] if len(self.coef_) == 1 else scores).astype(dtype, copy=False)

    def predict(self, X: Any) -> Array:
        """Return the likeliest class of each row."""
        scores, _ = self._scores(X)
        return self.classes_.take(linear.best_classes(scores))

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class."""
        scores, dtype = self._scores(X)
        if len(self.coef_) == 1:
            return linear.sigmoid_pairs(scores.reshape(-1), dtype)
        return linear.softmax(scores).astype(dtype, copy=False)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of the probability of each class."""
        scores, dtype = self._scores(X)
        if len(self.coef_) == 1:
            scores = np.minimum(np.hstack([-scores, scores]), 0)
        logs = linear.log_softmax(scores)
        if dtype == np.float32:  # as in predict_proba, which rounds these to 1
            logs[logs > -(2.0**-25)] = 0
        return logs.astype(dtype, copy=False)
