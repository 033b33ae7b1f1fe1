"""What single trees and forests share: limits on growth, targets, predictions and saved state."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastml._core import params, targets
from fastml._core.roles import Classifier, Regressor, as_columns, check_outputs
from fastml._core.tables import Table, TableEstimator
from fastml._kernels.checks import LARGEST_VALUE
from fastml._runtime.kinds import Array

if TYPE_CHECKING:
    from fastml._drivers.growing import Grower, Targets
    from fastml._drivers.trees import Trees


def fraction(most: float) -> params.Rule:
    return params.Rule(
        f"a float above 0 and at most {most}",
        lambda value: isinstance(value, float | np.floating) and 0 < value <= most,
    )


GROWTH_RULES = {
    "max_depth": params.integer(1) | params.NONE,
    "min_samples_split": params.integer(2) | fraction(1),
    "min_samples_leaf": params.integer(1) | fraction(1),
    "min_weight_fraction_leaf": fraction(0.5) | params.Rule("0", lambda value: value == 0),
    "max_features": params.integer(1) | fraction(1) | params.one_of("sqrt", "log2") | params.NONE,
    "max_leaf_nodes": params.integer(2) | params.NONE,
    "min_impurity_decrease": params.finite(0),
    "ccp_alpha": params.real(0),
    "random_state": params.RANDOM_STATE,
    "categorical_features": params.ARRAY | params.one_of("all") | params.NONE,
}
CLASS_CRITERIA = params.one_of("gini", "entropy", "log_loss", "gain_ratio")
VALUE_CRITERIA = params.one_of("squared_error", "friedman_mse", "poisson")
CLASS_WEIGHTS = targets.CLASS_WEIGHT | params.Rule(
    "a list of such dicts, one for each output",
    lambda value: isinstance(value, list) and all(isinstance(each, Mapping) for each in value),
)
# Worked out from the trees when first asked for, and never saved.
_DERIVED = ("tree_", "estimators_", "feature_importances_")


class TreeModel(TableEstimator):
    criterion: str
    max_depth: int | None
    min_samples_split: float
    min_samples_leaf: float
    min_weight_fraction_leaf: float
    max_features: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float
    random_state: Any
    categorical_features: Any
    n_outputs_: int
    _trees: "Trees"

    def _learn_targets(
        self, y: Any, weights: Array, listed: Any = None
    ) -> tuple["Targets", Array, dict[str, Any]]:
        """Return the targets, the rows' weights with those of classes, and fitted attributes.

        `listed` has all the classes of each output, where y may lack some.
        """
        raise NotImplementedError

    def _known_targets(self, y: Any, n_rows: int) -> "Targets":
        raise NotImplementedError

    def _grower(self, table: Table, found: "Targets", **kind: bool) -> "Grower":
        from fastml._drivers.growing import Grower, Limits

        n_rows, n_columns = table.X.shape

        def rows(limit: float) -> int:
            is_share = isinstance(limit, float | np.floating)
            return min(math.ceil(limit * n_rows) if is_share else int(limit), n_rows + 1)

        limits = Limits(
            self.criterion,
            n_draws=self._n_draws(n_columns),
            most_depth=int(min(self.max_depth or n_rows, n_rows)),
            most_leaves=int(min(self.max_leaf_nodes or 0, n_rows)),
            least_to_split=rows(self.min_samples_split),
            least_rows=rows(self.min_samples_leaf),
            least_weight_share=float(self.min_weight_fraction_leaf),
            least_decrease=float(self.min_impurity_decrease),
            **kind,
        )
        return Grower(table.X, table.n_codes, found, limits)

    def _n_draws(self, n_columns: int) -> int:
        wanted = n_columns if self.max_features is None else self.max_features
        if isinstance(wanted, str):
            wanted = math.sqrt(n_columns) if wanted == "sqrt" else math.log2(n_columns)
        elif isinstance(wanted, float | np.floating):
            wanted = wanted * n_columns
        return min(max(int(wanted), 1), n_columns)

    def _forget_derived(self) -> None:
        for name in _DERIVED:
            vars(self).pop(name, None)

    def _means(self, X: Any) -> Array:
        """Return the mean over the trees of the values at which the rows end."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return state | ({"_trees": self._trees.state()} if "_trees" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        from fastml._drivers.trees import Trees

        vars(self).update(state)
        if "_trees" in state:
            self._trees = Trees.from_state(state["_trees"])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags


class ClassModel(TreeModel, Classifier):
    class_weight: Any
    classes_: Any
    n_classes_: Any

    def _learn_targets(
        self, y: Any, weights: Array, listed: Any = None
    ) -> tuple["Targets", Array, dict[str, Any]]:
        from fastml._drivers.growing import Targets

        labels = as_columns(targets.check_labels(y, len(weights), type(self).__name__))
        classes, codes = zip(*map(targets.encode_labels, labels.T), strict=True)
        if listed is not None:
            classes, codes = listed, tuple(map(targets.known_codes, labels.T, listed))
        given = weights
        for rule, known, own in zip(self._class_weights(len(classes)), classes, codes, strict=True):
            if rule is not None:
                weights = weights * targets.class_weights(rule, known, own, given)[own]
        if not weights.any():
            raise ValueError("class_weight leaves every row with a weight of zero.")
        sizes = np.array([len(known) for known in classes])
        edges = np.append(0, np.cumsum(sizes))
        found = Targets(np.array(codes) + edges[:-1, None].astype(np.int32), edges)
        if len(classes) == 1:
            return found, weights, {"classes_": classes[0], "n_classes_": len(classes[0])}
        return found, weights, {"classes_": list(classes), "n_classes_": sizes}

    def _class_weights(self, n_outputs: int) -> list:
        rule = self.class_weight
        if rule is None or isinstance(rule, str):
            return [rule] * n_outputs
        if len(rules := rule if isinstance(rule, list) else [rule]) != n_outputs:
            raise ValueError(f"class_weight needs one dict for each of the {n_outputs} outputs.")
        return rules

    def _known_targets(self, y: Any, n_rows: int) -> "Targets":
        """Encode further labels. One that `fit` did not see gets the code -1."""
        from fastml._drivers.growing import Targets

        labels = check_outputs(
            targets.check_labels(y, n_rows, type(self).__name__), self.n_outputs_
        )
        codes = np.empty(labels.shape[::-1], np.int64)
        for output, known in enumerate(self._all_classes):
            targets.check_same_kind(known, labels[:, output])
            distinct, places = targets.encode_labels(labels[:, output])
            book = {label: code for code, label in enumerate(known, self._trees.edges[output])}
            codes[output] = np.array([book.get(label, -1) for label in distinct])[places]
        return Targets(codes, self._trees.edges)

    @property
    def _all_classes(self) -> list[Array]:
        return [self.classes_] if self.n_outputs_ == 1 else self.classes_

    def _by_output(self, shares: Array) -> list[Array]:
        return np.split(shares, self._trees.edges[1:-1], axis=1)

    def _likeliest(self, shares: Array) -> Array:
        if self.n_outputs_ == 1:
            return self.classes_[shares.argmax(1)]
        pairs = zip(self.classes_, self._by_output(shares), strict=True)
        return np.column_stack([known[part.argmax(1)] for known, part in pairs])

    def predict(self, X: Any) -> Array:
        """Return the likeliest class of each row; the first, if several tie."""
        return self._likeliest(self._means(X))

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class; for several outputs, a list of such arrays."""
        shares = self._means(X)
        return shares if self.n_outputs_ == 1 else self._by_output(shares)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            logs = np.log(self._means(X))
        return logs if self.n_outputs_ == 1 else self._by_output(logs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class ValueModel(TreeModel, Regressor):
    def _learn_targets(
        self, y: Any, weights: Array, listed: Any = None
    ) -> tuple["Targets", Array, dict[str, Any]]:
        found = self._as_targets(y, len(weights))
        if self.criterion == "poisson" and not (
            found.values.min() >= 0 and (found.values @ weights > 0).all()
        ):
            raise ValueError("criterion='poisson' needs a y that is never negative, and not all 0.")
        return found, weights, {}

    def _known_targets(self, y: Any, n_rows: int) -> "Targets":
        found = self._as_targets(y, n_rows)
        check_outputs(found.values.T, self.n_outputs_)
        return found

    def _as_targets(self, y: Any, n_rows: int) -> "Targets":
        from fastml._drivers.growing import Targets

        values = as_columns(targets.check_values(y, n_rows, type(self).__name__))
        values = np.ascontiguousarray(values.T, np.float64)
        if abs(values).max() > LARGEST_VALUE:
            raise ValueError(f"y has values past the limit of {LARGEST_VALUE:g}. Rescale it.")
        return Targets(values, np.empty(0, np.int64))

    def predict(self, X: Any) -> Array:
        """Return the predicted value of each row, or one for each output."""
        means = self._means(X)
        return means[:, 0] if self.n_outputs_ == 1 else means
