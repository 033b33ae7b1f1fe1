"""Rows that are mapped from a file may outgrow memory, so drivers keep no copy of them."""

import mmap
from typing import Any

import numpy as np


def is_mapped(X: Any) -> bool:
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)
