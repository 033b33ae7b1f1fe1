"""Naive Bayes for categories, alone or beside numbers."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from fastml._core import params
from fastml._core.matrices import as_numbers
from fastml._core.raw_columns import NOTHING
from fastml._core.tables import Table, in_order, learn_table
from fastml._drivers import bayes
from fastml._drivers.bayes import Statistics
from fastml._kernels.bayes import Batch
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml.naive_bayes._base import PRIOR_RULES, Smoothed, refuse_sparse
from fastml.naive_bayes._gaussian import WithNormals

_RULES = PRIOR_RULES | {"alpha": params.finite(0)}
# Whole numbers below this are taken as codes, so that each lower one is a category too.
_MOST_CODES = 1000


def _is_code(value: Any) -> bool:
    is_number = isinstance(value, numbers.Number) and not isinstance(value, bool)
    return is_number and 0 <= value < _MOST_CODES and not value % 1


class _WithCategories(Smoothed):
    category_count_: list[Array]
    feature_log_prob_: list[Array]

    def _statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        sizes = {column: len(book) for column, book in table.books.items()}
        return Statistics(tuple(bayes.category_counts(table.X, batch, n_classes, sizes)))

    def _category_attributes(
        self, table: Table, found: Statistics, n_classes: int, before: Any
    ) -> dict[str, Any]:
        """The table's codebooks are put in order, and lose the categories that have no weight."""
        counts = [np.zeros((n_classes, 0))] * table.X.shape[1]
        least = self._least_categories(len(counts))
        for j, own in zip(list(table.books), found.sums, strict=True):
            if before and (n_old := len(self._books.get(j, ()))):
                own[:, :n_old] += before(self.category_count_[j][:, :n_old])
            old = table.books.pop(j)
            seen = [value for value, has in zip(old, (own.sum(0) > 0).tolist(), strict=True) if has]
            if not seen:
                table.kinds[j] = NOTHING
                continue
            values = self._all_categories(in_order(seen), least[j])
            table.books[j] = book = dict(zip(values, range(len(values)), strict=True))
            counts[j] = np.zeros((n_classes, max(len(book), least[j])))
            counts[j][:, [book[value] for value in seen]] = own[:, [old[value] for value in seen]]
        alpha = self._alpha(len(counts))
        return {
            "category_count_": counts,
            "feature_log_prob_": [bayes.log_shares(c, alpha) if c.size else c for c in counts],
            "n_categories_": np.array([own.shape[1] for own in counts]),
        }

    def _least_categories(self, n_columns: int) -> list[int]:
        return [0] * n_columns

    def _all_categories(self, seen: list, least: int) -> list:
        return seen

    def _category_scores(self, X: Array, log_priors: Array) -> Array:
        logs = {j: self.feature_log_prob_[j][:, : len(book)] for j, book in self._books.items()}
        return bayes.category_scores(X, logs, log_priors)

    def _draw_categories(self, coded: Array, codes: Array, rng: "np.random.Generator") -> Any:
        """Fill in the categorical columns, and return the rows in the user's own values."""
        members = [np.flatnonzero(codes == code) for code in range(len(self.classes_))]
        for j, book in self._books.items():
            for rows, logs in zip(members, self.feature_log_prob_[j], strict=True):
                odds = np.exp(logs[: len(book)])
                coded[rows, j] = rng.choice(len(book), len(rows), p=odds / odds.sum())
        return self._decoded(coded)


class CategoricalNB(_WithCategories):
    """Naive Bayes in which every column holds categories, of any type.

    A category that `fit` did not see is left out, as a missing value is.

    Parameters
    ----------
    alpha : float
        It is added to the count of each category in each class.
    force_alpha, fit_prior, class_prior
        As for MultinomialNB.
    min_categories : int, array of shape (n_features,) or None
        The least number of categories over which each column is smoothed.

    Attributes
    ----------
    classes_, class_count_, class_log_prior_ : arrays of shape (n_classes,)
    categories_ : list of arrays
        Those of each column. For whole numbers from 0 to 999, all up to the highest.
    category_count_, feature_log_prob_ : lists of arrays of shape (n_classes, n_categories)
    n_categories_ : array of shape (n_features,)
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES | {
        "min_categories": params.integer(1) | params.ARRAY | params.NONE
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        min_categories: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.min_categories = min_categories

    def _table(self, X: Any, is_first: bool) -> Table:
        refuse_sparse(X, self)
        return (learn_table if is_first else self._read_more)(X, "all")

    def _least_categories(self, n_columns: int) -> list[int]:
        least = as_numbers(
            0 if self.min_categories is None else self.min_categories, "min_categories"
        )
        if least.dtype.kind not in "iu" or least.shape not in ((), (n_columns,)):
            raise ValueError(
                f"min_categories must be an int, or one for each of {n_columns} columns."
            )
        require_memory(100 * int(least.max()) * n_columns, "So many min_categories")
        return np.broadcast_to(least, n_columns).tolist()

    def _all_categories(self, seen: list, least: int) -> list:
        are_codes = all(map(_is_code, seen))
        return list(range(max(int(seen[-1]) + 1, least))) if are_codes else seen

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        attributes = self._category_attributes(table, found, len(counts), before)
        return attributes | self._prior_attributes(counts)

    def _scores(self, X: Any, is_whole: bool) -> Array:
        refuse_sparse(X, self)
        return self._category_scores(self._read(X), self.class_log_prior_)

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Any:
        return self._draw_categories(np.full((len(codes), self.n_features_in_), np.nan), codes, rng)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = tags.classifier_tags.poor_score = True
        return tags


class MixedNB(_WithCategories, WithNormals):
    """Naive Bayes for a frame: normal for its numbers and dates, and categorical for the rest.

    Parameters
    ----------
    alpha, force_alpha, fit_prior, class_prior
        As for CategoricalNB.
    var_smoothing : float
        As for GaussianNB.
    categorical_features : list of names, positions or bools, "all" or None
        Columns of numbers to take as categories. Text, booleans and categorical types always are.

    Attributes
    ----------
    theta_, var_, epsilon_
        As for GaussianNB. The first two are NaN for categorical columns.
    categories_, category_count_, feature_log_prob_, n_categories_
        As for CategoricalNB. A column of numbers has no categories.
    classes_, class_count_, class_log_prior_, n_features_in_, feature_names_in_
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = _RULES | {
        "var_smoothing": params.finite(0),
        "categorical_features": params.ARRAY | params.one_of("all") | params.NONE,
    }

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        var_smoothing: float = 1e-9,
        fit_prior: bool = True,
        class_prior: Any = None,
        categorical_features: Any = None,
    ) -> None:
        self.alpha = alpha
        self.force_alpha = force_alpha
        self.var_smoothing = var_smoothing
        self.fit_prior = fit_prior
        self.class_prior = class_prior
        self.categorical_features = categorical_features

    def _table(self, X: Any, is_first: bool) -> Table:
        refuse_sparse(X, self)
        are_flags = isinstance(X, np.ndarray) and X.dtype == bool
        chosen = "all" if are_flags else self.categorical_features
        return (learn_table if is_first else self._read_more)(X, chosen)

    def _statistics(self, table: Table, batch: Batch, n_classes: int) -> Statistics:
        found = super()._statistics(table, batch, n_classes)
        return self._normal_statistics(table, batch, n_classes)._replace(sums=found.sums)

    def _learn(self, table: Table, found: Statistics, counts: Array, before: Any) -> dict[str, Any]:
        attributes = self._normal_attributes(found, before)
        attributes |= self._category_attributes(table, found, len(counts), before)
        return attributes | self._prior_attributes(counts)

    def _scores(self, X: Any, is_whole: bool) -> Array:
        refuse_sparse(X, self)
        rows = self._read(X)
        scores = self._normal_scores(rows, is_whole)
        if self._books:
            scores += self._category_scores(rows, np.zeros(len(self.classes_)))
        return scores

    def _draw(self, codes: Array, rng: "np.random.Generator") -> Any:
        return self._draw_categories(self._draw_normals(codes, rng), codes, rng)
