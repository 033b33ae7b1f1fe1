"""One pool of threads that runs serial kernels over blocks of work.

Drivers state the cost of their work in nanoseconds on one core. A rough figure is enough: it sets
the size of blocks, and keeps small work on the calling thread.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from fastml._runtime.config import thread_count
from fastml._runtime.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread takes about 70 us.
WORTH_A_THREAD = 300_000
# Short enough for Ctrl-C and an even load, long enough to hide the Python around a kernel.
BLOCK_COST = 2_000_000

_local = threading.local()


class _Abandoned(Exception):
    """Another block of the same call failed or was interrupted."""


@functools.cache
def _executor() -> Any:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(os.cpu_count() or 1, 32), thread_name_prefix="fastml")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)


def slices(start: int, stop: int, size: int) -> list[slice]:
    return [slice(at, min(at + size, stop)) for at in range(start, stop, size)]


def blocks(count: int, cost_each: float, multiple: int = 1) -> list[slice]:
    """Cut a range into blocks. They depend on the data alone, so sums over them do too."""
    total = count * cost_each
    cost = min(BLOCK_COST, max(total / 8, WORTH_A_THREAD / 2))
    size = count if total < WORTH_A_THREAD else int(cost / cost_each)
    return slices(0, count, max(1, -(-size // multiple)) * multiple)


def run_blocks(
    work: Callable[[slice], Result],
    count: int,
    cost_each: float,
    multiple: int = 1,
    label: str = "",
) -> list[Result]:
    """Run `work` on blocks of range(count). Work that has a label can show its progress."""
    if count * cost_each < WORTH_A_THREAD:
        return [work(slice(0, count))]
    parts = blocks(count, cost_each, multiple)
    return run_with_progress(work, parts, label) if label else run_all(work, parts)


def run_with_progress(
    work: Callable[[slice], Result], parts: list[slice], label: str
) -> list[Result]:
    """Run `work` on blocks that cover a range from 0, and report each one that ends."""

    def work_and_report(block: slice) -> Result:
        result = work(block)
        advance(block.stop - block.start)
        return result

    with progress_bar(label, parts[-1].stop) as advance:
        return run_all(work_and_report, parts)


def run_rows(kernel: Callable[..., object], cost_each: float, *arrays: Any) -> None:
    """Call a kernel on matching blocks of the rows of some arrays."""
    if len(arrays[0]) * cost_each < WORTH_A_THREAD:
        kernel(*arrays)
    else:
        run_blocks(
            lambda rows: kernel(*(array[rows] for array in arrays)), len(arrays[0]), cost_each
        )


def checkpoint() -> None:
    """Let a long task end early if its call has been interrupted."""
    if getattr(_local, "failures", None):
        raise _Abandoned


def run_all(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[work(item) for item in items]`, computed by the caller and the pool together."""
    nested = getattr(_local, "failures", None) is not None
    helpers = 0 if nested or len(items) < 2 else min(thread_count(), len(items)) - 1
    if not helpers:
        return [work(item) for item in items]

    results: list[Any] = [None] * len(items)
    pending = list(enumerate(items))[::-1]
    failures: list[BaseException] = []

    def drain() -> None:
        try:
            _local.failures = failures
            while not failures:
                try:
                    position, item = pending.pop()
                except IndexError:
                    break
                results[position] = work(item)
        except BaseException as failure:
            failures.append(failure)
        finally:
            _local.failures = None

    futures = []
    try:
        with contextlib.suppress(RuntimeError):  # the pool takes no work while Python shuts down
            for _ in range(helpers):
                futures.append(_executor().submit(drain))
        drain()
        for future in futures:
            if not future.cancel():
                future.result()
    except BaseException as failure:
        failures.append(failure)
        raise
    if failures:
        raise failures[0]
    return results
