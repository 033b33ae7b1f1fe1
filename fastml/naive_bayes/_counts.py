"""Naive Bayes for counts and for flags, whose scores are linear in the row."""

import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastml._core import params
from fastml._core.matrices import are_suspect
from fastml._core.tables import Table, number_table
from fastml._drivers import bayes, linear
from fastml._drivers.bayes import Statistics
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks
from fastml.naive_bayes._base import PRIOR_RULES, Smoothed

_RULES = PRIOR_RULES | {"alpha": params.finite(0) | params.ARRAY}


def _values(X: Any) -> Array:
    return X if isinstance(X, np.ndarray) else X.data


def _with_values(X: Any, values: Array) -> Any:
    return values if isinstance(X, np.ndarray) else type(X)((values, X.indices, X.indptr), X.shape)


def _least(X: Any) -> float:
    """Return the least of 0 and the values, or NaN if any is missing."""
    values = _values(X).reshape(-1)
    return np.min(run_blocks(lambda part: values[part].min(initial=0), len(values), 0.3))


def _filled(X: Any) -> Any:
    return _with_values(X, np.nan_to_num(_values(X)))


class _Linear(Smoothed):
    feature_count_: Array
    feature_log_prob_: Array

    def _table(self, X: Any, is_first: bool) -> Table:
        return number_table(X, None if is_first else self)

    def _class_sums(self, X: Any, batch: Batch, n_classes: int) -> tuple[Array, ...]:
        raise NotImplementedError

    def _scores_of(self, X: Any) -> Array:
        raise NotImplementedError

    def _statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        def gather(X: Any, rows: slice) -> Statistics:
            return Statistics(self._class_sums(X, bayes.part_of(batch, rows), n_classes))

        return functools.reduce(Statistics.merge, bayes.in_steps(table.X, gather))

    def _scores(self, X: Any, is_whole: bool) -> Array:
        found = list(bayes.in_steps(self._read_numbers(X), lambda X, _: self._scores_of(X)))
        return np.concatenate(found) if found[1:] else found[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.poor_score = True
        return tags


class MultinomialNB(_Linear):
    """Naive Bayes for counts, such as those of the words in documents.

    `score_samples` gives the log-probability of a row's counts, given their total. `sample` draws
    totals from a Poisson distribution with the mean of the training rows.

    Parameters
    ----------
    alpha : float or array of shape (n_features,)
        It is added to each count.
    force_alpha : bool
        If False, an alpha below 1e-10 is raised to that.
    fit_prior : bool
        Whether classes have their shares of the rows as priors, or equal ones.
    class_prior : array of shape (n_classes,) or None
        Priors to use instead.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    feature_count_, feature_log_prob_ : arrays of shape (n_classes, n_features)
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def _counts(self, X: Any) -> Any:
        if np.isnan(least := _least(X)):
            least = _least(X := _filled(X))
        if least < 0:
            raise ValueError(
                f"Negative values in data passed to MultinomialNB, such as {least:g}: X must hold "
                "counts. For measurements, use GaussianNB."
            )
        return X

    def _class_sums(self, X: Any, batch: Batch, n_classes: int) -> tuple[Array, ...]:
        return (bayes.class_sums(self._counts(X), batch, n_classes),)

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        (sums,) = found.sums
        if before:
            sums += before(self.feature_count_)
        logs = bayes.log_shares(sums, self._alpha(sums.shape[1]))
        return {"feature_count_": sums, "feature_log_prob_": logs} | self._prior_attributes(counts)

    def _scores(self, X: Any, is_whole: bool) -> Array:
        """A gap, a bad value or a share of 0 shows in the scores, and only then is X searched."""
        self._check_fitted()
        by_column = len(self.classes_) <= linear.MOST_BY_COLUMN
        rows = self._read_numbers(X, scan=False, keep_fortran=by_column)
        scores = linear.scores(rows, self.feature_log_prob_, self.class_log_prior_)
        return super()._scores(X, is_whole) if are_suspect(scores) else scores

    def _scores_of(self, X: Any) -> Array:
        logs = self.feature_log_prob_.clip(bayes.LEAST_LOG)
        return linear.scores(_filled(X), logs, self.class_log_prior_)

    def score_samples(self, X: Any) -> Array:
        """Return log p(x), given each row's total. A low one marks an outlier."""
        from scipy.special import gammaln

        X = self._counts(self._read_numbers(X)).astype(np.float64)
        orders = gammaln(X.sum(axis=1) + 1) - _with_values(X, gammaln(_values(X) + 1)).sum(axis=1)
        return super().score_samples(X) + orders

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Array:
        require_memory(16 * len(codes) * self.n_features_in_, "These samples")
        totals = rng.poisson(self.feature_count_.sum() / self.class_count_.sum(), len(codes))
        return rng.multinomial(totals, np.exp(self.feature_log_prob_)[codes] * (1 - 1e-12))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags


class BernoulliNB(_Linear):
    """Naive Bayes for flags, in which a 0 is evidence as much as a 1.

    Parameters
    ----------
    binarize : float or None
        Values above it are 1, and others 0. With None, X is taken as it is.

    The other parameters, and the attributes, are those of MultinomialNB.
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES | {
        "binarize": params.real(0) | params.NONE
    }
    _gap_counts: Array

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.binarize = binarize
        self.fit_prior = fit_prior
        self.class_prior = class_prior

    def _flags(self, X: Any) -> tuple[Any, Any]:
        """Return the flags, and where they are missing, or None."""
        values, has_gaps = _values(X), np.isnan(_least(X))
        gaps = _with_values(X, np.isnan(values).view(np.uint8)) if has_gaps else None
        if self.binarize is not None:
            return _with_values(X, (values > self.binarize).view(np.uint8)), gaps
        X = _filled(X) if has_gaps else X
        if _least(X) < 0 or _values(X).max(initial=0) > 1:
            raise ValueError("With binarize=None, X must lie between 0 and 1. Set a threshold.")
        return X, gaps

    def _class_sums(self, X: Any, batch: Batch, n_classes: int) -> tuple[Array, ...]:
        flags, gaps = self._flags(X)
        missing = np.zeros((n_classes, 1))
        if gaps is not None:
            missing = bayes.class_sums(gaps, batch, n_classes)
        return bayes.class_sums(flags, batch, n_classes), missing

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        ones, missing = found.sums
        if before:
            ones, missing = ones + before(self.feature_count_), missing + before(self._gap_counts)
        alpha = self._alpha(ones.shape[1])
        totals = counts[:, None] - missing + 2 * alpha
        shares = np.divide(ones + alpha, totals, out=np.full(ones.shape, 0.5), where=totals > 0)
        with np.errstate(divide="ignore"):
            logs = np.log(shares.clip(0, 1))
        attributes = {"feature_count_": ones, "feature_log_prob_": logs, "_gap_counts": missing}
        return attributes | self._prior_attributes(counts)

    def _scores_of(self, X: Any) -> Array:
        flags, gaps = self._flags(X)
        of_one = self.feature_log_prob_.clip(bayes.LEAST_LOG)
        with np.errstate(divide="ignore"):
            of_zero = np.log(-np.expm1(of_one)).clip(bayes.LEAST_LOG)
        scores = linear.scores(flags, of_one - of_zero, self.class_log_prior_ + of_zero.sum(1))
        return scores if gaps is None else scores - linear.scores(gaps, of_zero)

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Array:
        require_memory(24 * len(codes) * self.n_features_in_, "These samples")
        odds = np.exp(self.feature_log_prob_)[codes]
        return (rng.random(odds.shape) < odds).astype(np.int64)
