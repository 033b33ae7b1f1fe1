from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastml._core import params
from fastml._core.matrices import as_numbers
from fastml._core.roles import as_columns, r2_from_errors
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml.ensemble._base import FOREST_RULES, Forest
from fastml.tree import DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier, _base
from fastml.tree._classes import SingleTree

if TYPE_CHECKING:
    from fastml._drivers.growing import Targets


class RandomForestClassifier(Forest, _base.ClassModel):
    """Unpruned trees on random samples of the rows, each split chosen among random columns.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    bootstrap : bool
        Whether each tree gets rows drawn with replacement, or all rows.
    max_samples : int, float or None
        How many rows are drawn. A float is a share of their total weight, and None is their number.
    oob_score : bool or callable
        Whether to score each row by the trees that did not draw it. A callable is called as
        `oob_score(y, predicted)`.
    oob_importances : bool
        Whether to measure how much the trees need each column, on the rows that they did not draw.
    voting : "soft" or "hard"
        Average the trees' probabilities, or give each tree one vote.
    multiway : bool
        Whether the trees are ID3's, with one child for each value of a categorical column.
    class_weight : dict, list of dicts, "balanced", "balanced_subsample" or None
        "balanced_subsample" balances the sample of each tree.
    warm_start : bool
        Whether `fit` keeps the trees that are there, and adds more up to `n_estimators`.
    n_jobs : int or None
        A limit on threads. None means all.
    verbose : int or bool
        Whether to show a progress bar.

    The other parameters are those of DecisionTreeClassifier, and apply to each tree.

    Attributes
    ----------
    estimators_ : list of trees
        Views of the forest's trees, which indexing the forest gives too. Changing one does not
        change the forest.
    estimator_ : an unfitted tree of their class
    estimators_samples_ : list of arrays
        The rows that each tree drew.
    feature_importances_ : array of shape (n_features,)
        Each column's share of the fall in impurity.
    oob_score_ : float
    oob_decision_function_ : array of shape (n_samples, n_classes)
        NaN for a row that every tree drew.
    oob_importances_ : array of shape (n_features,)
        The mean rise in a tree's error rate when the column is shuffled.
    classes_, n_classes_, categories_, n_outputs_, n_features_in_, feature_names_in_
        As for a tree.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = FOREST_RULES | {
        "criterion": _base.CLASS_CRITERIA,
        "class_weight": _base.CLASS_WEIGHTS | params.one_of("balanced_subsample"),
        "voting": params.one_of("soft", "hard"),
        "multiway": params.BOOLEAN,
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "gini",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = "sqrt",
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = None,
        oob_importances: bool = False,
        voting: str = "soft",
        multiway: bool = False,
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.oob_importances = oob_importances
        self.voting = voting
        self.multiway = multiway

    @property
    def _is_multiway(self) -> bool:
        return bool(self.multiway)

    @property
    def _is_balanced(self) -> bool:
        return self.class_weight == "balanced_subsample" and bool(self.bootstrap)

    @property
    def _votes(self) -> bool:
        return self.voting == "hard"

    def _class_weights(self, n_outputs: int) -> list:
        return [None] * n_outputs if self._is_balanced else super()._class_weights(n_outputs)

    def _new_tree(self) -> SingleTree:
        return ID3Classifier() if self.multiway else DecisionTreeClassifier()

    def _set_out_of_bag(self, means: Array) -> None:
        parts = self._by_output(means)
        shares = np.zeros((len(means), max(part.shape[1] for part in parts), len(parts)))
        for output, part in enumerate(parts):
            shares[:, : part.shape[1], output] = part
        self.oob_decision_function_ = shares if parts[1:] else means

    def _score_of(self, targets: "Targets", means: Array, weights: Array) -> float:
        predicted, codes = self._likeliest(means), targets.values - targets.edges[:-1, None]
        truth = np.column_stack(list(map(np.take, self._all_classes, codes)))
        if callable(self.oob_score):
            return self.oob_score(truth.reshape(predicted.shape), predicted)
        return float(np.average((as_columns(predicted) == truth).all(axis=1), weights=weights))


class RandomForestRegressor(Forest, _base.ValueModel):
    """The mean of unpruned regression trees on random samples of the rows.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson"
    keep_targets : bool or "auto"
        Whether to keep the targets of the leaves that have more than one, for `predict_quantiles`.
        "auto" keeps them where they are few, as they are in fully grown trees on distinct rows.

    The other parameters are those of RandomForestClassifier.

    Attributes
    ----------
    oob_prediction_ : array of shape (n_samples,) or (n_samples, n_outputs)
        NaN for a row that every tree drew.
    oob_importances_ : array of shape (n_features,)
        The mean rise in a tree's squared error when the column is shuffled.

    The other attributes are those of RandomForestClassifier.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = FOREST_RULES | {
        "criterion": _base.VALUE_CRITERIA,
        "keep_targets": params.BOOLEAN | params.one_of("auto"),
    }

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        criterion: str = "squared_error",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = 1.0,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        bootstrap: bool = True,
        oob_score: Any = False,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
        warm_start: bool = False,
        ccp_alpha: float = 0.0,
        max_samples: float | None = None,
        monotonic_cst: None = None,
        categorical_features: Any = None,
        oob_importances: bool = False,
        keep_targets: bool | str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.bootstrap = bootstrap
        self.oob_score = oob_score
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose
        self.warm_start = warm_start
        self.ccp_alpha = ccp_alpha
        self.max_samples = max_samples
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features
        self.oob_importances = oob_importances
        self.keep_targets = keep_targets

    def predict_quantiles(self, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Array:
        """Return quantiles of y for each row, as rows x quantiles or rows x outputs x quantiles.

        Each tree spreads one unit of weight over the targets that it drew into the row's leaf. A
        quantile is the least target at which that share of all the weight is reached. For a single
        number, the last axis is left out.
        """
        from fastml._drivers import forest_quantiles

        rows, levels = self._read(X), as_numbers(quantiles, "quantiles").astype(np.float64)
        if levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be numbers from 0 to 1; got {quantiles!r}.")
        if not forest_quantiles.can_give_quantiles(self._trees):
            raise ValueError(
                "Many leaves of this forest hold several targets, and only their means were kept. "
                "Fit it with keep_targets=True."
            )
        with jobs_context(self.n_jobs):
            found = forest_quantiles.quantiles(self._trees, rows, levels.ravel())
        found = found[0] if self.n_outputs_ == 1 else found.transpose(1, 0, 2)
        return found if levels.ndim else found[..., 0]

    @property
    def _keeps_targets(self) -> bool | None:
        return None if self.keep_targets == "auto" else bool(self.keep_targets)

    def _new_tree(self) -> SingleTree:
        return DecisionTreeRegressor()

    def _set_out_of_bag(self, means: Array) -> None:
        self.oob_prediction_ = means[:, 0] if self.n_outputs_ == 1 else means

    def _score_of(self, targets: "Targets", means: Array, weights: Array) -> float:
        truth = targets.values.T
        if callable(self.oob_score):
            return self.oob_score(*(a[:, 0] if self.n_outputs_ == 1 else a for a in (truth, means)))
        errors = np.einsum("i,ij->j", weights, (means - truth) ** 2)
        return float(r2_from_errors(errors, truth, weights))
