from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._drivers import linear
from fastml._drivers.families import LINKS, Bernoulli, Multinomial
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml.linear_model._base import UNIT_INTERVAL, LinearClassifier
from fastml.linear_model._likelihood import RULES, LikelihoodModel, check_rows, one_hot


class LogisticRegression(LikelihoodModel, LinearClassifier):
    """Logistic regression for two classes, and softmax regression for more.

    It minimises C times the weighted log loss, plus l1_ratio |coef|_1, plus
    (1 - l1_ratio) |coef|^2 / 2. The intercept is never penalised.

    Parameters
    ----------
    penalty : "l2", "l1", "elasticnet" or None
        If it is given, "l2" and "l1" overrule `l1_ratio`, and None overrules `C`.
    C : float
        The inverse strength of the penalty. `np.inf` is no penalty.
    l1_ratio : float from 0 to 1
    tol : float
        A fit ends when a step promises less than `tol` squared of the objective, so that scores
        are off by about `tol` or less in any units.
    fit_intercept : bool
    class_weight : dict, "balanced" or None
    solver : str
        "auto" picks by the shape of the problem. "newton" makes the exact Hessian at each step,
        "lbfgs" never makes the whole of it, and "gd" is gradient ascent on the likelihood.
        scikit-learn's other names mean "auto".
    max_iter : int
        The most iterations. One is a step of "gd" or of Newton's method, or 25 of L-BFGS.
    verbose : int or bool
        Whether to show a progress bar.
    warm_start : bool
        Whether to start from the coefficients of the last fit.
    n_jobs : int or None
        The most threads. None is all of them.
    inference : bool
        Whether `fit` also works out what `summary` shows. It needs `C=np.inf`.
    dual, intercept_scaling, random_state
        Hints for solvers that are not needed here.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) or (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    cost_history_ : array
        The objective over C, from the first point at which all rows were used.
    n_iter_ : array of shape (1,)
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = RULES | {
        "penalty": params.one_of("deprecated", "l2", "l1", "elasticnet") | params.NONE,
        "C": params.POSITIVE,
        "l1_ratio": UNIT_INTERVAL | params.NONE,
        "dual": params.BOOLEAN,
        "intercept_scaling": params.POSITIVE,
        "class_weight": targets.CLASS_WEIGHT,
        "random_state": params.RANDOM_STATE,
        "n_jobs": params.N_JOBS,
    }

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        inference: bool = False,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.inference = inference

    def _check_params(self) -> None:
        super()._check_params()
        if self.penalty == "elasticnet" and self.l1_ratio is None:
            raise ValueError('l1_ratio must be set when penalty is "elasticnet".')

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the classes of y. A weight counts as so many rows."""
        self._check_params()
        rows, names = check_rows(X)
        classes, codes = targets.encode_labels(self._labels(y, rows.shape[0]))
        self._check_several(classes)
        weights = self._row_weights(sample_weight, self.class_weight, classes, codes)
        sample = rows, self._marks(codes, len(classes)), weights, None
        return self._fit_classes(names, classes, partial(self._problem, X, sample))

    @staticmethod
    def _marks(codes: Array, n_classes: int) -> Array:
        return codes.astype(float) if n_classes == 2 else one_hot(codes, n_classes)

    def _fit_classes(self, names: list[str] | None, classes: Array, pose: Callable) -> Self:
        strength = 0.0 if self.penalty is None else 1 / self.C
        share = {"l2": 0.0, "l1": 1.0}.get(str(self.penalty), self.l1_ratio or 0.0)
        penalties = strength * (1 - share), strength * share
        with jobs_context(self.n_jobs):
            if len(classes) == 2:
                found = self._maximise(pose, Bernoulli(), LINKS["logit"], penalties)
            else:
                found = self._maximise(pose, Multinomial(), None, penalties, classes)
        found["n_iter_"] = np.array([found["n_iter_"]], np.int32)
        self._set_fitted(names, found["coef_"].shape[1], classes_=classes, **found)
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class, in the order of `classes_`."""
        scores, dtype = self._scores(X, exact=True)
        if scores.shape[1] == 1:
            return linear.sigmoid_pairs(scores.reshape(-1), dtype)
        return linear.softmax(scores).astype(dtype, copy=False)

    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithms of the probabilities, which stay finite where those are zero."""
        scores, dtype = self._scores(X, exact=True)
        if scores.shape[1] == 1:
            return -np.logaddexp(0, scores * [1, -1]).astype(dtype, copy=False)
        return linear.log_softmax(scores).astype(dtype, copy=False)
