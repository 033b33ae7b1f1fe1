"""Check the ids that users pass."""

from collections.abc import Iterator, Set
from typing import Any

import numpy as np

from fastml._kernels.collect import NO_ROW
from fastml._runtime.kinds import Array

PADDING = -1


def check_ids(ids: Any, name: str) -> Array:
    """Return a new int64 array."""
    if isinstance(ids, range):
        ids = np.arange(ids.start, ids.stop, ids.step)
    given = np.atleast_1d(list(ids) if isinstance(ids, Set | Iterator) else np.asarray(ids))
    if given.dtype == object:
        given = np.array(given.tolist())
    if given.size == 0:
        return np.empty(0, np.int64)
    if given.dtype == bool:
        raise TypeError(f"{name} takes ids, not a mask. Use np.flatnonzero(mask), or ids[mask].")
    if given.ndim != 1:
        raise ValueError(f"{name} must be a flat list of ids; got shape {given.shape}.")
    if given.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(given.dtype).nmant + 1)
        fits = ((np.abs(given) < exact) & (given == np.round(given))).all()
    else:
        fits = given.dtype.kind in "iu" and given.max() < NO_ROW
    if not fits:
        raise ValueError(f"{name} must be whole numbers below 2**63 - 1; got {given[:3].tolist()}.")
    return given.astype(np.int64)


def ascending(ids: Array) -> Array:
    """Return the distinct ids in order."""
    if (ids[1:] > ids[:-1]).all():
        return ids
    ids = np.sort(ids)
    return ids[np.append(True, ids[1:] != ids[:-1])]


def check_new_ids(ids: Any, n_rows: int) -> Array:
    ids = check_ids(ids, "ids")
    if len(ids) != n_rows:
        raise ValueError(f"There are {len(ids)} ids for {n_rows} rows.")
    if len(ascending(ids)) < n_rows:
        values, counts = np.unique(ids, return_counts=True)
        raise ValueError(f"ids must be distinct, but these repeat: {some(values[counts > 1])}.")
    if (ids == PADDING).any():
        raise ValueError(f"ids cannot hold {PADDING}, which marks an empty place in results.")
    return ids


def some(ids: Array) -> str:
    return ", ".join(map(str, ids[:5].tolist())) + (", ..." if len(ids) > 5 else "")
