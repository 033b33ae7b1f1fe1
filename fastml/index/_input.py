"""Read the rows that users pass to an index."""

from typing import Any, NamedTuple

import numpy as np

from fastml._core import frames
from fastml._core.categories import Codebooks
from fastml.index._metrics import Metric


class Rows(NamedTuple):
    """Checked input."""

    matrix: Any  # as the kernels take it
    dtype: np.dtype  # as the user gave it


class Source(NamedTuple):
    """The first rows of an index, read but not yet arranged for any kind of index."""

    X: Any
    metric: Metric
    names: list[str] | None
    books: Codebooks
    is_borrowed: bool  # whether the caller can still change X


def read_source(data: Any, metric: Metric) -> Source:
    books: Codebooks = {}
    X = metric.read(data, "X", books, True, True)
    return Source(X, metric, frames.column_names(data), books, borrows(X, data))


def borrows(X: Any, data: Any) -> bool:
    """Whether the caller can still change X, which was read from `data`."""
    values = X if isinstance(X, np.ndarray) else X.data
    base = values
    while isinstance(base.base, np.ndarray):
        base = base.base
    if isinstance(base, np.memmap) and base.mode == "r":
        return False
    if X is values and values.flags.owndata and frames.as_frame(data) is not None:
        return False  # a frame lends only views of its memory
    return not isinstance(data, np.ndarray) or np.may_share_memory(values, data)


def as_rows(data: Any) -> tuple[Any, bool]:
    """Make one vector a matrix of one row, and say whether that was done."""
    if isinstance(data, list | tuple):
        is_vector = len(data) > 0 and np.ndim(data[0]) == 0
        return ([data] if is_vector else data), is_vector
    if len(getattr(data, "shape", ())) != 1:
        return data, False
    if hasattr(data, "infer_objects"):  # a row of a pandas frame, whose labels are column names
        return data.to_frame().T.infer_objects(), True
    return (data if hasattr(data, "reshape") else np.asarray(data)).reshape((1, -1)), True
