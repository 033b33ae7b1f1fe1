"""Settings: the number of threads, and whether long work shows progress."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

_everywhere: dict[str, Any] = {"n_threads": None, "progress": False}
_here: contextvars.ContextVar[dict[str, Any] | None] = contextvars.ContextVar(
    "fastml", default=None
)
_UNCHANGED: Any = object()
_AS_IT_IS = contextlib.nullcontext()


def get_config() -> dict[str, Any]:
    """Return the settings in force in this thread or task."""
    return _everywhere | (_here.get() or {})


def set_config(*, n_threads: int | None = _UNCHANGED, progress: bool = _UNCHANGED) -> None:
    """Change settings for the whole process.

    Parameters
    ----------
    n_threads : int or None
        The most threads that one call uses. None means FASTML_NUM_THREADS, or else
        OMP_NUM_THREADS, or else all usable cores.
    progress : bool
        Whether long work shows a progress bar.
    """
    _everywhere.update(_checked(n_threads, progress))


@contextlib.contextmanager
def config_context(
    *, n_threads: int | None = _UNCHANGED, progress: bool = _UNCHANGED
) -> Iterator[None]:
    """Change the settings of `set_config` inside a `with` block, for this thread or task alone."""
    token = _here.set((_here.get() or {}) | _checked(n_threads, progress))
    try:
        yield
    finally:
        _here.reset(token)


def _checked(n_threads: Any, progress: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if n_threads is not _UNCHANGED:
        if n_threads is not None and not (
            isinstance(n_threads, int | np.integer) and n_threads > 0
        ):
            raise ValueError(f"n_threads must be a positive int or None; got {n_threads!r}.")
        changes["n_threads"] = n_threads and int(n_threads)
    if progress is not _UNCHANGED:
        if not isinstance(progress, bool | np.bool_):
            raise ValueError(f"progress must be True or False; got {progress!r}.")
        changes["progress"] = bool(progress)
    return changes


def thread_count() -> int:
    if chosen := get_config()["n_threads"]:
        return chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for variable in ("FASTML_NUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows a list
        if value.isdecimal() and int(value) > 0:
            return min(int(value), cores or 1)
    return cores or 1


def jobs_context(n_jobs: int | None) -> contextlib.AbstractContextManager[None]:
    """Apply an estimator's n_jobs: None and -1 are all threads, -2 all but one, and so on."""
    if n_jobs is None or n_jobs == -1:
        return _AS_IT_IS
    allowed = thread_count()
    wanted = min(n_jobs, allowed) if n_jobs > 0 else max(1, allowed + 1 + n_jobs)
    return config_context(n_threads=wanted)
