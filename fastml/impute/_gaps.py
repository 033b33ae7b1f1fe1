"""Read a table so that its gaps are marked in one way, however they were spelt."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from fastml._core import frames
from fastml._core.matrices import check_matrix
from fastml._runtime.kinds import Array


class Coded(NamedTuple):
    """A column of any values."""

    title: str
    values: list
    places: Array  # of each row among the values, or -1 at a gap

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(value, numbers.Number) for value in self.values)

    def filled(self, fill: Any) -> Array:
        return np.fromiter([*self.values, fill], object, len(self.values) + 1)[self.places]

    def as_floats(self) -> Array:
        """A file's reader takes numbers for text where a marker like "?" is among them."""
        try:
            return np.array([*self.values, np.nan], object).astype(float)[self.places]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self.title} must hold numbers: {error}.") from None

    def most_frequent(self) -> Any:
        from fastml._core.tables import in_order

        counts = np.bincount(self.places + 1)[1:]
        return in_order([self.values[at] for at in np.flatnonzero(counts == counts.max())])[0]


def is_plainly_numeric(X: Any) -> bool:
    if (frame := frames.as_frame(X)) is not None:
        return frames.holds_numbers(frame)
    return frames.is_sparse(X) or getattr(X, "dtype", np.dtype(object)).kind in "biuf"


def read_coded(X: Any, marker: Any) -> list[Coded]:
    from fastml._core.raw_columns import as_table, each_column

    columns = []
    for column in each_column(as_table(X, "X", 1), "X"):
        values, places = column.factorised()
        if not frames.is_missing(marker) and marker in values:
            del values[at := values.index(marker)]
            places = np.where(places == at, -1, places - (places > at))
        columns.append(Coded(column.title, values, places))
    return columns


def read_numbers(X: Any, marker: Any, scan: bool) -> Any:
    """Return a checked matrix with NaN at the gaps."""
    if isinstance(marker, str) and not is_plainly_numeric(X):
        X = np.array([column.as_floats() for column in read_coded(X, marker)]).T
    if isinstance(marker, str) or frames.is_missing(marker):
        return check_matrix(X, if_missing=None, scan=scan)
    matrix = check_matrix(X, if_missing=None, scan=bool(np.isfinite(marker)))
    if isinstance(matrix, np.ndarray):
        return check_matrix(_marked(matrix, marker), if_missing=None)
    if marker == 0:
        raise ValueError("With missing_values=0, sparse X would fill up. Pass it dense.")
    matrix.data = _marked(matrix.data, marker)
    return matrix


def _marked(values: Array, marker: Any) -> Array:
    is_gap = values == float(marker)
    if not float(marker).is_integer():  # a frame's float32 column holds it rounded
        is_gap |= values == np.float32(marker)
    return np.where(is_gap, np.nan, values)


def gaps_of(X: Any) -> Any:
    """Return a matrix of the same kind and type, with 1 at each NaN."""
    if isinstance(X, np.ndarray):
        return np.isnan(X).astype(X.dtype)
    gaps = type(X)((np.isnan(X.data).astype(X.dtype), X.indices.copy(), X.indptr.copy()), X.shape)
    gaps.eliminate_zeros()
    return gaps
