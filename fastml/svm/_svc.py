import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._core.roles import Classifier
from fastml._runtime.kinds import Array
from fastml.svm._base import KernelMachine
from fastml.svm._labels import weighted_labels

if TYPE_CHECKING:
    from fastml._drivers.svm_dual import Outcome

# Rounding can part equal rows, but only with a gap of about 1.
_MOST_HARD_GAP = 0.01


class Margins(NamedTuple):
    """y * f(x) for each row, and the same divided by |w|: its distance from the boundary."""

    functional: Array
    geometric: Array


class SVC(KernelMachine, Classifier):
    """Support vector classification: minimise |w|^2 / 2 + C * sum(max(0, 1 - y * f(x))).

    With more than two classes there is one machine for each pair, in the order (0, 1), (0, 2) and
    so on, and they vote.

    Parameters
    ----------
    C : float
        The cost of each unit by which a row falls short of the margin. With `inf`, no row may, and
        classes that cannot be separated raise a ValueError.
    kernel : "linear", "poly", "rbf", "sigmoid", "precomputed" or callable
        As in `fastml.metrics.pairwise`. With "precomputed", X holds each row's values with the
        training rows. A callable takes two matrices, and returns the values of all pairs of rows.
    degree : int
    gamma : float, "scale" or "auto"
        "auto" is 1 / n_features, and "scale" divides that by the variance of X's values. If offsets
        between the columns make up over 99% of that variance, they are left out of it.
    coef0 : float
    shrinking : bool
        Whether to set aside, for a while, the rows that seem settled. It changes only the speed.
    probability : bool
        Whether to calibrate `predict_proba`, which takes five more fits.
    tol : float
        The fit ends when no pair of rows violates optimality by more than this.
    cache_size : float
        The most memory for cached kernel values, in MiB.
    class_weight : dict, "balanced" or None
        A factor on C for each class.
    verbose : int or bool
        Whether to show a progress bar.
    max_iter : int
        The most steps for each pair. With -1, it is the larger of 10**7 and 1000 for each row.
    decision_function_shape : "ovr" or "ovo"
        Whether `decision_function` has a column for each class, or for each pair.
    break_ties : bool
        Whether a tied vote goes to the class with the highest decisions, or else to the first.
    random_state : int, Generator, RandomState or None
        It chooses the folds for `probability`.

    Attributes
    ----------
    classes_, class_weight_ : arrays of shape (n_classes,)
    support_ : array of shape (n_SV,)
        The positions of the support vectors in X, class by class.
    support_vectors_ : array or sparse array of shape (n_SV, n_features)
    n_support_ : array of shape (n_classes,)
    dual_coef_ : array of shape (n_classes - 1, n_SV)
        Each support vector's signed multiplier against each other class, in their order.
    intercept_ : array of shape (n_pairs,)
    coef_ : array of shape (n_pairs, n_features), for the linear kernel
    dual_objective_ : array of shape (n_pairs,)
        The maximum of the dual problem, which equals the minimum above.
    weight_norm_ : array of shape (n_pairs,)
        |w| in the kernel's feature space. The margin is 1 / |w| on each side.
    probA_, probB_ : arrays of shape (n_pairs,), empty without `probability`
        A pair's first class has probability 1 / (1 + exp(probA_ * decision + probB_)), where the
        decision is positive for that class.
    n_iter_ : array of shape (n_pairs,)
        Steps of SMO, or of Newton's method where the linear kernel went that way.
    fit_status_ : int
        0, or 1 if the fit warned that it did not converge.
    shape_fit_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        **KernelMachine._rules,
        "probability": params.BOOLEAN,
        "class_weight": targets.CLASS_WEIGHT,
        "decision_function_shape": params.one_of("ovr", "ovo"),
        "break_ties": params.BOOLEAN,
        "random_state": params.RANDOM_STATE,
    }
    classes_: Array
    class_weight_: Array
    dual_objective_: Array
    weight_norm_: Array
    probA_: Array
    probB_: Array
    n_iter_: Array

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: Any = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: Any = None,
        verbose: int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the rows of X. A weight counts as that many copies of its row."""
        from fastml._drivers import svm_probability
        from fastml._drivers.svm_training import held_out_decisions, train_classes

        self._check_params()
        names = frames.column_names(X)
        X = check_matrix(X)
        classes, codes, weights, factors = weighted_labels(self, y, sample_weight, X.shape[0])
        matrix, kernel = self._training_input(X, weights)
        weighted, k, settings = weights * factors[codes], len(classes), self._settings(1.0)
        costs = np.multiply(self.C, weighted, out=np.zeros(len(codes)), where=weighted > 0)
        trained = train_classes(matrix, kernel, codes, k, costs, settings, bool(self.verbose))
        if math.isinf(self.C):
            self._check_separated(trained.outcomes, classes)
        results = self._results(X, kernel, trained, 1.0)
        slopes, offsets = np.empty(0), np.empty(0)
        if self.probability:
            held_out = partial(held_out_decisions, matrix, kernel, codes, k, costs, settings)
            # The classes' weights move the boundary, but make no class more likely.
            slopes, offsets = svm_probability.calibrate(
                held_out, codes, k, weights * (costs > 0), params.make_rng(self.random_state)
            )
        if len(classes) == 2:  # the one decision is positive for the second class
            for name in "dual_coef_", "intercept_", "_coef":
                results[name] = None if results[name] is None else -results[name]
        self._set_fitted(
            names,
            X.shape[1],
            **results,
            classes_=classes,
            class_weight_=factors,
            dual_objective_=trained.outcomes.objective,
            weight_norm_=np.sqrt(np.abs(trained.outcomes.norm_square)),
            probA_=slopes,
            probB_=offsets,
            n_iter_=trained.outcomes.n_steps.astype(np.int64),
        )
        return self

    def _check_separated(self, outcomes: "Outcome", classes: Array) -> None:
        """Every margin is at least 1 - gap, so a small gap proves the separation."""
        failed = ~(outcomes.gap <= max(_MOST_HARD_GAP, self.tol)) & (
            outcomes.n_steps != self.max_iter
        )
        if failed.any():
            pair = np.column_stack(np.triu_indices(len(classes), 1))[failed.argmax()]
            first, second = classes[pair].tolist()
            raise ValueError(
                f"Classes {first!r} and {second!r} cannot be separated with this kernel, or only "
                "by a margin too thin to compute, so C=inf has no solution. Use a finite C, or "
                "scale the columns of X if their units differ widely."
            )

    def _by_pairs(self, X: Any, finish: Callable[[Array], Array], width: int = 1) -> Array:
        """As `_apply`, with every decision positive for its pair's first class."""
        self._check_fitted()
        if len(self.classes_) == 2:
            return self._apply(X, lambda decisions: finish(-decisions), width)
        return self._apply(X, finish, width)

    def _scores(self, decisions: Array, with_sums: bool = True) -> Array:
        """Return votes[row, class]. The sums of the decisions add under 1/3, to part ties."""
        from fastml._kernels.pair_votes import tally

        votes, sums = np.zeros((2, len(self.n_support_), decisions.shape[1]))
        tally(np.ascontiguousarray(decisions), votes, sums)
        return (votes + sums / (3 * (np.abs(sums) + 1)) if with_sums else votes).T

    def decision_function(self, X: Any) -> Array:
        """Return f(x) for two classes, and else a score for each class or for each pair."""
        self._check_fitted()
        if len(self.classes_) == 2:
            return self._apply(X, lambda decisions: decisions[0])
        if self.decision_function_shape == "ovo":
            return self._apply(X, np.transpose, len(self.intercept_))
        return self._apply(X, self._scores, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Return the class that wins the most pairs."""
        self._check_fitted()
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if len(self.classes_) == 2:
            codes = self._apply(
                X, lambda decisions: (decisions[0] > 0).view(np.int8), by_signs=True
            )
        else:
            codes = self._apply(
                X,
                lambda each: self._scores(each, self.break_ties).argmax(axis=1),
                by_signs=not self.break_ties,
            )
        return self.classes_[codes]

    @property
    def predict_proba(self) -> Callable[[Any], Array]:
        """Return each class's probability. The likeliest may differ from `predict`'s choice."""
        self._check_probability()
        return self._predict_proba

    @property
    def predict_log_proba(self) -> Callable[[Any], Array]:
        """Return the logarithm of `predict_proba`."""
        self._check_probability()
        return self._predict_log_proba

    def _check_probability(self) -> None:
        if not self.probability or len(getattr(self, "probA_", [0])) == 0:
            raise AttributeError(
                "predict_proba is only available after a fit with probability=True"
            )

    def _predict_proba(self, X: Any) -> Array:
        from fastml._drivers.svm_probability import probabilities

        self._check_fitted()
        k = len(self.classes_)
        return self._by_pairs(X, lambda each: probabilities(each, self.probA_, self.probB_, k), k)

    def _predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self._predict_proba(X))

    def margins(self, X: Any, y: Any) -> Margins:
        """Return the margins of labelled rows. Each is the least against any other class."""
        from fastml._drivers.svm_machine import pair_numbers

        self._check_fitted()
        decisions = self._by_pairs(X, np.transpose, len(self.intercept_))
        labels = targets.single_output(targets.check_labels(y, len(decisions), "SVC"))
        codes = targets.known_codes(labels, self.classes_)
        pairs = pair_numbers(len(self.classes_))[codes]
        signs = np.where(np.arange(pairs.shape[1]) < codes[:, None], -1, 1)
        functional = signs * np.take_along_axis(decisions, pairs, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            geometric = np.where(functional == 0, 0, functional / self.weight_norm_[pairs])
        return Margins(functional.min(axis=1), geometric.min(axis=1))
