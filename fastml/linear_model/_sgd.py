from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._core.roles import Regressor
from fastml._drivers import linear
from fastml._runtime.kinds import Array
from fastml.linear_model._base import NEVER, LinearClassifier
from fastml.linear_model._stochastic import RULES, StochasticModel

if TYPE_CHECKING:
    from fastml._drivers.sgd_epochs import Settings

_ERROR_LOSSES = "squared_error", "huber", "epsilon_insensitive", "squared_epsilon_insensitive"
_MARGIN_LOSSES = "hinge", "log_loss", "modified_huber", "squared_hinge", "perceptron"


class SGDRegressor(StochasticModel, Regressor):
    """A linear regression by stochastic gradient descent on the mean loss plus a penalty.

    Parameters
    ----------
    loss : "squared_error", "huber", "epsilon_insensitive" or "squared_epsilon_insensitive"
    penalty : "l2", "l1", "elasticnet" or None
    alpha : float
        The strength of the penalty, which is in the units of X whatever the schedule.
    l1_ratio : float from 0 to 1
        The share of L1 in "elasticnet".
    fit_intercept : bool
    max_iter : int
        The most epochs of `fit`.
    tol : float or None
        An epoch stalls if it lowers the objective by less than this. Under "auto" it is a share of
        the objective, or for classes of 1 if that is more. None runs all the epochs.
    shuffle : bool
    verbose : int or bool
        Whether to show a progress bar.
    epsilon : float
        Where "huber" turns linear, or the error that the insensitive losses ignore.
    random_state : int, Generator, RandomState or None
    learning_rate : str
        "auto" adapts its steps to each column's offset, scale and rarity, and never overshoots.
        The rest step in the units of X: "constant" is eta0; "invscaling" is eta0 / t ** power_t;
        "optimal" is 1 / (alpha (t0 + t)); "adaptive" is eta0, divided by 5 where the others would
        stop; "pa1" and "pa2" are passive-aggressive, with eta0 as their C.
    eta0 : float
        The first rate. The steps of "auto" are in proportion to it, and suit its default.
    power_t : float
    early_stopping : bool
        Whether stalls are judged by the loss on `validation_fraction` of the rows, held out.
    validation_fraction : float
    n_iter_no_change : int
        So many stalls end a fit: in all under "auto", and else in a row.
    warm_start : bool
        Whether `fit` starts from the last coefficients.
    average : bool or int
        Whether to report the mean of the coefficients over all steps, or from this step on.

    Attributes
    ----------
    coef_ : array of shape (n_features,)
    intercept_ : array of shape (1,)
    cost_history_ : array of shape (n_iter_,)
        Each epoch's objective, with each row's loss from before its step; or the held-out loss.
    n_iter_ : int
    t_ : float
        The number of the next step.
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = RULES | {"loss": params.one_of(*_ERROR_LOSSES)}

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: int = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Run epochs until the objective stalls."""
        return self._fit(X, y, sample_weight, self._settings(True), (coef_init, intercept_init))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Take one step on each of these rows."""
        return self._fit(X, y, sample_weight, self._settings(False), (None, None))

    def _fit(self, X: Any, y: Any, sample_weight: Any, settings: "Settings", inits: tuple) -> Self:
        X, names = self._rows(X, not settings.is_whole and self.__sklearn_is_fitted__())
        y = targets.single_output(targets.check_values(y, X.shape[0], type(self).__name__))
        found = self._train(
            X, y, targets.check_weights(sample_weight, len(y)), [np.nan], settings, inits
        )
        self._set_fitted(names, X.shape[1], **found | {"coef_": found["coef_"][0]})
        return self

    def predict(self, X: Any) -> Array:
        """Return X @ coef_ + intercept_."""
        return self._linear_prediction(X)


class SGDClassifier(StochasticModel, LinearClassifier):
    """A linear classifier by stochastic gradient descent, with one model for each class against
    the rest.

    Parameters
    ----------
    loss : str
        "hinge", "log_loss", "modified_huber", "squared_hinge" or "perceptron"; or a loss of
        `SGDRegressor`, on targets of -1 and 1.
    n_jobs : int or None
        The most classes that are trained at once. None is one for each thread.
    class_weight : dict, "balanced" or None

    The other parameters are those of `SGDRegressor`.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    coef_ : array of shape (1, n_features) or (n_classes, n_features)
    intercept_ : array of shape (1,) or (n_classes,)
    cost_history_, n_iter_, t_, n_features_in_, feature_names_in_
        As in `SGDRegressor`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = RULES | {
        "loss": params.one_of(*_MARGIN_LOSSES, *_ERROR_LOSSES),
        "n_jobs": params.N_JOBS,
        "class_weight": targets.CLASS_WEIGHT,
    }

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 0.001,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        average: int = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.n_jobs = n_jobs
        self.class_weight = class_weight

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Run epochs until the objective stalls."""
        settings, (X, names) = self._settings(True), self._rows(X, False)
        classes, codes = targets.encode_labels(self._labels(y, X.shape[0]))
        return self._fit(
            X, names, classes, codes, sample_weight, settings, (coef_init, intercept_init)
        )

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Take one step on each of these rows. The first call must list all the classes."""
        settings, goes_on = self._settings(False), self.__sklearn_is_fitted__()
        if self.class_weight == "balanced":
            raise ValueError(
                'class_weight="balanced" needs all the rows. Pass a dict to partial_fit.'
            )
        X, names = self._rows(X, goes_on)
        classes = targets.announced_classes(
            classes, self.classes_ if goes_on else None, type(self).__name__
        )
        codes = targets.known_codes(self._labels(y, X.shape[0]), classes)
        return self._fit(X, names, classes, codes, sample_weight, settings, (None, None))

    def _fit(
        self,
        X: Any,
        names: Any,
        classes: Array,
        codes: Array,
        sample_weight: Any,
        settings: "Settings",
        inits: tuple,
    ) -> Self:
        self._check_several(classes)
        weights = self._row_weights(sample_weight, self.class_weight, classes, codes)
        positives = [1.0] if len(classes) == 2 else list(map(float, range(len(classes))))
        found = self._train(X, codes, weights, positives, settings, inits)
        if settings.is_whole and len(classes) > 2:
            is_absent = np.bincount(codes, weights) == 0
            found["coef_"][is_absent], found["intercept_"][is_absent] = 0, NEVER
        self._set_fitted(names, X.shape[1], classes_=classes, **found)
        return self

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """Each class's probability, for the losses "log_loss" and "modified_huber" alone."""
        if self.loss not in ("log_loss", "modified_huber"):
            raise AttributeError(f"probability estimates are not available for loss={self.loss!r}")
        return self._probabilities

    @property
    def predict_log_proba(self) -> Callable[[Any], Array]:
        """The logarithms of `predict_proba`."""
        probabilities = self.predict_proba
        return lambda X: np.log(probabilities(X))

    def _probabilities(self, X: Any) -> Array:
        scores, dtype = self._scores(X, exact=True)
        scores = scores * [-1, 1] if scores.shape[1] == 1 else scores
        if self.loss == "log_loss":
            return linear.softmax(-np.logaddexp(0, -scores)).astype(dtype, copy=False)
        shares = np.clip(scores, -1, 1) + 1
        shares[~shares.any(axis=1)] = 1
        return (shares / shares.sum(axis=1, keepdims=True)).astype(dtype, copy=False)
