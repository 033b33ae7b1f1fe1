"""Limits on the threads of BLAS and LAPACK. Import scipy.linalg first, if its calls are meant."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from fastml._runtime.config import thread_count


def one_thread() -> contextlib.AbstractContextManager[None]:
    """For calls inside the pool's blocks, and wherever the thread count must change no bit."""
    return _limits().at_most(1)


def allowed_threads() -> contextlib.AbstractContextManager[None]:
    """For one large call."""
    return _limits().at_most(thread_count())


class _Limits:
    """A limit holds for the whole process, so the least that any caller wants is in force."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.wanted: list[int] = []
        self.originals: dict[str, tuple[Any, int]] = {}

    @contextlib.contextmanager
    def at_most(self, count: int) -> Iterator[None]:
        libraries = _libraries("scipy.linalg" in sys.modules)
        try:
            with self.lock:
                self.wanted.append(count)
                for library in libraries:
                    self.originals.setdefault(library.filepath, (library, library.num_threads))
                self._apply()
            yield
        finally:
            with self.lock:
                self.wanted.remove(count)
                self._apply()

    def _apply(self) -> None:
        for library, original in self.originals.values():
            library.set_num_threads(min([original, *self.wanted]))
        if not self.wanted:
            self.originals.clear()


_limits = functools.cache(_Limits)
_limits()  # made before any thread can race for it
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.cache_clear)


@functools.cache
def _libraries(_with_scipy: bool) -> list:
    """Looking takes milliseconds, so it is done again only once SciPy has loaded its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers
