"""Large arrays that a build can keep on disk instead of in private memory."""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros

_STEP = 1 << 22
_folder: contextvars.ContextVar[str | None] = contextvars.ContextVar("scratch", default=None)


@contextlib.contextmanager
def kept_in(folder: str) -> Iterator[None]:
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def new_file() -> IO[bytes]:
    """It has no name, so its space is freed with its last map, however the process ends."""
    import tempfile

    return tempfile.TemporaryFile(dir=_folder.get())


def mapped(file: IO[bytes], shape: tuple[int, ...], dtype: Any) -> Array:
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def large_zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if _folder.get() is None or size < _STEP:
        return aligned_zeros(shape, dtype)
    with new_file() as file:
        # A full disk is an OSError here, where a store into a hole would kill the process.
        zeros = bytes(_STEP)
        for _ in range(0, size, _STEP):
            file.write(zeros)
        return mapped(file, shape, dtype)
