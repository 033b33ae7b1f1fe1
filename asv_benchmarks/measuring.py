"""What the suites and the sweep share."""

import contextlib
import tracemalloc
from types import ModuleType


def peak_memory(call):
    """Bytes traced by Python, since the process's own peak would be that of making the data."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def skipped_if_absent():
    """Have asv skip what an older commit lacks: a module of fastml, or a name in one."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        if isinstance(error, ImportError):
            module = error.name or ""
        else:
            module = error.obj.__name__ if isinstance(error.obj, ModuleType) else ""
        if module.split(".")[0] != "fastml" or "._" in module:
            raise
        raise NotImplementedError(str(error)) from error
