from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._core.roles import Regressor
from fastml._runtime.kinds import Array
from fastml.linear_model._base import NEVER, LinearClassifier, LinearModel, warn_unconverged
from fastml.svm._labels import weighted_labels


class _LinearMachine(LinearModel):
    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "C": params.FINITE_POSITIVE,
        "dual": params.BOOLEAN | params.one_of("auto"),
        "tol": params.FINITE_POSITIVE,
        "fit_intercept": params.BOOLEAN,
        "intercept_scaling": params.FINITE_POSITIVE,
        "verbose": params.VERBOSE,
        "random_state": params.RANDOM_STATE,
        "max_iter": params.integer(0),
    }
    loss: str
    tol: float
    fit_intercept: bool
    intercept_scaling: float
    verbose: int
    max_iter: int
    n_iter_: int

    def _train(
        self,
        X: Any,
        problem: Callable[[int], tuple[Array, Array]],
        count: int,
        epsilon: float | None,
        is_lasso: bool = False,
    ) -> dict[str, Any]:
        """Return the fitted attributes. Classification has no epsilon."""
        from fastml._drivers.linear_svm import Settings, train
        from fastml._kernels.margin_loss import Loss

        loss = Loss(float(epsilon or 0), int(epsilon is not None), int("squared" in self.loss))
        scaling = float(self.intercept_scaling) if self.fit_intercept else 0.0
        tol = self.tol * (1e-4 if loss.is_squared else 1e-2)
        settings = Settings(scaling, tol, int(self.max_iter), bool(self.verbose), is_lasso)
        found = train(X, loss, problem, count, settings)
        if not found.has_converged:
            warn_unconverged(
                f"{type(self).__name__} failed to converge in max_iter={self.max_iter} steps. "
                "Scale the columns of X, lower C, or raise max_iter."
            )
        return {"coef_": found.weights, "intercept_": found.intercepts, "n_iter_": found.n_iter}


class LinearSVC(_LinearMachine, LinearClassifier):
    """Linear support vector classification, in time linear in the number of non-zeros.

    For each class against the rest, it minimises
    (|w|^2 + (b / intercept_scaling)^2) / 2 + C * sum(loss(y * (w . x + b))).

    Parameters
    ----------
    penalty : "l2" or "l1"
        With "l1" the penalty is |w|_1 + |b| / intercept_scaling, which makes many weights 0.
    loss : "squared_hinge" or "hinge"
    dual : bool or "auto"
        A hint. The solver is chosen from the data.
    tol : float
        The fit ends when the objective is within about a share `tol / 100` of its minimum, or
        `tol / 10_000` for a squared loss. In a long fit on many columns it may be 100 times that.
    C : float
    multi_class : "ovr"
    fit_intercept : bool
    intercept_scaling : float
        The larger it is, the less the intercept is penalised.
    class_weight : dict, "balanced" or None
        A factor on C for the rows of each class.
    verbose : int or bool
        Whether to show a progress bar.
    random_state : int, Generator, RandomState or None
        A hint. Every fit is repeatable.
    max_iter : int
        The most passes of coordinate descent, and the most steps of Newton's method.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : array of shape (n_classes,), or (1,) for two classes
    n_iter_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **_LinearMachine._rules,
        "penalty": params.one_of("l2", "l1"),
        "loss": params.one_of("squared_hinge", "hinge"),
        "multi_class": params.one_of("ovr"),
        "class_weight": targets.CLASS_WEIGHT,
    }

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight counts as that many copies of its row."""
        self._check_params()
        if self.penalty == "l1" and self.loss == "hinge":
            raise ValueError("penalty='l1' needs loss='squared_hinge'.")
        names = frames.column_names(X)
        X = check_matrix(X)
        classes, codes, weights, factors = weighted_labels(self, y, sample_weight, X.shape[0])
        costs = self.C * weights
        weighted = costs if self.class_weight is None else costs * factors[codes]

        def problem(number: int) -> tuple[Array, Array]:
            if len(classes) == 2:
                return 2.0 * codes - 1, weighted
            # As in LIBLINEAR, a class's weight counts only in the class's own problem.
            is_own = codes == number
            return 2.0 * is_own - 1, np.where(is_own, weighted, costs)

        count = 1 if len(classes) == 2 else len(classes)
        results = self._train(X, problem, count, None, self.penalty == "l1")
        is_absent = np.bincount(codes, weighted) == 0
        if len(classes) > 2:
            results["coef_"][is_absent], results["intercept_"][is_absent] = 0, NEVER
        elif is_absent.any():
            results["coef_"][:], results["intercept_"][:] = 0, 1 if is_absent[0] else -1
        self._set_fitted(names, X.shape[1], **results, classes_=classes)
        return self


class LinearSVR(_LinearMachine, Regressor):
    """Linear support vector regression, in time linear in the number of non-zeros.

    It minimises (|w|^2 + (b / intercept_scaling)^2) / 2 + C * sum(loss(y - w . x - b)).

    Parameters
    ----------
    epsilon : float
        Errors up to this size cost nothing.
    loss : "epsilon_insensitive" or "squared_epsilon_insensitive"
        The part of an error beyond `epsilon`, or its square.
    tol, C, fit_intercept, intercept_scaling, dual, verbose, random_state, max_iter
        As for `LinearSVC`.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : array of shape (1,)
    n_iter_ : int
    n_features_in_, feature_names_in_
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **_LinearMachine._rules,
        "epsilon": params.finite(0),
        "loss": params.one_of("epsilon_insensitive", "squared_epsilon_insensitive"),
    }

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.epsilon = epsilon
        self.tol = tol
        self.C = C
        self.loss = loss
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.dual = dual
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight counts as that many copies of its row."""
        self._check_params()
        names = frames.column_names(X)
        X = check_matrix(X)
        y = targets.single_output(targets.check_values(y, X.shape[0], "LinearSVR"))
        costs = self.C * targets.check_weights(sample_weight, len(y))
        results = self._train(X, lambda _: (y.astype(np.float64), costs), 1, self.epsilon)
        self._set_fitted(names, X.shape[1], **results | {"coef_": results["coef_"][0]})
        return self

    def predict(self, X: Any) -> Array:
        """Return w . x + b for each row."""
        return self._linear_prediction(X)
