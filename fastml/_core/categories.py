"""Columns whose values are only ever compared for equality."""

import numbers
from typing import Any

import numpy as np

from fastml._core.matrices import check_matrix
from fastml._core.raw_columns import NUMBERS, as_table, each_column
from fastml._runtime.kinds import Array

# For each column that is not taken as it is: the code of each value.
Codebooks = dict[int, dict[Any, int]]

_EXACT_IN_FLOAT64 = 2**53
_FILL = "Give missing values a category of their own."


def encode(data: Any, name: str, books: Codebooks, learn: bool, is_first: bool = False) -> Array:
    """Return a matrix in which two entries of a column are equal just where the input's are.

    Numbers stand for themselves. A column of anything else in the first input gets a codebook. With
    `learn`, new values join it; without, they get a code that no row has.
    """
    table = as_table(data, name, 0)
    is_plain = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
    if not books and is_plain and _are_numbers(table):
        return check_matrix(table, name, if_missing=_FILL, keep_bytes=True, least_rows=0)

    coded = np.empty(table.shape, order="F")
    for j, column in enumerate(each_column(table, name)):
        if j not in books and column.kind == NUMBERS and _are_numbers(column.array()):
            coded[:, j] = column.numbers()
            has_gaps = bool(np.isnan(coded[:, j]).any())
        else:
            values, places = column.factorised()
            if is_first and not _are_numbers(np.fromiter(values, object, len(values))):
                books[j] = {}
            if not (has_gaps := bool((places < 0).any())):
                codes = _codes(values, books.get(j), learn, column.title)
                coded[:, j] = np.take(np.array(codes, float), places)
        if has_gaps:
            raise ValueError(f"{column.title} has a missing value (NaN). {_FILL}")
    narrow = coded.astype(np.float32) if np.abs(coded).max(initial=0) < 1e38 else coded
    return np.ascontiguousarray(narrow if np.array_equal(narrow, coded) else coded)


def _are_numbers(values: Array) -> bool:
    """Whether these are numbers that float64 tells apart."""
    if values.dtype == object:
        return all(
            isinstance(value, float | np.floating | np.bool_)
            or (isinstance(value, numbers.Integral) and abs(int(value)) <= _EXACT_IN_FLOAT64)
            for value in values
        )
    if values.dtype.kind in "iu" and values.dtype.itemsize == 8 and values.size:
        return max(-int(values.min()), int(values.max())) <= _EXACT_IN_FLOAT64
    return values.dtype.kind in "biuf"


def _codes(values: list, book: dict[Any, int] | None, learn: bool, where: str) -> list:
    if book is None:
        if not _are_numbers(np.fromiter(values, object, len(values))):
            raise ValueError(f"{where} held numbers (within +-2**53) at first, and now does not.")
        return values
    is_text = bool(values) and isinstance(values[0], str)
    if book and values and not any(isinstance(known, str) == is_text for known in book):
        raise ValueError(
            f"{where} held values like {next(iter(book))!r} at first, and now {values[0]!r}."
        )
    if learn:
        return [book.setdefault(value, len(book)) for value in values]
    return [book.get(value, -1) for value in values]
