"""Save and load any estimator or index. docs/saved-files.md describes the format."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

# The public modules whose classes a saved file can hold.
MODEL_MODULES = (
    "cluster",
    "decomposition",
    "discriminant_analysis",
    "ensemble",
    "impute",
    "index",
    "linear_model",
    "mixture",
    "naive_bayes",
    "neighbors",
    "pipeline",
    "preprocessing",
    "svm",
    "tree",
)


class Saveable:
    """Its state is its attributes, unless it has `__getstate__` and `__setstate__` of its own."""

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator or an index to one file, replacing any old one in a single step."""
    from fastml._core import archive, state

    if not isinstance(model, Saveable):
        raise TypeError(
            f"save(model, path) takes a fastml estimator or index, not {type(model).__name__}."
        )
    archive.write(path, lambda arrays: state.encode(model, arrays))


def load(path: str | os.PathLike[str], *, mmap: bool = False) -> Any:
    """Read a file that `save` wrote. No code from the file is run.

    With `mmap=True`, arrays above 1 MiB are mapped read-only instead of read, and their checksums
    are not verified.
    """
    with content_of(path, mmap) as model:
        if not isinstance(model, Saveable):
            raise ValueError("it holds no estimator or index")
        return model


@contextlib.contextmanager
def content_of(path: Any, mmap: bool) -> Iterator[Any]:
    """Yield what a file holds. An error in the block is reported as damage to the file."""
    from fastml._core import archive, state

    def read_once(number: int) -> Any:
        if type(number) is not int or number in used:  # or a small file could fill the memory
            raise ValueError(f"it cannot take an array from member {number!r}")
        used.add(number)
        return read_array(number)

    used: set[int] = set()
    with archive.opened(path, mmap) as (description, read_array):
        yield state.decode(description, read_once)
