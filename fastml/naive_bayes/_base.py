"""What the naive Bayes classifiers share: batches, priors, posteriors and sampling."""

from typing import Any, Self

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import as_numbers
from fastml._core.roles import Classifier
from fastml._core.tables import Table, TableEstimator
from fastml._drivers.bayes import Statistics
from fastml._drivers.linear import best_columns, log_softmax, softmax
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array

PRIOR_RULES = {
    "force_alpha": params.BOOLEAN,
    "fit_prior": params.BOOLEAN,
    "class_prior": params.ARRAY | params.NONE,
}


class NaiveBayes(TableEstimator, Classifier):
    classes_: Array
    class_count_: Array
    _is_closed: bool  # a call has listed the classes, so no other may join

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows alone. A row's weight counts as that many copies."""
        return self._update(X, y, sample_weight, None, is_first=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, with the result of one `fit` on all of them.

        `classes` lists all the classes. Without it, each joins when it first appears.
        """
        is_first = not self.__sklearn_is_fitted__()
        return self._update(X, y, sample_weight, classes, is_first)

    def _update(self, X: Any, y: Any, sample_weight: Any, classes: Any, is_first: bool) -> Self:
        self._check_params()
        table = self._table(X, is_first)
        n_rows, owner = table.X.shape[0], type(self).__name__
        labels = targets.single_output(targets.check_labels(y, n_rows, owner))
        weights = targets.check_weights(sample_weight, n_rows)
        seen, codes = targets.encode_labels(labels)
        known = seen if is_first else self.classes_
        if classes is not None:
            listed = targets.check_labels(classes, len(classes), owner, "classes")
            known = targets.encode_labels(listed, "classes")[0]
            if not (is_first or np.array_equal(known, self.classes_)):
                raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_}.")
        targets.check_same_kind(known, seen)
        merged = known
        if known is not seen:
            merged = targets.encode_labels(np.concatenate([known, seen]))[0]
            codes = np.searchsorted(merged, seen).astype(np.int32)[codes]
        is_closed = classes is not None or (not is_first and self._is_closed)
        if is_closed and len(merged) > len(known):
            strangers = np.setdiff1d(seen, known).tolist()
            raise ValueError(f"The labels {strangers} of y are not in the classes {known}.")

        def before(sums: Array) -> Array:
            """Spread earlier sums, whose first axis is classes, over all the classes."""
            spread = np.zeros((len(merged), *sums.shape[1:]))
            spread[np.searchsorted(merged, self.classes_)] = sums
            return spread

        counts = np.bincount(codes, weights, len(merged))
        counts += 0 if is_first else before(self.class_count_)
        found = self._statistics(table, Batch(codes, weights), len(merged))
        attributes = self._learn(table, found, counts, None if is_first else before)
        self._set_table(
            table, classes_=merged, class_count_=counts, _is_closed=is_closed, **attributes
        )
        return self

    def _table(self, X: Any, is_first: bool) -> Table:
        raise NotImplementedError

    def _statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        """Return all that the model needs of these rows."""
        raise NotImplementedError

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        """Return the fitted attributes. `before` is None for a first batch."""
        raise NotImplementedError

    def _scores(self, X: Any, is_whole: bool) -> Array:
        """Return log p(x, y). Unless `is_whole`, terms that all classes share may be left out."""
        raise NotImplementedError

    def _log_priors(self) -> Array:
        raise NotImplementedError

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Any:
        raise NotImplementedError

    def predict(self, X: Any) -> Array:
        """Return the likeliest class of each row."""
        best = best_columns(self._scores(X, False))
        return self.classes_.take(best)

    def predict_proba(self, X: Any) -> Array:
        """Return p(y | x) for each row and class."""
        return softmax(self._scores(X, False))

    def predict_log_proba(self, X: Any) -> Array:
        """Return log p(y | x) for each row and class."""
        return log_softmax(self._scores(X, False))

    def predict_joint_log_proba(self, X: Any) -> Array:
        """Return log p(x, y) for each row and class."""
        return self._scores(X, True)

    def score_samples(self, X: Any) -> Array:
        """Return log p(x) of the values that each row has. A low one marks an outlier."""
        return np.logaddexp.reduce(self._scores(X, True), axis=1)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Any, Array]:
        """Draw rows and their classes from the model, and return (X, y)."""
        self._check_fitted()
        params.integer(1).check("n_samples", n_samples)
        params.RANDOM_STATE.check("random_state", random_state)
        rng, priors = params.make_rng(random_state), np.exp(self._log_priors())
        codes = rng.choice(len(priors), n_samples, p=priors / priors.sum())
        return self._draw(codes, rng), self.classes_[codes]


class Smoothed(NaiveBayes):
    """A model whose counts each get `alpha` more."""

    alpha: Any
    force_alpha: bool
    fit_prior: bool
    class_prior: Any
    class_log_prior_: Array

    def _alpha(self, n_columns: int) -> Array:
        alpha = as_numbers(self.alpha, "alpha").astype(np.float64)
        if alpha.shape not in ((), (n_columns,)) or not (np.isfinite(alpha) & (alpha >= 0)).all():
            raise ValueError(
                f"alpha must be a number of at least 0, or one for each of the {n_columns} columns."
            )
        return alpha if self.force_alpha else np.maximum(alpha, 1e-10)

    def _prior_attributes(self, counts: Array) -> dict[str, Any]:
        shares = counts if self.fit_prior else np.ones(len(counts))
        with np.errstate(divide="ignore"):
            return {"class_log_prior_": np.log(priors(self.class_prior, "class_prior", shares))}

    def _log_priors(self) -> Array:
        return self.class_log_prior_


def priors(given: Any, name: str, counts: Array) -> Array:
    shares = counts if given is None else as_numbers(given, name).astype(np.float64)
    if shares.shape != counts.shape:
        raise ValueError(
            f"Number of priors must match number of classes: {name} needs {len(counts)}."
        )
    if not ((shares >= 0).all() and 0 < shares.sum() < np.inf):
        raise ValueError(f"{name} must be finite, non-negative and not all zero; got {given!r}.")
    return shares / shares.sum()


def refuse_sparse(X: Any, owner: Any) -> None:
    if frames.is_sparse(X):
        raise TypeError(f"{type(owner).__name__} takes no sparse input. Pass X.toarray().")
