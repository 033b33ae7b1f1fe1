"""Lazy prediction over Dask arrays and frames."""

import copy
from typing import Any

import numpy as np

from fastml._core import frames
from fastml.distributed._cluster import Sealed, on_one_thread, require_dask
from fastml.distributed._partitions import check_collection, is_frame, whole_rows


def predict(estimator: Any, X: Any, method: str = "predict") -> Any:
    """Return what a fitted estimator's method gives for each row, without computing it yet.

    `method` is any that takes rows and answers for each, such as "predict_proba" or "transform".
    A Dask array gives a Dask array. A Dask frame gives a series or a frame with the same index.
    """
    require_dask()
    import dask

    check_collection(X)
    model = copy.deepcopy(estimator)  # which a later fit of the estimator does not change
    vars(model).pop("labels_", None)  # one for each training row, and of no use here
    row = _any_row(X)
    example = getattr(model, method)(row)
    if np.shape(example)[:1] != (1,) or isinstance(example, list | tuple):
        raise TypeError(f"{method} must return one array, with an entry or a row for each row.")
    empty = _like(row, example)[:0]
    call = dask.delayed(Sealed((getattr(model, method), empty)), traverse=False)
    if is_frame(X):
        return X.map_partitions(_answer, call, meta=empty, enforce_metadata=False)
    X = whole_rows(X)
    shape: dict[str, Any] = {"drop_axis": 1}
    if empty.ndim == 2:
        shape = {"chunks": (X.chunks[0], (empty.shape[1],))}
    return X.map_blocks(_answer, call, meta=empty, **shape)


def _any_row(X: Any) -> Any:
    """Return a made-up row, on which the columns are checked and the answer's form is seen."""
    if is_frame(X):
        from dask.dataframe.utils import make_meta, meta_nonempty

        return meta_nonempty(make_meta(X)).iloc[:1]
    if np.isnan(X.shape[1]):
        raise ValueError("The number of columns of X is unknown. Call X.compute_chunk_sizes().")
    row = np.ones((1, X.shape[1]), X.dtype)
    return type(X._meta)(row) if frames.is_sparse(X._meta) else row


def _like(rows: Any, answer: Any) -> Any:
    if not hasattr(rows, "iloc"):
        return answer if frames.is_sparse(answer) else np.asarray(answer)
    import pandas

    if frames.is_sparse(answer):
        raise TypeError("A sparse answer cannot be a frame. Pass X as a Dask array.")
    kind = pandas.Series if np.ndim(answer) == 1 else pandas.DataFrame
    return (
        kind(answer, rows.index) if isinstance(answer, np.ndarray) else _named(answer, rows.index)
    )


def _named(answer: Any, index: Any) -> Any:
    """Keep the names of the frame that `set_output` asked for."""
    return frames.as_frame(answer).to_pandas().set_axis(index)


def _answer(rows: Any, call: Sealed) -> Any:
    method, empty = call.value
    if not rows.shape[0]:
        return empty
    with on_one_thread():
        return _like(rows, method(rows))
