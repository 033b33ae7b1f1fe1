"""Allocate for vectors, and refuse work that cannot fit in memory before it starts."""

import functools
import math
import os
from typing import Any

import numpy as np


@functools.cache
def physical_memory() -> float:
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require_memory(size: float, what: str) -> None:
    if size > physical_memory():
        raise MemoryError(
            f"{what} would need at least {size / 2**30:,.1f} GiB, and this machine has "
            f"{physical_memory() / 2**30:,.1f} GiB. Ask for less, or work in batches."
        )


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate at the start of a cache line, so that no vector load straddles two."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % 64)


def densified(X: Any) -> np.ndarray:
    if isinstance(X, np.ndarray):
        return X
    require_memory(X.shape[0] * X.shape[1] * X.dtype.itemsize, "A dense copy of this sparse matrix")
    return X.toarray()
