"""Columns whose values are only ever compared for equality."""

import numbers
from typing import Any

import numpy as np

from fastml._core import frames
from fastml._core.matrices import check_matrix, check_shape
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
    frame = frames.as_frame(data)
    if frame is None:
        table = np.array(data, object) if isinstance(data, list | tuple) else np.asanyarray(data)
        check_shape(table.shape, name, 0)
        if not books and table.dtype.kind in "biuf" and _are_numbers(table):
            return check_matrix(table, name, if_missing=_FILL, keep_bytes=True, least_rows=0)
        shape, labels, columns = table.shape, range(table.shape[1]), iter(table.T)
    else:
        shape, labels, columns = frame.shape, frame.columns, frames.each_column(frame)
    check_shape(shape, name, 0)

    coded = np.empty(shape, order="F")
    for j, (label, column) in enumerate(zip(labels, columns, strict=True)):
        if j not in books and column.dtype != object and _are_numbers(column):
            is_missing = column != column
            coded[:, j], values = column, column[is_missing][:1].tolist()
        else:
            entries = _entries(column)
            values = list(dict.fromkeys(entries))
            if is_first and not _are_numbers(np.fromiter(values, object, len(values))):
                books[j] = {}
            if not any(map(frames.is_missing, values)):
                book = _codes(values, books.get(j), learn, f"Column {label!r} of {name}")
                coded[:, j] = [book[entry] for entry in entries]
        if any(map(frames.is_missing, values)):
            raise ValueError(f"Column {label!r} of {name} has a missing value (NaN). {_FILL}")
    narrow = coded.astype(np.float32) if np.abs(coded).max(initial=0) < 1e38 else coded
    return np.ascontiguousarray(narrow if np.array_equal(narrow, coded) else coded)


def _entries(column: Array) -> list:
    # tolist would turn nanosecond times into ints.
    return (column.astype("M8[us]") if column.dtype.kind == "M" else column).tolist()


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


def _codes(values: list, book: dict[Any, int] | None, learn: bool, where: str) -> dict[Any, Any]:
    if book is None:
        if not _are_numbers(np.fromiter(values, object, len(values))):
            raise ValueError(f"{where} held numbers (within +-2**53) at first, and now does not.")
        return {value: value for value in values}
    is_text = bool(values) and isinstance(values[0], str)
    if book and values and not any(isinstance(known, str) == is_text for known in book):
        raise ValueError(
            f"{where} held values like {next(iter(book))!r} at first, and now {values[0]!r}."
        )
    if learn:
        return {value: book.setdefault(value, len(book)) for value in values}
    return {value: book.get(value, -1) for value in values}
