"""Refuse work that cannot fit in memory before it starts."""

import functools
import math
import os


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
