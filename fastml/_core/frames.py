"""Data frames and series of any library, read through narwhals."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastml._runtime.kinds import Array


def as_frame(data: Any) -> Any:
    """Return a narwhals DataFrame, or None if this is no data frame."""
    if isinstance(data, np.ndarray | list | tuple) or is_sparse(data):
        return None
    import narwhals as nw

    if isinstance(data, nw.DataFrame):
        return data
    if type(data).__name__ == "RecordBatch":
        data = sys.modules["pyarrow"].table(data)
    found = nw.from_native(data, pass_through=True)
    if isinstance(found, nw.LazyFrame):
        raise TypeError("A lazy frame has no rows yet. Collect or compute it first.")
    return found if isinstance(found, nw.DataFrame) else None


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(data)


def column_names(data: Any) -> list[str] | None:
    """Only a frame has any. Numbered columns, as pandas makes by default, count as unnamed."""
    names = [] if data is None or (frame := as_frame(data)) is None else frame.columns
    return list(map(str, names)) if any(isinstance(name, str) for name in names) else None


def holds_numbers(frame: Any) -> bool:
    """narwhals is slow to read the types of many columns, so pandas and Polars are asked first."""
    if frame.implementation.is_polars():
        kinds = {type(dtype): dtype for dtype in frame.to_native().dtypes}
        return all(dtype.is_numeric() for dtype in kinds.values())
    return _is_plain_pandas(frame) or all(dtype.is_numeric() for dtype in frame.schema.values())


def _is_plain_pandas(frame: Any) -> bool:
    return frame.implementation.is_pandas() and all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiu"
        for dtype in set(frame.to_native().dtypes)
    )


def numbers(frame: Any, name: str) -> Array:
    """Return a frame as a matrix of floats, with NaN for whatever is missing."""
    import narwhals as nw

    if _is_plain_pandas(frame):
        return frame.to_native().to_numpy()
    if holds_numbers(frame):
        matrix = frame.to_numpy() if frame.shape[1] else np.empty(frame.shape)
        if matrix.dtype.kind in "fiu":
            return matrix
    parts = [floats(series, name) for series in frame.iter_columns()]
    is_single = set(frame.schema.values()) == {nw.Float32}
    return np.array(parts, np.float32 if is_single else np.float64).T


def floats(series: Any, name: str) -> Array:
    import narwhals as nw

    try:
        if series.dtype.is_numeric() or series.dtype == nw.Boolean:
            return series.cast(nw.Float64).to_numpy()
        if not series.dtype.is_temporal():
            values = objects(series)
            if not any(isinstance(value, str) for value in values):
                return objects_as_floats(values)
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"Column {series.name!r} of {name} holds {series.dtype} values, and numbers are needed. "
        "Convert it, encode it or leave it out. For a column of vectors, pass np.stack(column)."
    )


def objects(series: Any) -> Array:
    return np.fromiter(series.to_list(), object, len(series))


def each_column(frame: Any) -> Iterator[Array]:
    """Yield each column as numbers where it has no gaps, and else as Python objects."""
    return map(as_array, frame.iter_columns())


def as_array(series: Any) -> Array:
    is_plain = series.dtype.is_numeric() and not series.null_count()
    return series.to_numpy() if is_plain else objects(series)


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return (value != value) is True or (value != value) is np.True_


def objects_as_floats(values: Array) -> Array:
    try:
        return values.astype(np.float64)
    except TypeError:
        missing = np.vectorize(is_missing, otypes=[bool])(values)
        return np.where(missing, np.nan, values).astype(np.float64)
