"""The columns of a frame, an array or a list of rows, read in one way whatever they hold."""

import datetime
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._core import frames
from fastml._core.matrices import as_numbers, check_shape
from fastml._runtime.kinds import Array

# What a column can hold. Dates and durations are read as microseconds.
NUMBERS, DATES, DURATIONS, CATEGORIES = "numbers", "dates", "durations", "categories"
MIXED, NOTHING = "numbers and other values", "nothing"

TIME_TYPES = {DATES: "M8[us]", DURATIONS: "m8[us]"}
_MISSING_TYPES = ("NoneType", "NAType", "NaTType")
# Up to this many rows, a dict finds the distinct values sooner than a library call starts.
_FEW_ROWS = 500


def as_table(data: Any, name: str, least_rows: int) -> Any:
    """Return a narwhals frame or a 2D array."""
    table = frames.as_frame(data)
    if table is None and isinstance(data, list | tuple):
        table = np.array(data, object)  # NumPy would turn numbers beside text into text
        if table.ndim == 1 and any(isinstance(row, list | tuple | np.ndarray) for row in table):
            raise ValueError(f"{name} must be rectangular, and its rows differ in length.")
    elif table is None:
        table = np.asarray(data) if isinstance(data, np.matrix) else np.asanyarray(data)
    check_shape(table.shape, name, least_rows)
    return table


def each_column(table: Any, name: str) -> Iterator["Column"]:
    if isinstance(table, np.ndarray):
        yield from (Column(values, f"Column {j} of {name}") for j, values in enumerate(table.T))
        return
    import narwhals as nw

    for series in table.iter_columns():
        title, dtype = f"Column {series.name!r} of {name}", series.dtype
        if dtype.is_numeric():
            yield _Series(series, title, NUMBERS)
        elif isinstance(dtype, nw.Datetime | nw.Date | nw.Duration):
            yield _Series(series, title, DURATIONS if dtype == nw.Duration else DATES)
        elif isinstance(dtype, nw.Categorical | nw.Enum | nw.Boolean) or _is_text(series):
            yield _Series(series, title, CATEGORIES)
        else:
            yield Column(frames.objects(series), title)


def one_column(data: Any, name: str) -> "Column":
    """Read a series, a list, or an array or frame of one column."""
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    elif frames.as_frame(data) is None:
        data = np.array(data, object) if isinstance(data, list | tuple) else np.asanyarray(data)
        data = data[:, None] if data.ndim == 1 else data
    if (table := as_table(data, name, 1)).shape[1] != 1:
        raise ValueError(f"{name} must be one column, and has the shape {table.shape}.")
    return next(each_column(table, name))


def _is_text(series: Any) -> bool:
    """narwhals judges a pandas column of objects by its first rows alone."""
    is_object = series.implementation.is_pandas_like() and series.to_native().dtype == object
    return str(series.dtype) == "String" and not is_object


class Column:
    def __init__(self, values: Any, title: str) -> None:
        if type(values) is not np.ndarray and np.ma.is_masked(values):
            values = np.array(values.tolist(), object)
        self.values, self.title = np.asarray(values), title
        if self.values.dtype.kind == "c":
            as_numbers(self.values, title)  # which refuses them
        by_dtype = {"M": DATES, "m": DURATIONS} | dict.fromkeys("biuf", NUMBERS)
        is_object = self.values.dtype == object
        self.kind = by_dtype.get(self.values.dtype.kind, CATEGORIES)
        self.kind = _kind_of_objects(self.values, title) if is_object else self.kind

    def array(self) -> Array:
        return self.values

    def numbers(self) -> Array:
        """Return numbers, dates or durations as numbers, with NaN for what is missing."""
        values = self.values
        if self.kind == NUMBERS:
            return as_numbers(values, self.title)
        if values.dtype == object:
            values = np.array([_naive(value) for value in values], object)
        times = values.astype(TIME_TYPES[self.kind])
        return np.where(np.isnat(times), np.nan, times.view(np.int64))

    def factorised(self) -> tuple[list, Array]:
        """Return the distinct values, and each row's place among them, or -1 where missing."""
        values = self.array()
        if values.dtype.kind in "biuf" and len(values) > _FEW_ROWS:
            return _without_missing(*_distinct_numbers(np.ascontiguousarray(values)))
        # tolist would turn nanosecond times into ints.
        entries = (values.astype("M8[us]") if values.dtype.kind == "M" else values).tolist()
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(entries))}
        except TypeError as error:
            raise TypeError(
                f"{self.title} has a value that cannot be a category ({error}). Each value of "
                "this argument must be a string, a number or the like."
            ) from None
        found = np.fromiter(map(places.__getitem__, entries), np.intp, len(entries))
        return _without_missing(list(places), found)


class _Series(Column):
    """A column of a frame, whose type says what it holds."""

    def __init__(self, series: Any, title: str, kind: str) -> None:
        self.series, self.title, self.kind = series, title, kind

    def array(self) -> Array:
        return frames.as_array(self.series) if self.kind == NUMBERS else frames.objects(self.series)

    def numbers(self) -> Array:
        series = self.series
        if self.kind == NUMBERS and (values := series.to_numpy()).dtype.kind in "iuf":
            return values
        if self.kind != NUMBERS:
            is_date = self.kind == DATES
            series = series.dt.timestamp("us") if is_date else series.dt.total_microseconds()
        return frames.floats(series, self.title)

    def factorised(self) -> tuple[list, Array]:
        import narwhals as nw

        series = self.series
        if len(series) <= _FEW_ROWS or self.kind != CATEGORIES:
            return super().factorised()
        if series.implementation.is_pandas_like():
            places, distinct = series.to_native().factorize()
            return _without_missing(distinct.tolist(), np.asarray(places))
        if series.implementation.is_polars():
            series = series.cast(nw.String) if series.dtype != nw.Boolean else series
        elif series.dtype != nw.String:
            return super().factorised()
        if not (distinct := series.unique().drop_nulls().to_list()):
            return [], np.full(len(series), -1)
        places = series.replace_strict(distinct, range(len(distinct)), return_dtype=nw.Int64)
        return _without_missing(distinct, places.fill_null(-1).to_numpy())


def _naive(value: Any) -> Any:
    """NumPy has no time zones, and knows only its own spellings of a missing time."""
    if frames.is_missing(value):
        return None
    is_aware = getattr(value, "tzinfo", None) is not None
    return value.astimezone(datetime.UTC).replace(tzinfo=None) if is_aware else value


def _kind_of_objects(values: Array, title: str) -> str:
    types = {kind for kind in set(map(type, values)) if kind.__name__ not in _MISSING_TYPES}
    if any(issubclass(kind, float | np.floating) for kind in types) and len(types) > 1:
        types = {type(value) for value in values if not frames.is_missing(value)}
    if any(issubclass(kind, complex | np.complexfloating) for kind in types):
        raise ValueError(f"Complex data not supported: {title} holds some.")
    kinds = set(map(_kind_of_type, types))
    if len(kinds) > 1:
        return MIXED if NUMBERS in kinds else CATEGORIES
    return kinds.pop() if kinds else NOTHING


def _kind_of_type(kind: type) -> str:
    if issubclass(kind, datetime.date | np.datetime64):
        return DATES
    if issubclass(kind, datetime.timedelta | np.timedelta64):
        return DURATIONS
    is_number = issubclass(kind, numbers.Real) or kind.__name__ == "Decimal"
    return NUMBERS if is_number and kind is not bool else CATEGORIES


def _distinct_numbers(values: Array) -> tuple[list, Array]:
    low, high = values.min().item(), values.max().item()
    if high - low < len(values) and max(-low, high) < 2**53:  # not so with NaN
        steps = values.astype(np.intp)
        if values.dtype.kind != "f" or np.array_equal(steps, values):
            steps -= int(low)
            occurs = np.bincount(steps) > 0
            distinct = (np.flatnonzero(occurs) + int(low)).astype(values.dtype)
            return distinct.tolist(), steps if occurs.all() else (np.cumsum(occurs) - 1)[steps]
    distinct, places = np.unique(values, return_inverse=True)
    return distinct.tolist(), places


def _without_missing(distinct: list, places: Array) -> tuple[list, Array]:
    is_kept = [not frames.is_missing(value) for value in distinct]
    distinct = [
        value.item() if isinstance(value, np.number | np.bool_ | np.character) else value
        for value, kept in zip(distinct, is_kept, strict=True)
        if kept
    ]
    if len(distinct) < len(is_kept):
        places = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)[places]
    return distinct, places
