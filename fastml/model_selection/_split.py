"""Split rows into a part to fit on and a part to test on."""

import math
from typing import Any

import numpy as np

from fastml._core import frames, params
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

_SIZE = (
    params.integer(1)
    | params.Rule("a share between 0 and 1", lambda v: params.SHARE.accepts(v) and v < 1)
    | params.NONE
)


def train_test_split(
    *arrays: Any,
    test_size: float | None = None,
    train_size: float | None = None,
    random_state: Any = None,
    shuffle: bool = True,
    stratify: Any = None,
) -> list[Any]:
    """Return the training part and the test part of each array, in turn.

    Parameters
    ----------
    *arrays : arrays, lists, sparse matrices, frames or series with the same number of rows
        Each part is of the type that was given.
    test_size, train_size : int, float or None
        A number or a share of the rows. One alone leaves the rest to the other. With neither, a
        quarter is for the test.
    random_state : int, Generator, RandomState or None
    shuffle : bool
        If False, the first rows are for training and the next for the test.
    stratify : labels or None
        Each class is divided in the same shares, as nearly as whole rows allow.
    """
    for name, size in ("test_size", test_size), ("train_size", train_size):
        _SIZE.check(name, size)
    params.RANDOM_STATE.check("random_state", random_state)
    params.BOOLEAN.check("shuffle", shuffle)
    n_rows = _common_length(arrays)
    n_train, n_test = _sizes(n_rows, train_size, test_size)
    if not shuffle:
        if stratify is not None:
            raise ValueError("Stratified train/test split is not implemented for shuffle=False.")
        parts = np.arange(n_train), np.arange(n_train, n_train + n_test)
    else:
        order = params.permutation(n_rows, random_state)
        parts = order[n_test : n_test + n_train], order[:n_test]
        if stratify is not None:
            _common_length((arrays[0], stratify))
            parts = _stratified(order, _strata(stratify, n_rows), n_train, n_test)
    return [_take(array, rows) for array in arrays for rows in parts]


def _common_length(arrays: tuple) -> int:
    if not arrays or not all(frames.is_sparse(a) or hasattr(a, "__len__") for a in arrays):
        raise TypeError("Pass at least one array, list or frame. Collect a lazy frame first.")
    lengths = [array.shape[0] if frames.is_sparse(array) else len(array) for array in arrays]
    if len(set(lengths)) > 1:
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}.")
    return lengths[0]


def _sizes(n_rows: int, train_size: Any, test_size: Any) -> tuple[int, int]:
    def count(size: Any, rounded: Any) -> int:
        return int(size) if size is not None and size >= 1 else rounded((size or 0) * n_rows)

    if train_size is None and test_size is None:
        test_size = 0.25
    n_train, n_test = count(train_size, math.floor), count(test_size, math.ceil)
    are_complements = train_size is None or (test_size is not None and train_size + test_size == 1)
    n_train = n_rows - n_test if are_complements else n_train
    n_test = n_rows - n_train if test_size is None else n_test
    if min(n_train, n_test) < 1 or n_train + n_test > n_rows:
        raise ValueError(
            f"With {n_rows} rows, train_size={train_size} and test_size={test_size} ask for "
            f"{n_train} and {n_test}. Each part needs a row, and they cannot overlap."
        )
    return n_train, n_test


def _strata(stratify: Any, n_rows: int) -> Array:
    """Number the distinct rows of labels. Any value is a class, and so is a missing one."""
    from fastml._core.raw_columns import Column, as_table, each_column, one_column

    stratify = stratify.toarray() if frames.is_sparse(stratify) else stratify
    if np.ndim(stratify[:1]) > 1:
        columns = list(each_column(as_table(stratify, "stratify", 1), "stratify"))
    else:
        columns = [one_column(stratify, "stratify")]
    codes, *others = (column.factorised()[1] + np.int64(1) for column in columns)
    for other in others:
        codes = Column(codes * (other.max() + 1) + other, "stratify").factorised()[1]
    if (n_classes := np.count_nonzero(np.bincount(codes))) > n_rows / 2:
        raise ValueError(
            f"stratify has {n_classes} classes in {n_rows} rows, too few to divide each of them. "
            "Cut a continuous target into bins first."
        )
    return codes


def _stratified(order: Array, codes: Array, n_train: int, n_test: int) -> tuple[Array, Array]:
    """In shuffled order, the first rows of each class are for the test and the next to train."""
    sizes = np.bincount(codes)
    codes = codes.astype(np.min_scalar_type(len(sizes))).take(order)  # small types sort by radix
    by_class = codes.argsort(kind="stable")
    sizes = sizes[sizes > 0]
    # This breaks ties between classes. It is random, and the same however they are numbered.
    luck = order[np.minimum.reduceat(order[by_class], np.cumsum(sizes) - sizes)]
    to_test = _quotas(sizes, n_test, luck)
    to_train = _quotas(sizes - to_test, n_train, luck)
    counts = np.column_stack([to_test, to_train, sizes - to_test - to_train]).ravel()
    uses = np.empty(len(order), np.int8)
    uses[by_class] = np.tile(np.arange(3, dtype=np.int8), len(sizes)).repeat(counts)
    return order.compress(uses == 1), order.compress(uses == 0)


def _quotas(sizes: Array, total: int, luck: Array) -> Array:
    """Share out a total in proportion, by the largest remainders."""
    quotas, remainders = np.divmod(sizes * total, sizes.sum())
    quotas[np.lexsort([luck, -remainders])[: total - quotas.sum()]] += 1
    return quotas


def _take(data: Any, rows: Array) -> Any:
    if type(data) is np.ndarray and data.flags.c_contiguous and not data.dtype.hasobject:
        out = np.empty((len(rows), *data.shape[1:]), data.dtype)
        cost = 5 + data[:1].nbytes / 4
        run_blocks(lambda part: data.take(rows[part], 0, out[part], "clip"), len(rows), cost)
        return out
    if frames.is_sparse(data):
        return data.tocsr()[rows]
    if isinstance(data, np.ndarray) or hasattr(type(data), "gather") or hasattr(type(data), "rows"):
        return data[rows]  # NumPy and Polars. In pandas, a column would pass for an attribute.
    if hasattr(data, "take"):
        return data.take(rows)  # pandas and Arrow
    return [data[row] for row in rows.tolist()]
