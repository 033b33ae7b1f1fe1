"""How much of the truth a search finds."""

from typing import Any

import numpy as np

from fastml._core import params
from fastml._core.matrices import as_numbers
from fastml._runtime.kinds import Array

# Another library may work out a distance in float32.
_ROUNDING = 1e-6


def recall_at_k(true: Any, found: Any, k: int | None = None) -> float:
    """Return the share of the true k nearest that are among the first k found, over all queries.

    `true` and `found` are matrices of ids with a row for each query, or the pairs (distances, ids)
    that `search` and `kneighbors` return. Given both pairs, a result that is no farther than the
    true k-th counts as found, so ties cost nothing. An id of -1 is padding. `k` is by default the
    number of columns of `found`.
    """
    (params.integer(1) | params.NONE).check("k", k)
    (true_distances, true_ids), (distances, ids) = _read(true, "true"), _read(found, "found")
    k = k or ids.shape[1]
    if len(true_ids) != len(ids) or true_ids.shape[1] < k:
        raise ValueError(
            f"true must have {len(ids)} rows, as found has, and at least k={k} columns; it has "
            f"shape {true_ids.shape}."
        )
    true_ids, ids = true_ids[:, :k], ids[:, :k]
    wanted = _count_distinct(true_ids)
    if true_distances is not None and distances is not None:
        kth = np.where(true_ids == -1, -np.inf, true_distances[:, :k]).max(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            is_near = distances[:, :k] <= kth + _ROUNDING * abs(kth)
        hits = np.minimum(_count_distinct(np.where(is_near, ids, -1)), wanted)
    else:
        hits = wanted + _count_distinct(ids) - _count_distinct(np.hstack([true_ids, ids]))
    return float(hits.sum() / wanted.sum()) if wanted.any() else 1.0


def _read(results: Any, name: str) -> tuple[Array | None, Array]:
    is_pair = isinstance(results, tuple) and len(results) == 2 and np.ndim(results[0]) == 2
    ids = as_numbers(results[1] if is_pair else results, name)
    distances = as_numbers(results[0], name) if is_pair else None
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be whole-number ids with a row for each query, or (distances, ids); its "
            f"ids are {ids.dtype} of shape {ids.shape}."
        )
    if distances is not None and distances.shape != ids.shape:
        raise ValueError(f"{name} has distances of shape {distances.shape} and ids of {ids.shape}.")
    return distances, ids.astype(np.int64, copy=False)


def _count_distinct(ids: Array) -> Array:
    ids = np.sort(ids, axis=1)
    counts = ids != -1
    counts[:, 1:] &= ids[:, 1:] != ids[:, :-1]
    return np.count_nonzero(counts, axis=1)
