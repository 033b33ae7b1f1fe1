import math
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._core.roles import Regressor
from fastml._runtime.kinds import Array
from fastml.svm._base import KernelMachine


class SVR(KernelMachine, Regressor):
    """Support vector regression: minimise |w|^2 / 2 + C * sum(max(0, |y - f(x)| - epsilon)).

    Parameters
    ----------
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter
        As for `SVC`.
    tol : float
        The fit ends when no pair of rows violates optimality by more than this, in the units of y.
        If the standard deviation of y is under 1 or above 1e7, y is taken as scaled to that.
    C : float
        The cost of each unit of error.
    epsilon : float
        Errors up to this size cost nothing.

    Attributes
    ----------
    support_ : array of shape (n_SV,)
        The positions of the support vectors in X.
    support_vectors_ : array or sparse array of shape (n_SV, n_features)
    n_support_ : array of shape (1,)
    dual_coef_ : array of shape (1, n_SV)
        f(x) = dual_coef_ @ K(support_vectors_, x) + intercept_.
    intercept_ : array of shape (1,)
    coef_ : array of shape (1, n_features), for the linear kernel
    dual_objective_ : float
        The maximum of the dual problem, which equals the minimum above.
    n_iter_, fit_status_, shape_fit_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **KernelMachine._rules,
        "C": params.FINITE_POSITIVE,
        "epsilon": params.finite(0),
    }
    dual_objective_: float
    n_iter_: int

    def __init__(
        self,
        *,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: int = False,
        max_iter: int = -1,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.C = C
        self.epsilon = epsilon
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight counts as that many copies of its row."""
        from fastml._drivers.svm_training import train_regression

        self._check_params()
        names = frames.column_names(X)
        X = check_matrix(X)
        y = targets.single_output(targets.check_values(y, X.shape[0], "SVR"))
        weights = targets.check_weights(sample_weight, len(y))
        shifted, shares = y - np.float64(y[weights.argmax()]), weights / weights.sum()
        unit = math.sqrt((shares * (shifted - (shares * shifted).sum()) ** 2).sum()) or 1.0
        matrix, kernel = self._training_input(X, weights)
        trained = train_regression(
            matrix,
            kernel,
            y,
            self.C * weights,
            float(self.epsilon),
            self._settings(unit),
            bool(self.verbose),
        )
        self._set_fitted(
            names,
            X.shape[1],
            **self._results(X, kernel, trained, unit),
            dual_objective_=float(trained.outcomes.objective[0]),
            n_iter_=int(trained.outcomes.n_steps[0]),
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return f(x) for each row."""
        return self._apply(X, lambda decisions: decisions[0])
