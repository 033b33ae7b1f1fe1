from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._core.roles import Classifier, as_columns, check_outputs
from fastml._drivers import voting
from fastml._runtime.kinds import Array
from fastml.neighbors._precomputed import unless_precomputed
from fastml.neighbors._supervised import CHOSEN_K_RULES, FIXED_K_RULES, ChosenK, FixedK, Supervised

_TIE_RULES = {
    "tie_break": params.one_of("lowest", "prior", "nearest", "random"),
    "random_state": params.RANDOM_STATE,
}


class _Voting(Classifier, Supervised):
    tie_break: str
    random_state: Any
    outputs_2d_: bool
    _classes: list[Array]
    _counts: list[Array]
    _seed: int

    @property
    def classes_(self) -> Any:
        self._check_fitted()
        return self._classes if self.outputs_2d_ else self._classes[0]

    def _labels(self, y: Any, n_rows: int, name: str = "y") -> Array:
        labels = targets.check_labels(y, n_rows, type(self).__name__, name)
        is_column = labels.shape[1:] == (1,)
        return as_columns(targets.single_output(labels, name) if is_column else labels)

    def _learn_targets(self, y: Any, n_rows: int) -> dict[str, Any]:
        classes, codes = zip(*map(targets.encode_labels, self._labels(y, n_rows).T), strict=True)
        is_random = self.tie_break == "random"
        return {
            "outputs_2d_": len(classes) > 1,
            "_classes": list(classes),
            "_counts": [np.bincount(column) for column in codes],
            "_targets": np.column_stack(codes),
            "_seed": int(params.make_rng(self.random_state).integers(2**62)) if is_random else 0,
        }

    def _winners(
        self, fitted: Mapping[str, Any], distances: Array, rows: Array, is_own: bool
    ) -> list[Array]:
        """For each output, return the winning class among the first k neighbours, for all k."""
        weights, winners = self._weights(distances), []
        for output, counts in enumerate(fitted["_counts"]):
            stored = fitted["_targets"][:, output]
            codes = stored[rows]
            if self.tie_break == "prior":
                ranks = voting.prior_ranks(codes, counts, stored[: len(rows)] if is_own else None)
            else:
                ranks = voting.tie_ranks(self.tie_break, codes, fitted["_seed"], distances, rows)
            winners.append(voting.running_winners(codes, weights, ranks, len(counts)))
        return winners

    def predict(self, X: Any) -> Array:
        """Return the class that wins the vote of each row's neighbours."""
        winners = self._winners(vars(self), *self._neighbours(X), X is None)
        labels = [
            known.take(codes[:, -1]) for known, codes in zip(self._classes, winners, strict=True)
        ]
        return np.column_stack(labels) if self.outputs_2d_ else labels[0]

    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote; for several outputs, a list of such arrays."""
        distances, rows = self._neighbours(X)
        weights = self._weights(distances)
        shares = [
            voting.shares(self._targets[rows, output], weights, len(classes))
            for output, classes in enumerate(self._classes)
        ]
        return shares if self.outputs_2d_ else shares[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(_Voting, FixedK):
    """Classify each row by a vote of its nearest training rows.

    Parameters
    ----------
    n_neighbors : int
    weights : "uniform", "distance" or callable
        "distance" weights a vote by 1 / distance. A callable maps an array of distances to weights.
    tie_break : "lowest", "prior", "nearest" or "random"
        A tied vote goes to the lowest label, to the class with the most training rows, to the class
        of the nearest neighbour among those that tie, or to one of them at random.
    random_state : int, Generator, RandomState or None
        For tie_break="random". After `fit`, a row gets the same label in any batch.

    The other parameters are those of `NearestNeighbors`.

    Attributes
    ----------
    classes_ : array, or a list of arrays for several outputs
    outputs_2d_ : bool

    The other attributes are those of `NearestNeighbors`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {**FIXED_K_RULES, **_TIE_RULES}

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Any = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
        tie_break: str = "lowest",
        random_state: Any = None,
    ) -> None:
        self.n_neighbors, self.weights = n_neighbors, weights
        self.tie_break, self.random_state = tie_break, random_state
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    @unless_precomputed
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add a copy of these examples. New classes may appear at any time, or be named ahead."""
        if self.__sklearn_is_fitted__():
            rows = self._read_more(X)
            labels = check_outputs(self._labels(y, rows.matrix.shape[0]), len(self._classes))
            fitted = self._with_classes(self._with_classes(vars(self), classes), list(labels.T))
            codes = np.column_stack(list(map(np.searchsorted, fitted["_classes"], labels.T)))
            counts = [
                old + np.bincount(column, minlength=len(old))
                for old, column in zip(fitted["_counts"], codes.T, strict=True)
            ]
            stored = self._with_more(fitted["_targets"], codes.astype(np.int32))
            self._add(rows)
            self._classes, self._counts, self._targets = fitted["_classes"], counts, stored
        else:
            source, fitted = self._learn(X, y)
            self._set_index(self._build(source, owned=True), **self._with_classes(fitted, classes))
        return self

    def _with_classes(self, fitted: dict[str, Any], more: Any) -> dict[str, Any]:
        """Return the fitted attributes with these labels among the classes."""
        if more is None:
            return fitted
        more = list(more)
        per_output = more if more and np.ndim(more[0]) else [more]
        if len(per_output) != len(fitted["_classes"]):
            raise ValueError("classes must have one list of labels for each output.")
        classes, counts, stored = [], [], fitted["_targets"]
        for output, known in enumerate(fitted["_classes"]):
            given = per_output[output]
            labels = targets.check_labels(given, len(given), type(self).__name__, "classes")
            targets.check_same_kind(known, labels)
            joined, places = targets.encode_labels(np.concatenate([known, labels]))
            places = places[: len(known)]
            classes.append(joined if len(joined) > len(known) else known)
            counts.append(np.zeros(len(joined), np.int64))
            counts[-1][places] = fitted["_counts"][output]
            if places[-1] != len(known) - 1:
                stored = stored.copy()
                stored[:, output] = places[stored[:, output]]
        return {**fitted, "_classes": classes, "_counts": counts, "_targets": stored}


class KNeighborsClassifierCV(_Voting, ChosenK):
    """A `KNeighborsClassifier` that chooses k, scoring every k up to a bound from one search.

    Parameters
    ----------
    max_neighbors : int
        The largest k to try.

    The other parameters are those of `KNeighborsClassifier`, without callable weights.

    Attributes
    ----------
    scores_ : array
        `scores_[k - 1]` is the accuracy with k neighbours.
    n_neighbors_ : int
        The smallest k with the best score.
    best_score_ : float

    The other attributes are those of `KNeighborsClassifier`.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {**CHOSEN_K_RULES, **_TIE_RULES}

    def __init__(
        self,
        max_neighbors: int = 30,
        *,
        weights: str = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: str = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 1.0,
        one_at_a_time: bool = False,
        tie_break: str = "lowest",
        random_state: Any = None,
    ) -> None:
        self.max_neighbors, self.weights = max_neighbors, weights
        self.tie_break, self.random_state = tie_break, random_state
        self._set_search(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, one_at_a_time
        )

    def _score_each_k(
        self, fitted: dict[str, Any], distances: Array, rows: Array, y_val: Any
    ) -> Array:
        truth = fitted["_targets"].T
        if y_val is not None:
            labels = self._labels(y_val, len(rows), "y_val")
            labels = check_outputs(labels, len(fitted["_classes"]), "y_val")
            truth = map(_codes_among, fitted["_classes"], labels.T)
        pairs = zip(self._winners(fitted, distances, rows, y_val is None), truth, strict=True)
        return np.all([winners == codes[:, None] for winners, codes in pairs], axis=0).mean(axis=0)


def _codes_among(classes: Array, labels: Array) -> Array:
    """A label that is no class gets -1."""
    targets.check_same_kind(classes, labels, "y_val")
    places = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    return np.where(classes[places] == labels, places, -1)
