import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from fastml._core import params
from fastml._core.tables import learn_table
from fastml._core.targets import check_weights
from fastml._runtime.kinds import Array
from fastml.tree import _base
from fastml.tree._base import ClassModel, TreeModel, ValueModel

if TYPE_CHECKING:
    from fastml.tree._structure import Structure

_BINARY_RULES = _base.GROWTH_RULES | {
    "splitter": params.one_of("best"),
    "monotonic_cst": params.NONE,
}


class PruningPath(NamedTuple):
    ccp_alphas: Array
    impurities: Array

    def __getitem__(self, key: Any) -> Any:
        """scikit-learn's path is a dict too."""
        return getattr(self, key) if isinstance(key, str) else tuple.__getitem__(self, key)


class SingleTree(TreeModel):
    _is_multiway: ClassVar[bool] = False
    max_features_: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree. A row's weight counts as that many copies, except in `min_samples_*`."""
        from fastml._drivers.pruning import prune_by_cost

        self._check_params()
        table = learn_table(X, self.categorical_features)
        weights = check_weights(sample_weight, table.X.shape[0])
        targets, weights, attributes = self._learn_targets(y, weights)
        n_draws, seed = self._n_draws(table.X.shape[1]), 0
        if is_shuffled := not self._is_multiway or n_draws < table.X.shape[1]:
            seed = int(params.make_rng(self.random_state).integers(2**62))
        grower = self._grower(
            table, targets, is_multiway=self._is_multiway, is_shuffled=is_shuffled
        )
        trees = grower.grow(weights[None], np.array([seed]), is_alone=True)
        if self.ccp_alpha:
            trees = trees.like([prune_by_cost(trees, float(self.ccp_alpha))])
        self._forget_derived()
        self._set_table(
            table,
            _trees=trees,
            n_outputs_=len(targets.values),
            max_features_=n_draws,
            **attributes,
        )
        return self

    def prune(self, X_val: Any, y_val: Any, sample_weight: Any = None) -> Self:
        """Replace subtrees by leaves, in place, judged on rows that `fit` did not see.

        The subtree whose removal helps the score most goes first, and so on until any removal
        would hurt. A new leaf predicts from its training rows.
        """
        from fastml._drivers.pruning import prune_by_validation

        rows = self._read(X_val)
        targets = self._known_targets(y_val, rows.shape[0])
        weights = check_weights(sample_weight, rows.shape[0])
        self._trees = self._trees.like([prune_by_validation(self._trees, rows, targets, weights)])
        self._forget_derived()
        return self

    def cost_complexity_pruning_path(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> PruningPath:
        """Return each `ccp_alpha` at which the tree loses a subtree, and its impurity then."""
        from fastml._drivers.pruning import cost_path

        whole = self.__sklearn_clone__().set_params(ccp_alpha=0.0).fit(X, y, sample_weight)
        return PruningPath(*cost_path(whole._trees))

    def _means(self, X: Any) -> Array:
        rows = self._read(X, keep_fortran=True)  # one tree reads too few cells to pay for a copy
        return self._trees.totals(rows)

    def apply(self, X: Any) -> Array:
        """Return the number of the node at which each row ends."""
        rows = self._read(X, keep_fortran=True)
        return self._trees.ends(rows)[0].astype(np.intp)

    def decision_path(self, X: Any) -> Any:
        """Return a CSR matrix, rows x nodes, that marks the nodes through which each row goes."""
        from fastml._drivers.tree_summary import paths

        ends = self.apply(X)
        return paths(self._trees[0], ends)

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        self._check_fitted()
        return len(self._trees.joined.sizes)

    @functools.cached_property
    def tree_(self) -> "Structure":
        from fastml.tree._structure import Structure

        self._check_fitted()
        return Structure(self._trees, self._books)

    @functools.cached_property
    def feature_importances_(self) -> Array:
        from fastml._drivers.tree_summary import importances

        self._check_fitted()
        return importances(self._trees)


class DecisionTreeClassifier(SingleTree, ClassModel):
    """A tree of binary splits: thresholds on numbers, and sets of categories.

    Parameters
    ----------
    criterion : "gini", "entropy", "log_loss" or "gain_ratio"
        "log_loss" is "entropy". "gain_ratio" finds each column's split by entropy, and among those
        with at least the mean gain takes the most gain for the entropy of the split itself.
    splitter : "best"
    max_depth : int or None
    min_samples_split : int or float
        The fewest rows that a node needs to be split. A float is a share of all rows.
    min_samples_leaf : int or float
        The fewest rows in a leaf. A float is a share of all rows.
    min_weight_fraction_leaf : float
        The least share of the total weight in a leaf.
    max_features : int, float, "sqrt", "log2" or None
        How many columns are drawn for each split. More are drawn if none of those gives one.
    random_state : int, Generator, RandomState or None
        It draws the columns, and breaks ties between them.
    max_leaf_nodes : int or None
        With a limit, the leaf that gains most is split first.
    min_impurity_decrease : float
        The least by which a split must lower the impurity of the whole tree.
    class_weight : dict, list of dicts, "balanced" or None
    ccp_alpha : float
        The grown tree is pruned to minimise its impurity plus this for each leaf.
    monotonic_cst : None
    categorical_features : list of names, positions or bools, "all" or None
        Columns of numbers to take as categories. Text, booleans and categorical types always are.

    Attributes
    ----------
    tree_ : object
        Arrays that describe the nodes.
    classes_, n_classes_ : lists of these if there are several outputs
    categories_ : list
        For each column, its categories or None.
    feature_importances_ : array of shape (n_features,)
        Each column's share of the fall in impurity.
    max_features_, n_outputs_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _BINARY_RULES | {
        "criterion": _base.CLASS_CRITERIA,
        "class_weight": _base.CLASS_WEIGHTS,
    }

    def __init__(
        self,
        *,
        criterion: str = "gini",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features


class DecisionTreeRegressor(SingleTree, ValueModel):
    """A tree of binary splits whose leaves predict the mean of their rows.

    Parameters
    ----------
    criterion : "squared_error", "friedman_mse" or "poisson"
        "friedman_mse" is "squared_error".

    The other parameters, and the attributes, are those of DecisionTreeClassifier.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _BINARY_RULES | {
        "criterion": _base.VALUE_CRITERIA
    }

    def __init__(
        self,
        *,
        criterion: str = "squared_error",
        splitter: str = "best",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        ccp_alpha: float = 0.0,
        monotonic_cst: None = None,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.splitter = splitter
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.ccp_alpha = ccp_alpha
        self.monotonic_cst = monotonic_cst
        self.categorical_features = categorical_features


class ID3Classifier(SingleTree, ClassModel):
    """Quinlan's tree: one child for each value of a categorical column, and thresholds on numbers.

    It grows until its leaves are pure, and the first column wins a tie. A row with a value that
    a node has no child for gets the answer of that node.

    Parameters
    ----------
    criterion : "entropy" or "gain_ratio"
        Information gain in bits, or its ratio to the entropy of the split itself.
    min_samples_leaf, min_weight_fraction_leaf
        As in C4.5, two children of a split must meet them.
    max_leaf_nodes : int or None
        No split is made once it is reached. The last one may pass it.

    The other parameters, and the attributes, are those of DecisionTreeClassifier.
    """

    _is_multiway = True
    _rules: ClassVar[Mapping[str, params.Rule]] = _base.GROWTH_RULES | {
        "criterion": params.one_of("entropy", "gain_ratio"),
        "class_weight": _base.CLASS_WEIGHTS,
    }

    def __init__(
        self,
        *,
        criterion: str = "entropy",
        max_depth: int | None = None,
        min_samples_split: float = 2,
        min_samples_leaf: float = 1,
        min_weight_fraction_leaf: float = 0.0,
        max_features: Any = None,
        random_state: Any = None,
        max_leaf_nodes: int | None = None,
        min_impurity_decrease: float = 0.0,
        class_weight: Any = None,
        ccp_alpha: float = 0.0,
        categorical_features: Any = None,
    ) -> None:
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.min_weight_fraction_leaf = min_weight_fraction_leaf
        self.max_features = max_features
        self.random_state = random_state
        self.max_leaf_nodes = max_leaf_nodes
        self.min_impurity_decrease = min_impurity_decrease
        self.class_weight = class_weight
        self.ccp_alpha = ccp_alpha
        self.categorical_features = categorical_features
