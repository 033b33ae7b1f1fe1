"""Turn a raw table into one matrix: numbers as they are, categories as codes, NaN for gaps.

A category that was not learnt gets the code that follows the last one.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from fastml._core import columns, frames
from fastml._core.categories import Codebooks
from fastml._core.estimator import Estimator
from fastml._core.matrices import check_matrix
from fastml._core.raw_columns import (
    CATEGORIES,
    MIXED,
    NOTHING,
    NUMBERS,
    TIME_TYPES,
    Column,
    as_table,
    each_column,
)
from fastml._core.small_integers import SmallIntegers
from fastml._kernels.checks import LARGEST_VALUE
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory


class Table(NamedTuple):
    X: Any
    names: list[str] | None
    books: Codebooks
    kinds: dict[int, str]  # of the columns that hold neither numbers nor categories

    @property
    def n_codes(self) -> Array:
        """The number of categories of each column; 0 for one of numbers."""
        counts = np.zeros(self.X.shape[1], np.int64)
        counts[list(self.books)] = [len(book) for book in self.books.values()]
        return counts


class TableEstimator(Estimator):
    """An estimator that takes text, categories, dates and missing values as they come."""

    _books: Codebooks
    _kinds: dict[int, str]

    @property
    def categories_(self) -> list[Array | None]:
        """For each column, its categories in the order of their codes, or None."""
        self._check_fitted()
        books = map(self._books.get, range(self.n_features_in_))
        return [np.fromiter(book, object, len(book)) if book else None for book in books]

    def _set_table(self, table: Table, **attributes: Any) -> None:
        self._set_fitted(
            table.names, table.X.shape[1], _books=table.books, _kinds=table.kinds, **attributes
        )

    def _read(self, X: Any, **options: bool) -> Any:
        """Encode rows as those of `fit` were. The options go to the check of plain numbers."""
        self._check_fitted()
        X = X if (frame := frames.as_frame(X)) is None else frame
        if not self._books and _holds_numbers(X) and not set(self._kinds.values()) - {NOTHING}:
            return self._read_numbers(X, **options)
        return _encode(self._like_fit(X), self._books, self._kinds, None)

    def _read_numbers(self, X: Any, **options: bool) -> Any:
        return self._check_like_fit(X, if_missing=None, keep_bytes=True, **options)

    def _decoded(self, coded: Array) -> Array:
        """Undo the encoding. The result holds objects unless all its values are numbers."""
        rows = coded.astype(object)
        for j, book in self._books.items():
            rows[:, j] = np.fromiter(book, object, len(book))[coded[:, j].astype(np.intp)]
        for j, kind in self._kinds.items():
            rows[:, j] = coded[:, j].astype(TIME_TYPES[kind]) if kind != NOTHING else np.nan
        is_numeric = all(column.kind == NUMBERS for column in each_column(rows, "X"))
        return np.array(rows.tolist()) if is_numeric else rows

    def _read_more(self, X: Any, categorical: Any = None) -> Table:
        """Encode further rows to learn from, and extend a copy of the codebooks."""
        books = {column: dict(book) for column, book in self._books.items()}
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        table = self._like_fit(X)
        return _learn(table, names, books, dict(self._kinds), _chosen(categorical, table, names))

    def _like_fit(self, X: Any) -> Any:
        table = X if frames.is_sparse(X) else as_table(X, "X", 1)
        columns.check_names(getattr(self, "feature_names_in_", None), frames.column_names(table))
        columns.check_count(self.n_features_in_, table.shape[-1], type(self).__name__)
        return table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def learn_table(X: Any, categorical: Any = None) -> Table:
    """`categorical` lists columns to take as categories whatever they hold, or is "all"."""
    table = X if frames.is_sparse(X) else as_table(X, "X", 1)
    names = frames.column_names(table)
    unknown = {} if frames.is_sparse(X) else dict.fromkeys(range(table.shape[1]), NOTHING)
    return _learn(table, names, {}, unknown, _chosen(categorical, table, names))


def number_table(X: Any, model: TableEstimator | None) -> Table:
    """Take numbers alone: as a first table, or like those that a model has seen."""
    if model is not None:
        names = getattr(model, "feature_names_in_", None)
        return Table(model._read_numbers(X), None if names is None else list(names), {}, {})
    names = frames.column_names(X)
    return Table(check_matrix(X, if_missing=None, keep_bytes=True), names, {}, {})


def _holds_numbers(table: Any) -> bool:
    if isinstance(table, np.ndarray):
        return table.dtype.kind in "biuf"
    if frames.is_sparse(table):
        return True
    frame = frames.as_frame(table)
    return frame is not None and frames.holds_numbers(frame)


def _chosen(categorical: Any, table: Any, names: list[str] | None) -> set[int]:
    count = table.shape[-1]
    if categorical is None or isinstance(categorical, str):
        return set(range(count if categorical == "all" else 0))
    given = np.array(categorical, object).ravel().tolist()
    if len(given) == count and all(isinstance(each, bool | np.bool_) for each in given):
        return {j for j in range(count) if given[j]}
    places: dict[Any, int] = {j: j for j in range(count)}
    places |= {name: j for j, name in enumerate(names or ())}
    for each in given:
        if isinstance(each, bool | np.bool_) or each not in places:
            raise ValueError(
                f"categorical_features has {each!r}, which is no column of X. Give names, "
                f"positions, or one bool for each of the {count} columns."
            )
    return {places[each] for each in given}


def _learn(
    table: Any, names: list[str] | None, books: Codebooks, kinds: dict[int, str], chosen: set[int]
) -> Table:
    if books or chosen or set(kinds.values()) - {NOTHING} or not _holds_numbers(table):
        return Table(_encode(table, books, kinds, chosen), names, books, kinds)
    X = check_matrix(table, if_missing=None, keep_bytes=True)
    gaps = np.flatnonzero(np.isnan(X[0])).tolist() if isinstance(X, np.ndarray) else []
    empty = [j for j in gaps if j in kinds and np.isnan(X[:, j]).all()]
    return Table(X, names, books, dict.fromkeys(empty, NOTHING))


def _encode(table: Any, books: Codebooks, kinds: dict[int, str], chosen: set[int] | None) -> Array:
    """Unless `chosen` is None, `books` and `kinds` learn from the table."""
    if frames.is_sparse(table):
        raise TypeError("Sparse X can hold only numbers. For categories or dates, pass it dense.")
    require_memory(16 * table.shape[0] * table.shape[1], "Encoding X")
    count = table.shape[1]
    new = {j for j in chosen or () if kinds.get(j) == NOTHING}
    if len(books) + len(new) == count and (small := SmallIntegers.of(table)):
        codes = []
        for j, label in enumerate(getattr(table, "columns", range(count))):
            kinds.pop(j, None)
            book, title = books.setdefault(j, {}), f"Column {label!r} of X"
            codes += _codes_of(small.values(j), book, title, learn=chosen is not None)
        return small.recoded(codes)
    coded = np.empty(table.shape[::-1])
    for j, column in enumerate(each_column(table, "X")):
        kind = CATEGORIES if j in books else kinds.get(j, NUMBERS)
        is_new = kind == NOTHING and chosen is not None
        if is_new and chosen is not None:
            kind = CATEGORIES if j in chosen else column.kind
        if kind == CATEGORIES:
            book = books.get(j, {})
            coded[j] = _codes(column, book, learn=chosen is not None)
            if book:
                books[j] = book
        else:
            coded[j] = np.nan if kind == NOTHING else _numbers(column, kind)
            if hasattr(table, "columns") and (abs(coded[j]) > LARGEST_VALUE).any():
                check_matrix(table[:, [j]], if_missing=None)  # which names the column
        if is_new and not np.isnan(coded[j]).all():
            del kinds[j]
            if kind not in (NUMBERS, CATEGORIES):
                kinds[j] = kind
    return check_matrix(coded.T, if_missing=None)


def _numbers(column: Column, kind: str) -> Array:
    if column.kind == kind != MIXED:
        return column.numbers()
    values, places = column.factorised()
    distinct = Column(np.fromiter(values, object, len(values)), column.title)
    if column.kind == MIXED:
        example = next(v for v in values if Column(np.array([v], object), "").kind != NUMBERS)
        raise ValueError(
            f"{column.title} mixes numbers with values like {example!r}. Use None or NaN for what "
            "is missing, or name the column in categorical_features."
        )
    if distinct.kind == kind:
        return np.append(distinct.numbers(), np.nan)[places]
    if not values or (kind == NUMBERS and set(values) <= {False, True}):
        return np.array([*values, np.nan])[places]
    raise ValueError(f"{column.title} held {kind} in fit, and now has values like {values[0]!r}.")


def _codes(column: Column, book: dict[Any, int], learn: bool) -> Array:
    values, places = column.factorised()
    return np.array([*_codes_of(values, book, column.title, learn), np.nan])[places]


def _codes_of(values: list, book: dict[Any, int], title: str, learn: bool) -> list[int]:
    if unseen := [value for value in values if value not in book]:
        _check_spelling(unseen, book, title)
        if learn:
            book.update(zip(in_order(unseen), range(len(book), 2**62), strict=False))
    return [book.get(value, len(book)) for value in values]


def in_order(values: list) -> list:
    """Sort categories, so that their codes depend on neither row order nor frame library."""
    with contextlib.suppress(TypeError):
        return sorted(values)
    return sorted(values, key=lambda value: (type(value).__name__, str(value)))


def _check_spelling(unseen: list, book: dict[Any, int], title: str) -> None:
    """A reader of files may take the same column as text in one file and numbers in another."""

    def spelt(value: Any) -> str:
        return str(value).lower().removesuffix(".0")

    is_text = isinstance(next(iter(book), None), str)
    if others := [value for value in unseen if isinstance(value, str) != is_text]:
        known = {spelt(value): value for value in book if isinstance(value, str) == is_text}
        for value in others:
            if spelt(value) in known:
                raise ValueError(
                    f"{title} held {known[spelt(value)]!r} in fit, and now {value!r}. Use one type."
                )
