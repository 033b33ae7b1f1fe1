"""Parts that lie on Dask's workers.

Each part is the result of a task, so when a worker dies, the scheduler makes its parts again from
their sources. If it cannot, asking for them raises an error.
"""

import contextlib
import functools
import importlib
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastml._drivers.parts import Parts
from fastml._runtime import blas
from fastml._runtime.config import config_context
from fastml._runtime.pool import slices

# More results than this are merged on the workers first, in groups of this size.
_MOST_MERGED = 16


def require_dask() -> Any:
    try:
        return importlib.import_module("distributed")
    except ImportError as error:
        raise ImportError(
            'fastml.distributed needs Dask. Install fastml with its extra "dask".'
        ) from error


def current_client() -> Any:
    try:
        return require_dask().get_client()
    except ValueError:
        raise RuntimeError(
            "There is no Dask client. Start dask.distributed.Client() for a cluster on this "
            "machine, or Client(address) for another."
        ) from None


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Dask runs a task on each of its threads, which leaves no core for threads of ours."""
    with config_context(n_threads=1, progress=False), blas.one_thread():
        yield


class Sealed:
    """A value that Dask passes on unopened.

    Dask would take tuples and strings for tasks, and deliver arrays at any alignment.
    """

    def __init__(self, value: Any, size: int = 1000) -> None:
        self.value, self.size = value, size

    def __sizeof__(self) -> int:
        return self.size  # by which the scheduler sends tasks to their data

    def __reduce__(self) -> tuple:
        import cloudpickle

        return _unsealed, (cloudpickle.dumps(self.value, protocol=4), self.size)


def _unsealed(content: bytes, size: int) -> Sealed:
    return Sealed(pickle.loads(content), size)


class _Derived:
    """A part that is made on first use. If it moves to another worker, it is made again there."""

    def __init__(self, call: Sealed, source: Any) -> None:
        self.call, self.source, self.size = call, source, source.size

    @functools.cached_property
    def value(self) -> Any:
        return _run(self.source, self.call).value

    def __sizeof__(self) -> int:
        # Most of it is its source, which is counted already. Workers spill by these sizes.
        return self.size // 8

    def __reduce__(self) -> tuple:
        return _Derived, (self.call, self.source)


def _run(part: Any, call: Sealed) -> Sealed:
    work, args = call.value
    with on_one_thread():
        return Sealed(work(part.value, *args))


def _make(part: Any, call: Sealed) -> Sealed:
    return Sealed(_run(part, call).value, part.size)


def _derive(part: Any, call: Sealed) -> _Derived:
    return _Derived(call, part)


def _merge(results: list[Sealed], call: Sealed) -> Sealed:
    with on_one_thread():
        return Sealed(functools.reduce(call.value, (result.value for result in results)))


def _piece(pieces: Sealed, number: int) -> Sealed:
    return Sealed(pieces.value[number], pieces.size // len(pieces.value))


def _join(pieces: list[Sealed], call: Sealed) -> Sealed:
    return Sealed(call.value([piece.value for piece in pieces]), sum(p.size for p in pieces))


class WorkerParts(Parts):
    def __init__(self, client: Any, futures: list) -> None:
        self.client, self.futures = client, futures

    def __len__(self) -> int:
        return len(self.futures)

    def _tasks(self, task: Callable, work: Callable, args: tuple) -> list:
        return self.client.map(task, self.futures, call=Sealed((work, args)), pure=False)

    def each(self, work: Callable, *args: Any) -> list:
        return [result.value for result in self.client.gather(self._tasks(_run, work, args))]

    def each_with(self, work: Callable, own_args: Iterable[tuple]) -> list:
        """As `each`, with other arguments for each part."""
        calls = [Sealed((work, args)) for args in own_args]
        tasks = self.client.map(_run, self.futures, calls, pure=False)
        return [result.value for result in self.client.gather(tasks)]

    def merged(self, merge: Callable, work: Callable, *args: Any) -> Any:
        tasks, call = self._tasks(_run, work, args), Sealed(merge)
        while len(tasks) > _MOST_MERGED:
            groups = [tasks[group] for group in slices(0, len(tasks), _MOST_MERGED)]
            tasks = self.client.map(_merge, groups, call=call, pure=False)
        return _merge(self.client.gather(tasks), call).value

    def derive(self, make: Callable, *args: Any) -> "WorkerParts":
        """Return the parts `make(part, *args)`, which keep their sources and may change."""
        return WorkerParts(self.client, self._tasks(_derive, make, args))

    def convert(self, make: Callable, *args: Any) -> "WorkerParts":
        """Return the parts `make(part, *args)`, which need no sources and never change."""
        return WorkerParts(self.client, self._tasks(_make, make, args))

    def only(self, is_kept: Iterable[Any]) -> "WorkerParts":
        pairs = zip(self.futures, is_kept, strict=True)
        return WorkerParts(self.client, [future for future, kept in pairs if kept])

    def regrouped(self, count: int, join: Callable) -> "WorkerParts":
        """Each part is a list of `count` pieces. New part i joins every list's piece i."""
        groups = [self.client.map(_piece, self.futures, number=i, pure=False) for i in range(count)]
        joined = self.client.map(_join, groups, call=Sealed(join), pure=False)
        return WorkerParts(self.client, joined)
