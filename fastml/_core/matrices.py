"""Turn what users pass as X into a matrix that kernels may read, or say what is wrong with it."""

from typing import Any

import numpy as np

from fastml._core import frames
from fastml._kernels.checks import LARGEST_VALUE, count_disorder, count_outside
from fastml._kernels.transposing import TILE_ROWS, rows_from_columns
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks

MOST_ROWS = 2**31 - 2

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_WORTH_TILES = 100_000
# A sum beyond this may come from a value that X must not hold.
_SUSPECT = 1e100
FILL_GAPS = "Fill in or drop the missing values."


def check_matrix(
    data: Any,
    name: str = "X",
    *,
    if_missing: str | None = FILL_GAPS,
    keep_bytes: bool = False,
    least_rows: int = 1,
    scan: bool = True,
    keep_csc: bool = False,
    keep_fortran: bool = False,
) -> Any:
    """Return a C-contiguous array, or a canonical CSR array, of finite float32 or float64.

    `if_missing` is the remedy to name on meeting NaN, or None to allow it. The result shares
    memory with the input where it can. Without `scan`, dense values are not looked at: a caller
    that finds its sums out of range calls again, to name the cell. With `keep_csc`, CSC stays so,
    and with `keep_fortran` so do floats in Fortran order.
    """
    frame = None
    if not isinstance(data, np.ndarray):
        if frames.is_sparse(data):
            return _check_sparse(data, name, if_missing, least_rows, keep_csc)
        frame = frames.as_frame(data)
    X = as_numbers(data if frame is None else frames.numbers(frame, name), name)
    check_shape(X.shape, name, least_rows)
    dtype = X.dtype if keep_bytes and X.dtype in _BYTES else _float_type(X.dtype)
    is_kept = keep_fortran and X.dtype in _FLOATS and X.flags.f_contiguous and X.flags.aligned
    if is_kept and (not scan or _first_bad(X.T.reshape(-1), if_missing) is None):
        return X
    X = contiguous(X, dtype)
    if scan and dtype in _FLOATS and (at := _first_bad(X.reshape(-1), if_missing)) is not None:
        row, column = divmod(at, X.shape[1])
        label = column if frame is None else frame.columns[column]
        raise _bad_value(name, X[row, column], row, label, if_missing)
    return X


def are_suspect(sums: Array) -> bool:
    return count_outside(sums.reshape(-1), _SUSPECT, 1) > 0


def name_bad_value(data: Any, sums: Array) -> None:
    """X is read once, unchecked, and searched for a bad value only if sums over it call for it."""
    if are_suspect(sums):
        check_matrix(data)


def as_numbers(data: Any, name: str) -> Array:
    """Return an array of real numbers of any shape, with NaN for whatever is missing."""
    if type(data) is np.ndarray and data.dtype.kind in "biuf":
        return data
    try:
        array = np.asarray(data)
        if array.dtype == object:
            array = frames.objects_as_floats(array)
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: pass the real and imaginary parts of {name}."
        )
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {array.dtype} values, and numbers are needed. Convert it.")
    if hasattr(data, "mask") and isinstance(data, np.ma.MaskedArray) and data.mask.any():
        return np.where(data.mask, np.nan, array)
    return array


def check_shape(shape: tuple[int, ...], name: str, least_rows: int) -> None:
    if len(shape) == 2 and least_rows <= shape[0] <= MOST_ROWS and shape[1]:
        return
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D array for {name}, got a {len(shape)}D array of shape {shape}. Reshape "
            "your data: reshape(-1, 1) makes one column, and reshape(1, -1) makes one row."
        )
    for count, least, what in (shape[0], least_rows, "sample(s)"), (shape[1], 1, "feature(s)"):
        if count < least:
            raise ValueError(
                f"{name} has {count} {what} (shape={shape}) while a minimum of {least} is required."
            )
    raise ValueError(f"{name} has {shape[0]:,} rows, and the limit is {MOST_ROWS:,}.")


def contiguous(X: Array, dtype: Any) -> Array:
    if X.dtype == dtype and X.flags.c_contiguous and X.flags.aligned:
        return X
    require_memory(X.size * np.dtype(dtype).itemsize, f"A copy of shape {X.shape} in {dtype}")
    return copy_rows(X, dtype)


def copy_rows(X: Array, dtype: Any) -> Array:
    copy = np.empty(X.shape, dtype)
    is_by_column = X.flags.f_contiguous and X.flags.aligned and not X.flags.c_contiguous
    by_tiles = is_by_column and X.dtype == dtype and dtype in _FLOATS and X.size > _WORTH_TILES

    def fill(rows: slice) -> None:
        if by_tiles:
            rows_from_columns(X.T, rows.start, copy[rows])
        else:
            np.copyto(copy[rows], X[rows], "unsafe")

    run_blocks(fill, len(X), X.shape[1], TILE_ROWS if by_tiles else 1)
    return copy


def _float_type(dtype: np.dtype) -> np.dtype:
    return _FLOATS[0] if dtype.kind == "f" and dtype.itemsize <= 4 else _FLOATS[1]


def _first_bad(values: Array, if_missing: str | None) -> int | None:
    nan_counts = int(if_missing is not None)
    if len(values) < 1_000_000 and not count_outside(values, LARGEST_VALUE, nan_counts):
        return None

    def search(block: slice) -> int | None:
        if not count_outside(values[block], LARGEST_VALUE, nan_counts):
            return None
        part = values[block].astype(np.float64)
        is_bad = (np.abs(part) > LARGEST_VALUE) | (np.isnan(part) & bool(nan_counts))
        return block.start + int(is_bad.argmax())

    return next((at for at in run_blocks(search, len(values), 0.15) if at is not None), None)


def _bad_value(name: str, value: float, row: int, column: Any, if_missing: Any) -> ValueError:
    place = f"in row {row}, column {column!r}"
    if np.isnan(value):
        return ValueError(f"Input {name} contains NaN (a missing value) {place}. {if_missing}")
    what = "infinity" if np.isinf(value) else f"{value:g}, past the limit of {LARGEST_VALUE:g},"
    return ValueError(f"Input {name} contains {what} {place}. Replace or rescale it.")


def _check_sparse(
    data: Any, name: str, if_missing: str | None, least_rows: int, keep_csc: bool
) -> Any:
    check_shape(data.shape, name, least_rows)
    by_column = keep_csc and data.format == "csc"
    X = sound_csr(data, name, by_column)
    values = as_numbers(X.data, name)
    # Before duplicates are summed, since small integers would overflow.
    X.data = np.require(values, _float_type(values.dtype), ["C", "A"])
    X.indices, X.indptr = (np.require(part, None, ["C", "A"]) for part in (X.indices, X.indptr))
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if (at := _first_bad(X.data, if_missing)) is not None:
        place = int(np.searchsorted(X.indptr, at, "right")) - 1, int(X.indices[at])
        row, column = place[::-1] if by_column else place
        raise _bad_value(name, X.data[at], row, column, if_missing)
    return X.T if by_column else X


def _is_canonical(X: Any) -> bool:
    """One threaded pass, where SciPy's checks take three."""
    starts, columns = (np.require(part, None, ["C", "A"]) for part in (X.indptr, X.indices))

    def count(rows: slice) -> int:
        return count_disorder(starts[rows.start : rows.stop + 1], columns, X.shape[1])

    return not any(run_blocks(count, X.shape[0], 2 + 0.3 * X.nnz / X.shape[0]))


def _has_matching_lists(X: Any) -> bool:
    lengths = list(map(len, X.rows))
    return len(lengths) == X.shape[0] and lengths == list(map(len, X.data))


def sound_csr(data: Any, name: str, transposed: bool = False) -> Any:
    """Return a new CSR array. SciPy's own conversions trust the indices, so those come first."""
    import scipy.sparse as sp

    try:
        data = data.T if transposed else data
        if data.format in ("csr", "csc", "bsr"):
            kind = getattr(sp, f"{data.format}_array")
            data = kind((data.data, data.indices, data.indptr), data.shape)
            if data.format == "csr" and data.nnz > 100_000 and _is_canonical(data):
                data.has_canonical_format = True
                return data
            data.check_format(full_check=True)
            if (data.indptr[1:] < data.indptr[:-1]).any():  # SciPy's differences can overflow
                raise ValueError("index pointer values must form a non-decreasing sequence")
        elif data.format == "coo":
            data = sp.coo_array((data.data, (data.row, data.col)), data.shape)
        elif data.format == "dia":
            data = sp.dia_array((data.data, data.offsets), data.shape)
            meets = (data.offsets > -data.shape[0]) & (data.offsets < data.shape[1])
            data = sp.dia_array((data.data[meets], data.offsets[meets]), data.shape)
        elif data.format == "lil" and not _has_matching_lists(data):
            raise ValueError("its lists of columns and of values differ in length")
        else:
            return sound_csr(data.tocsr(), name)
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError(f"{name} is a malformed sparse matrix: {error}") from error
    return data.tocsr()
